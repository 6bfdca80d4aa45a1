//! Budgets, and reserving from them.
//!
//! All that is reserved counts against the present period, even where it will be spent in the next. So
//! neither period can be overspent.

use accelbus_protocol::{
    Error, HostName, ProjectName, Timestamp,
    api::renter::NewBudget,
    audit::changed_fields,
    event::Draft,
    money::MicroDollars,
    phrase::counted,
    rental::{Budget, Period},
};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{RECENT, Record, RentalLedger, conflict};

const USUAL_MACHINES: u32 = 10;
const MOST_MACHINES: u32 = 1000;

/// A project's budget as it is stored. What is spent is computed from the rentals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetSettings {
    pub amount: MicroDollars,
    pub per: Period,
    pub max_machines: u32,
    /// The last warning, and the start of the period in which it was given.
    pub warned: Option<(Timestamp, WarningLevel)>,
}

/// How much of a budget is used: 80%, or all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningLevel {
    Most,
    Exhausted,
}

/// Why a budget does not allow a rental.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortfall {
    NoBudget,
    Money(MicroDollars),
    Machines,
}

impl Shortfall {
    /// What keeps `budget` from allowing one more machine, whose worst-case cost is `worst`.
    pub fn of(budget: Option<&Budget>, worst: MicroDollars) -> Option<Self> {
        match budget {
            None => Some(Self::NoBudget),
            Some(budget) if worst > budget.left => Some(Self::Money(worst)),
            Some(budget) if budget.machines >= budget.max_machines => Some(Self::Machines),
            Some(_) => None,
        }
    }

    pub fn describe(self, project: &ProjectName, budget: Option<&Budget>) -> String {
        match (self, budget) {
            (Self::Money(worst), Some(Budget { amount, per, left, spent, reserved, .. })) => {
                format!(
                    "the budget of {project}, {amount} a {per}, has {} left ({} is spent and {} reserved), and the worst case is {}",
                    left.rounded(),
                    spent.rounded(),
                    reserved.rounded(),
                    worst.rounded(),
                )
            }
            (Self::Machines, Some(budget)) => format!(
                "the budget of {project} allows {} at once",
                counted(budget.max_machines, "machine")
            ),
            _ => format!(
                "{project} has no budget. An admin gives it one with `accelbus budget set DOLLARS --project {project} --per day`"
            ),
        }
    }
}

fn start_of(period: Period, now: Timestamp) -> Timestamp {
    let today = TimeZone::UTC.to_datetime(now).date();
    let first = if period == Period::Day { today } else { today.first_of_month() };
    TimeZone::UTC.to_timestamp(first.into()).unwrap_or(now)
}

impl RentalLedger {
    pub fn budget(&self, project: &ProjectName, now: Timestamp) -> Option<Budget> {
        let BudgetSettings { amount, per, max_machines, .. } = *self.budgets.get(project)?;
        let since = start_of(per, now);
        let (mut spent, mut reserved, mut machines) = (MicroDollars(0), MicroDollars(0), 0);
        for record in self.rentals.values().filter(|record| record.rental.project == *project) {
            if record.rental.ended_at.is_none_or(|end| end > since) {
                let rental = record.shown(now);
                spent = spent + (rental.cost - rental.cost_before(since));
                reserved = reserved + rental.reserved;
                machines += u32::from(rental.ended_at.is_none());
            }
        }
        let (project, left) = (project.clone(), amount - spent - reserved);
        Some(Budget { project, amount, per, max_machines, since, spent, reserved, left, machines })
    }

    /// Whether the warning of `level` has been announced in the present period.
    pub fn has_warned(&self, project: &ProjectName, level: WarningLevel, now: Timestamp) -> bool {
        self.budgets.get(project).is_none_or(|it| it.warned >= Some((start_of(it.per, now), level)))
    }

    pub(super) fn on_set_budget(&mut self, new: &NewBudget) -> Result<(), Error> {
        let NewBudget { project, amount, per, max_machines } = new.clone();
        if project == ProjectName::shared() {
            return Err(Error::field("project", "cannot be `shared`, which has no jobs"));
        }
        if max_machines > Some(MOST_MACHINES) {
            return Err(Error::field("max_machines", format!("is at most {MOST_MACHINES}")));
        }
        let old = self.budgets.get(&project);
        let max_machines =
            max_machines.or(old.map(|old| old.max_machines)).unwrap_or(USUAL_MACHINES);
        let new = BudgetSettings { amount, per, max_machines, warned: None };
        let changes = changed_fields(&old.map(|old| BudgetSettings { warned: None, ..*old }), &new);
        if !changes.is_empty() {
            self.budgets.insert(project.clone(), new);
            self.changes.budgets.insert(project.clone());
            self.announce_decision(Draft { changes, ..self.budget_event(&project, "updated") });
            self.warn_if_low(&project);
        }
        Ok(())
    }

    /// Followers and the audit trail see the budget go to 0.
    pub(super) fn on_delete_budget(&mut self, project: &ProjectName) -> Result<(), Error> {
        if let Some(&BudgetSettings { per, .. }) = self.budgets.get(project) {
            let (project, amount) = (project.clone(), MicroDollars(0));
            self.on_set_budget(&NewBudget { project, amount, per, max_machines: None })?;
        }
        if self.budgets.remove(project).is_some() {
            self.changes.budgets.insert(project.clone());
        }
        Ok(())
    }

    pub(super) fn on_rent(&mut self, record: &Record) -> Result<(), Error> {
        let rental = &record.rental;
        if self.rentals.contains_key(&rental.name) {
            return Ok(());
        }
        if let Some(cause) = &self.account(&rental.offer.provider)?.stopped {
            return Err(conflict(cause));
        }
        let budget = self.budget(&rental.project, self.now);
        if let Some(short) = Shortfall::of(budget.as_ref(), record.amounts(self.now).1) {
            return Err(conflict(short.describe(&rental.project, budget.as_ref())));
        }
        let now = self.now;
        self.rentals.retain(|name, old| {
            old.rental.ended_at.is_none_or(|end| end + RECENT > now)
                || self.changes.rentals.contains(name)
        });
        self.last_number += 1;
        self.put(Record { number: self.last_number, ..record.clone() });
        Ok(())
    }

    pub(super) fn on_extend(&mut self, name: &HostName, until: Timestamp) -> Result<(), Error> {
        let mut record = (**self.rental(name)?).clone();
        if !record.is_live() {
            return Err(conflict(format!("{name} is being given back")));
        }
        // The time by which it is overdue has been counted as spent.
        let more = record.extension(until) - record.extension(self.now);
        let project = &record.rental.project;
        let budget = self.budget(project, self.now);
        if budget.as_ref().is_none_or(|budget| more > budget.left) {
            return Err(conflict(Shortfall::Money(more).describe(project, budget.as_ref())));
        }
        record.rental.reserved_until = until.max(record.rental.reserved_until);
        self.put(record);
        Ok(())
    }

    pub(super) fn warn_if_low(&mut self, project: &ProjectName) {
        match self.budget(project, self.now) {
            Some(Budget { amount: MicroDollars(0), .. }) | None => {}
            Some(Budget { left: MicroDollars(0), .. }) => {
                self.warn(project, WarningLevel::Exhausted)
            }
            Some(Budget { left, amount, .. }) if left * 5 <= amount => {
                self.warn(project, WarningLevel::Most)
            }
            Some(_) => {}
        }
    }

    /// Gives each warning up to this one that is still due.
    pub(super) fn warn(&mut self, project: &ProjectName, up_to: WarningLevel) {
        for (level, what) in
            [(WarningLevel::Most, "warned"), (WarningLevel::Exhausted, "exhausted")]
        {
            if level <= up_to
                && !self.has_warned(project, level, self.now)
                && let Some(settings) = self.budgets.get_mut(project)
            {
                settings.warned = Some((start_of(settings.per, self.now), level));
                self.changes.budgets.insert(project.clone());
                self.changes.events.push(self.budget_event(project, what));
            }
        }
    }

    fn budget_event(&self, project: &ProjectName, what: &'static str) -> Draft {
        Draft::new(
            project.clone(),
            ("budget", project, what),
            self.now,
            &self.budget(project, self.now),
        )
    }
}
