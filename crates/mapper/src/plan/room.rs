//! The sites as a pass changes them: what it has placed, promised and reserved so far.

use std::{borrow::Cow, sync::Arc};

use accelbus_placement::Demand;
use accelbus_protocol::{
    Timestamp, allocation::Booking, hardware::Accelerator, job::JobId, share::Share,
};
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::gaps::Gaps;
use crate::view::{
    Job, View,
    holds::{Hold, UNKNOWN},
    site::{Holder, Load, Need, Site, likeness},
};

/// Whether a job that starts now is certain to have let go by `then`.
pub fn is_gone_by(demand: &Demand, now: Timestamp, then: Timestamp) -> bool {
    then != UNKNOWN && demand.gone_by(now).is_some_and(|gone| gone <= then)
}

#[derive(Clone, Debug)]
pub struct Place {
    pub site: usize,
    /// The job's GPUs come first.
    pub need: Need,
    /// Accelerators that are not the site's own.
    pub remote: Vec<Uuid>,
}

impl Place {
    pub fn cards(&self, demand: &Demand) -> Share {
        self.need.cards.iter().take(demand.gpu_count).map(|(_, share)| *share).sum()
    }
}

/// A reservation, as it bears on its site.
pub struct Claim {
    pub job: JobId,
    /// Any of these three may be [`UNKNOWN`].
    pub start: Timestamp,
    /// Its start or, where that is unknown, the start of a reservation that it comes after.
    pub not_before: Timestamp,
    pub gone_by: Timestamp,
    pub need: Need,
    /// The site's load at `start`, with the job in it.
    pub load: Load,
    /// The job can have preemptible ones stopped.
    pub is_firm: bool,
}

impl Claim {
    /// Whether a job that starts now could delay it, and so may only take what it leaves over.
    pub fn binds(&self, demand: &Demand, now: Timestamp) -> bool {
        let gives_way = self.is_firm && demand.preemptible;
        !gives_way && !is_gone_by(demand, now, self.not_before)
    }
}

/// A site's future, where the pass has made plans for it.
#[derive(Default)]
pub struct Plans {
    /// Once those who give way are gone, and the first job that they make room for.
    pub soon: Option<(JobId, Load)>,
    pub claims: Vec<Claim>,
}

pub struct Room<'a> {
    pub view: &'a View,
    /// Those that the pass has changed.
    drafts: Vec<Option<Box<(Site, Plans)>>>,
    /// As they were before the pass, which only makes them smaller.
    pub gaps: Gaps,
    /// Likewise, of those where some give way.
    pub lent_gaps: Gaps,
    /// Accelerators of no site.
    taken: HashSet<Uuid>,
    /// By array, for those with a cap.
    placed: HashMap<JobId, u32>,
}

impl<'a> Room<'a> {
    pub fn new(view: &'a View) -> Self {
        let sites = &view.layout.sites;
        Self {
            view,
            drafts: std::iter::repeat_with(|| None).take(sites.len()).collect(),
            gaps: Gaps::new(sites, |site| Some(site.gap)),
            lent_gaps: Gaps::new(sites, |site| site.lent_gap),
            taken: HashSet::default(),
            placed: view.placed.clone(),
        }
    }

    pub fn site(&self, at: usize) -> &Site {
        self.drafts[at].as_ref().map_or(&self.view.layout.sites[at], |draft| &draft.0)
    }

    /// What is held on all sites, by jobs of this pass too.
    pub fn holds(&self) -> impl Iterator<Item = &Arc<Hold>> {
        (0..self.drafts.len()).map(|at| self.site(at)).flat_map(|site| {
            site.holders
                .iter()
                .map(|holder| &holder.hold)
                .filter(|hold| hold.host == site.machine.host.name)
        })
    }

    pub fn plans(&self, at: usize) -> Option<&Plans> {
        let plans = &self.drafts[at].as_ref()?.1;
        (plans.soon.is_some() || !plans.claims.is_empty()).then_some(plans)
    }

    fn draft(&mut self, at: usize) -> &mut (Site, Plans) {
        let sites = &self.view.layout.sites;
        self.drafts[at].get_or_insert_with(|| Box::new((sites[at].clone(), Plans::default())))
    }

    pub fn soon(&self, at: usize) -> &Load {
        let soon = self.plans(at).and_then(|plans| plans.soon.as_ref());
        soon.map_or(&self.site(at).load, |(_, load)| load)
    }

    /// `load`, with what is reserved against a job of this demand.
    pub fn with_claims<'l>(&self, at: usize, load: &'l Load, demand: &Demand) -> Cow<'l, Load> {
        let mut load = Cow::Borrowed(load);
        let claims = self.plans(at).into_iter().flat_map(|plans| &plans.claims);
        let binding = claims.filter(|claim| claim.binds(demand, self.view.now));
        binding.for_each(|claim| load.to_mut().raise_to(&claim.load));
        load
    }

    /// All beside which a job must fit to start now.
    pub fn load_for(&self, at: usize, demand: &Demand) -> Cow<'_, Load> {
        let mut load = self.with_claims(at, &self.site(at).load, demand);
        if let Some((_, soon)) = self.plans(at).and_then(|plans| plans.soon.as_ref()) {
            load.to_mut().raise_to(soon);
        }
        load
    }

    pub fn is_at_cap(&self, demand: &Demand) -> bool {
        demand.cap.is_some_and(|(array, most)| self.placed.get(&array) >= Some(&most))
    }

    /// For an accelerator that is not of the job's own site.
    pub fn is_free_afar(&self, card: &Accelerator, demand: &Demand) -> bool {
        match self.view.layout.place_of(card.uuid) {
            Some((at, number)) => {
                self.site(at).takes_work && self.load_for(at, demand).shares[number] == Share::NONE
            }
            None => {
                self.view.holds.on_card(card.uuid).is_empty() && !self.taken.contains(&card.uuid)
            }
        }
    }

    /// The job starts now. Gives what it holds.
    pub fn take(&mut self, job: &Job, place: &Place) -> Arc<Hold> {
        let (site, _) = self.draft(place.site);
        site.load.add(&place.need);
        site.likeness = likeness(&site.machine, &site.load);
        self.admit(job, place)
    }

    /// The job starts once these holders of the site, by their number, have given way.
    pub fn promise(&mut self, job: &Job, place: &Place, leaving: &[usize]) {
        let (site, plans) = self.draft(place.site);
        let (_, soon) = plans.soon.get_or_insert_with(|| (job.id.job, site.load.clone()));
        leaving.iter().for_each(|&holder| soon.remove(&site.holders[holder].need));
        let mut numbers = 0..;
        site.holders.retain(|_| numbers.next().is_some_and(|number| !leaving.contains(&number)));
        self.admit(job, place);
    }

    pub fn reserve(&mut self, at: usize, claim: Claim) {
        self.draft(at).1.claims.push(claim);
    }

    fn admit(&mut self, job: &Job, place: &Place) -> Arc<Hold> {
        let (machine, now) = (&self.site(place.site).machine, self.view.now);
        let own = place.need.cards.iter().map(|&(number, _)| machine.cards[number].uuid);
        let booking = Booking {
            amounts: place.need.amounts,
            accelerators: own.chain(place.remote.iter().copied()).collect(),
            share: place.need.cards.first().map(|card| card.1).filter(|&it| it < Share::WHOLE),
        };
        let hold = Arc::new(Hold::new(job, machine.host.name.clone(), booking, now));
        self.add_holder(place.site, &job.demand, &hold, place.need.clone());
        for &uuid in &place.remote {
            let Some((at, number)) = self.view.layout.place_of(uuid) else {
                self.taken.insert(uuid);
                continue;
            };
            let need = Need { cards: vec![(number, Share::WHOLE)], ..Need::default() };
            let (site, _) = self.draft(at);
            site.load.add(&need);
            site.likeness = likeness(&site.machine, &site.load);
            self.add_holder(at, &job.demand, &hold, need);
        }
        if let Some((array, _)) = job.demand.cap {
            *self.placed.entry(array).or_default() += 1;
        }
        hold
    }

    fn add_holder(&mut self, at: usize, demand: &Demand, hold: &Arc<Hold>, need: Need) {
        let now = self.view.now;
        let (site, plans) = self.draft(at);
        plans.soon.iter_mut().for_each(|(_, load)| load.add(&need));
        let binding = plans.claims.iter_mut().filter(|claim| claim.binds(demand, now));
        binding.for_each(|claim| claim.load.add(&need));
        let number = site.holders.partition_point(|other| other.gone_by <= hold.gone_by);
        site.holders.insert(number, Holder { hold: hold.clone(), gone_by: hold.gone_by, need });
    }
}
