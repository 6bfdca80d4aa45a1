//! What holds for every plan, on random fleets and random histories. The checks go by the jobs'
//! records and the rules of `fit`, and by nothing that the planner keeps.

use std::collections::BTreeSet;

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

/// Up to six hosts, many of them alike, each with its fabric or none.
fn cluster() -> impl Strategy<Value = Vec<(Vec<&'static str>, Option<&'static str>)>> {
    let cards = prop::sample::select(vec![
        vec!["T4"; 4],
        vec!["T4"; 4],
        vec!["T4"; 2],
        vec!["H100"; 4],
        vec!["H100", "H100", "T4", "T4"],
        vec![],
    ]);
    let fabric = prop::sample::select(&[None, None, Some("ib1"), Some("ib2")][..]);
    prop::collection::vec((cards, fabric), 2..7)
}

fn words(all: &'static [&'static str]) -> impl Strategy<Value = &'static str> {
    prop::sample::select(all)
}

const ONE_HOST: &[&str] = &[""];
const SEVERAL_HOSTS: &[&str] = &["x2", "x2", "x3", "x2 mixed", "x4 mixed"];
const ANY_WIDTH: &[&str] = &["", "", "", "x2", "x3", "x2 mixed"];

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

fn steps(widths: &'static [&'static str]) -> impl Strategy<Value = Vec<Step>> {
    let terms = (
        words(&["lab/ann", "lab/bob", "other/cy"]),
        words(&["", "5", "30"]),
        words(&["", "", "preemptible"]),
        words(widths),
    );
    let submit = (resources(), terms, 127..130_u8).prop_map(
        |(resources, (who, limit, kind, width), priority)| Step::Submit {
            resources,
            terms: format!("{who} {limit} {kind} {width}"),
            priority,
        },
    );
    let step = prop_oneof![4 => submit, 2 => any::<prop::sample::Index>().prop_map(Step::End), 1 => (1..20_u32).prop_map(Step::Pass)];
    prop::collection::vec(step, 0..60)
}

/// The host and the cards of each node of a placed job.
fn nodes_of(job: &JobOutline) -> Vec<(&HostName, &[HeldCard])> {
    match job.placements.as_slice() {
        [] => job.host.iter().map(|host| (host, job.accelerators.as_slice())).collect(),
        nodes => nodes.iter().map(|node| (&node.host, node.accelerators.as_slice())).collect(),
    }
}

fn cards_of(job: &JobOutline) -> impl Iterator<Item = &HeldCard> {
    nodes_of(job).into_iter().flat_map(|(_, cards)| cards)
}

impl Lab {
    fn of_cluster(cluster: &[(Vec<&str>, Option<&str>)]) -> Self {
        let hosts: Vec<_> = cluster.iter().map(|(models, _)| models.clone()).collect();
        let labelled =
            (0..).zip(cluster).filter_map(|(number, (_, fabric))| Some((number, (*fabric)?)));
        labelled.fold(Self::of(&hosts), |lab, (number, fabric)| {
            lab.fabric(fabric, &format!("{number}"))
        })
    }

    fn of(hosts: &[Vec<&str>]) -> Self {
        (0..)
            .zip(hosts)
            .fold(Self::default(), |lab, (number, models)| lab.host(&format!("{number}"), models))
    }

    fn placed(&self) -> impl Iterator<Item = &JobOutline> {
        self.jobs.values().filter(|job| job.host.is_some() && job.state != State::Completed)
    }

    fn held(&self, card: &Accelerator) -> Share {
        let own = self.placed().flat_map(cards_of).filter(|it| it.uuid == card.uuid);
        own.map(|it| it.share.unwrap_or(Share::WHOLE)).sum()
    }

    fn used(&self, host: &Host) -> Amounts {
        let own =
            self.placed().filter(|job| nodes_of(job).iter().any(|(own, _)| **own == host.name));
        own.fold(Amounts::default(), |sum, job| sum + Demand::of_outline(job).amounts)
    }

    /// Whether enough of the hosts that are `is_wanted` have room, now or `when_idle`.
    fn has_room(
        &self,
        demand: &Demand,
        when_idle: bool,
        is_wanted: impl Fn(&Host) -> bool,
    ) -> bool {
        let fleet = &self.view.fleet;
        let is_any_model = demand.nodes == 1 || demand.mixed_gpus;
        ["T4", "L4", "H100"].into_iter().any(|model| {
            let has_room = |host: &&Host| {
                let is_free = |card: &Accelerator| {
                    (is_any_model || card.device.product_id == model)
                        && (when_idle
                            || self.held(card) + demand.share_of(&card.device) <= Share::WHOLE)
                };
                let used = if when_idle { Amounts::default() } else { self.used(host) };
                is_wanted(host)
                    && host.capacity().covers(used + demand.amounts)
                    && fleet.choose(host, demand, is_free).is_some()
            };
            fleet.allowed_hosts(demand).into_iter().filter(has_room).count()
                >= demand.nodes as usize
        })
    }

    fn fits_one_fabric(&self, demand: &Demand, when_idle: bool) -> bool {
        let is_on = |host: &Host, fabric| host.labels.get("fabric").map(String::as_str) == fabric;
        let fabrics = [None, Some("ib1"), Some("ib2")];
        fabrics.into_iter().any(|it| self.has_room(demand, when_idle, |host| is_on(host, it)))
    }

    /// Beside the jobs alone: bookings, quotas and outsiders are not looked at.
    fn fits_somewhere(&self, demand: &Demand) -> bool {
        match self.fits_one_fabric(demand, true) {
            true => self.fits_one_fabric(demand, false),
            false => self.has_room(demand, false, |_| true),
        }
    }

    /// Whether a queued job waits for what others hold.
    fn is_busy(&mut self, job: JobId) -> bool {
        self.view.settle(self.now);
        let (plan, queue) = (plan(&self.view), self.view.queue_of(job).unwrap());
        plan.hosts_of(job).is_none() && plan.reason(queue, job).cause() == Cause::Busy
    }

    /// Starts each job that fits at once, and drops the others.
    fn fill<'a>(&mut self, jobs: impl Iterator<Item = (&'a Value, String)>) {
        for (resources, terms) in jobs {
            let id = self.queue_as(resources.clone(), |job| set_terms(job, &terms));
            self.place().is_empty().then(|| self.end(id));
        }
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
            for round in 0.. {
                let done = self.place();
                if done.is_empty() {
                    break;
                }
                assert!(round < 100, "the planner never comes to rest: {done:?}");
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

/// Takes the steps, checks the fleet after each, and at last checks the reason of every job that waits.
fn check_history(
    mut lab: Lab,
    steps: &[Step],
    quota: usize,
    has_rules: bool,
) -> Result<(), TestCaseError> {
    lab.set_policy("lab", json!({"quota": quota}));
    if has_rules && lab.cards.len() > 2 {
        lab.change(0, |card| {
            card.project_id = Some("other".parse::<ProjectName>().unwrap().uuid())
        });
        lab.book("other", &[1], 20, 60);
        lab.set_outsiders(
            &lab.cards[2].host.clone().unwrap().to_string(),
            &[lab.cards[2].device.index.unwrap()],
        );
    }
    for step in steps {
        lab.take(step);
        lab.place();

        let fleet = &lab.view.fleet;
        prop_assert!(lab.cards.iter().all(|card| lab.held(card) <= Share::WHOLE));
        prop_assert!(fleet.hosts().all(|host| host.capacity().covers(lab.used(host))));
        let firm = lab.placed().filter(|job| !job.preemptible && job.project.as_str() == "lab");
        let shares = firm.flat_map(cards_of).map(|it| it.share.unwrap_or(Share::WHOLE));
        prop_assert!(shares.sum::<Share>() <= Share::cards(quota));
        for job in lab.placed() {
            let (demand, nodes) = (Demand::of_outline(job), nodes_of(job));
            let hosts: BTreeSet<_> = nodes.iter().map(|(host, _)| *host).collect();
            prop_assert_eq!(
                (nodes.len(), hosts.len()),
                (demand.nodes as usize, demand.nodes as usize)
            );
            let fabrics: BTreeSet<_> =
                hosts.iter().map(|it| fleet.host(it).unwrap().labels.get("fabric")).collect();
            prop_assert!(fabrics.len() == 1 || !lab.fits_one_fabric(&demand, true));
            let models: BTreeSet<_> = cards_of(job)
                .map(|it| &fleet.accelerator(it.uuid).unwrap().device.product_id)
                .collect();
            prop_assert!(models.len() <= 1 || demand.nodes == 1 || demand.mixed_gpus);
            for (host, cards) in nodes {
                let host = fleet.host(host).unwrap();
                let is_given = |card: &Accelerator| {
                    cards.iter().any(|it| it.uuid == card.uuid)
                        && fleet.lets(card.uuid, &demand, job.started_at.unwrap())
                        && lab.view.availability[&host.name].outsider_on(&card.device).is_none()
                };
                prop_assert_eq!(
                    fleet.choose(host, &demand, is_given).map(|it| it.len()),
                    Some(cards.len())
                );
            }
            prop_assert!(job.preemptible || job.state != State::Stopping);
        }
    }

    while !lab.place().is_empty() {}
    let waiting: Vec<_> =
        lab.jobs.values().filter(|job| job.state == State::Queued).cloned().collect();
    for job in waiting {
        let (why, demand) = (lab.ask("admin", job.id), Demand::of_outline(&job));
        let could_ever = lab.has_room(&demand, true, |_| true);
        prop_assert!(why.reasons.len() >= if could_ever { 3 } else { 2 }, "{why:?}");
        prop_assert_eq!(why.cause == Cause::NeverFits, !could_ever);
        match why.cause {
            Cause::Busy => {
                prop_assert!(!lab.fits_somewhere(&demand) && !why.blocked_by.is_empty(), "{why:?}")
            }
            Cause::Booked | Cause::OutsideUse => {
                prop_assert!(has_rules && lab.fits_somewhere(&demand), "{why:?}")
            }
            Cause::Reserved | Cause::Preempting => {
                prop_assert!(!why.blocked_by.is_empty(), "{why:?}")
            }
            Cause::Quota => {
                prop_assert!(job.project.as_str() == "lab" && !job.preemptible, "{why:?}")
            }
            cause => prop_assert_eq!(cause, Cause::NeverFits),
        }
    }
    Ok(())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn no_plan_over_commits_and_every_wait_has_its_true_reason(
        hosts in hosts(), steps in steps(ONE_HOST), quota in 0..6_usize, has_rules: bool,
    ) {
        check_history(Lab::of(&hosts), &steps, quota, has_rules)?;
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
        lab.fill(running.iter().map(|(resources, minutes)| (resources, minutes.to_string())));
        let (job, mut later) = (lab.queue(large), later.iter());
        prop_assume!(lab.is_busy(job));
        let reserved = plan(&lab.view).starts().into_iter().max();

        let start = lab.run_until_it_starts(job, |lab| {
            for (resources, terms) in later.by_ref().take(2) {
                lab.queue_as(resources.clone(), |job| set_terms(job, terms));
            }
        });

        prop_assert!(start.is_some() && start <= reserved, "{start:?} is after {reserved:?}");
    }

    #[test]
    fn jobs_on_several_hosts_get_all_their_nodes_or_none_and_wait_for_a_true_reason(
        cluster in cluster(), steps in steps(ANY_WIDTH), quota in 0..20_usize, has_rules: bool,
    ) {
        check_history(Lab::of_cluster(&cluster), &steps, quota, has_rules)?;
    }

    #[test]
    fn backfill_never_delays_a_reservation_across_hosts(
        cluster in cluster(),
        running in prop::collection::vec((resources(), 1..40_u32, words(ANY_WIDTH)), 4..20),
        large in (resources(), words(SEVERAL_HOSTS)),
        later in prop::collection::vec((resources(), words(&["", "3", "10", "25", "preemptible"]), words(ANY_WIDTH)), 1..40),
        quota in prop::option::of(4..20_u32),
    ) {
        let mut lab = Lab::of_cluster(&cluster);
        lab.set_policy("lab", json!({"quota": quota}));
        lab.fill(running.iter().map(|(resources, minutes, width)| (resources, format!("{minutes} {width}"))));
        let (job, mut later) = (lab.queue_as(large.0, |job| set_terms(job, large.1)), later.iter());
        prop_assume!(lab.is_busy(job));
        let reserved = plan(&lab.view).starts().into_iter().max();

        let start = lab.run_until_it_starts(job, |lab| {
            for (resources, terms, width) in later.by_ref().take(2) {
                lab.queue_as(resources.clone(), |job| set_terms(job, &format!("{terms} {width}")));
            }
        });

        prop_assert!(start.is_some() && start <= reserved, "{start:?} is after {reserved:?}");
    }

    /// The planner knows of no end here. Each job ends 1 to 10 minutes after its start, and two arrive a minute.
    #[test]
    fn an_endless_stream_of_jobs_without_time_limits_cannot_starve_a_job_on_several_hosts(
        cluster in cluster(),
        stream in prop::collection::vec((resources(), 1..=10_u32), 8..30),
        large in (resources(), words(SEVERAL_HOSTS)),
    ) {
        let mut lab = Lab::of_cluster(&cluster);
        lab.fill(stream.iter().map(|(resources, _)| (resources, String::new())));
        let job = lab.queue_as(large.0, |job| set_terms(job, large.1));
        prop_assume!(lab.is_busy(job));
        let mut arrivals = stream.iter().cycle();

        let start = lab.run_until_it_starts(job, |lab| {
            let lasts = |job: &JobOutline| MINUTE * stream[job.id.get() as usize % stream.len()].1;
            let over = lab.placed().filter(|job| job.started_at.unwrap() + lasts(job) <= lab.now);
            for id in over.map(|job| job.id).collect::<Vec<_>>() {
                lab.end(id);
            }
            for (resources, _) in arrivals.by_ref().take(2) {
                lab.queue(resources.clone());
            }
        });

        prop_assert!(start.is_some_and(|start| start <= NOW + MINUTE * 30), "{start:?}");
    }

    #[test]
    fn jobs_on_several_hosts_never_wait_for_each_other_for_good(
        cluster in cluster(),
        jobs in prop::collection::vec(
            (resources(), words(SEVERAL_HOSTS), words(&["lab/ann", "lab/bob", "other/cy"]), words(&["", "5", "preemptible"])),
            2..12,
        ),
        ends in prop::collection::vec(any::<prop::sample::Index>(), 1..12),
    ) {
        let mut lab = Lab::of_cluster(&cluster);
        for (resources, width, who, terms) in jobs {
            lab.queue_as(resources, |job| set_terms(job, &format!("{width} {who} {terms}")));
            lab.place();
        }

        for end in ends.into_iter().cycle().take(200) {
            lab.take(&Step::End(end));
            lab.place();
        }

        for job in lab.jobs.values().filter(|job| job.state != State::Completed) {
            prop_assert!(!lab.has_room(&Demand::of_outline(job), true, |_| true), "{job:?}");
        }
    }
}

#[test]
fn a_preemptible_job_is_not_started_and_stopped_over_and_over_beside_a_reservation() {
    let mut lab = Lab::default().host("a", &["H100"; 2]);
    let running =
        [json!({"gpu": "1", "memory_gb": 8}), json!({"gpu": "1", "cpu": 1, "memory_gb": 8})];
    lab.fill(running.iter().zip(["11".into(), "14".into()]));
    let large = lab.queue(json!({"cpu": 4, "memory_gb": 17}));
    lab.queue(json!({"gpu": "0.3", "cpu": 4}));
    lab.queue(json!({"gpu": "1", "memory_gb": 16}));
    _ = [("1", "preemptible"), ("0.3", "")].map(|(gpu, terms)| lab.submit(gpu, terms));
    assert_eq!(lab.run_until_it_starts(large, |_| {}), Some(NOW + MINUTE * 11));
}
