//! Asks an admin whether they mean a doubtful name.

use std::io::{self, IsTerminal};

use accelbus_protocol::{Error, api::inventory::REUSE_NAME};

/// Fails unless the admin, at a terminal, goes on despite `doubt`.
pub fn confirm(doubt: &str) -> anyhow::Result<()> {
    if io::stdin().is_terminal() {
        eprint!("{doubt}. Go on? [y/N] ");
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
            return Ok(());
        }
    }
    anyhow::bail!("{doubt}. Give another name, or add --yes")
}

/// Makes a request, whose argument is its `reuse_name`. If the broker refuses a name that has been used before,
/// the admin is asked, and the request is made again.
pub async fn confirm_reuse<T>(
    yes: bool,
    request: impl AsyncFn(bool) -> Result<T, Error>,
) -> anyhow::Result<T> {
    match request(yes).await {
        Err(error) if error.field.as_deref() == Some(REUSE_NAME) => {
            confirm(&error.message)?;
            Ok(request(true).await?)
        }
        answer => Ok(answer?),
    }
}
