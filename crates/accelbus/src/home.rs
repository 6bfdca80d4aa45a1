//! The folder of a local deployment, and its layout.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use accelbus_protocol::HostName;
use anyhow::Context;
use etcetera::{BaseStrategy, base_strategy::Xdg};

pub const HOME_VARIABLE: &str = "ACCELBUS_HOME";

#[derive(Clone)]
pub struct Home(PathBuf);

impl Home {
    /// `ACCELBUS_HOME`, or else the user's state folder.
    pub fn find() -> anyhow::Result<Self> {
        let path = match std::env::var_os(HOME_VARIABLE).filter(|path| !path.is_empty()) {
            Some(path) => path.into(),
            None => {
                let state = Xdg::new().ok().and_then(|folders| folders.state_dir());
                state
                    .with_context(|| {
                        format!("this account has no home folder; set {HOME_VARIABLE}")
                    })?
                    .join("accelbus")
            }
        };
        Ok(Self(std::path::absolute(path)?))
    }

    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn admin_credentials(&self) -> PathBuf {
        self.0.join("admin.creds")
    }

    /// Saved by `login`. Commands take it before the admin's.
    pub fn login(&self) -> PathBuf {
        self.0.join("login.creds")
    }

    /// Saved by `agent join`.
    pub fn joined(&self) -> PathBuf {
        self.0.join("host.creds")
    }

    pub fn agent(&self, host: &HostName) -> PathBuf {
        self.0.join("agents").join(host.as_str())
    }

    /// The folder of one part, made if need be, for its owner's eyes only.
    pub fn folder(&self, part: &str) -> anyhow::Result<PathBuf> {
        let path = self.0.join(part);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.with_context(|| {
            format!("cannot make {}; set {HOME_VARIABLE} to another folder", path.display())
        })?;
        Ok(path)
    }
}

/// This machine's name as a host, if its host name makes one.
pub fn machine() -> Result<HostName, accelbus_protocol::Error> {
    HostName::of_machine(&rustix::system::uname().nodename().to_string_lossy())
}
