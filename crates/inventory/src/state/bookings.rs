//! Bookings. Their cards are picked once, unless one is deleted, and no card is in two bookings at one time.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    time::Duration,
};

use accelbus_placement::Demand;
use accelbus_protocol::{
    BookingName, Error, ErrorCode, ProjectName, Timestamp, UserName,
    api::inventory::{ByUser, NewBooking},
    booking::{Booked, CardBooking},
    hardware::{Accelerator, Host},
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
        let hosts = new.resources.hosts.iter().cloned().map(Key::Host);
        for key in [Key::Project(project.clone())].into_iter().chain(hosts) {
            self.items.get(&key).ok_or_else(|| not_found(&key))?;
        }
        if let Some(name) = user.clone() {
            self.user(&ByUser { project: project.clone(), name })?;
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

    /// Gives each booking that is not over a like card for each of the `deleted` ones. One that is left with none is deleted.
    pub(super) fn mend_bookings(&mut self, deleted: &[Accelerator]) {
        let lost = |uuid: &Uuid| deleted.iter().find(|card| card.uuid == *uuid);
        let is_hit = |it: &&CardBooking| {
            it.booked.ends_at > self.now
                && it.booked.accelerators.iter().any(|it| lost(it).is_some())
        };
        for mut booking in Vec::from_iter(self.bookings().filter(is_hit).cloned()) {
            let gone = Vec::from_iter(booking.booked.accelerators.iter().filter_map(lost));
            booking.booked.accelerators.retain(|uuid| lost(uuid).is_none());
            for card in gone {
                booking.booked.accelerators.extend(self.substitute(card, &booking));
            }
            if booking.booked.accelerators.is_empty() {
                self.remove(&Key::Booking(booking.name));
            } else {
                self.put(Item::CardBooking(booking), "updated");
            }
        }
    }

    /// A card of the same model as `gone` that the booking could have, if possible on a host where it has others.
    fn substitute(&self, gone: &Accelerator, booking: &CardBooking) -> Option<Uuid> {
        let Booked { accelerators, starts_at, ends_at } = &booking.booked;
        let at_that_time = self.bookings().map(|other| &other.booked);
        let at_that_time =
            at_that_time.filter(|it| it.starts_at < *ends_at && *starts_at < it.ends_at);
        let taken: HashSet<_> =
            at_that_time.flat_map(|it| &it.accelerators).chain(accelerators).collect();
        let model = |card: &Accelerator| {
            (
                card.device.product_id.clone(),
                card.device.gpu_memory_gb,
                card.device.partition.clone(),
            )
        };
        let owner = owner_of(&booking.project, booking.user.as_ref());
        let own_hosts: HashSet<_> = accelerators
            .iter()
            .filter_map(|uuid| self.cards.get(uuid))
            .map(|it| &it.record.host)
            .collect();
        let like = self.cards.values().map(|card| &card.record).filter(|card| {
            model(card) == model(gone)
                && card.serves(owner)
                && !taken.contains(&card.uuid)
                && self.host_for_booking(card, *starts_at, *ends_at).is_some()
        });
        like.min_by_key(|card| (!own_hosts.contains(&card.host), card.id)).map(|card| card.uuid)
    }

    /// The card's host, if the card is a GPU that is expected to take work throughout that time.
    fn host_for_booking(
        &self,
        card: &Accelerator,
        from: Timestamp,
        until: Timestamp,
    ) -> Option<&Host> {
        let Item::Host(host) = self.items.get(&Key::Host(card.host.clone()?))? else { return None };
        let is_usable =
            card.takes_work() && card.discovered && card.device.is_gpu() && host.is_open();
        let is_maintained = host.maintenance.iter().any(|it| it.overlaps(from, Some(until)));
        (is_usable && !is_maintained && host.rented.is_none()).then_some(host)
    }

    pub(super) fn bookings(&self) -> impl Iterator<Item = &CardBooking> {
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
        let starts_at = new.starts_at.unwrap_or(self.now);
        let serves = |card: &&Accelerator| {
            let Some(host) = self.host_for_booking(card, starts_at, new.ends_at) else {
                return false;
            };
            (each.hosts.is_empty() || each.hosts.contains(&host.name))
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
    Ok(Demand::new(&resources, None, owner_of(&new.project, new.user.as_ref())))
}

/// A booking for a whole project can have only the cards that are no single user's.
fn owner_of(project: &ProjectName, user: Option<&UserName>) -> Owner {
    let whole = Owner { project_id: project.uuid(), user_id: Uuid::nil() };
    user.map_or(whole, |user| Owner::new(project, user))
}
