//! What holds for every plan, on random fleets and random histories. The checks go by the jobs'
//! records and the rules of `fit`, and by nothing that the planner keeps.

use accelbus_placement::Demand;
use accelbus_protocol::{amount::Amounts, share::Share};
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Submit { resources: Value, terms: String, priority: u8 },
    End(prop::sample::Index),
    Pass(u32),
}

fn hosts() -> impl Strategy<Value = Vec<Vec<&'static str>>> {
    prop::collection::vec(
        prop::collection::vec(prop::sample::select(&["T4", "L4", "H100"][..]), 0..5),
        1..4,
    )
}

fn resources() -> impl Strategy<Value = Value> {
    let cards = prop::sample::select(vec![
        json!({}),
        json!({"gpu": "1"}),
        json!({"gpu": "1"}),
        json!({"gpu": "2"}),
        json!({"gpu": "4"}),
        json!({"gpu": "20GB"}),
        json!({"gpu": "T4:2"}),
        json!({"gpu": "0.3"}),
        json!({"gpu": "0.5"}),
        json!({"gpu_slice_gb": 10}),
        json!({"gpu": "1", "hosts": ["0"]}),
    ]);
    (cards, 0..5_u32, 0..20_u32).prop_map(|(mut resources, cpu, memory)| {
        (resources["cpu"], resources["memory_gb"]) = (cpu.into(), memory.into());
        resources
    })
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let words = |all: &'static [&'static str]| prop::sample::select(all);
    let terms = (
        words(&["lab/ann", "lab/bob", "other/cy"]),
        words(&["", "5", "30"]),
        words(&["", "", "preemptible"]),
    );
    let submit =
        (resources(), terms, 127..130_u8).prop_map(|(resources, (who, limit, kind), priority)| {
            Step::Submit { resources, terms: format!("{who} {limit} {kind}"), priority }
        });
    let step = prop_oneof![4 => submit, 2 => any::<prop::sample::Index>().prop_map(Step::End), 1 => (1..20_u32).prop_map(Step::Pass)];
    prop::collection::vec(step, 0..60)
}

impl Lab {
    fn of(hosts: &[Vec<&str>]) -> Self {
        (0..)
            .zip(hosts)
            .fold(Self::default(), |lab, (number, models)| lab.host(&format!("{number}"), models))
    }

    fn placed(&self) -> impl Iterator<Item = &JobOutline> {
        self.jobs.values().filter(|job| job.host.is_some() && job.state != State::Completed)
    }

    fn held(&self, card: &Accelerator) -> Share {
        let own = self.placed().flat_map(|job| &job.accelerators).filter(|it| it.uuid == card.uuid);
        own.map(|it| it.share.unwrap_or(Share::WHOLE)).sum()
    }

    fn used(&self, host: &Host) -> Amounts {
        let own = self.placed().filter(|job| job.host.as_ref() == Some(&host.name));
        own.fold(Amounts::default(), |sum, job| sum + Demand::of_outline(job).amounts)
    }

    /// Beside the jobs alone: bookings, quotas and outsiders are not looked at.
    fn fits_somewhere(&self, demand: &Demand) -> bool {
        let fleet = &self.view.fleet;
        fleet.allowed_hosts(demand).into_iter().any(|host| {
            let is_free = |card: &Accelerator| {
                self.held(card) + demand.share_of(&card.device) <= Share::WHOLE
            };
            host.capacity().covers(self.used(host) + demand.amounts)
                && fleet.choose(host, demand, is_free).is_some()
        })
    }

    fn take(&mut self, step: &Step) {
        match step {
            Step::Submit { resources, terms, priority } => {
                self.queue_as(resources.clone(), |job| {
                    job.priority = *priority;
                    set_terms(job, terms);
                });
            }
            Step::Pass(minutes) => self.pass(*minutes),
            Step::End(which) => {
                let placed: Vec<_> = self.placed().map(|job| (job.id, job.state)).collect();
                match (!placed.is_empty()).then(|| *which.get(&placed)) {
                    Some((id, State::Stopping)) => self.give_way(id),
                    Some((id, _)) => self.end(id),
                    None => {}
                }
            }
        }
    }

    /// Ends each job at its time limit, and gives the time at which `job` starts.
    fn run_until_it_starts(
        &mut self,
        job: JobId,
        mut each_minute: impl FnMut(&mut Self),
    ) -> Option<Timestamp> {
        for _ in 0..600 {
            let is_due = |job: &&JobOutline| {
                Demand::of_outline(job)
                    .gone_by(job.started_at.unwrap())
                    .is_some_and(|end| end <= self.now)
            };
            let due: Vec<_> = self.placed().filter(is_due).map(|job| job.id).collect();
            due.into_iter().for_each(|id| self.end(id));
            each_minute(self);
            while !self.place().is_empty() {
                let leaving =
                    self.placed().filter(|job| job.state == State::Stopping).map(|job| job.id);
                leaving.collect::<Vec<_>>().into_iter().for_each(|id| self.give_way(id));
            }
            if let Some(start) = self.jobs[&job].started_at {
                return Some(start);
            }
            self.pass(1);
        }
        None
    }
}

/// The same cases in every run, unless `PROPTEST_RNG_SEED` names others.
fn config() -> ProptestConfig {
    let usual = ProptestConfig::default();
    let rng_seed =
        if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    ProptestConfig { rng_seed, max_shrink_time: 20_000, max_global_rejects: 1 << 20, ..usual }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_plan_over_commits_and_every_wait_has_its_true_reason(
        hosts in hosts(), steps in steps(), quota in 0..6_usize, has_rules: bool,
    ) {
        let mut lab = Lab::of(&hosts);
        lab.set_policy("lab", json!({"quota": quota}));
        if has_rules && lab.cards.len() > 2 {
            lab.change(0, |card| card.project_id = Some("other".parse::<ProjectName>().unwrap().uuid()));
            lab.book("other", &[1], 20, 60);
            lab.set_outsiders(&lab.cards[2].host.clone().unwrap().to_string(), &[lab.cards[2].device.index.unwrap()]);
        }
        for step in &steps {
            lab.take(step);
            lab.place();

            let fleet = &lab.view.fleet;
            prop_assert!(lab.cards.iter().all(|card| lab.held(card) <= Share::WHOLE));
            prop_assert!(fleet.hosts().all(|host| host.capacity().covers(lab.used(host))));
            let firm = lab.placed().filter(|job| !job.preemptible && job.project.as_str() == "lab");
            let shares = firm.flat_map(|job| &job.accelerators).map(|it| it.share.unwrap_or(Share::WHOLE));
            prop_assert!(shares.sum::<Share>() <= Share::cards(quota));
            for job in lab.placed() {
                let (demand, host) = (Demand::of_outline(job), fleet.host(job.host.as_ref().unwrap()).unwrap());
                let is_given = |card: &Accelerator| {
                    job.accelerators.iter().any(|it| it.uuid == card.uuid)
                        && fleet.lets(card.uuid, &demand, job.started_at.unwrap())
                        && lab.view.availability[&host.name].outsider_on(&card.device).is_none()
                };
                prop_assert_eq!(fleet.choose(host, &demand, is_given).map(|it| it.len()), Some(job.accelerators.len()));
                prop_assert!(job.preemptible || job.state != State::Stopping);
            }
        }

        while !lab.place().is_empty() {}
        let waiting: Vec<_> = lab.jobs.values().filter(|job| job.state == State::Queued).cloned().collect();
        for job in waiting {
            let (why, demand) = (lab.ask("admin", job.id), Demand::of_outline(&job));
            let could_ever = lab.view.fleet.allowed_hosts(&demand).iter().any(|it| lab.view.fleet.could_hold(it, &demand));
            prop_assert!(why.reasons.len() >= if could_ever { 3 } else { 2 }, "{why:?}");
            prop_assert_eq!(why.cause == Cause::NeverFits, !could_ever);
            match why.cause {
                Cause::Busy => prop_assert!(!lab.fits_somewhere(&demand) && !why.blocked_by.is_empty(), "{why:?}"),
                Cause::Booked | Cause::OutsideUse => prop_assert!(has_rules && lab.fits_somewhere(&demand), "{why:?}"),
                Cause::Reserved | Cause::Preempting => prop_assert!(!why.blocked_by.is_empty(), "{why:?}"),
                Cause::Quota => prop_assert!(job.project.as_str() == "lab" && !job.preemptible, "{why:?}"),
                cause => prop_assert_eq!(cause, Cause::NeverFits),
            }
        }
    }

    #[test]
    fn backfill_never_delays_a_reservation(
        hosts in hosts(),
        running in prop::collection::vec((resources(), 1..40_u32), 1..12),
        large in resources(),
        later in prop::collection::vec((resources(), prop::sample::select(&["", "3", "10", "25", "preemptible"][..])), 1..40),
        quota in prop::option::of(2..8_u32),
    ) {
        let mut lab = Lab::of(&hosts);
        lab.set_policy("lab", json!({"quota": quota}));
        for (resources, minutes) in &running {
            let id = lab.queue_as(resources.clone(), |job| set_terms(job, &minutes.to_string()));
            lab.place().is_empty().then(|| lab.end(id));
        }
        let (job, mut later) = (lab.queue(large), later.iter());
        prop_assume!(lab.ask("lab", job).cause == Cause::Busy);
        let reserved = plan(&lab.view).starts().into_iter().max();

        let start = lab.run_until_it_starts(job, |lab| {
            for (resources, terms) in later.by_ref().take(2) {
                lab.queue_as(resources.clone(), |job| set_terms(job, terms));
            }
        });

        prop_assert!(start.is_some() && start <= reserved, "{start:?} is after {reserved:?}");
    }
}
