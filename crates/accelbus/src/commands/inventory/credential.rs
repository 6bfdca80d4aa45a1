//! The one file that `user add` and `host add` write, and that `login` and `agent join` read.

use std::{
    fs,
    path::{Path, PathBuf},
};

use accelbus_bus::credentials::{Credentials, Role};
use anyhow::{Context, bail, ensure};

use crate::{broker::Broker, print::note};

#[derive(clap::Args)]
pub struct OutFile {
    /// The credential file to write
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// The server's address as the file's user reaches it [default: the one in use here]
    #[arg(long, value_name = "URL", value_parser = address)]
    address: Option<String>,
}

pub fn address(typed: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/[],".contains(c);
    match typed {
        _ if typed.is_empty() || !typed.chars().all(is_plain) => {
            Err("write it as nats://HOST:PORT")
        }
        _ if typed.contains("://") => Ok(typed.into()),
        _ => Ok(format!("nats://{typed}")),
    }
}

impl OutFile {
    /// Before anything is added: the file must be writable, and hold nothing that would be lost.
    pub fn check(&self, role: &Role) -> anyhow::Result<()> {
        let (path, shown) = (&self.out, self.out.display());
        let is_same = Credentials::read(path).is_ok_and(|old| old.role().as_ref() == Some(role));
        let is_empty =
            fs::symlink_metadata(path).map_or(true, |file| file.is_file() && file.len() == 0);
        ensure!(
            is_same || is_empty,
            "{shown} exists, and is not a credential for the same name; give --out another name"
        );
        let folder = std::path::absolute(path)?.with_file_name("");
        tempfile::tempfile_in(folder).map(drop).with_context(|| format!("cannot write {shown}"))
    }

    /// Gives the server's address.
    pub fn write(&self, creds: String, broker: &Broker) -> anyhow::Result<String> {
        let server = self.address.clone().unwrap_or_else(|| broker.server().into());
        let written = Credentials::from_text(creds).with_server(&server).write(&self.out);
        written.with_context(|| format!("cannot write {}", self.out.display()))?;
        note!("Wrote {}. It is a key: hand it over in private.", self.out.display());
        if let Some(port) = server.strip_prefix("nats://127.0.0.1:") {
            note!("The server is on loopback. Another machine first needs a tunnel to this one:");
            note!("  ssh -N -L {port}:127.0.0.1:{port} THIS-MACHINE &");
        }
        Ok(server)
    }
}

/// The credential, and whose it is.
pub fn read(path: &Path) -> anyhow::Result<(Credentials, Role)> {
    let credentials =
        Credentials::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let Some(role) = credentials.role() else {
        bail!(
            "{} is no credential from `accelbus user add` or `accelbus host add`",
            path.display()
        );
    };
    Ok((credentials, role))
}
