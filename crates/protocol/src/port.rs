//! The TCP ports on which a job listens.

use std::{fmt, num::NonZeroU16, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, phrase::quoted};

const LONGEST_NAME: usize = 32;
/// A job finds the number of each named port in a variable that begins like this.
pub const VARIABLE_PREFIX: &str = "ACCELBUS_PORT_";

/// The name of a port whose number the job's host chooses. Names that would give the same variable are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct PortName(String);

impl PortName {
    /// The job's variable that holds the port's number.
    pub fn variable(&self) -> String {
        format!("{VARIABLE_PREFIX}{}", self.0.to_uppercase())
    }
}

impl FromStr for PortName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if name.len() <= LONGEST_NAME
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(is_plain)
        {
            return Ok(Self(name));
        }
        Err(Error::invalid(format!(
            "{} is no name for a port: use up to {LONGEST_NAME} letters, digits, `-` and `_`, starting with a \
             letter, such as `web`. The host chooses the number, and a port that the program chooses \
             itself needs only `accelbus forward ID NUMBER`",
            quoted(text)
        )))
    }
}

impl TryFrom<String> for PortName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A port inside a job: its number, or one of the names in the job's `ports`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a number from 1 to 65535, or the name of one of the job's ports")]
pub enum Port {
    Number(NonZeroU16),
    Name(PortName),
}

impl FromStr for Port {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.trim().parse().map(Self::Number).or_else(|_| text.parse().map(Self::Name)).map_err(
            |_| {
                Error::invalid(format!(
                    "{} is no port: give a number from 1 to 65535, or a name that the job got with --port",
                    quoted(text)
                ))
            },
        )
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}
