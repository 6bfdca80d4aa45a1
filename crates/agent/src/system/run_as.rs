//! Chooses the Unix account of each job, so that users are kept apart.
//!
//! An agent that is root gives every user an account of their own: the one that the host has for them,
//! or else a private one. Any other agent has only its own account, and so serves a single user.

use std::{fmt, io, ops::RangeInclusive, path::PathBuf, str::FromStr};

use accelbus_protocol::{
    Caller,
    api::agent::{Ending, JobUser},
    job::StartError,
};

use super::{account::Account, shortage::bad_host};

/// The uids below this one belong to the system and its services.
const FIRST_PERSONAL_UID: u32 = 1000;
/// systemd's dynamic users, and `nobody`.
const HIGH_SYSTEM_UIDS: RangeInclusive<u32> = 61_184..=65_535;

/// The value of `--run-as`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum RunAs {
    /// Keeps users apart in whichever way the agent can.
    #[default]
    Auto,
    /// Every job runs under the agent's own account.
    Agent,
    /// Every job runs under its user's account, an admin's too.
    Submitter,
    /// Every job runs under this account.
    Account(String),
}

impl FromStr for RunAs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "auto" => Ok(Self::Auto),
            "self" => Ok(Self::Agent),
            "submitter" => Ok(Self::Submitter),
            name => match Account::find(name) {
                Ok(Some(account)) if account.uid != 0 => Ok(Self::Account(account.name)),
                Ok(Some(_)) => Err(format!("the Unix account {name} is root")),
                Ok(None) => Err(format!("there is no Unix account {name}")),
                Err(error) => Err(format!("cannot look up the Unix account {name}: {error}")),
            },
        }
    }
}

impl fmt::Display for RunAs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Agent => "self",
            Self::Submitter => "submitter",
            Self::Account(name) => name,
        })
    }
}

/// What [`RunAs`] comes to for one agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccountRule {
    /// Only this user's jobs run here, under the agent's account.
    OnlyUser(Caller),
    /// Each user has an account. The jobs of `operator`, who has the agent's rights anyway, run under
    /// the agent's, unless an admin has chosen one for them.
    PerUser {
        operator: Option<Caller>,
    },
    AllAsAgent,
    AllAs(String),
}

impl fmt::Display for AccountRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OnlyUser(Caller { user, .. }) => write!(
                f,
                "this host runs only the jobs of {user}, since only root can keep users apart"
            ),
            Self::PerUser { operator: Some(Caller { user, .. }) } => write!(
                f,
                "the jobs of {user} run as root, and those of other users under accounts of their own"
            ),
            Self::PerUser { operator: None } => {
                write!(
                    f,
                    "jobs run under their users' own accounts, never as root (--run-as submitter)"
                )
            }
            Self::AllAsAgent => write!(
                f,
                "the jobs of all users run under this account, and can read its files (--run-as self)"
            ),
            Self::AllAs(name) => {
                write!(f, "the jobs of all users run under the account {name} (--run-as {name})")
            }
        }
    }
}

impl AccountRule {
    pub(crate) fn only_user(&self) -> Option<&Caller> {
        match self {
            Self::OnlyUser(user) => Some(user),
            _ => None,
        }
    }

    /// Whether any job may get another account than the agent's.
    pub fn changes_accounts(&self) -> bool {
        matches!(self, Self::PerUser { .. } | Self::AllAs(_))
    }

    /// `None` is the agent's own account. `private_home` gives the home of a private uid.
    pub(crate) fn choose(
        &self,
        user: &JobUser,
        private_home: impl FnOnce(u32) -> io::Result<PathBuf>,
    ) -> Result<Option<Account>, Ending> {
        let find = |name| Account::find(name).map_err(bad_host("look up a Unix account"));
        match self {
            Self::AllAsAgent => return Ok(None),
            Self::AllAs(name) => {
                let missing = || Ending::bad_host(format!("there is no Unix account {name}"));
                return find(name)?.ok_or_else(missing).map(Some);
            }
            Self::OnlyUser(only) if *only == user.caller => return Ok(None),
            // The tracker places no such job, unless it had not yet heard of the rule.
            Self::OnlyUser(_) => return Err(Ending::bad_host(self.to_string())),
            Self::PerUser { operator } => {
                if operator.as_ref() == Some(&user.caller) && !user.account_is_chosen {
                    return Ok(None);
                }
            }
        }
        let is_allowed = |account: &Account| match user.account_is_chosen {
            true => account.uid != 0,
            false => account.uid >= FIRST_PERSONAL_UID && !HIGH_SYSTEM_UIDS.contains(&account.uid),
        };
        if let Some(account) =
            user.account.as_deref().map(find).transpose()?.flatten().filter(is_allowed)
        {
            return Ok(Some(account));
        }
        let name = &user.caller.user;
        let no_account = |message| Ending::bad_job(StartError::NoAccount, message);
        let uid = user.private_uid.ok_or_else(|| {
            no_account(format!("{name} is not in the inventory, and so has no Unix account"))
        })?;
        if !can_become(uid) {
            return Err(no_account(format!(
                "{name} has no Unix account here, and the agent's container has no uid {uid} for a \
                 private one. Create an account for them on this host"
            )));
        }
        let home = private_home(uid).map_err(bad_host("make a home folder"))?;
        Account::private(name.as_str(), uid, home)
            .map(Some)
            .map_err(bad_host("look up a Unix group"))
    }
}

/// A user namespace has only the uids that are mapped into it.
fn can_become(uid: u32) -> bool {
    let Ok(map) = std::fs::read_to_string("/proc/self/uid_map") else { return true };
    map.lines().any(|line| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&uid.into()))
    })
}
