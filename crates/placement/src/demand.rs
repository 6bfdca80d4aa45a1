//! What a job needs.

use std::time::Duration;

use accelbus_protocol::{
    HostName, Timestamp,
    amount::{Amounts, Mebibytes, Millicores},
    api::tracker::JobOutline,
    array::Membership,
    gpu::{Capability, Model, Vendor},
    hardware::{Accelerator, Device, Host},
    job::{Job, JobId, Needs},
    labels::Labels,
    maintenance::Maintenance,
    people::Owner,
    phrase::{counted, listed},
    policy::{Policy, QuotaKind},
    resources::Resources,
    share::Share,
    wanted::Wanted,
};
use uuid::Uuid;

/// Every card has this label, with the UUID of its record, so a job can ask for one card in particular.
pub const CARD_LABEL: &str = "card_uuid";

/// A host has this label if its jobs can open only their own cards.
const FENCE_LABEL: &str = "fenced";

/// A job's requirements in the form that placement uses. Jobs with equal demands fit the same places.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    /// On how many hosts the job runs at once. It is at least 1, and all amounts and cards are for each.
    pub nodes: u32,
    /// The job's nodes may have different models of GPU.
    pub mixed_gpus: bool,
    pub amounts: Amounts,
    pub gpu_count: usize,
    /// How much of its one card the job needs, if not all of it.
    pub part: Option<Part>,
    pub models: Vec<Model>,
    pub prefer: Vec<Model>,
    pub vendor: Option<Vendor>,
    pub least_memory: Option<Mebibytes>,
    pub most_memory: Option<Mebibytes>,
    pub capability: Option<Capability>,
    pub others: Vec<Wanted>,
    pub hosts: Vec<HostName>,
    /// The hosts that its owner has ruled out with `exclude`.
    pub ruled_out: Vec<HostName>,
    pub labels: Labels,
    pub stays_on: Option<HostName>,
    /// Whose job it is. With `None`, ownership of cards and hosts is ignored.
    pub owner: Option<Owner>,
    pub needs: Needs,
    /// The array whose cap it counts against, and that cap.
    pub cap: Option<(JobId, u32)>,
    /// The host of the job's last attempt, which outranks every preference but `avoids` and `avoids_hosts`.
    pub returns_to: Option<HostName>,
    /// The cards on which it last failed, which it takes only if no others are free.
    pub avoids: Vec<Uuid>,
    /// The hosts on which its nodes have failed, which it takes only if too few others are free.
    pub avoids_hosts: Vec<HostName>,
    /// The hosts with which it could not start, which it takes only if the fleet has too few others.
    pub excluded_hosts: Vec<HostName>,
    /// The job may borrow others' cards, since it is stopped when they need them.
    pub preemptible: bool,
    pub time_limit: Option<Duration>,
    pub grace: Duration,
}

/// One node that needs nothing.
impl Default for Demand {
    fn default() -> Self {
        Self {
            nodes: 1,
            mixed_gpus: false,
            amounts: Amounts::default(),
            gpu_count: 0,
            part: None,
            models: Vec::new(),
            prefer: Vec::new(),
            vendor: None,
            least_memory: None,
            most_memory: None,
            capability: None,
            others: Vec::new(),
            hosts: Vec::new(),
            ruled_out: Vec::new(),
            labels: Labels::default(),
            stays_on: None,
            owner: None,
            needs: Needs::Nothing,
            cap: None,
            returns_to: None,
            avoids: Vec::new(),
            avoids_hosts: Vec::new(),
            excluded_hosts: Vec::new(),
            preemptible: false,
            time_limit: None,
            grace: Duration::ZERO,
        }
    }
}

/// A part of one card, as a fraction or as an amount of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Fraction(Share),
    Slice(Mebibytes),
}

impl Part {
    /// How much of `card` serves, if any does. A partition is a hard slice, and is taken whole.
    fn of(self, card: &Device) -> Option<Share> {
        let Some(partition) = &card.partition else {
            return match self {
                Self::Fraction(share) => Some(share),
                Self::Slice(size) => {
                    let memory = card.memory_mib.or(card.advertised_memory());
                    memory.filter(|&memory| memory >= size).map(|memory| Share::of(size, memory))
                }
            };
        };
        let least = match self {
            Self::Slice(size) => size,
            Self::Fraction(share) => {
                let named = card.name.trim_end_matches(partition.as_str()).parse::<Model>().ok();
                let model =
                    named.filter(|it| it.spec().is_some()).or(card.product_id.parse().ok())?;
                share.take_of(Mebibytes::from_gb((*model.sizes_gb().iter().max()?).into()))
            }
        };
        (card.advertised_memory() >= Some(least)).then_some(Share::WHOLE)
    }
}

impl Demand {
    pub fn of(job: &Job) -> Self {
        Self::of_outline(&job.into())
    }

    pub fn of_outline(job: &JobOutline) -> Self {
        let owner = Owner::new(&job.project, &job.user);
        let demand = Self::new(&job.resources, job.stays_on.as_ref(), owner);
        Self {
            nodes: job.nodes.unwrap_or(1).max(1),
            mixed_gpus: job.mixed_gpus,
            avoids: job.avoids.clone(),
            avoids_hosts: job.avoids_hosts.clone(),
            excluded_hosts: job.excluded_hosts.clone(),
            preemptible: job.preemptible,
            time_limit: job.time_limit_ms.map(Duration::from_millis),
            grace: Duration::from_millis(job.grace_ms),
            ..demand.of_job(job.needs, job.array, job.returns_to.as_ref())
        }
    }

    /// The demand of one node with `resources`, which must have been through [`Resources::for_job`].
    pub fn new(resources: &Resources, stays_on: Option<&HostName>, owner: Owner) -> Self {
        let fraction = resources.gpu_fraction.filter(|&fraction| fraction < 1.0);
        let slice = resources.gpu_slice_gb.map(Mebibytes::from_gb);
        Self {
            part: fraction.map(|it| Part::Fraction(it.into())).or(slice.map(Part::Slice)),
            amounts: Amounts {
                cpu: Millicores::from_cores(resources.cpu.unwrap_or(0.0)),
                memory: Mebibytes::from_gb(resources.memory_gb.unwrap_or(0.0)),
                jobs: 1,
            },
            gpu_count: resources.gpu_count.unwrap_or(0) as usize,
            models: resources.gpu_models.clone(),
            prefer: resources.prefer.clone(),
            vendor: resources.gpu_vendor,
            least_memory: resources.gpu_memory_gb.filter(|&gb| gb > 0.0).map(Mebibytes::from_gb),
            most_memory: resources.gpu_memory_max_gb.map(Mebibytes::from_gb),
            capability: resources.gpu_min_capability,
            hosts: resources.hosts.clone(),
            ruled_out: resources.exclude.clone(),
            others: resources.accelerators.clone(),
            labels: resources.labels.clone(),
            stays_on: stays_on.cloned(),
            owner: Some(owner),
            ..Self::default()
        }
    }

    /// Adds what a job has beyond its resources.
    pub fn of_job(
        self,
        needs: Needs,
        array: Option<Membership>,
        returns_to: Option<&HostName>,
    ) -> Self {
        let cap = array.and_then(|array| Some((array.id, array.most_at_once?)));
        Self { needs, cap, returns_to: returns_to.cloned(), ..self }
    }

    /// A copy with only the number of cards and the requirements on them.
    pub fn cards_alone(&self) -> Self {
        let Self { gpu_count, part, vendor, least_memory, most_memory, capability, .. } = *self;
        let models = self.models.clone();
        Self {
            gpu_count,
            part,
            models,
            vendor,
            least_memory,
            most_memory,
            capability,
            ..Self::default()
        }
    }

    /// Whether the job has any requirement on its cards beyond their number.
    pub fn is_choosy(&self) -> bool {
        self.with_any_card() != *self || matches!(self.part, Some(Part::Slice(_)))
    }

    pub fn with_any_card(&self) -> Self {
        let (models, vendor, least_memory, most_memory, capability) = Default::default();
        Self { models, vendor, least_memory, most_memory, capability, ..self.clone() }
    }

    /// The latest time at which a job that starts at `start` releases its place.
    pub fn gone_by(&self, start: Timestamp) -> Option<Timestamp> {
        start.checked_add(self.time_limit? + self.grace).ok()
    }

    /// What it takes of a GPU that it accepts.
    pub fn share_of(&self, card: &Device) -> Share {
        self.part.and_then(|part| part.of(card)).unwrap_or(Share::WHOLE)
    }

    /// A lower bound on the share of cards that one node of the job takes on any host.
    pub fn least_cards(&self) -> Share {
        match self.part {
            Some(Part::Fraction(share)) => share,
            Some(Part::Slice(size)) => Share::of(size, Mebibytes::from_gb(1024.0)),
            None => Share::cards(self.gpu_count),
        }
    }

    /// A lower bound on the share of cards that all of the job's nodes take together.
    pub fn least_cards_in_all(&self) -> Share {
        self.on_all_nodes(self.least_cards())
    }

    /// What the job takes of a quota, if it takes `cards` in all. A preemptible job only borrows, and takes none.
    pub fn against(&self, quota: QuotaKind, cards: Share) -> Share {
        let cores = self.on_all_nodes(Share::cores(self.amounts.cpu));
        if self.preemptible { Share::NONE } else { quota.counted(cards, cores) }
    }

    /// A quota, with its size, that the job exceeds by itself.
    pub fn exceeded_quota(&self, policy: &Policy) -> Option<(QuotaKind, Share)> {
        let limits = QuotaKind::ALL.into_iter().filter_map(|it| Some((it, policy.limit(it)?)));
        limits
            .into_iter()
            .find(|&(kind, limit)| self.against(kind, self.least_cards_in_all()) > limit)
    }

    /// The first maintenance of `host` that the job might run into if it starts at `start`.
    pub fn runs_into<'a>(&self, host: &'a Host, start: Timestamp) -> Option<&'a Maintenance> {
        host.maintenance.iter().find(|window| window.overlaps(start, self.gone_by(start)))
    }

    /// The cores and RAM that the job must leave on `host` for jobs with cards, while `free` of its `all` GPUs are free.
    ///
    /// Only a job without accelerators leaves any. One that could not do so even on an idle host is let off, so that
    /// it can still have the whole host. A preemptible one is not, or it would take back at once the room that
    /// it was preempted to make.
    pub fn leaves_for_cards(&self, host: &Host, free: Share, all: usize) -> Amounts {
        let has_cards = self.gpu_count > 0 || !self.others.is_empty();
        let needs_the_host =
            || !host.capacity().covers(self.amounts + host.kept_for(Share::cards(all)));
        match has_cards || needs_the_host() {
            true => Amounts::default(),
            false => host.kept_for(free),
        }
    }

    /// What the job takes in all, if each of its nodes takes `share`.
    pub fn on_all_nodes(&self, share: Share) -> Share {
        std::iter::repeat_n(share, self.nodes as usize).sum()
    }

    pub fn spans_hosts(&self) -> bool {
        self.nodes > 1
    }

    /// The demand of one of the job's nodes, as if it were a job of its own.
    pub fn one_node(&self) -> Self {
        Self { nodes: 1, ..self.clone() }
    }

    /// A card whose size or capability is unknown meets no requirement on it.
    pub fn accepts(&self, card: &Device) -> bool {
        let memory = card.advertised_memory();
        (self.models.is_empty() || self.models.iter().any(|model| model.matches(card)))
            && self.vendor.is_none_or(|vendor| card.vendor_id.eq_ignore_ascii_case(vendor.id()))
            // MIG instances cannot work together.
            && !(card.is_mig() && self.gpu_count > 1)
            && self.least_memory.is_none_or(|least| memory >= Some(least))
            && self.most_memory.is_none_or(|most| memory.is_some_and(|memory| memory <= most))
            && self.capability.is_none_or(|least| card.compute_capability >= Some(least))
            && self.part.is_none_or(|part| part.of(card).is_some())
    }

    pub fn may_use(&self, card: &Accelerator) -> bool {
        self.owner.is_none_or(|owner| card.serves(owner))
    }

    /// Whether the job may use someone else's GPU until the owner needs it.
    pub fn may_borrow(&self, card: &Accelerator) -> bool {
        self.preemptible && card.discovered && card.device.is_gpu()
    }

    /// A card has its host's labels, except for those that it sets itself.
    pub fn has_its_labels(&self, host: &Host, card: Option<&Accelerator>) -> bool {
        self.labels.iter().all(|(name, value)| {
            if name == CARD_LABEL {
                return card.is_some_and(|card| Some(card.uuid) == self.named_card());
            }
            if name == FENCE_LABEL && !host.labels.contains_key(name) {
                return host.facts.fences_cards();
            }
            card.and_then(|card| card.labels.get(name)).or(host.labels.get(name)) == Some(value)
        })
    }

    /// The one card that the job asks for with [`CARD_LABEL`].
    pub fn named_card(&self) -> Option<Uuid> {
        self.labels.get(CARD_LABEL)?.parse().ok()
    }

    /// Ranks a card for the job. Lower is better: a preferred model, then a whole card if the job names a
    /// model, then the smallest. A card of unknown size may be a display adapter, and comes last.
    pub fn cost(&self, card: &Device) -> (usize, bool, u32) {
        let preferred = self.prefer.iter().position(|model| model.matches(card));
        let is_less_than_named =
            card.partition.is_some() && !self.models.is_empty() && self.part.is_none();
        (
            preferred.unwrap_or(usize::MAX),
            is_less_than_named,
            card.gpu_memory_gb.unwrap_or(u32::MAX),
        )
    }

    /// The flags that ask for the cards of one node, such as `--gpu H100:8`.
    pub fn gpu_flags(&self) -> String {
        let models = self.models.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        let gb = |size: Option<Mebibytes>| {
            size.map_or(String::new(), |size| format!("{}GB", size.as_gb()))
        };
        let memory = self.most_memory.map_or(gb(self.least_memory), |most| {
            format!("{}..{}", gb(self.least_memory), gb(Some(most)))
        });
        let (amount, slice) = match self.part {
            Some(Part::Fraction(share)) => (share.to_string(), String::new()),
            Some(Part::Slice(size)) => (String::new(), format!(" --gpu-slice {}M", size.0)),
            None => (self.gpu_count.to_string(), String::new()),
        };
        let vendor = self.vendor.map_or(String::new(), |vendor| vendor.to_string());
        let capability = self
            .capability
            .map_or(String::new(), |least| format!("sm{}", least.to_string().replace('.', "")));
        let mut tokens = vec![models, vendor, capability, memory, amount];
        tokens.retain(|token| !token.is_empty());
        match tokens.is_empty() {
            true => slice.trim().into(),
            false => format!("--gpu {}{slice}", tokens.join(":")),
        }
    }

    /// "2 x H100", "a card with 96 GB".
    pub fn describe_cards(&self) -> String {
        let vendor = self.vendor.map_or(String::new(), |vendor| format!(" from {vendor}"));
        let cards = match (self.gpu_count, self.models.as_slice()) {
            (1, []) => "a card".into(),
            (count, []) => counted(count, "card"),
            (count, models) => format!("{count} x {}", listed(models, "or")),
        };
        let cards = match self.part {
            Some(Part::Fraction(share)) => format!("{share} of {cards}"),
            Some(Part::Slice(size)) => format!("{size} of {cards}"),
            None => cards,
        };
        let memory = match (self.least_memory, self.most_memory) {
            (Some(least), Some(most)) => Some(format!("{least} to {most}")),
            (Some(least), None) => Some(least.to_string()),
            (None, Some(most)) => Some(format!("at most {most}")),
            (None, None) => None,
        };
        let capability = self.capability.map(|least| format!("compute capability {least}"));
        match listed(memory.into_iter().chain(capability), "and") {
            traits if traits.is_empty() => format!("{cards}{vendor}"),
            traits => format!("{cards}{vendor} with {traits}"),
        }
    }

    /// "2 x H100 and 8 cores", or "4 nodes of 8 x H100" for a job on several hosts.
    pub fn describe(&self) -> String {
        match self.nodes {
            1 => self.describe_node(),
            nodes => format!("{nodes} nodes of {}", self.describe_node()),
        }
    }

    /// "2 x H100, 8 cores and 64 GB of RAM".
    pub fn describe_node(&self) -> String {
        let Amounts { cpu, memory, .. } = self.amounts;
        let parts = [
            (self.gpu_count > 0).then(|| self.describe_cards()),
            (!self.others.is_empty()).then(|| listed(&self.others, "and")),
            (cpu.0 > 0 || self.gpu_count == 0).then(|| cpu.to_string()),
            (memory.0 > 0).then(|| format!("{memory} of RAM")),
        ];
        let labelled = Some(&self.labels).filter(|labels| !labels.is_empty());
        let labelled = labelled.map_or(String::new(), |labels| format!(", labelled {labels}"));
        format!("{}{labelled}", listed(parts.into_iter().flatten(), "and"))
    }
}
