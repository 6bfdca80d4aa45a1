//! Credentials in NATS's operator mode: who may publish and subscribe where, and the `.creds` file.

pub mod jwt;
mod role;

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

pub(crate) use role::ACCOUNT_UPDATE;
pub use role::Role;

/// Other NATS clients stop reading at the seed, so this line means nothing to them.
const SERVER_LINE: &str = "# accelbus server: ";

/// The text of an ordinary `.creds` file, which may also carry the server's address.
#[derive(Clone)]
pub struct Credentials(String);

impl Credentials {
    pub fn new(jwt: &str, seed: &str) -> Self {
        Self(format!(
            "-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
        ))
    }

    pub fn from_text(text: String) -> Self {
        Self(text)
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        fs::read_to_string(path).map(Self)
    }

    pub fn with_server(self, url: &str) -> Self {
        let rest: Vec<_> = self.0.lines().filter(|line| !line.starts_with(SERVER_LINE)).collect();
        Self(format!("{}\n\n{SERVER_LINE}{url}\n", rest.join("\n").trim_end()))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn server(&self) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(SERVER_LINE)).map(str::trim)
    }

    /// `None` for a credential that Accelbus did not issue.
    pub fn role(&self) -> Option<Role> {
        let mut lines = self.0.lines().skip_while(|line| !line.contains("BEGIN NATS USER JWT"));
        Role::from_name(&jwt::name(lines.nth(1)?.trim())?)
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        write_secret(path, self.0.as_bytes())
    }
}

/// Replaces `path` in one step with a file that only its owner can read.
pub fn write_secret(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = &std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    fs::File::open(folder)?.sync_all()
}
