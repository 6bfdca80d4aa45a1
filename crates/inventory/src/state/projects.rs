//! Projects and their policies.

use accelbus_protocol::{
    Error, ProjectName,
    api::inventory::{NewProject, ProjectUpdate},
    item::{Item, Key},
    limits::{SPAN_MS, TEXT_BYTES},
    people::Project,
    policy::Policy,
};

use super::{
    Inventory, conflict,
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
        if !new.reuse_name {
            self.check_names_are_unused(&new.name, None)?;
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
        set(&mut policy.user_quota, changes.user_quota);
        set(&mut policy.core_quota, changes.core_quota);
        set(&mut policy.default_time_limit_ms, changes.default_time_limit_ms);
        set(&mut policy.longest_time_limit_ms, changes.longest_time_limit_ms);
        set(&mut policy.priority, changes.priority.map(|it| it.unwrap_or(usual.priority)));
        set(&mut policy.weight, changes.weight.map(|it| it.unwrap_or(usual.weight)));
        set(
            &mut policy.idle_after_ms,
            changes.idle_after_ms.map(|it| it.unwrap_or(usual.idle_after_ms)),
        );
        set(&mut policy.stop_idle, changes.stop_idle.map(|it| it.unwrap_or(usual.stop_idle)));
        set(&mut policy.share_jobs, changes.share_jobs.map(|it| it.unwrap_or(usual.share_jobs)));
        check_text("changes.description", project.description.as_ref(), TEXT_BYTES)?;
        check_policy(&project.policy)?;
        Ok(self.put(Item::Project(project), "updated"))
    }

    pub(super) fn put_project(&mut self, name: &ProjectName, description: Option<String>) -> Item {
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
    pub(super) fn put_owner(&mut self, owner: Item) -> Item {
        let owner = self.put(owner, "updated");
        let moved = self.cards.values().filter(|card| card.seen_by != self.seen_by(&card.record));
        for record in moved.map(|card| card.record.clone()).collect::<Vec<_>>() {
            self.put_card(record, None, "updated");
        }
        owner
    }
}

pub(super) fn check_project(name: &ProjectName, field: &str) -> Result<(), Error> {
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
