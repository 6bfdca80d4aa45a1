//! A follower's copy of the inventory, with what bears on jobs.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use accelbus_protocol::{
    BookingName, Error, HostName, ProfileName, ProjectName, Timestamp, UserName,
    booking::{CardBooking, Term},
    gpu::Model,
    hardware::{Accelerator, AcceleratorStatus, Host},
    item::{Change, Item, Key},
    people::Owner,
    policy::Policy,
    profile::Profile,
};
use uuid::Uuid;

use crate::Demand;

/// Accelerators in the order in which they are handed out: by index, and then by id.
type CardList = BTreeMap<(Option<u32>, u64), Arc<Accelerator>>;

/// What an agent needs in order to pick the Unix account of a user's jobs, and when the user was last revoked.
#[derive(Clone, Debug, PartialEq)]
pub struct UserAccount {
    /// The account's name. The first admin has none.
    pub name: Option<String>,
    /// Whether an admin chose `name`. Otherwise it was derived from the user's name.
    pub is_chosen: bool,
    /// The uid to use on a host that has no account for the user. It is missing only until the
    /// inventory has been upgraded from release 0.1.0.
    pub private_uid: Option<u32>,
    pub revoked_at: Option<Timestamp>,
}

/// The hosts, accelerators, bookings, users and policies that the inventory's feed has announced.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    hosts: BTreeMap<HostName, Host>,
    /// The accelerators that take work. Each is also in `gpus` or `others`, and may be in `remotable`.
    accelerators: HashMap<Uuid, Arc<Accelerator>>,
    /// The GPUs to which an agent can confine a job, because it has found them and knows their index.
    gpus: BTreeMap<HostName, CardList>,
    others: BTreeMap<HostName, CardList>,
    remotable: CardList,
    /// The host and PCI address of each accelerator that has gone missing.
    missing: HashMap<Uuid, (Option<HostName>, String)>,
    /// The GPUs that are faulty, cordoned or missing.
    out_of_use: BTreeMap<Uuid, Accelerator>,
    profiles: BTreeMap<ProfileName, Profile>,
    accounts: HashMap<(ProjectName, UserName), UserAccount>,
    /// The UUIDs of the users who are revoked.
    revoked: HashSet<Uuid>,
    policies: HashMap<ProjectName, Policy>,
    /// The cards of each booking, and the bookings of each card.
    booked: HashMap<BookingName, Vec<Uuid>>,
    terms: HashMap<Uuid, Vec<Arc<Term>>>,
}

impl FromIterator<Change> for Fleet {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let mut fleet = Self::default();
        changes.into_iter().for_each(|change| fleet.apply(change));
        fleet
    }
}

impl Fleet {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Put(Item::Accelerator(card)) => self.add_accelerator(*card),
            Change::Put(Item::Host(host)) => drop(self.hosts.insert(host.name.clone(), host)),
            Change::Put(Item::Profile(profile)) => {
                self.profiles.insert(profile.name.clone(), *profile);
            }
            Change::Put(Item::User(user)) => {
                match user.revoked {
                    true => self.revoked.insert(user.uuid),
                    false => self.revoked.remove(&user.uuid),
                };
                let account = UserAccount {
                    name: user.account,
                    is_chosen: user.account_is_chosen,
                    private_uid: user.private_uid,
                    revoked_at: user.revoked_at,
                };
                self.accounts.insert((user.project, user.name), account);
            }
            Change::Deleted(Key::Accelerator(uuid)) => self.remove_accelerator(uuid),
            Change::Deleted(Key::Host(name)) => drop(self.hosts.remove(&name)),
            Change::Deleted(Key::Profile(name)) => drop(self.profiles.remove(&name)),
            Change::Deleted(Key::User(project, name)) => {
                drop(self.accounts.remove(&(project, name)))
            }
            Change::Put(Item::Project(project)) => {
                self.policies.insert(project.name, project.policy);
            }
            Change::Deleted(Key::Project(name)) => _ = self.policies.remove(&name),
            Change::Put(Item::CardBooking(booking)) => self.book(booking),
            Change::Deleted(Key::Booking(name)) => self.unbook(&name),
        }
    }

    fn book(&mut self, booking: CardBooking) {
        self.unbook(&booking.name);
        let term = Arc::new(Term::from(&booking));
        for &uuid in &booking.booked.accelerators {
            self.terms.entry(uuid).or_default().push(term.clone());
        }
        self.booked.insert(booking.name, booking.booked.accelerators);
    }

    fn unbook(&mut self, name: &BookingName) {
        for uuid in self.booked.remove(name).unwrap_or_default() {
            self.terms.entry(uuid).or_default().retain(|term| term.name != *name);
        }
    }

    pub fn terms(&self, card: Uuid) -> &[Arc<Term>] {
        self.terms.get(&card).map_or(&[], Vec::as_slice)
    }

    /// Other people's bookings of `card` that a job might run into if it starts at `start`.
    pub fn terms_against<'a>(
        &'a self,
        card: Uuid,
        demand: &Demand,
        start: Timestamp,
    ) -> impl Iterator<Item = &'a Term> + use<'a> {
        let (owner, until) = (demand.owner, demand.gone_by(start));
        self.terms(card).iter().map(Arc::as_ref).filter(move |term| {
            term.overlaps(start, until) && owner.is_some_and(|owner| !term.is_for(owner))
        })
    }

    /// Whether bookings allow a job to take `card` at `start`.
    pub fn lets(&self, card: Uuid, demand: &Demand, start: Timestamp) -> bool {
        demand.preemptible || self.terms_against(card, demand, start).next().is_none()
    }

    /// The first time after `now` at which a booking or a host's maintenance ends.
    pub fn next_reopening(&self, now: Timestamp) -> Option<Timestamp> {
        let first_cards = self.booked.values().filter_map(|cards| cards.first());
        let ends = first_cards.flat_map(|&card| self.terms(card)).map(|term| term.ends_at);
        let windows = self.hosts.values().flat_map(|host| &host.maintenance);
        ends.chain(windows.map(|window| window.ends_at)).filter(|&end| end > now).min()
    }

    pub fn policy(&self, project: &ProjectName) -> Policy {
        self.policies.get(project).copied().unwrap_or_default()
    }

    /// Looks up an accelerator that takes work.
    pub fn accelerator(&self, uuid: Uuid) -> Option<&Arc<Accelerator>> {
        self.accelerators.get(&uuid)
    }

    fn add_accelerator(&mut self, mut card: Accelerator) {
        self.remove_accelerator(card.uuid);
        if !card.takes_work() {
            if card.device.is_gpu() && card.outage().is_some() {
                self.out_of_use.insert(card.uuid, card.clone());
            }
            let address =
                card.device.pci_address.filter(|_| card.status == AcceleratorStatus::Missing);
            self.missing.extend(address.map(|address| (card.uuid, (card.host, address))));
            return;
        }
        // A person may have typed the model as "Tesla T4".
        if card.discovered
            && let Some(spec) = card.device.product_id.parse::<Model>().ok().and_then(|m| m.spec())
        {
            card.device.product_id = spec.name.into();
        }
        let card = Arc::new(card);
        for list in self.lists_of(&card) {
            list.insert((card.device.index, card.id), card.clone());
        }
        self.accelerators.insert(card.uuid, card);
    }

    fn remove_accelerator(&mut self, uuid: Uuid) {
        self.missing.remove(&uuid);
        self.out_of_use.remove(&uuid);
        if let Some(card) = self.accelerators.remove(&uuid) {
            self.lists_of(&card).for_each(|list| drop(list.remove(&(card.device.index, card.id))));
        }
    }

    fn lists_of(&mut self, card: &Accelerator) -> impl Iterator<Item = &mut CardList> + use<'_> {
        let is_gpu = card.discovered && card.device.is_gpu() && card.device.index.is_some();
        let by_host = if is_gpu { &mut self.gpus } else { &mut self.others };
        let at_home = card.host.clone().map(|host| by_host.entry(host).or_default());
        at_home.into_iter().chain((card.device.remotable == 1).then_some(&mut self.remotable))
    }

    /// Looks up a host that has joined.
    pub fn host(&self, name: &HostName) -> Option<&Host> {
        self.hosts.get(name).filter(|host| host.joined)
    }

    /// Whether there is a record of the host, even if it has not joined.
    pub fn knows(&self, name: &HostName) -> bool {
        self.hosts.contains_key(name)
    }

    pub fn is_rented(&self, name: &HostName) -> bool {
        self.hosts.get(name).is_some_and(|host| host.rented.is_some())
    }

    /// The team's own hosts. Only the renter places jobs on rented ones.
    pub fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.hosts.values().filter(|host| host.joined && host.rented.is_none())
    }

    pub fn gpus(&self, host: &HostName) -> impl Iterator<Item = &Accelerator> + use<'_> {
        self.gpus.get(host).into_iter().flat_map(CardList::values).map(Arc::as_ref)
    }

    /// The GPUs that are faulty or cordoned, and the missing ones that nothing has replaced.
    pub fn out_of_use(&self) -> impl Iterator<Item = &Accelerator> {
        self.out_of_use.values().filter(|card| {
            let working = card.host.iter().flat_map(|host| self.gpus(host));
            !card.is_replaced_among(working.chain(self.out_of_use.values()))
        })
    }

    /// The GPUs of `hosts` that a job could be given if they were not out of use.
    pub fn out_of_use_for(&self, demand: &Demand, hosts: &[&Host]) -> Vec<&Accelerator> {
        let would_serve = |card: &&Accelerator| {
            let host = hosts.iter().find(|host| card.host.as_ref() == Some(&host.name));
            host.is_some_and(|host| demand.has_its_labels(host, Some(card)))
                && demand.accepts(&card.device)
                && demand.may_use(card)
        };
        self.out_of_use().filter(|_| demand.gpu_count > 0).filter(would_serve).collect()
    }

    /// The accelerators of `host` other than its discovered GPUs.
    pub fn others(&self, host: &HostName) -> impl Iterator<Item = &Accelerator> + use<'_> {
        self.others.get(host).into_iter().flat_map(CardList::values).map(Arc::as_ref)
    }

    /// All accelerators that a job on `host` could use: the host's own, and then the remotable ones.
    pub(crate) fn within_reach<'a>(
        &'a self,
        host: &HostName,
    ) -> impl Iterator<Item = &'a Accelerator> {
        let remote = self.remotable.values().filter(move |card| card.host.as_ref() != Some(host));
        self.others(host).chain(self.gpus(host)).chain(remote.map(Arc::as_ref))
    }

    /// The UUIDs of `card` and of what was in its slot before a repartition. To give it out, all must
    /// be free.
    pub fn silicon_of(&self, card: &Accelerator) -> impl Iterator<Item = Uuid> {
        let before = self.missing.iter().filter(|(_, (host, address))| {
            *host == card.host && Some(address) == card.device.pci_address.as_ref()
        });
        before.map(|(uuid, _)| *uuid).chain([card.uuid])
    }

    /// The host that must be up for `card` to work. A card on a machine without an agent has none.
    pub fn home_of<'a>(&self, card: &'a Accelerator) -> Option<&'a HostName> {
        card.host.as_ref().filter(|host| self.host(host).is_some())
    }

    /// The profiles that an admin has added.
    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.profiles.values()
    }

    pub fn is_revoked(&self, project: &ProjectName, user: &UserName) -> bool {
        !self.revoked.is_empty() && self.revoked.contains(&Owner::new(project, user).user_id)
    }

    /// Returns `None` for a user whom the inventory does not know.
    pub fn account(&self, project: &ProjectName, user: &UserName) -> Option<&UserAccount> {
        self.accounts.get(&(project.clone(), user.clone()))
    }

    /// The hosts that run on `machine`: the one of that name or, failing that, those whose agents
    /// were given other names. A laptop has none.
    pub fn hosts_on(&self, machine: &HostName) -> Vec<&Host> {
        match self.host(machine) {
            Some(host) => vec![host],
            None => {
                self.hosts().filter(|host| host.facts.machine.as_ref() == Some(machine)).collect()
            }
        }
    }

    /// The hosts to which a job is limited. `None` means that it may go anywhere.
    pub fn bounds(&self, demand: &Demand) -> Option<Vec<&Host>> {
        let chosen = self.chosen_hosts(demand);
        if demand.ruled_out.is_empty() {
            return chosen;
        }
        let mut hosts = chosen.unwrap_or_else(|| self.hosts().collect());
        hosts.retain(|host| !demand.ruled_out.contains(&host.name));
        Some(hosts)
    }

    /// The hosts that a job names, or on which its files are. `None` if there is no such limit.
    fn chosen_hosts(&self, demand: &Demand) -> Option<Vec<&Host>> {
        if let Some(card) = demand.named_card().and_then(|uuid| self.accelerator(uuid)) {
            let is_named = |name| demand.hosts.is_empty() || demand.hosts.contains(name);
            let home = self.hosts().filter(|host| card.host.as_ref() == Some(&host.name));
            return Some(home.filter(|host| is_named(&host.name)).collect());
        }
        if !demand.hosts.is_empty() {
            return Some(self.hosts().filter(|host| demand.hosts.contains(&host.name)).collect());
        }
        Some(self.hosts_on(demand.stays_on.as_ref()?)).filter(|hosts| !hosts.is_empty())
    }

    pub fn allowed_hosts(&self, demand: &Demand) -> Vec<&Host> {
        self.bounds(demand).unwrap_or_else(|| self.hosts().collect())
    }

    /// Refuses a model that is neither in the table nor in any host.
    pub fn check_models(&self, demand: &Demand) -> Result<(), Error> {
        let cards = || {
            let cards = self.gpus.values().flat_map(CardList::values);
            cards
                .map(Arc::as_ref)
                .chain(self.out_of_use.values())
                .filter(|card| demand.may_use(card) || demand.may_borrow(card))
                .map(|card| &card.device)
        };
        for (field, models) in [("gpu_models", &demand.models), ("prefer", &demand.prefer)] {
            for model in models {
                model.check(cards()).map_err(|error| error.at(&format!("resources.{field}")))?;
            }
        }
        Ok(())
    }
}
