//! The one file that `user add` and `host add` write, and that `login` and `agent join` read.

use std::{
    fs,
    path::{Path, PathBuf},
};

use accelbus_bus::{
    Access,
    credentials::{Credentials, Role},
};
use accelbus_deployment::{
    files::{read_credentials, role_in, write_credentials},
    note,
};
use anyhow::{Context, bail, ensure};

use crate::broker::is_on_loopback;

#[derive(clap::Args)]
pub struct OutFile {
    /// The credential file to write
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    /// The server's address as the file's user reaches it [default: the one that `up` advertises, or else the one in use here]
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
    pub fn check(&self, role: &Role, access: &Access) -> anyhow::Result<()> {
        let (path, shown) = (&self.out, self.out.display());
        let is_same = role_in(path).as_ref() == Some(role);
        let is_empty =
            fs::symlink_metadata(path).map_or(true, |file| file.is_file() && file.len() == 0);
        ensure!(
            is_same || is_empty,
            "{shown} exists, and is not a credential for the same name; give --out another name"
        );
        if let Some(ca) = access.ca() {
            let file = self.ca_file();
            ensure!(file != *path, "the CA goes into {shown}; give --out another name");
            ensure!(
                !file.exists()
                    || fs::read_to_string(&file).is_ok_and(|old| old.lines().eq(ca.lines())),
                "{} exists, and is not this deployment's CA; move it, or give --out another folder",
                file.display()
            );
        }
        let folder = std::path::absolute(path)?.with_file_name("");
        tempfile::tempfile_in(folder).map(drop).with_context(|| format!("cannot write {shown}"))
    }

    /// For other NATS clients, which read no CA from a credential.
    pub fn ca_file(&self) -> PathBuf {
        self.out.with_file_name("ca.pem")
    }

    /// Gives the server's address.
    pub fn write(&self, creds: String, access: &Access) -> anyhow::Result<String> {
        let mut server = self.address.as_deref().unwrap_or(for_others(access)).to_owned();
        if let Some(ca) = access.ca() {
            // So that other clients insist on TLS too.
            server = server.replace("nats://", "tls://");
            let file = self.ca_file();
            if !file.exists() {
                let written =
                    fs::write(&file, ca.lines().flat_map(|line| [line, "\n"]).collect::<String>());
                written.with_context(|| format!("cannot write {}", file.display()))?;
            }
        }
        let credentials = Credentials::from_text(creds).with_ca(access.ca());
        write_credentials(&self.out, &credentials.with_server(&server))?;
        note!("Wrote {}. It is a key: hand it over in private.", self.out.display());
        if access.ca().is_some() {
            note!("NATS clients other than accelbus also need {}.", self.ca_file().display());
        }
        if is_on_loopback(&server) && !server.contains(',') {
            let port = server.rsplit(':').next().unwrap_or_default();
            note!(
                "The server is on loopback. Another machine needs `accelbus up --listen`, or a tunnel:"
            );
            note!("  ssh -N -L {port}:127.0.0.1:{port} THIS-MACHINE &");
        }
        Ok(server)
    }
}

/// The address in use, unless it is on loopback and the credential knows a better one.
pub fn for_others(access: &Access) -> &str {
    let public = access.credentials.as_ref().and_then(Credentials::public_server);
    public.filter(|_| is_on_loopback(&access.server)).unwrap_or(&access.server)
}

/// The credential, and whose it is.
pub fn read(path: &Path) -> anyhow::Result<(Credentials, Role)> {
    let credentials = read_credentials(path)?;
    let Some(role) = credentials.role() else {
        bail!(
            "{} is no credential from `accelbus user add` or `accelbus host add`",
            path.display()
        );
    };
    Ok((credentials, role))
}
