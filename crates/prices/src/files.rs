//! Catalogs that a user names: one file, or a folder laid out as `<provider>/vms.csv`.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use accelbus_protocol::{
    Error, Timestamp,
    api::mapper::catalog::{CATALOG_BYTES, CatalogId, Origin},
    offer::ProviderName,
};

use super::{
    catalog::{self, Catalog, Scope},
    market::{Label, LoadedCatalog},
};

const FILE_NAME: &str = "vms.csv";

/// The file of one provider's catalog.
pub struct CatalogFile {
    pub provider: ProviderName,
    pub path: PathBuf,
}

impl CatalogFile {
    /// Unless `provider` is given, a `vms.csv` is named after its folder and any other file after
    /// itself.
    pub fn find(
        path: &Path,
        provider: Option<&ProviderName>,
    ) -> Result<Vec<Result<Self, Error>>, Error> {
        let paths = search(path).map_err(|error| about(path, error))?;
        match (paths.len(), provider) {
            (0, _) => return Err(about(path, format!("it holds no <provider>/{FILE_NAME}"))),
            (2.., Some(_)) => {
                return Err(about(path, "it holds several catalogs, so name no provider"));
            }
            _ => {}
        }
        let mut files: Vec<Result<Self, Error>> = Vec::new();
        for path in paths {
            let named = provider.cloned().map_or_else(|| provider_of(&path), Ok);
            let file = named.and_then(|provider| {
                match files.iter().flatten().find(|other| other.provider == provider) {
                    Some(other) => {
                        Err(about(&path, format!("{} is {provider}'s too", other.path.display())))
                    }
                    None => Ok(Self { provider, path }),
                }
            });
            files.push(file);
        }
        Ok(files)
    }

    /// Its text, and when it was last changed.
    pub fn read(&self) -> Result<(Vec<u8>, Timestamp), Error> {
        let read = || {
            let file = File::open(&self.path)?;
            let facts = file.metadata()?;
            catalog::check_size(facts.len()).map_err(io::Error::other)?;
            // A pipe states no size.
            let mut csv = Vec::with_capacity(facts.len() as usize);
            file.take(CATALOG_BYTES as u64 + 1).read_to_end(&mut csv)?;
            io::Result::Ok((csv, facts.modified()?.try_into().map_err(io::Error::other)?))
        };
        let (csv, changed): (_, Timestamp) = read().map_err(|error| about(&self.path, error))?;
        Ok((csv, Timestamp::from_millisecond(changed.as_millisecond()).unwrap_or(changed)))
    }

    pub(super) fn hold(self, scope: Scope) -> Result<(CatalogId, LoadedCatalog), Error> {
        let (csv, as_of) = self.read()?;
        let catalog = Catalog::read(&csv, scope).map_err(|error| about(&self.path, error))?;
        let source = Some(self.path.display().to_string());
        let label = Label { source, as_of: Some(as_of), ..Label::default() };
        let id = CatalogId { provider: self.provider, origin: Origin::Imported };
        let held = LoadedCatalog::new(&id, label, Some(catalog.into()));
        Ok((id, held))
    }
}

fn search(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !fs::metadata(path)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut found = Vec::new();
    for entry in entries(path)? {
        let is_hidden =
            entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        match entry.is_dir() {
            true if is_hidden => {}
            true => found.extend(entries(&entry)?),
            false => found.push(entry),
        }
    }
    found.retain(|path| is_vms(path));
    found.sort();
    Ok(found)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

fn is_vms(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(FILE_NAME))
}

fn provider_of(path: &Path) -> Result<ProviderName, Error> {
    let whole = std::path::absolute(path).map_err(|error| about(path, error))?;
    let name =
        if is_vms(path) { whole.parent().and_then(Path::file_name) } else { path.file_stem() };
    let named = name.unwrap_or_default().to_string_lossy().parse();
    named.map_err(|error| about(path, format!("{error}. Rename it, or import it with --provider")))
}

fn about(path: &Path, cause: impl Display) -> Error {
    Error::invalid(format!("cannot use {}: {cause}", path.display()))
}
