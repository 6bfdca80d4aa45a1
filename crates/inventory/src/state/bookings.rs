//! Bookings. Their cards are picked once, and no card is in two bookings at one time.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    time::Duration,
};

use accelbus_placement::Demand;
use accelbus_protocol::{
    BookingName, Error, ErrorCode,
    api::inventory::NewBooking,
    booking::{Booked, CardBooking},
    hardware::Accelerator,
    item::{Item, Key},
    limits::{BOOKED_CARDS, BOOKINGS, NAME_BYTES},
    people::Owner,
    phrase::counted,
    resources::Resources,
};
use uuid::Uuid;

use super::{Inventory, conflict, edit::check_text, not_found};

/// How long a booking that is over stays in the list, at least.
const KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

impl Inventory {
    /// `held` are the cards that jobs are on, which are picked last.
    pub(super) fn on_create_booking(
        &mut self,
        new: &NewBooking,
        held: &HashSet<Uuid>,
    ) -> Result<Item, Error> {
        let NewBooking { name, description, project, user, ends_at, .. } = new.clone();
        check_text("description", description.as_ref(), NAME_BYTES)?;
        let whose = user.clone().map(|user| Key::User(project.clone(), user));
        let hosts = new.resources.hosts.iter().cloned().map(Key::Host);
        for key in [Key::Project(project.clone())].into_iter().chain(whose).chain(hosts) {
            self.items.get(&key).ok_or_else(|| not_found(&key))?;
        }
        let starts_at = new.starts_at.unwrap_or(self.now);
        if ends_at <= starts_at || ends_at <= self.now {
            let other = if ends_at <= self.now { "now" } else { "its start" };
            return Err(
                Error::invalid(format!("a booking must end later than {other}")).at("ends_at")
            );
        }
        let is_spent = |old: &&CardBooking| {
            let kept = if old.name == name { Duration::ZERO } else { KEPT };
            old.booked.ends_at.checked_add(kept).is_ok_and(|end| end <= self.now)
        };
        let (spent, kept): (Vec<_>, Vec<_>) = self.bookings().partition(is_spent);
        if kept.iter().any(|other| other.name == name) {
            return Err(conflict(format!("booking {name} exists already")).at("name"));
        }
        let at_that_time = kept.iter().map(|other| &other.booked);
        let at_that_time =
            at_that_time.filter(|other| other.starts_at < ends_at && starts_at < other.ends_at);
        let taken = at_that_time.flat_map(|other| other.accelerators.iter().copied()).collect();
        let accelerators = self.pick(new, &taken, held)?;
        let booked_cards: usize = kept.iter().map(|other| other.booked.accelerators.len()).sum();
        if kept.len() >= BOOKINGS || booked_cards + accelerators.len() > BOOKED_CARDS {
            let message = format!(
                "there can be {BOOKINGS} bookings, of {BOOKED_CARDS} cards in all; delete some"
            );
            return Err(Error::new(ErrorCode::TooLarge, message));
        }

        let spent: Vec<_> = spent.iter().map(|old| Key::Booking(old.name.clone())).collect();
        spent.iter().for_each(|key| drop(self.remove(key)));
        let booked = Booked { accelerators, starts_at, ends_at };
        let booking = CardBooking { name, description, project, user, booked };
        Ok(self.put(Item::CardBooking(booking), "created"))
    }

    pub(super) fn on_delete_booking(&mut self, name: &BookingName) -> Result<Item, Error> {
        let key = Key::Booking(name.clone());
        self.remove(&key).ok_or_else(|| not_found(&key))
    }

    fn bookings(&self) -> impl Iterator<Item = &CardBooking> {
        self.items.values().filter_map(|item| match item {
            Item::CardBooking(booking) => Some(booking),
            _ => None,
        })
    }

    /// On as few hosts as will do, so that one job can use them together.
    fn pick(
        &self,
        new: &NewBooking,
        taken: &HashSet<Uuid>,
        held: &HashSet<Uuid>,
    ) -> Result<Vec<Uuid>, Error> {
        let demand = demand_of(new)?;
        let each = Demand { gpu_count: 1, ..demand.clone() };
        let serves = |card: &&Accelerator| {
            let host = card.host.clone().and_then(|name| self.items.get(&Key::Host(name)));
            let Some(Item::Host(host)) = host else { return false };
            card.takes_work()
                && card.discovered
                && card.device.is_gpu()
                && host.is_open()
                && (each.hosts.is_empty() || each.hosts.contains(&host.name))
                && each.accepts(&card.device)
                && each.may_use(card)
                && each.has_its_labels(host, Some(card))
        };
        let serving = self.cards.values().map(|card| &card.record).filter(serves);
        let (booked, mut open): (Vec<_>, Vec<_>) =
            serving.partition(|card| taken.contains(&card.uuid));
        if open.len() < demand.gpu_count {
            let more = match booked.len() {
                0 => String::new(),
                count => format!(", and {count} more in other bookings at that time"),
            };
            return Err(conflict(format!(
                "cannot book {}: there {} {} to be had{more}. See `accelbus gpus` and `accelbus booking list`",
                demand.describe(),
                if open.len() == 1 { "is" } else { "are" },
                counted(open.len(), "such card"),
            )));
        }

        let mut by_host = HashMap::<_, (usize, usize)>::new();
        for card in &open {
            let (all, idle) = by_host.entry(&card.host).or_default();
            (*all, *idle) = (*all + 1, *idle + usize::from(!held.contains(&card.uuid)));
        }
        open.sort_by_key(|card| {
            let (all, idle) = by_host[&card.host];
            let enough = Reverse((all.min(demand.gpu_count), idle.min(demand.gpu_count)));
            (enough, all, &card.host, held.contains(&card.uuid), demand.cost(&card.device), card.id)
        });
        Ok(open.iter().take(demand.gpu_count).map(|card| card.uuid).collect())
    }
}

fn demand_of(new: &NewBooking) -> Result<Demand, Error> {
    let resources = new.resources.clone().for_job()?;
    let Resources { cpu, memory_gb, gpu_fraction, gpu_slice_gb, .. } = resources;
    if [cpu, memory_gb, gpu_fraction, gpu_slice_gb].iter().any(Option::is_some)
        || !resources.accelerators.is_empty()
        || resources.profile.is_some()
    {
        return Err(Error::invalid("a booking is of whole GPUs and nothing else, such as H100:4")
            .at("resources"));
    }
    let project = Owner { project_id: new.project.uuid(), user_id: Uuid::nil() };
    Ok(Demand::new(
        &resources,
        None,
        new.user.as_ref().map_or(project, |user| Owner::new(&new.project, user)),
    ))
}
