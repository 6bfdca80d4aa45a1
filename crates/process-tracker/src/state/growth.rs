//! The next larger request for a job that has run out of memory.
//!
//! A grown job is placed like any other, so quotas and budgets still hold.

use std::{collections::BTreeSet, time::Duration};

use accelbus_placement::Demand;
use accelbus_protocol::{
    amount::Mebibytes, diagnosis::DiagnosisCode, gpu::MODELS, hardware::Device,
    resources::Resources,
};

use super::{Tracker, findings::Cause};
use crate::job::JobRecord;

/// The tracker knows no catalog, so it takes this for the RAM of the largest machine for rent.
const MOST_RENTABLE_RAM: Mebibytes = Mebibytes(2 << 20);

/// The tracker cannot tell whether a size is for rent within the budget. So a job that only a rented machine could hold gives up after this long.
pub const RENTAL_TIMEOUT: Duration = Duration::from_secs(3600);

/// A larger request.
pub struct Growth {
    pub resources: Resources,
    /// The flags that ask for the difference.
    pub flags: String,
}

impl Tracker {
    /// The next size of the memory that the job has run out of. The error says why there is none.
    pub(super) fn grown(&self, job: &JobRecord, cause: &Cause) -> Result<Growth, String> {
        match cause.code {
            DiagnosisCode::GpuOutOfMemory => {
                let resources = self.with_more_gpu_memory(job, cause)?;
                let flags = Demand::new(&resources, None, job.owner.owner()).gpu_flags();
                Ok(Growth { resources, flags })
            }
            _ => self.with_more_ram(job, cause),
        }
    }

    fn with_more_gpu_memory(&self, job: &JobRecord, cause: &Cause) -> Result<Resources, String> {
        let given = cause.placement.gpus.first().ok_or("it asked for no card")?;
        let cards =
            cause.placement.gpus.iter().filter_map(|card| self.fleet.accelerator(card.uuid));
        let card = cards.map(|card| &card.device).min_by_key(|card| card.advertised_memory());
        let (card, size) = card
            .and_then(|card| Some((card, card.advertised_memory()?)))
            .ok_or("the size of its card is unknown")?;
        let old = &*job.spec.resources;
        let whole = |size: Mebibytes| Resources {
            gpu_fraction: None,
            gpu_slice_gb: None,
            gpu_memory_gb: Some(size.as_gb()),
            ..old.clone()
        };
        let Some(share) = given.share else {
            return self.with_a_larger_card(job, card, size, whole);
        };
        Ok(match (2.0 * f64::from(share), old.gpu_slice_gb) {
            (1.0.., _) => whole(size),
            (_, Some(gb)) => {
                // Its share may have grown while it ran.
                let grown = cause.placement.unheld_gpu_time.and(given.memory_mib);
                Resources {
                    gpu_slice_gb: Some(2.0 * grown.map_or(gb, Mebibytes::as_gb)),
                    ..old.clone()
                }
            }
            // The same fraction of a smaller card would be no more memory.
            (fraction, None) => Resources { gpu_fraction: Some(fraction), ..whole(size) },
        })
    }

    /// `whole` makes the request for whole cards of at least a size.
    fn with_a_larger_card(
        &self,
        job: &JobRecord,
        card: &Device,
        size: Mebibytes,
        whole: impl Fn(Mebibytes) -> Resources,
    ) -> Result<Resources, String> {
        // The job's build is for this vendor, and may need what this card can do.
        let is_of_its_vendor =
            |other: &Device| other.vendor_id.eq_ignore_ascii_case(&card.vendor_id);
        let vendor = MODELS
            .iter()
            .map(|it| it.vendor)
            .find(|it| card.vendor_id.eq_ignore_ascii_case(it.id()));
        let own =
            || self.fleet.hosts().flat_map(|host| self.fleet.gpus(&host.name)).map(|it| &it.device);
        let could_stray = job.spec.scheduling.rent_after.is_some() || !own().all(is_of_its_vendor);
        let of_its_vendor = |resources: Resources| Resources {
            gpu_vendor: resources.gpu_vendor.or(vendor.filter(|_| could_stray)),
            ..resources
        };
        let of_any_model = |resources: Resources| Resources {
            gpu_models: Vec::new(),
            gpu_min_capability: resources.gpu_min_capability.max(card.compute_capability),
            ..of_its_vendor(resources)
        };
        let most = job.spec.resources.gpu_memory_max_gb.map(Mebibytes::from_gb);
        let is_allowed =
            |larger: &Mebibytes| *larger > size && most.is_none_or(|most| *larger <= most);
        let own_sizes =
            BTreeSet::from_iter(own().filter_map(Device::advertised_memory).filter(is_allowed));

        let mut requests = own_sizes.iter().map(|size| whole(*size));
        let of_its_models =
            requests.clone().map(of_its_vendor).find(|resources| self.fits(job, resources));
        let of_others =
            || requests.find_map(|it| Some(of_any_model(it)).filter(|it| self.fits(job, it)));
        let rentable = || {
            job.spec.scheduling.rent_after?;
            let models = MODELS.iter().filter(|it| Some(it.vendor) == vendor);
            let sizes = models.flat_map(|it| it.sizes).map(|gb| Mebibytes::from_gb(f64::from(*gb)));
            Some(of_any_model(whole(sizes.filter(is_allowed).min()?)))
        };
        of_its_models
            .or_else(of_others)
            .or_else(rentable)
            .ok_or_else(|| "that is the largest card that it can get".into())
    }

    fn with_more_ram(&self, job: &JobRecord, cause: &Cause) -> Result<Growth, String> {
        let old = &*job.spec.resources;
        let limit = old.memory_gb.map(Mebibytes::from_gb).filter(|limit| limit.0 > 0);
        let had = limit.or(cause.exit.usage.map(|usage| usage.peak_memory_mib)).unwrap_or_default();
        let doubled = Mebibytes(had.0.saturating_mul(2).max(1));
        let with = |size: Mebibytes| Resources { memory_gb: Some(size.as_gb()), ..old.clone() };

        // If no host has twice as much, all of the largest host's is the last step.
        let capacities = self.fleet.hosts().map(|host| host.capacity().memory.min(doubled));
        let own = BTreeSet::from_iter(capacities.filter(|size| *size > had));
        let own = own.into_iter().rfind(|size| self.fits(job, &with(*size)));
        let rentable = job.spec.scheduling.rent_after.map(|_| doubled.min(MOST_RENTABLE_RAM));
        let size = own.max(rentable).filter(|size| *size > had);
        let size = size.ok_or("that is the most that it can get")?;
        let flags = match size.0 % 1024 {
            0 => format!("--memory {}G", size.0 / 1024),
            _ => format!("--memory {}M", size.0),
        };
        Ok(Growth { resources: with(size), flags })
    }

    /// The larger request with which a job that has `grow_on_oom` is to run again, if there is one.
    pub(super) fn growth_after(&self, job: &JobRecord, cause: &Cause) -> Option<Growth> {
        // An allocation that the job's own `ulimit` has refused would fail again with any amount of RAM.
        let is_short = cause.code == DiagnosisCode::GpuOutOfMemory
            || (cause.code == DiagnosisCode::OutOfMemory && cause.exit.out_of_memory);
        (job.spec.restart.grow_on_oom && is_short && !job.is_called_off())
            .then(|| self.grown(job, cause).ok())?
    }
}
