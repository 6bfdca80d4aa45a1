//! Tells how a rerun's variables differ from the original's, whose values are gone.
//!
//! Each name is kept with three hexadecimal digits of a hash of its value, which notices all but one change in 4,096.
//! The hash has no salt, so that any number of jobs with one value tell no more of it than these 12 bits. Even those would
//! narrow the search for a short password, so a variable that may hold one is kept by its name alone.

use std::collections::BTreeMap;

use accelbus_protocol::digest::Digest;
use serde::{Deserialize, Serialize};

use crate::job::Warning;

/// These differ from one shell to the next, and change nothing that a job computes.
const INCIDENTAL_NAMES: [&str; 14] = [
    "_",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "LINES",
    "COLUMNS",
    "COLORTERM",
    "LS_COLORS",
    "STY",
    "WINDOW",
    "WINDOWID",
    "GPG_TTY",
    "TRACEPARENT",
    "TRACESTATE",
];
const INCIDENTAL_PREFIXES: [&str; 7] =
    ["TERM", "TMUX", "XDG_", "DBUS_", "VSCODE_", "MOTD_", "KRB5"];

const SIGNS_OF_SECRETS: [&str; 8] =
    ["PASS", "PWD", "PIN", "SECRET", "TOKEN", "KEY", "CRED", "AUTH"];

/// What is kept of a job's variables.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprints(BTreeMap<String, String>);

impl Fingerprints {
    pub fn of(env: &BTreeMap<String, String>) -> Self {
        let matters = |name: &str| {
            !INCIDENTAL_NAMES.contains(&name)
                && !INCIDENTAL_PREFIXES.iter().any(|it| name.starts_with(it))
        };
        let fingerprint = |name: &str, value: &str| {
            let is_a_login = value.contains(':') && value.contains('@');
            match is_a_login || SIGNS_OF_SECRETS.iter().any(|it| name.to_uppercase().contains(it)) {
                true => String::new(),
                false => Digest::of(format!("{name}={value}")).as_str()[..3].into(),
            }
        };
        let env = env.iter().filter(|(name, _)| matters(name));
        Self(env.map(|(name, value)| (name.clone(), fingerprint(name, value))).collect())
    }

    /// Compares the `new` variables with these. `is_meant` tells those that were changed on purpose.
    pub fn compare(&self, new: &Self, is_meant: impl Fn(&String) -> bool) -> Option<Warning> {
        let differing =
            self.0.iter().filter(|(name, old)| new.0.get(*name) != Some(old) && !is_meant(name));
        let (changed, missing): (Vec<_>, Vec<_>) =
            differing.map(|(name, _)| name.clone()).partition(|name| new.0.contains_key(name));
        (changed.len() + missing.len() > 0).then_some(Warning::VariablesDiffer { changed, missing })
    }
}
