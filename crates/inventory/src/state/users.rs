//! Users and their Unix accounts. Their credentials are issued and revoked by the authority.

use std::{collections::HashSet, time::Duration};

use accelbus_protocol::{
    Caller, Error,
    api::inventory::{ByUser, NewUser},
    item::{Item, Key},
    limits::SPAN_MS,
    people::{Owner, PRIVATE_UIDS, User},
    phrase::quoted,
};
use sha2::{Digest, Sha256};

use super::{Inventory, Output, not_found, projects::check_project};

impl Inventory {
    /// Adds a user, or reinstates one who is known already.
    pub(super) fn on_add_user(&mut self, new: &NewUser) -> Result<Item, Error> {
        check_project(&new.project, "project")?;
        new.account.as_deref().map(check_account).transpose()?;
        if !new.reuse_name {
            self.check_names_are_unused(&new.project, Some(&new.name))?;
        }
        let caller = Caller { project: new.project.clone(), user: new.name.clone() };
        // A namesake in another project may be another person.
        let is_taken = |name: &String| self.users().any(|it| it.account.as_ref() == Some(name));
        let account = Some(new.name.to_string()).filter(|name| !is_taken(name));
        let mut user = match self.items.get(&Key::User(new.project.clone(), new.name.clone())) {
            Some(Item::User(known)) if known.removed => {
                // This may be another person, who must not get the private home of the first.
                User {
                    account,
                    revocations: known.revocations,
                    revoked_at: known.revoked_at,
                    ..self.new_user(caller.clone())
                }
            }
            Some(Item::User(known)) => known.clone(),
            _ => User { account, ..self.new_user(caller.clone()) },
        };
        match new.expires_after_ms {
            None => user.expires_at = user.expires_at.filter(|time| *time > self.now),
            Some(0) => user.expires_at = None,
            Some(_) if caller == Caller::admin() => {
                return Err(Error::field("expires_after_ms", "cannot be set for the first admin"));
            }
            Some(ms @ ..=SPAN_MS) => user.expires_at = Some(self.now + Duration::from_millis(ms)),
            Some(_) => return Err(Error::field("expires_after_ms", "must be ten years or less")),
        }
        if let Some(account) = &new.account {
            user.account = Some(account.clone());
            user.account_is_chosen = true;
        }
        user.revoked = false;
        Ok(self.put_user(user))
    }

    pub(super) fn on_revoke_user(&mut self, which: &ByUser) -> Result<Item, Error> {
        let key = Key::User(which.project.clone(), which.name.clone());
        match self.items.get(&key) {
            Some(Item::User(user)) => {
                let revocations = user.revocations + u32::from(!user.revoked);
                let revoked_at = if user.revoked { user.revoked_at } else { Some(self.now) };
                Ok(self.put_user(User {
                    revoked: true,
                    revocations,
                    revoked_at,
                    public_keys: Vec::new(),
                    ..user.clone()
                }))
            }
            _ => Err(not_found(&key)),
        }
    }

    pub(super) fn on_user_joined(&mut self, user: &Caller, key: &String) -> Result<Item, Error> {
        let mut user =
            self.user(&ByUser { project: user.project.clone(), name: user.user.clone() })?;
        if !user.public_keys.contains(key) {
            user.public_keys.push(key.clone());
        }
        Ok(self.put_user(user))
    }

    /// A user who has not been removed.
    pub(super) fn user(&self, which: &ByUser) -> Result<User, Error> {
        let key = Key::User(which.project.clone(), which.name.clone());
        match self.items.get(&key) {
            Some(Item::User(user)) if !user.removed => Ok(user.clone()),
            _ => Err(not_found(&key)),
        }
    }

    /// Runs at each start. It adds the first admin to a new deployment, and completes the records of
    /// users who were stored without a private uid.
    pub(super) fn on_initialize(&mut self) -> Output {
        let mut incomplete: Vec<User> =
            self.users().filter(|user| user.private_uid.is_none()).cloned().collect();
        // If two would get the same uid, the older one wins, whichever backup they come from.
        incomplete.sort_by_key(|user| user.created_at);
        for mut user in incomplete {
            user.account_is_chosen =
                user.account.as_ref().is_some_and(|it| it != user.name.as_str());
            self.put_user(user);
        }
        // The first admin has no account, since many machines have an `admin` that is someone else's.
        let admin = self.new_user(Caller::admin());
        if !self.owners.contains_key(&admin.uuid) {
            self.put_user(admin);
        }
        Output::Done
    }

    pub(super) fn users(&self) -> impl Iterator<Item = &User> {
        self.items.values().filter_map(|item| match item {
            Item::User(user) => Some(user),
            _ => None,
        })
    }

    fn new_user(&self, Caller { project, user: name }: Caller) -> User {
        User {
            uuid: Owner::new(&project, &name).user_id,
            project,
            name,
            account: None,
            account_is_chosen: false,
            private_uid: None,
            revoked: false,
            revocations: 0,
            revoked_at: None,
            expires_at: None,
            removed: false,
            public_keys: Vec::new(),
            created_at: self.now,
        }
    }

    /// Stores a user, with a private uid and a project if either is missing.
    pub(super) fn put_user(&mut self, mut user: User) -> Item {
        if user.private_uid.is_none() {
            let taken = self.users().filter_map(|other| other.private_uid).collect();
            user.private_uid = Some(free_private_uid(&user, &taken));
        }
        if !user.removed && !self.items.contains_key(&Key::Project(user.project.clone())) {
            self.put_project(&user.project, None);
        }
        self.put_owner(Item::User(user))
    }
}

/// Picks a uid for `user` that is not among those `taken`.
///
/// The uid comes from a hash of the user's identity and creation time. A counter would be set back
/// by restoring an older backup, and would then give a new user the files of a forgotten one.
fn free_private_uid(user: &User, taken: &HashSet<u32>) -> u32 {
    let (first, count) = (*PRIVATE_UIDS.start(), PRIVATE_UIDS.end() - PRIVATE_UIDS.start() + 1);
    let mut round = 0_u64;
    loop {
        let created_ms = user.created_at.as_millisecond();
        let hash = Sha256::digest(format!("{} {created_ms} {round}", user.uuid));
        let uid = first + u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) % count;
        if !taken.contains(&uid) {
            return uid;
        }
        round += 1;
    }
}

fn check_account(account: &str) -> Result<(), Error> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.@\\$".contains(c);
    match account {
        "root" => Err(Error::field("account", "cannot be root")),
        _ if (1..=64).contains(&account.len()) && account.chars().all(is_plain) => Ok(()),
        _ => Err(Error::field(
            "account",
            format!("is {}, which is no Unix account's name", quoted(account)),
        )),
    }
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::Timestamp;
    use serde_json::{from_value, json};
    use uuid::Uuid;

    use super::*;
    use crate::state::{Command, Input};

    fn apply(inventory: &mut Inventory, command: Command, second: i64) {
        let input = Input { actor: None, command, ticket: None, seed: Uuid::new_v4() };
        inventory.apply(&input, Timestamp::from_second(second).unwrap()).unwrap();
    }

    fn add(inventory: &mut Inventory, name: &str, account: Option<&str>, second: i64) -> User {
        let new = from_value(json!({"project": "vision", "name": name, "account": account}));
        apply(inventory, Command::AddUser(new.unwrap()), second);
        user(inventory, name)
    }

    fn user(inventory: &Inventory, name: &str) -> User {
        inventory.users().find(|user| user.name.as_str() == name).unwrap().clone()
    }

    /// A user as release 0.1.0 stored one.
    fn released(name: &str, account: &str) -> Item {
        let uuid = Owner::new(&"vision".parse().unwrap(), &name.parse().unwrap()).user_id;
        let user = json!({"uuid": uuid, "project": "vision", "name": name, "account": account,
            "revoked": false, "revocations": 0, "created_at": "2026-01-01T00:00:00Z"});
        from_value(json!({"user": user})).unwrap()
    }

    #[test]
    fn a_private_uid_is_in_the_reserved_range_and_avoids_those_that_are_taken() {
        let ann = add(&mut Inventory::default(), "ann", None, 1);
        let mut taken = HashSet::new();
        for _ in 0..100 {
            let uid = free_private_uid(&ann, &taken);
            assert!((2_100_000_000..=2_147_352_575).contains(&uid));
            assert!(taken.insert(uid));
        }
    }

    #[test]
    fn a_user_who_is_added_after_a_restore_does_not_get_the_uid_of_a_forgotten_one() {
        let forgotten = add(&mut Inventory::default(), "ann", None, 1);
        for name in ["ann", "bob"] {
            let newcomer = add(&mut Inventory::default(), name, None, 2);
            assert_ne!(newcomer.private_uid, forgotten.private_uid);
        }
    }

    #[test]
    fn a_new_credential_changes_neither_the_uid_nor_the_chosen_account() {
        let mut inventory = Inventory::default();
        let derived = add(&mut inventory, "ann", None, 1);
        assert_eq!((derived.account.as_deref(), derived.account_is_chosen), (Some("ann"), false));
        let chosen = add(&mut inventory, "ann", Some("ann"), 2);
        assert_eq!(chosen, User { account_is_chosen: true, ..derived });
        assert_eq!(add(&mut inventory, "ann", None, 3), chosen);
    }

    #[test]
    fn users_of_the_released_version_get_the_same_uid_whenever_they_are_opened() {
        let opened_at = |second| {
            let items = vec![released("ann", "ann"), released("bob", "robert")];
            let mut inventory = Inventory::new(Vec::new(), items, Vec::new(), 0);
            apply(&mut inventory, Command::Initialize, second);
            assert!(user(&inventory, "admin").private_uid.is_some());
            [user(&inventory, "ann"), user(&inventory, "bob")]
        };
        let [ann, bob] = opened_at(1);
        assert_eq!((ann.account_is_chosen, bob.account_is_chosen), (false, true));
        assert_ne!(ann.private_uid.unwrap(), bob.private_uid.unwrap());
        assert_eq!(opened_at(2), [ann, bob]);
    }
}
