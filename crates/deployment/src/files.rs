//! Reads and writes whole files, with errors that name them.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use accelbus_bus::credentials::{self, Credentials, Role};
use accelbus_protocol::phrase::bytes;
use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;

/// `-` is standard input. Its errors leave the file's name to the caller.
pub fn read_at_most(path: &Path, most: u64) -> anyhow::Result<Vec<u8>> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut read = Vec::new();
    source.take(most + 1).read_to_end(&mut read)?;
    ensure!(read.len() as u64 <= most, "it is larger than the limit of {}", bytes(most));
    Ok(read)
}

/// Writes a file atomically, readable by its owner only.
pub fn write_secret(path: &Path, text: &str) -> anyhow::Result<()> {
    credentials::write_secret(path, text.as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn read_credentials(path: &Path) -> anyhow::Result<Credentials> {
    Credentials::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Whose credential the file holds, if it holds one.
pub fn role_in(path: &Path) -> Option<Role> {
    Credentials::read(path).ok()?.role()
}

pub fn write_credentials(path: &Path, credentials: &Credentials) -> anyhow::Result<()> {
    credentials.write(path).with_context(|| format!("cannot write {}", path.display()))
}

/// `None` if there is no such file.
pub fn text_if_any(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Reads a secret, and first makes and saves it if there is none.
pub fn kept(path: &Path, make: impl FnOnce() -> anyhow::Result<String>) -> anyhow::Result<String> {
    if let Some(text) = text_if_any(path)? {
        return Ok(text);
    }
    let text = make()?;
    write_secret(path, &text)?;
    Ok(text)
}

/// Settings in JSON, or their default if none were saved.
pub fn saved<T: Default + DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    let Some(text) = text_if_any(path)? else { return Ok(T::default()) };
    serde_json::from_str(&text).with_context(|| format!("cannot read {}", path.display()))
}
