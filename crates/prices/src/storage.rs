//! The folder in which catalogs and tiers are kept.
//!
//! A file is one line of JSON with its format's version, followed by a catalog's text as it arrived.
//! It is replaced whole, so a crash leaves the old one or the new one. One that cannot be read is
//! reported and left alone: it does not keep the mapper from placing jobs.

use std::{
    fmt::Display,
    fs::{self, DirBuilder},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use accelbus_bus::credentials::write_secret;
use accelbus_protocol::{
    Error,
    api::mapper::{
        catalog::{CatalogId, Origin},
        tiers::Tiers,
    },
    offer::ProviderName,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    State,
    catalog::{Catalog, Scope},
    in_parallel,
    market::{Label, LoadedCatalog},
    tiers,
};

const FORMAT: u32 = 1;
const TIERS: &str = "tiers";

#[derive(Serialize, Deserialize)]
struct Head<T> {
    format: u32,
    content: T,
}

/// The folder of catalogs and tiers.
#[derive(Clone)]
pub struct Storage(pub PathBuf);

impl Storage {
    pub fn load(&self, scope: Scope) -> Result<State, Error> {
        let (mut state, mut catalogs) = (State::default(), Vec::new());
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(state),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        for entry in entries.map_err(|error| cannot("read", &self.0, error))? {
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            let Some((Ok(provider), kind)) = name.split_once('.').map(|(a, b)| (a.parse(), b))
            else {
                continue;
            };
            let mut origins = [Origin::Imported, Origin::Synced].into_iter();
            if let Some(origin) = origins.find(|origin| origin.to_string() == kind) {
                catalogs.push((CatalogId { provider, origin }, path));
            } else if kind == TIERS {
                state
                    .tiers
                    .insert(provider, read(&path).and_then(|(table, _)| tiers::checked(table)));
            }
        }
        for (id, read) in in_parallel(catalogs, |(id, path)| (id, read_catalog(&path, scope))) {
            let damaged =
                |error: Error| (Label { error: Some(error.message), ..Label::default() }, None);
            let (label, catalog) = read.unwrap_or_else(damaged);
            let held = LoadedCatalog::new(&id, label, catalog.map(Into::into));
            state.market.insert(id, held);
        }
        Ok(state)
    }

    pub fn put_catalog(&self, id: &CatalogId, label: &Label, csv: &[u8]) -> Result<(), Error> {
        self.put(&self.path(&id.provider, id.origin), label, csv)
    }

    /// Keeps the catalog's text, if there is any.
    pub fn put_label(&self, id: &CatalogId, label: &Label) -> Result<(), Error> {
        let path = self.path(&id.provider, id.origin);
        let csv = if path.exists() { read::<Label>(&path)?.1 } else { Vec::new() };
        self.put(&path, label, &csv)
    }

    pub fn remove_catalog(&self, id: &CatalogId) -> Result<(), Error> {
        remove(&self.path(&id.provider, id.origin))
    }

    pub fn put_tiers(&self, table: &Tiers) -> Result<(), Error> {
        self.put(&self.path(&table.provider, TIERS), table, &[])
    }

    pub fn remove_tiers(&self, provider: &ProviderName) -> Result<(), Error> {
        remove(&self.path(provider, TIERS))
    }

    fn path(&self, provider: &ProviderName, kind: impl Display) -> PathBuf {
        self.0.join(format!("{provider}.{kind}"))
    }

    fn put(&self, path: &Path, content: impl Serialize, text: &[u8]) -> Result<(), Error> {
        let write = || {
            let head = serde_json::to_vec(&Head { format: FORMAT, content })?;
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            // A site's URL may hold a password.
            write_secret(path, &[&head[..], b"\n", text].concat())
        };
        write().map_err(|error| cannot("write", path, error))
    }
}

fn read_catalog(path: &Path, scope: Scope) -> Result<(Label, Option<Catalog>), Error> {
    let (label, csv) = read(path)?;
    let catalog = (!csv.is_empty()).then(|| Catalog::read(&csv, scope)).transpose();
    Ok((label, catalog.map_err(|error| cannot("read", path, error))?))
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<(T, Vec<u8>), Error> {
    let mut text = fs::read(path).map_err(|error| cannot("read", path, error))?;
    let end = text.iter().position(|&byte| byte == b'\n').map_or(text.len(), |end| end + 1);
    let damaged = |error| cannot("read", path, format!("it is damaged ({error}); store it anew"));
    let head: serde_json::Value = serde_json::from_slice(&text[..end]).map_err(damaged)?;
    if let Some(format) = head["format"].as_u64().filter(|&format| format > u64::from(FORMAT)) {
        let cause = format!("it has format {format}, which needs a newer Accelbus");
        return Err(cannot("read", path, cause));
    }
    text.drain(..end);
    Ok((serde_json::from_value::<Head<T>>(head).map_err(damaged)?.content, text))
}

fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(cannot("remove", path, error)),
        _ => Ok(()),
    }
}

fn cannot(verb: &str, path: &Path, cause: impl Display) -> Error {
    Error::internal(format!("cannot {verb} {}: {cause}", path.display()))
}
