//! The folder of a local deployment, and its layout.

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use accelbus_bus::user;
pub use accelbus_bus::user::HOME_VARIABLE;
use accelbus_protocol::HostName;
use anyhow::Context;

/// The folder of a local deployment.
#[derive(Clone)]
pub struct Home(PathBuf);

impl Home {
    /// `ACCELBUS_HOME`, or else the user's state folder.
    pub fn find() -> anyhow::Result<Self> {
        let path = user::home()?;
        Ok(Self(std::path::absolute(path)?))
    }

    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn admin_credentials(&self) -> PathBuf {
        self.0.join(user::ADMIN_FILE)
    }

    /// The credential that `login` saved. It takes precedence over the local admin credential.
    pub fn login(&self) -> PathBuf {
        self.0.join(user::LOGIN_FILE)
    }

    pub fn agents(&self) -> PathBuf {
        self.0.join("agents")
    }

    pub fn agent(&self, host: &HostName) -> PathBuf {
        self.agents().join(host.as_str())
    }

    /// What the agent of `host` remembers of its flags.
    pub fn agent_settings(&self, host: &HostName) -> PathBuf {
        self.agent(host).join("settings.json")
    }

    /// The folder of one part. It is made if need be, accessible to its owner only.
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
