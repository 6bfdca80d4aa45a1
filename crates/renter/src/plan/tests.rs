use accelbus_protocol::{api::tracker::Work, digest::Digest, rental::RentalEnd};
use accelbus_service::feed::Update;
use serde_json::{Value, json};

use super::*;
use crate::{
    ledger::{
        Input, RentalUpdate,
        tests::{HOUR, Office, outline},
    },
    market::ProviderStock,
};

struct Lab {
    office: Office,
    observed: Observations,
}

impl Lab {
    /// Each offer is its number of cards and its price.
    fn new(budget: f64, offers: &[(u32, f64)]) -> Self {
        let (office, mut observed) = (Office::with_budget(budget), Observations::default());
        let listings =
            offers.iter().map(|&(cards, price)| office.listing(&format!("x{cards}"), cards, price));
        let stock =
            ProviderStock { listings: listings.collect(), as_of: Some(office.now), error: None };
        observed.market.0.insert("sky".parse().unwrap(), stock);
        observed.queue.is_whole = true;
        Self { office, observed }
    }

    fn note(&mut self, work: Work) {
        self.observed.queue.update(Update {
            records: vec![work],
            whole: false,
            cursor: Default::default(),
        });
    }

    fn queue(&mut self, id: u64, more: Value) {
        self.note(Work::Job(outline(id, more).into()));
    }

    /// With this as the mapper's answer to whatever it is asked.
    fn plan(&mut self, outlook: Outlook) -> Plan {
        let (Office { ledger, now }, broker) = (&self.office, BrokerAddress::default());
        self.observed.outlooks.clear();
        let first = plan(ledger, &self.observed, &broker, *now);
        assert!(first.rents.is_empty() && first.places.is_empty(), "it did not ask the mapper");
        self.observed.outlooks.extend(first.asks.into_iter().map(|(id, _)| (id, (outlook, *now))));
        let plan = plan(ledger, &self.observed, &broker, *now);
        self.observed.bound.clone_from(&plan.bound);
        plan
    }

    /// Each machine is named `for-<job>`. Gives their instance types.
    fn rent(&mut self, outlook: Outlook) -> Vec<String> {
        let rent = |office: &mut Office, (id, job, choice): (JobId, Arc<JobOutline>, Choice)| {
            let name = format!("for-{id}");
            let record = choice.record(name.parse().unwrap(), id, &job, office.now);
            office.apply(Input::Rent(record.into())).unwrap();
            office.note(&name, RentalUpdate::Asking).unwrap();
            choice.offer.instance_type.to_string()
        };
        self.plan(outlook).rents.into_iter().map(|each| rent(&mut self.office, each)).collect()
    }

    fn join(&mut self, name: &str) {
        self.office.note(name, RentalUpdate::Joining(Digest::of(""))).unwrap();
    }

    fn places(&mut self) -> Vec<u64> {
        self.plan(Outlook::Unknown).places.iter().map(|(it, _)| it.attempt.job.get()).collect()
    }

    fn keep(&self) -> Option<Step> {
        let Office { ledger, now } = &self.office;
        keep(
            ledger.open().next().unwrap(),
            &ledger.accounts.values().next().unwrap().settings,
            &self.observed,
            *now,
        )
    }
}

#[test]
fn a_job_rents_once_its_wait_is_known_to_be_too_long_or_has_been() {
    let mut lab = Lab::new(100.0, &[(1, 1.0)]);
    lab.queue(2, json!({"rent_after_ms": 300_000}));
    let (start, minute) = (lab.office.now, Duration::from_secs(60));
    for (waited, outlook, rents) in [
        (0, Outlook::Unknown, 0),
        (0, Outlook::At(start + 5 * minute), 0),
        (0, Outlook::At(start + 6 * minute), 1),
        (0, Outlook::Never, 1),
        (4, Outlook::At(start + 6 * minute), 1),
        (5, Outlook::Unknown, 1),
        (5, Outlook::Now, 0),
    ] {
        lab.office.now = start + waited * minute;
        assert_eq!(lab.plan(outlook).rents.len(), rents, "{waited} {outlook:?}");
    }
}

#[test]
fn jobs_share_a_machine_that_is_on_its_way_but_never_with_another_user() {
    let mut lab = Lab::new(100.0, &[(8, 5.0), (2, 2.0), (4, 3.0)]);
    (2..=4).for_each(|id| lab.queue(id, json!({})));
    lab.queue(5, json!({"user": "bob"}));
    lab.queue(6, json!({"resources": {"gpu_count": 3}}));
    lab.queue(7, json!({"resources": {"gpu_count": 1, "gpu_models": ["A100"]}}));

    assert_eq!(lab.rent(Outlook::Unknown), ["x2", "x2", "x2", "x4"]);

    assert!(lab.rent(Outlook::Unknown).is_empty());
    lab.join("for-2");
    assert_eq!(lab.places(), [2, 3]);
}

#[test]
fn an_array_rents_no_more_than_its_cap() {
    let mut lab = Lab::new(100.0, &[(1, 1.0)]);
    let array = json!({"array": {"id": 2, "index": 1, "count": 100, "most_at_once": 3}});
    lab.note(Work::NewArray(outline(2, array.clone()).into()));
    lab.queue(2, json!({"array": array["array"], "state": "running", "host": "gpu-1"}));

    assert_eq!(lab.rent(Outlook::Unknown).len(), 2);
}

#[test]
fn an_idle_machine_takes_only_a_job_whose_whole_limit_the_budget_covers() {
    let mut lab = Lab::new(25.0, &[(1, 10.0)]);
    lab.queue(2, json!({}));
    lab.rent(Outlook::Unknown);
    lab.join("for-2");
    lab.queue(2, json!({"state": "completed"}));
    lab.office.now += HOUR;

    lab.queue(3, json!({"time_limit_ms": 5_400_000}));
    lab.queue(4, json!({}));

    assert_eq!(lab.places(), [4]);
}

#[test]
fn a_machine_is_kept_for_its_idle_time_and_past_its_reservation_only_to_save_results() {
    let mut lab = Lab::new(100.0, &[(1, 10.0)]);
    lab.queue(2, json!({}));
    lab.rent(Outlook::Unknown);
    lab.plan(Outlook::Unknown);
    assert_eq!(lab.keep(), None);
    lab.join("for-2");
    let start = lab.office.now;

    lab.queue(2, json!({"state": "completed"}));
    lab.plan(Outlook::Unknown);
    lab.observed.idle.insert("for-2".parse().unwrap(), Idleness { since: start, refusal: None });
    lab.office.now = start + Duration::from_secs(29);
    assert_eq!(lab.keep(), None);
    lab.office.now = start + Duration::from_secs(30);
    assert!(matches!(lab.keep(), Some(Step::Vacate(RentalEnd::Idle, ..))));

    // As when the tracker is down, and its last word was that the job runs.
    lab.observed.idle.clear();
    lab.queue(2, json!({"state": "running", "host": "for-2", "started_at": start}));
    lab.office.now = start + HOUR;
    assert_eq!(lab.keep(), None);
    lab.office.now = start + HOUR + Duration::from_secs(11 * 60);
    assert!(matches!(lab.keep(), Some(Step::GiveBack(RentalEnd::Budget, _))));

    lab.office.note("for-2", RentalUpdate::Placed).unwrap();
    let overdue = lab.office.now;
    assert_eq!(lab.keep(), Some(Step::Reprieve(overdue + Duration::from_secs(60))));
    lab.observed.overdue.insert("for-2".parse().unwrap(), overdue);
    lab.office.now = overdue + Duration::from_secs(899);
    assert!(matches!(lab.keep(), Some(Step::Reprieve(_))));
    lab.office.now = overdue + Duration::from_secs(900);
    assert!(matches!(lab.keep(), Some(Step::GiveBack(RentalEnd::Budget, _))));
}
