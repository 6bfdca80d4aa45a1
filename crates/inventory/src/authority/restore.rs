//! Decides whose credentials still work after a restore.
//!
//! A backup cannot know who was added or revoked after it was made. The keys that it replaces do
//! know, and then only those users are revoked. Without such keys, as on a new machine, any user may
//! have been revoked, so all are, until an admin adds them again. Hosts keep their credentials, since
//! an agent that is refused ends its jobs.

use std::{collections::BTreeSet, path::Path};

use accelbus_bus::credentials::Role;
use accelbus_protocol::{Caller, ProjectName, UserName, people::User};

use super::{Authority, AuthorityError, names, save};

/// How far a restore relies on the users that a backup lists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// A user stays only if the replaced keys show that they have not been revoked.
    IfConfirmed,
    /// The admin knows that nobody has been added or revoked since the backup.
    Backup,
}

/// What a restore has done to the users.
pub struct RestoredUsers {
    /// Whether every credential was voided, as nothing said who has been revoked since the backup.
    pub all_voided: bool,
    /// Those who need adding again before they can work.
    pub revoked: Vec<Caller>,
}

type Users = BTreeSet<(ProjectName, UserName)>;

impl Authority {
    /// Writes these keys, which are from a backup, over those at `path`. `records` are the backup's users.
    pub fn restore_to(
        mut self,
        path: &Path,
        records: &[User],
        trust: Trust,
    ) -> Result<RestoredUsers, AuthorityError> {
        let mut backed_up: Users = records
            .iter()
            .filter(|user| !user.revoked)
            .map(|user| (user.project.clone(), user.name.clone()))
            .collect();
        backed_up.retain(|user| !self.secrets.unrecorded.contains(user));
        // They may have been used since.
        self.secrets.invitations.clear();
        let replaced = Self::open(path).ok().filter(|replaced| replaced.has_the_keys_of(&self));
        let active_now = match (trust, &replaced) {
            (Trust::Backup, _) => Some(backed_up.clone()),
            (_, Some(newer)) if newer.knows_all_of(&self) => {
                Some(newer.active_since(&self, &backed_up))
            }
            _ => None,
        };
        if let Some(replaced) = &replaced {
            self.keep_revocations_of(replaced, trust);
        }

        let all_voided = active_now.is_none();
        if all_voided {
            self.void_all_users()?;
        }
        // Whoever restores holds the keys, and gets the first admin's new credential.
        let active_now = active_now.unwrap_or_else(|| [names(&Caller::admin())].into());
        self.secrets.active_users = Some(backed_up.clone());
        let mut revoked = Vec::new();
        for (project, user) in backed_up.symmetric_difference(&active_now).cloned() {
            let user = Caller { project, user };
            let role = Role::User(user.clone());
            self.secrets.revoke(&role, self.revocations_of(&role.name())? + 1);
            revoked.push(user);
        }
        save(path, &self.secrets)?;
        Ok(RestoredUsers { all_voided, revoked })
    }

    /// Keys that lack something which a backup has are an old copy, and say nothing of the time after it.
    fn knows_all_of(&self, backup: &Self) -> bool {
        let is_known = |(role, &count): (&String, &u32)| {
            self.revocations_of(role).is_ok_and(|known| known >= count)
        };
        self.secrets.user_signer_generation >= backup.secrets.user_signer_generation
            && backup.secrets.revoked.iter().all(is_known)
    }

    /// The users who are active by these keys. Those of release 0.1.0 have no list of users, and
    /// show only which of the `backed_up` have been revoked.
    fn active_since(&self, backup: &Self, backed_up: &Users) -> Users {
        let is_unchanged = |(project, user): &&(ProjectName, UserName)| {
            let role = Role::User(Caller { project: project.clone(), user: user.clone() }).name();
            self.secrets.revoked.get(&role) == backup.secrets.revoked.get(&role)
        };
        let unchanged = || backed_up.iter().filter(is_unchanged).cloned().collect();
        self.secrets.active_users.clone().unwrap_or_else(unchanged)
    }

    /// With [`Trust::Backup`] it leaves out those of users, so that the flag can undo a restore that
    /// was made without it.
    fn keep_revocations_of(&mut self, replaced: &Self, trust: Trust) {
        let (own, other) = (&mut self.secrets, &replaced.secrets);
        for (role, &count) in &other.revoked {
            let is_of_a_user = matches!(Role::from_name(role), Some(Role::User(_)));
            if !is_of_a_user || trust == Trust::IfConfirmed {
                let own_count = own.revoked.entry(role.clone()).or_default();
                *own_count = count.max(*own_count);
            }
        }
        if trust == Trust::IfConfirmed {
            own.user_signer_generation =
                own.user_signer_generation.max(other.user_signer_generation);
        }
        for (role, keys) in &other.joined {
            own.joined.entry(role.clone()).or_default().extend(keys.clone());
        }
        own.adopted.extend(other.adopted.iter().cloned());
        own.rented.retain(|key| !other.rented.contains(key));
        own.rented.splice(..0, other.rented.iter().cloned());
    }

    fn void_all_users(&mut self) -> Result<(), AuthorityError> {
        // By the clock, so that two restores of one backup do not arrive at the same key.
        let now = accelbus_bus::now().as_millisecond().unsigned_abs();
        let generation = &mut self.secrets.user_signer_generation;
        *generation = now.max(*generation + 1);
        // Release 0.1.0 signed credentials with the account's own key, so those are revoked by name.
        let admin = Role::User(Caller::admin()).name();
        self.secrets.revoked.insert(admin.clone(), self.revocations_of(&admin)? + 1);
        Ok(())
    }
}
