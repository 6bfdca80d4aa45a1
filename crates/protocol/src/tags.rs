//! The caller's own tags on a job.

use std::{collections::BTreeMap, fmt, ops::Deref};

use serde::{Deserialize, Serialize};

use crate::{
    Error,
    limits::{NAME_BYTES, TAGS},
    phrase::quoted,
};

/// Names with values, which travel with a job and by which lists can be filtered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Tags(BTreeMap<String, String>);

impl TryFrom<BTreeMap<String, String>> for Tags {
    type Error = Error;

    fn try_from(tags: BTreeMap<String, String>) -> Result<Self, Error> {
        if tags.len() > TAGS {
            return Err(Error::invalid(format!("a job has at most {TAGS} tags")));
        }
        let is_plain = |c: char| c.is_alphanumeric() || "-_./".contains(c);
        for (name, value) in &tags {
            let complaint = if name.is_empty() || !name.chars().all(is_plain) {
                "needs a name of letters, digits and `-_./`, as in run=7".into()
            } else if name.len().max(value.len()) > NAME_BYTES {
                format!("has a name or a value of more than {NAME_BYTES} bytes")
            } else if value.contains(char::is_control) {
                "has a line break or another control character in its value".into()
            } else {
                continue;
            };
            return Err(Error::invalid(format!("the tag {} {complaint}", quoted(name))));
        }
        Ok(Self(tags))
    }
}

impl Tags {
    /// Adds a tag that is written as `NAME=VALUE`. A name alone has an empty value.
    pub fn add(&mut self, pair: &str) -> Result<(), Error> {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        if value
            .split_once(',')
            .is_some_and(|(first, rest)| !first.contains('=') && rest.contains('='))
        {
            return Err(Error::invalid(format!(
                "{} looks like several tags; give each on its own",
                quoted(pair)
            )));
        }
        let mut tags = self.0.clone();
        if tags.insert(name.trim().into(), value.trim().into()).is_some() {
            return Err(Error::invalid(format!("the tag {} is given twice", quoted(name))));
        }
        *self = tags.try_into()?;
        Ok(())
    }

    /// Adds those of `lower` whose names are not here.
    pub fn over(self, lower: Self) -> Self {
        Self(lower.0.into_iter().chain(self.0).collect())
    }
}

impl Deref for Tags {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// "run=7, nightly"
impl fmt::Display for Tags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(name, value): (&String, &String)| match value.as_str() {
            "" => name.clone(),
            _ => format!("{name}={value}"),
        };
        f.write_str(&self.iter().map(pair).collect::<Vec<_>>().join(", "))
    }
}
