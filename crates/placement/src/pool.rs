//! Which hosts can run one job together.
//!
//! All nodes of a job come from one pool: hosts that have one kind of GPU, and are on one fabric. Only if
//! no fabric has enough such hosts do pools span fabrics. That depends on the hardware alone, so a job
//! does not take a slower network just because the faster one is busy, or has a host offline.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use accelbus_protocol::hardware::{Accelerator, Device, Host};

use crate::{Demand, Fleet};

/// Hosts that have the same value for this label share a fast network.
const FABRIC_LABEL: &str = "fabric";

/// The fabric that a host is on. All hosts without the label count as one fabric.
pub fn fabric_of(host: &Host) -> Option<&str> {
    host.labels.get(FABRIC_LABEL).map(String::as_str)
}

/// What all GPUs of one job have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CardKind {
    vendor_id: String,
    /// `None` if the job may mix models.
    model: Option<CardModel>,
}

/// An A100 of 40 GB is another model than one of 80 GB, and so is a partition of either.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct CardModel {
    product_id: String,
    partition: Option<String>,
    memory_gb: Option<u32>,
}

impl CardKind {
    fn of(card: &Device, demand: &Demand) -> Self {
        let model = (!demand.mixed_gpus).then(|| CardModel {
            product_id: card.product_id.clone(),
            partition: card.partition.clone().filter(|_| card.is_mig()),
            memory_gb: card.gpu_memory_gb,
        });
        Self { vendor_id: card.vendor_id.to_ascii_lowercase(), model }
    }

    pub fn includes(&self, card: &Device) -> bool {
        card.vendor_id.eq_ignore_ascii_case(&self.vendor_id)
            && self.model.as_ref().is_none_or(|model| {
                model.product_id == card.product_id
                    && model.partition.as_ref() == card.partition.as_ref().filter(|_| card.is_mig())
                    && model.memory_gb == card.gpu_memory_gb
            })
    }

    /// "A100 (80 GB)". Returns `None` if the job may mix models.
    pub fn describe(&self) -> Option<String> {
        let CardModel { product_id, partition, memory_gb } = self.model.as_ref()?;
        Some(match (partition, memory_gb) {
            (Some(partition), _) => format!("{product_id} {partition}"),
            (None, Some(gb)) => format!("{product_id} ({gb} GB)"),
            (None, None) => product_id.clone(),
        })
    }
}

/// Hosts that could each hold one node of a job when idle, and that may hold its nodes together.
#[derive(Clone, Debug)]
pub struct Pool<'a> {
    /// `None` for a job without GPUs.
    pub kind: Option<CardKind>,
    /// Sorted by name.
    pub hosts: Vec<&'a Host>,
}

impl Fleet {
    /// The pools that could hold all of a job's nodes when idle.
    pub fn pools(&self, demand: &Demand) -> Vec<Pool<'_>> {
        self.pools_by_build(demand, |_| None)
    }

    /// The same as [`Self::pools`], but faster in a large fleet. `build_of` gives equal numbers to hosts
    /// whose GPUs serve the same jobs, and only the first of those is examined.
    pub fn pools_by_build(
        &self,
        demand: &Demand,
        build_of: impl Fn(&Host) -> Option<u64>,
    ) -> Vec<Pool<'_>> {
        let is_enough =
            |pool: &Pool| self.most_nodes(demand, pool, |_| true) >= demand.nodes as usize;
        let mut spanning = self.hosts_by_kind(demand, build_of);
        spanning.retain(is_enough);
        if !demand.excluded_hosts.is_empty() {
            let mut without = spanning.clone();
            for pool in &mut without {
                pool.hosts.retain(|host| !demand.excluded_hosts.contains(&host.name));
            }
            without.retain(is_enough);
            if !without.is_empty() {
                spanning = without;
            }
        }
        let together: Vec<_> = spanning.iter().flat_map(by_fabric).filter(is_enough).collect();
        if together.is_empty() { spanning } else { together }
    }

    /// One pool for each kind of GPU that serves the job, however few hosts it has, and across fabrics.
    pub(crate) fn hosts_by_kind(
        &self,
        demand: &Demand,
        build_of: impl Fn(&Host) -> Option<u64>,
    ) -> Vec<Pool<'_>> {
        let (mut pools, mut by_build) = (Vec::<Pool>::new(), HashMap::new());
        for host in self.allowed_hosts(demand) {
            if !host.capacity().covers(demand.amounts) {
                continue;
            }
            let mut find_pools = || {
                let index_of = |kind| {
                    pools.iter().position(|pool| pool.kind == kind).unwrap_or_else(|| {
                        pools.push(Pool { kind, hosts: Vec::new() });
                        pools.len() - 1
                    })
                };
                self.kinds_on(host, demand).into_iter().map(index_of).collect::<Vec<_>>()
            };
            // A build says nothing of a host's other accelerators.
            let indices = match build_of(host).filter(|_| demand.others.is_empty()) {
                Some(build) => by_build.entry(build).or_insert_with(find_pools),
                None => &find_pools(),
            };
            for &index in indices {
                pools[index].hosts.push(host);
            }
        }
        pools
    }

    /// The kinds of GPU of which `host` has enough for one node.
    fn kinds_on(&self, host: &Host, demand: &Demand) -> BTreeSet<Option<CardKind>> {
        let gpus = self.accepted_gpus(host, demand);
        let mut kinds: BTreeSet<_> =
            gpus.map(|card| Some(CardKind::of(&card.device, demand))).collect();
        if demand.gpu_count == 0 {
            kinds.insert(None);
        }
        kinds.retain(|kind| self.choose_of_kind(host, demand, kind.as_ref(), |_| true).is_some());
        kinds
    }

    /// How many of a job's nodes `pool` could hold when idle, with the accelerators that are `is_usable`.
    /// That is fewer than its hosts if they would have to share a remote accelerator.
    pub fn most_nodes(
        &self,
        demand: &Demand,
        pool: &Pool,
        is_usable: impl Fn(&Accelerator) -> bool,
    ) -> usize {
        if demand.others.is_empty() {
            return pool.hosts.len();
        }
        let (mut taken, mut left) = (BTreeSet::new(), pool.hosts.clone());
        // Hosts that can do with their own accelerators choose first.
        for may_be_remote in [false, true] {
            left.retain(|host| {
                let chosen = self.choose_of_kind(host, demand, pool.kind.as_ref(), |card| {
                    (may_be_remote || card.host.as_ref() == Some(&host.name))
                        && !taken.contains(&card.uuid)
                        && is_usable(card)
                });
                taken.extend(chosen.iter().flatten().map(|card| card.uuid));
                chosen.is_none()
            });
        }
        pool.hosts.len() - left.len()
    }
}

fn by_fabric<'a>(pool: &Pool<'a>) -> impl Iterator<Item = Pool<'a>> {
    let mut fabrics = BTreeMap::<_, Vec<_>>::new();
    for &host in &pool.hosts {
        fabrics.entry(fabric_of(host)).or_default().push(host);
    }
    fabrics.into_values().map(|hosts| Pool { kind: pool.kind.clone(), hosts })
}
