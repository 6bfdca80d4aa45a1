//! Removing a user and deleting a project, with the bookings and cards that they had.

use accelbus_protocol::{
    Error, ProjectName, UserName,
    api::inventory::{ByUser, Departure, REUSE_NAME},
    booking::CardBooking,
    hardware::Accelerator,
    item::Key,
    people::User,
    phrase::listed,
};

use super::{Inventory, conflict, not_found};

impl Inventory {
    /// Their cards stay with their project. Their Unix account is free for a user of another project.
    pub(super) fn on_remove_user(&mut self, which: &ByUser) -> Result<Departure, Error> {
        let user = self.user(which)?;
        let project_id = Some(user.project.uuid());
        let departure = self.give_up(
            |booking| booking.project == user.project && booking.user.as_ref() == Some(&user.name),
            |card| {
                let is_theirs = card.user_id == Some(user.uuid);
                is_theirs.then(|| Accelerator { user_id: None, project_id, ..card.clone() })
            },
        );
        self.put_user(User { removed: true, account: None, account_is_chosen: false, ..user });
        Ok(departure)
    }

    pub(super) fn on_delete_project(&mut self, name: &ProjectName) -> Result<Departure, Error> {
        let key = Key::Project(name.clone());
        self.items.get(&key).ok_or_else(|| not_found(&key))?;
        if *name == ProjectName::admin() {
            return Err(Error::invalid(
                "the project admin cannot be deleted, since its users run the deployment",
            )
            .at("name"));
        }
        let users = self.users().filter(|user| user.project == *name && !user.removed);
        let users = Vec::from_iter(users.map(|user| &user.name));
        if !users.is_empty() {
            return Err(conflict(format!(
                "project {name} still has these users: {}. Remove them first, with `accelbus user remove`",
                listed(users, "and")
            )));
        }
        let departure = self.give_up(
            |booking| booking.project == *name,
            |card| {
                let is_its = card.project_id == Some(name.uuid());
                is_its.then(|| Accelerator { user_id: None, project_id: None, ..card.clone() })
            },
        );
        self.remove(&key);
        Ok(departure)
    }

    /// Jobs are kept by the names of their project and user, so whoever takes over a name gets them. The record of a
    /// removed user stays, and shows that the names have been used.
    pub(super) fn check_names_are_unused(
        &self,
        project: &ProjectName,
        user: Option<&UserName>,
    ) -> Result<(), Error> {
        let exists = self.items.contains_key(&Key::Project(project.clone()));
        let mut removed = self.users().filter(|it| it.removed && it.project == *project);
        let message = match user {
            _ if !exists && removed.next().is_some() => format!(
                "a project {project} was deleted, and the new one's members would see its jobs"
            ),
            Some(user) if removed.any(|it| it.name == *user) => format!(
                "a user {user} was removed from project {project}, and this one would get their jobs, logs and results"
            ),
            _ => return Ok(()),
        };
        Err(conflict(message).at(REUSE_NAME))
    }

    /// Deletes the bookings that are `is_theirs`, and replaces each card for which `handed_over` gives a new record.
    fn give_up(
        &mut self,
        is_theirs: impl Fn(&CardBooking) -> bool,
        handed_over: impl Fn(&Accelerator) -> Option<Accelerator>,
    ) -> Departure {
        let bookings =
            Vec::from_iter(self.bookings().filter(|it| is_theirs(it)).map(|it| it.name.clone()));
        for name in &bookings {
            self.remove(&Key::Booking(name.clone()));
        }
        let mut cards =
            Vec::from_iter(self.cards.values().filter_map(|card| handed_over(&card.record)));
        cards.sort_by_key(|card| card.id);
        let accelerators = cards.into_iter().map(|card| self.put_card(card, None, "updated").uuid);
        Departure { bookings, accelerators: accelerators.collect() }
    }
}
