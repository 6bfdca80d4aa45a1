//! Projects and users. Their credentials are the authority's business.

use accelbus_protocol::{
    Caller, Error, ProjectName,
    api::inventory::{ByUser, NewProject, NewUser, ProjectUpdate},
    item::{Item, Key},
    limits::{SPAN_MS, TEXT_BYTES},
    people::{Owner, Project, User},
    phrase::quoted,
    policy::Policy,
};

use super::{
    Inventory, Output, conflict,
    edit::{check_text, set},
    not_found,
};

impl Inventory {
    pub(super) fn on_create_project(&mut self, new: &NewProject) -> Result<Item, Error> {
        check_project(&new.name, "name")?;
        check_text("description", new.description.as_ref(), TEXT_BYTES)?;
        if self.items.contains_key(&Key::Project(new.name.clone())) {
            return Err(conflict(format!("project {} exists already", new.name)).at("name"));
        }
        Ok(self.put_project(&new.name, new.description.clone()))
    }

    pub(super) fn on_update_project(&mut self, update: &ProjectUpdate) -> Result<Item, Error> {
        let key = Key::Project(update.name.clone());
        let Some(Item::Project(mut project)) = self.items.get(&key).cloned() else {
            return Err(not_found(&key));
        };
        let (changes, policy, usual) =
            (update.changes.clone(), &mut project.policy, Policy::default());
        set(&mut project.description, changes.description);
        set(&mut policy.quota, changes.quota);
        set(&mut policy.default_time_limit_ms, changes.default_time_limit_ms);
        set(&mut policy.longest_time_limit_ms, changes.longest_time_limit_ms);
        set(&mut policy.priority, changes.priority.map(|it| it.unwrap_or(usual.priority)));
        set(&mut policy.weight, changes.weight.map(|it| it.unwrap_or(usual.weight)));
        set(
            &mut policy.idle_after_ms,
            changes.idle_after_ms.map(|it| it.unwrap_or(usual.idle_after_ms)),
        );
        set(&mut policy.stop_idle, changes.stop_idle.map(|it| it.unwrap_or(usual.stop_idle)));
        check_text("changes.description", project.description.as_ref(), TEXT_BYTES)?;
        check_policy(&project.policy)?;
        Ok(self.put(Item::Project(project), "updated"))
    }

    pub(super) fn on_add_user(&mut self, new: &NewUser) -> Result<Item, Error> {
        check_project(&new.project, "project")?;
        new.account.as_deref().map(check_account).transpose()?;
        let caller = Caller { project: new.project.clone(), user: new.name.clone() };
        let user = match self.items.get(&Key::User(new.project.clone(), new.name.clone())) {
            Some(Item::User(known)) => known.clone(),
            _ => User { account: Some(new.name.to_string()), ..self.new_user(caller) },
        };
        let account = new.account.clone().or(user.account);
        Ok(self.put_user(User { account, revoked: false, ..user }))
    }

    pub(super) fn on_revoke_user(&mut self, which: &ByUser) -> Result<Item, Error> {
        let key = Key::User(which.project.clone(), which.name.clone());
        match self.items.get(&key) {
            Some(Item::User(user)) => {
                let revocations = user.revocations + u32::from(!user.revoked);
                Ok(self.put_user(User { revoked: true, revocations, ..user.clone() }))
            }
            _ => Err(not_found(&key)),
        }
    }

    /// It has no account, since many machines have an `admin` that is someone else's.
    pub(super) fn on_found(&mut self) -> Output {
        let admin = self.new_user(Caller::admin());
        if !self.owners.contains_key(&admin.uuid) {
            self.put_user(admin);
        }
        Output::Done
    }

    fn new_user(&self, Caller { project, user: name }: Caller) -> User {
        let uuid = Owner::new(&project, &name).user_id;
        User {
            uuid,
            project,
            name,
            account: None,
            revoked: false,
            revocations: 0,
            created_at: self.now,
        }
    }

    fn put_user(&mut self, user: User) -> Item {
        if !self.items.contains_key(&Key::Project(user.project.clone())) {
            self.put_project(&user.project, None);
        }
        self.put_owner(Item::User(user))
    }

    fn put_project(&mut self, name: &ProjectName, description: Option<String>) -> Item {
        let project = Project {
            uuid: name.uuid(),
            name: name.clone(),
            description,
            policy: Policy::default(),
            created_at: self.now,
        };
        self.put_owner(Item::Project(project))
    }

    /// Accelerators that were imported ahead of their owner now come into its sight.
    fn put_owner(&mut self, owner: Item) -> Item {
        let owner = self.put(owner, "updated");
        let moved = self.cards.values().filter(|card| card.seen_by != self.seen_by(&card.record));
        for record in moved.map(|card| card.record.clone()).collect::<Vec<_>>() {
            self.put_card(record, None, "updated");
        }
        owner
    }
}

fn check_project(name: &ProjectName, field: &str) -> Result<(), Error> {
    match *name == ProjectName::shared() {
        true => Err(Error::field(field, "cannot be `shared`, which stands for what nobody owns")),
        false => Ok(()),
    }
}

fn check_policy(policy: &Policy) -> Result<(), Error> {
    let Policy { default_time_limit_ms: default, longest_time_limit_ms: longest, .. } = *policy;
    for (field, span) in [
        ("changes.default_time_limit_ms", default),
        ("changes.longest_time_limit_ms", longest),
        ("changes.idle_after_ms", Some(policy.idle_after_ms)),
    ] {
        if span.is_some_and(|ms| !(1..=SPAN_MS).contains(&ms)) {
            return Err(Error::field(field, "must be from 1 ms to ten years"));
        }
    }
    if policy.weight == 0 {
        return Err(Error::field("changes.weight", "must be 1 or more"));
    }
    match default.zip(longest).is_some_and(|(default, longest)| default > longest) {
        true => {
            Err(Error::invalid("the default time limit cannot be above the longest").at("changes"))
        }
        false => Ok(()),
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
