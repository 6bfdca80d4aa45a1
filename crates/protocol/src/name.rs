//! Names that become tokens of a NATS subject. Parsing is the only way to make one, so no name can
//! hold a dot, a wildcard or a space.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, phrase::quoted};

const LONGEST: usize = 63;

fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= LONGEST
        && text.starts_with(plain)
        && text.chars().all(|c| plain(c) || c == '_' || c == '-')
}

macro_rules! names {
    ($($(#[$doc:meta])* $type:ident = $noun:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type(String);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $type {
            type Error = Error;

            fn try_from(text: String) -> Result<Self, Error> {
                if is_name(&text) {
                    return Ok(Self(text));
                }
                Err(Error::invalid(format!(
                    "{} is no {} name: use up to {LONGEST} lower-case letters, digits, `-` and `_`, \
                     starting with a letter or a digit",
                    quoted(&text),
                    $noun,
                )))
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

names! {
    /// A machine that runs an agent.
    HostName = "host";
    /// A destination for a project's events.
    WebhookName = "webhook";
    /// A durable consumer of a project's events.
    SubscriptionName = "subscription";
    /// A group of users who see each other's jobs.
    ProjectName = "project";
    /// A person or a program, within a project.
    UserName = "user";
    /// A named resource spec.
    ProfileName = "profile";
    /// Cards that are kept for someone between two times.
    BookingName = "booking";
}

impl HostName {
    /// The first label of a machine's host name, in lower case.
    pub fn of_machine(host_name: &str) -> Result<Self, Error> {
        let label = host_name.split('.').next().unwrap_or_default();
        label.to_lowercase().try_into()
    }
}

impl ProjectName {
    /// Callers in this project see and manage everything.
    pub fn admin() -> Self {
        Self("admin".into())
    }

    /// Stands for the owner of things that no project owns.
    pub fn shared() -> Self {
        Self("shared".into())
    }

    /// Whether one name looks like a slip for the other. Numbered names, such as `team1` and `team2` or `lab-a`
    /// and `lab-b`, do not.
    pub fn is_nearly(&self, other: &Self) -> bool {
        let stem = |name: &str| {
            let name = name.replace('_', "-").replace(|c: char| c.is_ascii_digit(), "");
            let parts = name.split('-').filter(|part| part.len() > 1);
            String::from_iter(parts)
        };
        let bare = |name: &Self| name.0.replace(['-', '_'], "");
        let (own, theirs) = (bare(self), bare(other));
        if own != theirs && stem(&self.0) == stem(&other.0) {
            return false;
        }
        let is_a_swap = strsim::levenshtein(&own, &theirs) > 1;
        match (own.len().max(theirs.len()), strsim::osa_distance(&own, &theirs)) {
            (_, 0) | (4.., 1) | (9.., 2) => true,
            (3, 1) => is_a_swap,
            _ => false,
        }
    }
}

/// Who sent a request. It is read from the subject, which NATS has checked, never from the body.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct Caller {
    pub project: ProjectName,
    pub user: UserName,
}

impl Caller {
    /// The user that a new deployment starts with.
    pub fn admin() -> Self {
        Self { project: ProjectName::admin(), user: UserName("admin".into()) }
    }

    pub fn is_admin(&self) -> bool {
        self.project.as_str() == "admin"
    }

    /// Whether the caller may get inside the jobs of `owner`. That is to act under the owner's account, so no
    /// project's sharing allows it.
    pub fn may_enter_jobs_of(&self, owner: &Self) -> bool {
        self.is_admin() || self == owner
    }

    pub fn sees(&self, owner: &ProjectName) -> bool {
        self.is_admin() || self.project == *owner
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_shape_of_a_subject() {
        for bad in ["", "a.b", "*", ">", "a b", "A", "-a", "_a", "é", &"a".repeat(64)] {
            assert!(bad.parse::<HostName>().is_err(), "{bad:?}");
        }
        for good in ["a", "0", "gpu-1_b", &"a".repeat(63)] {
            assert_eq!(good.parse::<HostName>().unwrap().as_str(), good);
        }
    }

    #[test]
    fn a_slip_is_nearly_a_projects_name_and_a_numbered_sibling_is_not() {
        let is_nearly = |pair: &str| {
            let (a, b) = pair.split_once(' ').unwrap();
            a.parse::<ProjectName>().unwrap().is_nearly(&b.parse().unwrap())
        };
        for slip in [
            "visoin vision",
            "vison vision",
            "robotic robotics",
            "npl nlp",
            "bio_lab bio-lab",
            "team-1 team1",
        ] {
            assert!(is_nearly(slip), "{slip}");
        }
        for other in
            ["team1 team2", "lab-a lab-b", "lab lab2", "cv nlp", "a b", "vision speech", "bio geo"]
        {
            assert!(!is_nearly(other), "{other}");
        }
    }

    #[test]
    fn a_machine_is_named_by_its_first_label() {
        assert_eq!(HostName::of_machine("GPU-1.lab.example").unwrap().as_str(), "gpu-1");
    }
}
