//! Where a user's credential is, and connecting with it.

use std::{
    env,
    path::{Path, PathBuf},
};

use accelbus_protocol::{Error, ErrorCode};
use etcetera::{BaseStrategy, base_strategy::Xdg};

use super::{Client, is_a_job, own_socket};
use crate::{
    Access, Bus, ConnectError,
    credentials::{Credentials, Role},
};

/// The port that is used when no server is named.
pub const DEFAULT_PORT: u16 = 4222;
/// Names the [`home`] folder.
pub const HOME_VARIABLE: &str = "ACCELBUS_HOME";
/// In the [`home`] folder: the credential that `accelbus login` saved.
pub const LOGIN_FILE: &str = "login.creds";
/// In the [`home`] folder: the same person's logins for other projects, as `PROJECT.creds`.
pub const OTHER_LOGINS_FOLDER: &str = "logins";
/// In the [`home`] folder: the credential of the local deployment's admin.
pub const ADMIN_FILE: &str = "admin.creds";

/// The folder of the local deployment and the saved login: `ACCELBUS_HOME`, or else in the user's state folder.
pub fn home() -> Result<PathBuf, Error> {
    let usual = || Some(Xdg::new().ok()?.state_dir()?.join("accelbus"));
    path_in(HOME_VARIABLE).or_else(usual).ok_or_else(|| {
        Error::invalid(format!("this account has no home folder; set {HOME_VARIABLE}"))
    })
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(Into::into)
}

impl Client {
    /// Connects as the command line does: with `NATS_CREDS`, or else through the socket of this
    /// process's job, with the saved login, or as the local deployment's admin. `NATS_URL` goes
    /// before the credential's own server.
    pub async fn find() -> Result<Self, Error> {
        let credentials = match (path_in("NATS_CREDS"), own_socket()) {
            (Some(named), _) => named,
            (None, Some(socket)) => return Ok(Self::inside(socket)),
            (None, None) => saved()?,
        };
        let server = env::var("NATS_URL").ok().filter(|url| !url.is_empty());
        Self::connect(&credentials, server.as_deref()).await
    }

    /// Connects with a file from `accelbus user add`, to `server` or else to the one that it names.
    /// It tries once. A connection that was made is remade for as long as it takes.
    pub async fn connect(credentials: &Path, server: Option<&str>) -> Result<Self, Error> {
        let path = credentials.display();
        let credentials = Credentials::read(credentials)
            .map_err(|error| Error::invalid(format!("cannot read {path}: {error}")))?;
        let Some(Role::User(caller)) = credentials.role() else {
            return Err(Error::invalid(format!(
                "{path} is no credential from `accelbus user add`"
            )));
        };
        let named = server.or(credentials.server());
        let server = named.map_or_else(|| format!("nats://127.0.0.1:{DEFAULT_PORT}"), Into::into);
        let access = Access { server, credentials: Some(credentials) };
        let bus = Bus::connect(&access, &Role::User(caller.clone())).await.map_err(|error| {
            let code = match error {
                ConnectError::Unreachable { .. } => ErrorCode::Unavailable,
                ConnectError::Malformed(_) | ConnectError::BadAddress(_) => ErrorCode::Invalid,
                _ => ErrorCode::Forbidden,
            };
            Error::new(code, error.to_string())
        })?;
        Ok(Self::on(bus, caller))
    }
}

fn saved() -> Result<PathBuf, Error> {
    if is_a_job() {
        let message = "a job holds no credential, and this one has no socket; set NATS_CREDS";
        return Err(Error::new(ErrorCode::Forbidden, message));
    }
    let home = home()?;
    let found = [LOGIN_FILE, ADMIN_FILE].map(|file| home.join(file));
    found.into_iter().find(|path| path.exists()).ok_or_else(|| {
        Error::unavailable(format!(
            "there is no deployment in {}; start one with `accelbus up`, or use one with `accelbus join TOKEN` or `accelbus login FILE`",
            home.display()
        ))
    })
}
