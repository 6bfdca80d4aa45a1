//! The providers, budgets and rentals, as a state machine. It does no I/O and reads no clock.
//!
//! Money is reserved only here, and one loop feeds it, so no two rentals can each see the same dollars
//! free. Every input may be repeated, and then changes nothing.

mod budgets;
mod life;
mod reconcile;
mod record;
#[cfg(test)]
pub mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use accelbus_protocol::{
    Caller, Error, ErrorCode, HostName, ProjectName, SignedDuration, Timestamp,
    api::renter::NewBudget,
    audit::{AuditEntry, FieldChange, PolicyActor, changed_fields},
    event::Draft,
    millis,
    offer::ProviderName,
    phrase::listed,
    rental::{Provider, RentalEnd, RentalState, Stray},
};
pub use budgets::{BudgetSettings, Shortfall, WarningLevel};
pub use life::{RentalUpdate, spent_token};
pub use reconcile::MachineList;
pub use record::Record;

use crate::account::Account;

/// An ended rental stays in memory this long, which is past the end of any budget's period.
pub const RECENT: Duration = Duration::from_secs(32 * 24 * 3600);

/// An input of the ledger.
pub enum Input {
    /// An input that a person has asked for.
    By(Caller, Box<Input>),
    PutAccount(Box<Account>),
    RemoveAccount(ProviderName),
    /// Stops renting from a provider, for this cause.
    Stop(ProviderName, String),
    SetBudget(NewBudget),
    DeleteBudget(ProjectName),
    /// A job is due, and what is left of this project's budget does not cover it.
    Short(ProjectName),
    Rent(Box<Record>),
    /// Extends a rental's reservation until this time, if the budget allows.
    Extend(HostName, Timestamp),
    Update(HostName, RentalUpdate),
    Listed(MachineList),
    /// A stray machine was found. This is refused if a rental accounts for it by now.
    Found(Stray),
    /// The wall clock has been stepped by this much.
    ClockStep(SignedDuration),
}

/// What the inputs since the last commit have touched.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub accounts: BTreeSet<ProviderName>,
    pub budgets: BTreeSet<ProjectName>,
    pub rentals: BTreeSet<HostName>,
    pub events: Vec<Draft>,
    pub audit: Vec<AuditEntry>,
}

/// The renter's stored state: providers, budgets and rentals.
#[derive(Clone, Default)]
pub struct RentalLedger {
    pub accounts: BTreeMap<ProviderName, Arc<Account>>,
    pub budgets: BTreeMap<ProjectName, BudgetSettings>,
    /// The open rentals, and those that ended within [`RECENT`].
    pub rentals: BTreeMap<HostName, Arc<Record>>,
    pub last_number: u64,
    /// The time of the input that is being applied.
    now: Timestamp,
    /// The person who has asked for that input, if any.
    caller: Option<Caller>,
    changes: Changes,
}

impl RentalLedger {
    pub fn apply(&mut self, input: &Input, now: Timestamp) -> Result<(), Error> {
        self.now = now;
        match input {
            Input::By(caller, input) => {
                self.caller = Some(caller.clone());
                let applied = self.apply(input, now);
                self.caller = None;
                applied?
            }
            Input::PutAccount(account) => self.on_put_account(account)?,
            Input::RemoveAccount(name) => self.on_remove_account(name)?,
            Input::Stop(name, cause) => self.stop(name, cause),
            Input::SetBudget(new) => self.on_set_budget(new)?,
            Input::DeleteBudget(project) => self.on_delete_budget(project)?,
            Input::Short(project) => self.warn(project, WarningLevel::Exhausted),
            Input::Rent(record) => self.on_rent(record)?,
            Input::Extend(name, until) => self.on_extend(name, *until)?,
            Input::Update(name, update) => self.on_update(name, update)?,
            Input::Listed(list) => self.on_listed(list),
            Input::Found(stray) => self.on_found(stray)?,
            Input::ClockStep(step) => self.on_clock_step(*step),
        }
        Ok(())
    }

    /// A provider bills by its own clock, so an open rental keeps its age and the time that it has left.
    fn on_clock_step(&mut self, step: SignedDuration) {
        let open: Vec<_> = self.open().map(|record| record.moved_by(step)).collect();
        for record in open {
            self.put(record);
        }
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    pub fn account(&self, name: &ProviderName) -> Result<&Arc<Account>, Error> {
        let unknown = || Error::not_found(format!("there is no provider {name}"));
        self.accounts.get(name).ok_or_else(unknown)
    }

    pub fn rental(&self, name: &HostName) -> Result<&Arc<Record>, Error> {
        self.rentals.get(name).ok_or_else(|| Error::not_found(format!("there is no rental {name}")))
    }

    pub fn open(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.rentals.values().filter(|record| record.rental.state != RentalState::Ended)
    }

    pub fn at(&self, provider: &ProviderName) -> impl Iterator<Item = &Arc<Record>> {
        self.rentals.values().filter(move |record| record.rental.offer.provider == *provider)
    }

    fn check_unused(&self, name: &ProviderName) -> Result<(), Error> {
        let open = self.open().filter(|record| record.rental.offer.provider == *name);
        match listed(open.map(|record| &record.rental.name), "and") {
            names if names.is_empty() => Ok(()),
            names => Err(conflict(format!(
                "{name} still has {names}; wait, or use `accelbus rentals return`"
            ))),
        }
    }

    fn on_put_account(&mut self, account: &Account) -> Result<(), Error> {
        const MOST: usize = 100;
        match self.accounts.get(&account.name) {
            Some(old) if **old == *account => return Ok(()),
            Some(old) if old.settings.kind != account.settings.kind => {
                self.check_unused(&account.name)?
            }
            None if self.accounts.len() >= MOST => {
                return Err(Error::new(
                    ErrorCode::TooLarge,
                    format!("there are {MOST} providers; remove one"),
                ));
            }
            _ => {}
        }
        self.put_account(account.clone(), Some("added"));
        Ok(())
    }

    fn on_remove_account(&mut self, name: &ProviderName) -> Result<(), Error> {
        self.check_unused(name)?;
        if let Some(account) = self.accounts.get(name).cloned() {
            self.put_account((*account).clone(), Some("removed"));
            self.accounts.remove(name);
        }
        Ok(())
    }

    fn stop(&mut self, name: &ProviderName, cause: &str) {
        if let Some(account) = self.accounts.get(name).filter(|account| account.stopped.is_none()) {
            let stopped =
                Some(format!("{cause}. Once that is mended, run `accelbus provider add {name}`"));
            self.put_account(Account { stopped, ..(**account).clone() }, Some("stopped"));
        }
    }

    fn put_account(&mut self, account: Account, what: Option<&'static str>) {
        if let Some(what) = what {
            let (subject, new) = (("provider", &account.name, what), shown(&account));
            let mut event = Draft::new(ProjectName::admin(), subject, self.now, &new);
            if let Some(old) = self.accounts.get(&account.name) {
                event.changes = changed_fields(&shown(old), &new);
                // The other settings may hold secrets, so only their names are given.
                for name in changed_fields(&old.settings, &account.settings).into_keys() {
                    let hidden = FieldChange { old: "(hidden)".into(), new: "(hidden)".into() };
                    event.changes.entry(name).or_insert(hidden);
                }
            }
            self.announce_decision(event);
        }
        self.changes.accounts.insert(account.name.clone());
        self.accounts.insert(account.name.clone(), account.into());
    }

    /// Announces a change that the caller has asked for, or else that the renter has decided on.
    fn announce_decision(&mut self, mut event: Draft) {
        event.actor = Some(self.caller.as_ref().map_or(PolicyActor::Renting.into(), Into::into));
        self.changes.audit.extend(event.audit_entry());
        self.changes.events.push(event);
    }

    /// The only way in which a rental is written. A new state is announced.
    fn put(&mut self, mut record: Record) {
        let old = self.rentals.get(&record.rental.name);
        if old.is_some_and(|old| **old == record) {
            return;
        }
        let is_new_state = old.is_none_or(|old| old.rental.state != record.rental.state);
        let is_given_back = old.is_some_and(|old| old.is_live())
            && !record.is_live()
            && !matches!(record.rental.end_cause, Some(RentalEnd::Declined | RentalEnd::TakenAway));
        let is_decision = old.is_none() || is_given_back;
        record.rental = record.shown(self.now);
        let rental = &record.rental;
        if is_new_state {
            let what = match rental.state {
                RentalState::Requested => "requested",
                RentalState::Booting => "booting",
                RentalState::Ready => "ready",
                RentalState::Returning => "returning",
                RentalState::Ended | RentalState::Unknown => "ended",
            };
            let subject = ("rental", &rental.name, what);
            let event = Draft::new(rental.project.clone(), subject, self.now, rental);
            match is_decision {
                true => self.announce_decision(event),
                false => self.changes.events.push(event),
            }
        }
        let (name, project) = (rental.name.clone(), rental.project.clone());
        self.changes.rentals.insert(name.clone());
        self.rentals.insert(name, record.into());
        self.warn_if_low(&project);
    }
}

/// A provider as clients see it, less what only the running service knows.
pub fn shown(Account { name, settings, stopped, .. }: &Account) -> Provider {
    Provider {
        name: name.clone(),
        kind: settings.kind,
        url: settings.url.clone(),
        command: settings.command.clone(),
        broker_url: settings.broker_url.clone(),
        boot_timeout_ms: millis::of(settings.boot_timeout),
        idle_ms: millis::of(settings.idle),
        billing_step_ms: millis::of(settings.billing_step),
        offers: None,
        problem: stopped.clone(),
    }
}

fn conflict(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Conflict, message)
}
