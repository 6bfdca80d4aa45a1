//! Where a service's database is.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use sea_orm::sqlx::postgres::PgConnectOptions;

/// The place of a database. It is displayed without its password.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    Sqlite(PathBuf),
    /// A URL. Each service has a schema of its own name there.
    Postgres(String),
}

impl FromStr for Location {
    type Err = &'static str;

    /// The error does not repeat the URL, which may hold a password.
    fn from_str(url: &str) -> Result<Self, Self::Err> {
        if url.starts_with("postgres://") || url.starts_with("postgresql://") {
            let bad = "must be like postgres://USER:PASSWORD@HOST:PORT/DATABASE, with `@`, `/` and `#` in a password percent-encoded";
            return url
                .parse::<PgConnectOptions>()
                .map(|_| Self::Postgres(url.into()))
                .or(Err(bad));
        }
        let path = url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")).unwrap_or(url);
        let path = path.strip_suffix("?mode=rwc").unwrap_or(path);
        if path.is_empty() || path.contains("://") || path.contains('?') || path.starts_with(':') {
            return Err(
                "must be postgres://USER@HOST/DATABASE, or an SQLite file as sqlite://PATH with no options",
            );
        }
        Ok(Self::Sqlite(path.into()))
    }
}

impl From<&Path> for Location {
    fn from(path: &Path) -> Self {
        Self::Sqlite(path.into())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => {
                let at: PgConnectOptions = url.parse().map_err(|_| fmt::Error)?;
                let database = at.get_database().unwrap_or(at.get_username());
                write!(f, "postgres://{}:{}/{database}", at.get_host(), at.get_port())
            }
        }
    }
}
