//! A Unix account under which jobs run, and acting with its rights.

use std::{ffi::CString, io, path::PathBuf};

use nix::unistd::{self, Group, User};
use rustix::{
    process::{Gid, Uid},
    thread,
};
use serde::{Deserialize, Serialize};

/// The groups that own the device files of cards.
const CARD_GROUPS: [&str; 2] = ["video", "render"];

/// A Unix account, with its groups and its home.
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
    /// `None` if the host has no account of that name.
    pub(crate) fn find(name: &str) -> io::Result<Option<Self>> {
        let Some(user) = User::from_name(name)? else { return Ok(None) };
        let groups = unistd::getgrouplist(&CString::new(name)?, user.gid)?;
        Ok(Some(Self {
            name: user.name,
            home: user.dir,
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
            groups: groups.into_iter().map(|group| group.as_raw()).collect(),
        }))
    }

    /// An account that is only a number, and is in no user database.
    pub(crate) fn private(name: &str, uid: u32, home: PathBuf) -> io::Result<Self> {
        let mut groups = vec![uid];
        for group in CARD_GROUPS {
            groups.extend(Group::from_name(group)?.map(|group| group.gid.as_raw()));
        }
        Ok(Self { name: name.into(), home, uid, gid: uid, groups })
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

/// The name of the account with this uid, or else the number.
pub fn name_of(uid: u32) -> String {
    User::from_uid(uid.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}
