//! The inventory as a state machine. It does no I/O and reads no clock.
//!
//! Each command is checked whole before anything changes, so a refused one leaves no trace.

mod accelerators;
mod bookings;
mod departures;
mod edit;
mod hosts;
mod import;
mod profiles;
mod projects;
mod register;
mod retire;
#[cfg(test)]
mod tests;
mod users;

use std::collections::{BTreeMap, HashMap, HashSet};

use accelbus_bus::credentials::Role;
use accelbus_protocol::{
    BookingName, Error, ErrorCode, HostName, ProfileName, ProjectName, Timestamp,
    api::inventory::*,
    audit::{Actor, AuditEntry, changed_fields},
    booking::CardBooking,
    event::Draft,
    hardware::{Accelerator, Device, Host},
    item::{Item, Key},
    people::{Project, User},
    profile::Profile,
};
pub use import::Row;
pub use register::check_report;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A change to the inventory.
pub enum Command {
    Report(HostName, HardwareReport),
    Create(Box<AcceleratorFields>),
    Update(Box<AcceleratorUpdate>),
    Cordon(AcceleratorCordon),
    Uncordon(Uuid),
    Import {
        rows: Vec<Row>,
        dry_run: bool,
    },
    AddHost(HostName),
    AddRented(RentedHost),
    UpdateHost(HostUpdate),
    MaintainHost(MaintenancePlan),
    /// Takes an accelerator, or a host with all of its own, out of use ahead of its deletion.
    Retire(Key),
    Delete(Key),
    /// Undoes `Retire`: for this one, or for all.
    Reinstate(Option<Key>),
    CreateProject(NewProject),
    UpdateProject(ProjectUpdate),
    AddUser(NewUser),
    RevokeUser(ByUser),
    /// For a user who has been revoked.
    RemoveUser(ByUser),
    DeleteProject(ProjectName),
    /// Notes the public key with which a user's machine or a host has joined. A host is added if it is new.
    Joined(Role, String),
    /// The host's credentials have been revoked, and it stays on record.
    ForgetHostKey(HostName),
    /// Makes the user that a deployment starts with, and completes the records of stored users.
    Initialize,
    CreateProfile(Box<NewProfile>),
    UpdateProfile(Box<ProfileUpdate>),
    DeleteProfile(ProfileName),
    /// With the cards that jobs are on.
    CreateBooking(Box<NewBooking>, HashSet<Uuid>),
    DeleteBooking(BookingName),
    /// Adds another service's change to the audit trail.
    Record(AuditEntry),
}

/// An input of the state machine.
pub struct Input {
    pub actor: Option<Actor>,
    pub command: Command,
    pub ticket: Option<RequestDigest>,
    /// Random. New records' UUIDs are drawn from it.
    pub seed: Uuid,
}

/// Identifies a request, in order to tell a repeat from a new one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RequestDigest {
    /// A digest of the caller and its `request_id`.
    pub key: Uuid,
    /// A digest of the operation and its body.
    pub body: Uuid,
}

/// The reply to a request, which repeats of it get for as long as the item is kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredReply {
    pub ticket: RequestDigest,
    pub answer: Item,
}

/// The result of a [`Command`].
#[derive(Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "it lives for one reply")]
pub enum Output {
    Done,
    Item(Item),
    /// The accelerators that are now out of use.
    Retired(Vec<Uuid>),
    Imported(Imported),
    Receipt(HardwareReceipt),
    Departure(Departure),
}

/// An accelerator, with what is stored beside its record.
#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub record: Accelerator,
    /// As discovery last saw it. Where the record differs from this, a person has edited it.
    pub found: Option<Device>,
    /// The project whose members may see it: its owner, `shared`, or `admin` for an unknown owner.
    pub seen_by: ProjectName,
}

/// The net effect of the inputs since the last commit. `None` deletes a record.
#[derive(Debug, Default)]
pub struct Changes {
    pub cards: BTreeMap<u64, Option<Card>>,
    pub items: BTreeMap<Key, Option<Item>>,
    pub replies: BTreeMap<Uuid, Option<StoredReply>>,
    pub last_id: Option<u64>,
    pub events: Vec<Draft>,
    pub audit: Vec<AuditEntry>,
}

/// All of the inventory's records, in memory.
#[derive(Default)]
pub struct Inventory {
    cards: HashMap<Uuid, Card>,
    /// Each host's accelerators, by id.
    by_host: HashMap<HostName, BTreeMap<u64, Uuid>>,
    by_device: HashMap<(HostName, String), Uuid>,
    /// All items other than accelerators.
    items: BTreeMap<Key, Item>,
    /// The project for each project's and user's UUID.
    owners: HashMap<Uuid, ProjectName>,
    replies: HashMap<Uuid, StoredReply>,
    replies_of: HashMap<Key, Vec<Uuid>>,
    /// Ids are never used again, so this may be above every record's.
    last_id: u64,
    /// The time of the input that is being applied.
    now: Timestamp,
    seed: Uuid,
    actor: Option<Actor>,
    changes: Changes,
}

impl Inventory {
    pub fn new(
        cards: Vec<Card>,
        items: Vec<Item>,
        replies: Vec<StoredReply>,
        last_id: u64,
    ) -> Self {
        let mut inventory = Self { last_id, ..Self::default() };
        cards.into_iter().for_each(|card| inventory.remember_card(card));
        items.into_iter().for_each(|item| inventory.remember_item(item));
        replies.into_iter().for_each(|reply| inventory.remember_reply(reply));
        inventory
    }

    pub fn apply(&mut self, input: &Input, now: Timestamp) -> Result<Output, Error> {
        (self.now, self.seed) = (now, input.seed);
        self.actor.clone_from(&input.actor);
        let Some(ticket) = input.ticket else { return self.execute(&input.command) };
        match self.replies.get(&ticket.key) {
            Some(reply) if reply.ticket == ticket => Ok(Output::Item(reply.answer.clone())),
            Some(reply) => {
                let (kind, id) = reply.answer.key().kind_and_id();
                let message = format!("this `request_id` made {kind} {id}, from another request");
                Err(conflict(message).at("request_id"))
            }
            None => self.execute(&input.command).inspect(|output| {
                if let Output::Item(answer) = output {
                    let reply = StoredReply { ticket, answer: answer.clone() };
                    self.changes.replies.insert(ticket.key, Some(reply.clone()));
                    self.remember_reply(reply);
                }
            }),
        }
    }

    fn execute(&mut self, command: &Command) -> Result<Output, Error> {
        let item = match command {
            // A report must not bring an ended rental back as a host of the team's, open to anybody's jobs.
            Command::Report(host, _)
                if host.is_reserved_for_rentals() && self.host(host).is_err() =>
            {
                return Err(not_found(&Key::Host(host.clone())));
            }
            Command::Report(host, report) => return Ok(self.on_report(host, report)),
            Command::Import { rows, dry_run } => return Ok(self.on_import(rows, *dry_run)),
            Command::Retire(key) => return self.on_retire(key),
            Command::Reinstate(key) => return Ok(self.on_reinstate(key.as_ref())),
            Command::Initialize => return Ok(self.on_initialize()),
            Command::RemoveUser(user) => return self.on_remove_user(user).map(Output::Departure),
            Command::DeleteProject(name) => {
                return self.on_delete_project(name).map(Output::Departure);
            }
            Command::Record(entry) => {
                self.changes.audit.push(entry.clone());
                return Ok(Output::Done);
            }
            Command::Create(fields) => self.on_create(fields),
            Command::Update(update) => self.on_update(update),
            Command::Cordon(cordon) => self.on_cordon(cordon),
            Command::Uncordon(uuid) => self.on_uncordon(*uuid),
            Command::AddHost(name) => Ok(self.on_add_host(name)),
            Command::AddRented(new) => self.on_add_rented(new),
            Command::UpdateHost(update) => self.on_update_host(update),
            Command::MaintainHost(plan) => self.on_maintain_host(plan),
            Command::Delete(key) => self.on_delete(key),
            Command::CreateProject(project) => self.on_create_project(project),
            Command::UpdateProject(update) => self.on_update_project(update),
            Command::AddUser(user) => self.on_add_user(user),
            Command::RevokeUser(user) => self.on_revoke_user(user),
            Command::Joined(Role::User(user), key) => self.on_user_joined(user, key),
            Command::Joined(Role::Agent(host), key) => Ok(self.set_host_key(host, Some(key))),
            Command::Joined(role, _) => {
                Err(Error::internal(format!("{} cannot join", role.name())))
            }
            Command::ForgetHostKey(host) => Ok(self.set_host_key(host, None)),
            Command::CreateProfile(profile) => self.on_create_profile(profile),
            Command::UpdateProfile(update) => self.on_update_profile(update),
            Command::DeleteProfile(name) => self.on_delete_profile(name),
            Command::CreateBooking(new, held) => self.on_create_booking(new, held),
            Command::DeleteBooking(name) => self.on_delete_booking(name),
        };
        let item = item?;
        // To add a known user or host again may change no record, and still hands out a key.
        if let (Command::AddUser(_) | Command::AddHost(_) | Command::Joined(..), Some(actor)) =
            (command, &self.actor)
        {
            let (kind, id) = item.key().kind_and_id();
            let subject = (kind, id, "credential_issued");
            let entry = AuditEntry::new(actor.clone(), self.project_of(&item), subject, self.now);
            self.changes.audit.push(entry);
        }
        Ok(Output::Item(item))
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    fn remember_card(&mut self, card: Card) {
        let Accelerator { id, uuid, host, device, .. } = &card.record;
        if let Some(host) = host {
            self.by_host.entry(host.clone()).or_default().insert(*id, *uuid);
            self.by_device.extend(device.device_uuid.clone().map(|on| ((host.clone(), on), *uuid)));
        }
        self.cards.insert(*uuid, card);
    }

    fn forget_card(&mut self, uuid: Uuid) -> Option<Card> {
        let card = self.cards.remove(&uuid)?;
        if let Some(host) = card.record.host.clone() {
            self.by_host.get_mut(&host).map(|cards| cards.remove(&card.record.id));
            card.record.device.device_uuid.clone().map(|on| self.by_device.remove(&(host, on)));
        }
        Some(card)
    }

    fn remember_item(&mut self, item: Item) {
        match &item {
            Item::Project(project) => _ = self.owners.insert(project.uuid, project.name.clone()),
            Item::User(user) => _ = self.owners.insert(user.uuid, user.project.clone()),
            _ => {}
        }
        self.items.insert(item.key(), item);
    }

    fn remember_reply(&mut self, reply: StoredReply) {
        self.replies_of.entry(reply.answer.key()).or_default().push(reply.ticket.key);
        self.replies.insert(reply.ticket.key, reply);
    }

    /// The only way in which an item other than an accelerator is written. If it is as it was, nothing
    /// happens; otherwise its revision rises, and `what` is announced unless it is new.
    fn put(&mut self, mut item: Item, what: &'static str) -> Item {
        let known = self.items.get(&item.key()).cloned();
        if known.as_ref() != Some(&item) {
            let what = if known.is_none() { "created" } else { what };
            match &mut item {
                Item::Host(host) => {
                    (host.revision, host.updated_at) = (host.revision + 1, self.now)
                }
                Item::Profile(profile) => profile.revision += 1,
                _ => {}
            }
            self.announce(known.as_ref(), &item, what);
            self.changes.items.insert(item.key(), Some(item.clone()));
            self.remember_item(item.clone());
        }
        item
    }

    /// The only way in which anything is deleted.
    fn remove(&mut self, key: &Key) -> Option<Item> {
        let item = match key {
            Key::Accelerator(uuid) => {
                let record = self.forget_card(*uuid)?.record;
                self.changes.cards.insert(record.id, None);
                Item::Accelerator(record.into())
            }
            _ => {
                let item = self.items.remove(key)?;
                if let Item::Project(project) = &item {
                    self.owners.remove(&project.uuid);
                }
                self.changes.items.insert(key.clone(), None);
                item
            }
        };
        for reply in self.replies_of.remove(key).unwrap_or_default() {
            self.replies.remove(&reply);
            self.changes.replies.insert(reply, None);
        }
        self.announce(None, &item, "deleted");
        Some(item)
    }

    /// The project that may see the item.
    fn project_of(&self, item: &Item) -> ProjectName {
        match item {
            Item::Accelerator(card) => self.seen_by(card),
            Item::CardBooking(booking) => booking.project.clone(),
            Item::Host(_) | Item::Profile(_) => ProjectName::shared(),
            Item::Project(project) => project.name.clone(),
            Item::User(user) => user.project.clone(),
        }
    }

    /// Announces a change to the project that may see the item. `old` is the item as it was before.
    fn announce(&mut self, old: Option<&Item>, item: &Item, what: &'static str) {
        let (kind, id) = item.key().kind_and_id();
        let mut event =
            Draft::new(self.project_of(item), (kind, id, what), self.now, &record(item));
        event.actor.clone_from(&self.actor);
        if let Some(old) = old.filter(|_| event.actor.is_some()) {
            event.changes = changed_fields(&record(old), &record(item));
        }
        // The values of a card that changes hands are for neither project to learn of the other.
        let former = old.map(|old| self.project_of(old)).filter(|it| *it != event.project);
        if let Some((former, entry)) = former.zip(event.audit_entry()) {
            let action = format!("{kind}.reassigned");
            let notice = AuditEntry {
                project: former,
                action,
                changes: Default::default(),
                ..entry.clone()
            };
            self.changes
                .audit
                .extend([AuditEntry { project: ProjectName::admin(), ..entry }, notice]);
            event.changes.clear();
            return self.changes.events.push(event);
        }
        // A deletion that goes through is recorded as such, and one that is called off changes nothing.
        self.changes.audit.extend(event.audit_entry().filter(|_| what != "retiring"));
        self.changes.events.push(event);
    }
}

/// The item as clients see it.
fn record(item: &Item) -> impl Serialize {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Record<'a> {
        Accelerator(&'a Accelerator),
        Booking(&'a CardBooking),
        Host(&'a Host),
        Profile(&'a Profile),
        Project(&'a Project),
        User(&'a User),
    }
    match item {
        Item::Accelerator(card) => Record::Accelerator(card),
        Item::CardBooking(booking) => Record::Booking(booking),
        Item::Host(host) => Record::Host(host),
        Item::Profile(profile) => Record::Profile(profile),
        Item::Project(project) => Record::Project(project),
        Item::User(user) => Record::User(user),
    }
}

fn conflict(message: String) -> Error {
    Error::new(ErrorCode::Conflict, message)
}

pub fn not_found(key: &Key) -> Error {
    let (kind, id) = key.kind_and_id();
    Error::not_found(match key {
        Key::User(project, _) => format!("there is no user {id} in project {project}"),
        _ => format!("there is no {kind} {id}"),
    })
}

fn check_revision(given: Option<u64>, current: u64) -> Result<(), Error> {
    match given.filter(|&given| given != current) {
        Some(given) => {
            let message =
                format!("the record is at revision {current}, not {given}; read it again");
            Err(conflict(message).at("revision"))
        }
        None => Ok(()),
    }
}
