//! `accelbus property`

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use accelbus_bus::user;
use accelbus_protocol::{
    api::tracker::*,
    phrase::{quoted, shortened},
};
use anyhow::bail;
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    broker::{Broker, in_slices, within},
    exit::{Exit, REFUSED, TIMED_OUT, usage},
    print::{self, Format},
    typed::{self, Id},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a property of a job that is not complete
    #[command(after_help = "Example: accelbus property set 7 rate 0.01 --parse")]
    Set {
        #[command(flatten)]
        named: Named,
        /// A text, or JSON with --parse
        #[arg(allow_hyphen_values = true)]
        value: String,
        /// Read VALUE as JSON, and not as text
        #[arg(long)]
        parse: bool,
        /// Only if this is its version; 0 if it must not exist yet
        #[arg(long, value_name = "N")]
        if_version: Option<u64>,
    },
    /// Print a property's value
    #[command(
        after_help = "With --json it gives the version too. A wait ends with status 1 if the job completes first.\n\nExample: accelbus property get 7 best --after-version 0 --timeout 1h"
    )]
    Get {
        #[command(flatten)]
        named: Named,
        /// Wait for a newer version than this; 0 waits for it to exist
        #[arg(long, value_name = "N")]
        after_version: Option<u64>,
        /// Give up waiting after this long, with status 124
        #[arg(long, value_name = "DURATION", value_parser = typed::duration, requires = "after_version")]
        timeout: Option<Duration>,
    },
    /// List a job's properties
    #[command(after_help = "Example: accelbus property list last")]
    List {
        /// A number, `last`, or inside a job `self`
        id: Id,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// A number, `last`, or inside a job `self`
    id: Id,
    /// The property's name
    name: String,
    #[command(flatten)]
    format: Format,
}

pub async fn run(command: Command, broker: &Broker) -> anyhow::Result<()> {
    match command {
        Command::Set { named: Named { id, name, format }, value, parse, if_version } => {
            let value = match parse {
                true => serde_json::from_str(&value)
                    .map_err(|error| usage(format!("the value is no JSON: {error}")))?,
                false => Value::String(value),
            };
            let id = broker.resolve(id).await?;
            let property = broker.set_property(id, &name, value, if_version).await?;
            format.json.then(|| print::json(&property)).transpose()?;
        }
        Command::Get { named: Named { id, name, format }, after_version, timeout } => {
            let id = broker.resolve(id).await?;
            // A restart of the broker must not fail a job's script.
            let is_patient = user::own_socket().is_some() || after_version.is_some();
            let deadline = timeout.map(|timeout| Instant::now() + timeout);
            let waiting = in_slices(deadline, async |timeout_ms| {
                let request =
                    GetPropertyRequest { id, name: name.clone(), after_version, timeout_ms };
                let got = broker.call_or_persist::<GetProperty>(&request, is_patient).await?;
                Ok((got.timed_out, got))
            });
            let got = within(timeout, waiting).await?;
            let is_newer = Some(got.property.version) > after_version;
            match (format.json, is_newer, text(&got.property.value)) {
                (true, ..) => print::json(&got)?,
                (_, false, _) => {}
                (_, true, text) if io::stdout().is_terminal() => print::line(&text)?,
                (_, true, text) => writeln!(io::stdout(), "{text}")?,
            }
            if !is_newer {
                let (status, cause) = if got.ended {
                    (REFUSED, format!("job {id} is complete"))
                } else {
                    (TIMED_OUT, "timed out".into())
                };
                let (name, version) = (quoted(&name), got.property.version);
                bail!(Exit(status, format!("{cause}, with {name} at version {version}")));
            }
        }
        Command::List { id, format } => {
            let id = broker.resolve(id).await?;
            let all = broker.properties(id).await?;
            let none = format!("Job {id} has no properties.");
            format.list(&all, &none, ["NAME", "VERSION", "VALUE"], |it| {
                [it.name.clone(), it.version.to_string(), shortened(&text(&it.value), 100)]
            })?;
        }
    }
    Ok(())
}

/// Text as it is, and any other value as JSON.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
