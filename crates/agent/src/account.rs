//! The Unix account under which a job runs.

use std::{ffi::CString, io, path::PathBuf, str::FromStr};

use nix::unistd::{self, User};
use rustix::{
    process::{Gid, Uid},
    thread,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunAs {
    /// The agent's own.
    Agent,
    /// The one on record for the job's user.
    Submitter,
    Account(String),
}

impl FromStr for RunAs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "self" => Ok(Self::Agent),
            "submitter" => Ok(Self::Submitter),
            name => Account::find(name).map(|account| Self::Account(account.name)),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub home: PathBuf,
    pub uid: u32,
    pub gid: u32,
    /// Such as `video` and `render`, without which it may not be able to open a card.
    pub groups: Vec<u32>,
}

impl Account {
    /// Never root's.
    pub fn find(name: &str) -> Result<Self, String> {
        let unreadable = |error: &dyn std::fmt::Display| {
            format!("cannot look up the Unix account {name}: {error}")
        };
        let user = User::from_name(name).map_err(|error| unreadable(&error))?;
        let user = user.ok_or_else(|| format!("there is no Unix account {name}"))?;
        if user.uid.is_root() {
            return Err(format!("the Unix account {name} is root"));
        }
        let text = CString::new(name).map_err(|error| unreadable(&error))?;
        let groups = unistd::getgrouplist(&text, user.gid).map_err(|error| unreadable(&error))?;
        Ok(Self {
            name: user.name,
            home: user.dir,
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            groups: groups.into_iter().map(|group| group.as_raw()).collect(),
        })
    }

    /// Enough to read its own files.
    pub(crate) fn bare(uid: u32, gid: u32) -> Self {
        Self { name: uid.to_string(), home: "/".into(), uid, gid, groups: Vec::new() }
    }

    /// Runs `work` on a thread that has given up root for good. Linux keeps credentials by the
    /// thread, so the paths that it opens, and the processes that it starts, are the account's.
    pub(crate) fn act<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
        std::thread::scope(|scope| {
            let acting = std::thread::Builder::new().spawn_scoped(scope, || {
                thread::set_thread_groups(&groups)?;
                thread::set_thread_res_gid(gid, gid, gid)?;
                thread::set_thread_res_uid(uid, uid, uid)?;
                Ok(work())
            });
            acting?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
