use accelbus_protocol::{
    api::tracker::JobOutline,
    digest::Digest,
    job::JobId,
    money::MicroDollars,
    rental::{Period, RentalEnd},
};
use serde_json::{Value, json};

use super::*;
use crate::{
    account::tests::account,
    market::{Listing, RawOffer},
    plan::Choice,
    providers::{Machine, Status},
};

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn dollars(amount: f64) -> MicroDollars {
    amount.try_into().unwrap()
}

/// Of `ann` in `office`: one card for an hour, to be rented for at once.
pub fn outline(id: u64, more: Value) -> JobOutline {
    let mut job = json!({"id": id, "project": "lab", "user": "ann", "state": "queued", "attempt": 1,
        "priority": 128, "resources": {"gpu_count": 1}, "accelerators": [], "time_limit_ms": 3_600_000,
        "preemptible": false, "grace_ms": 0, "rent_after_ms": 0, "submitted_at": "2026-03-31T22:00:00Z"});
    job.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    serde_json::from_value(job).unwrap()
}

/// With the provider `sky`, two hours before a month ends.
pub struct Office {
    pub ledger: RentalLedger,
    pub now: Timestamp,
}

impl Office {
    pub fn with_budget(amount: f64) -> Self {
        let mut office =
            Self { ledger: RentalLedger::default(), now: "2026-03-31T22:00:00Z".parse().unwrap() };
        let sky = json!({"name": "sky", "command": "/sky", "broker_url": "tls://example.org:1"});
        office.apply(Input::PutAccount(account(sky).unwrap().into())).unwrap();
        let project = "lab".parse().unwrap();
        let budget =
            NewBudget { project, amount: dollars(amount), per: Period::Month, max_machines: None };
        office.apply(Input::SetBudget(budget)).unwrap();
        office
    }

    /// Gives the events, as `kind.what`.
    pub fn apply(&mut self, input: Input) -> Result<Vec<String>, Error> {
        self.ledger.apply(&input, self.now)?;
        let events = self.ledger.take_changes().events;
        Ok(events.iter().map(|event| format!("{}.{}", event.kind, event.what)).collect())
    }

    pub fn listing(&self, name: &str, gpu_count: u32, hourly_cost: f64) -> Listing {
        let raw = RawOffer {
            instance_type: name,
            region: "any",
            gpu_model: Some("H100"),
            gpu_count,
            gpu_memory_gb: None,
            cpu: 8.0,
            memory_gb: 64.0,
            spot: false,
            hourly_cost,
        };
        Listing::new(self.ledger.accounts.values().next().unwrap(), raw, Value::Null, self.now)
            .unwrap()
    }

    /// At $10 an hour, for three hours at most.
    fn rent(&mut self, name: &str) -> Result<Vec<String>, Error> {
        let (listing, account) =
            (self.listing("one", 1, 10.0), self.ledger.accounts.values().next().unwrap().clone());
        let shape = listing.shape(&Default::default());
        let choice =
            Choice { offer: listing.offer, shape, account, span: 3 * HOUR, worst: dollars(30.0) };
        let record =
            choice.record(name.parse().unwrap(), JobId::FIRST, &outline(2, json!({})), self.now);
        self.apply(Input::Rent(record.into()))
    }

    pub fn note(&mut self, name: &str, update: RentalUpdate) -> Result<Vec<String>, Error> {
        self.apply(Input::Update(name.parse().unwrap(), update))
    }

    fn boot(&mut self, name: &str) {
        self.rent(name).unwrap();
        self.note(name, RentalUpdate::Asking).unwrap();
        self.note(name, RentalUpdate::Created(format!("id-{name}"), None)).unwrap();
    }

    fn list(&self, machines: &[(&str, &str)], creating: &[&str]) -> MachineList {
        let machine = |&(id, name): &(&str, &str)| Machine {
            id: id.into(),
            name: name.into(),
            status: Status::Up,
        };
        MachineList {
            provider: "sky".parse().unwrap(),
            at: self.now,
            machines: machines.iter().map(machine).collect(),
            creating: creating.iter().map(|name| name.parse().unwrap()).collect(),
        }
    }

    fn list_after(
        &mut self,
        seconds: u64,
        machines: &[(&str, &str)],
        creating: &[&str],
    ) -> Vec<String> {
        self.now += Duration::from_secs(seconds);
        self.apply(Input::Listed(self.list(machines, creating))).unwrap()
    }

    /// Spent, reserved and left.
    fn status(&self) -> [f64; 3] {
        let budget = self.ledger.budget(&"lab".parse().unwrap(), self.now).unwrap();
        [budget.spent, budget.reserved, budget.left].map(Into::into)
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn the_books_refuse_what_the_budget_does_not_cover_and_warn_once_at_each_level() {
    let mut office = Office::with_budget(70.0);
    assert_eq!(office.rent("a").unwrap(), ["rental.requested"]);
    assert_eq!(office.rent("a").unwrap(), NOTHING);
    assert_eq!(office.rent("b").unwrap(), ["rental.requested", "budget.warned"]);
    assert!(office.rent("c").unwrap_err().message.contains("has $10.00 left"));

    let (a, now) = ("a".parse::<HostName>().unwrap(), office.now);
    assert!(office.apply(Input::Extend(a.clone(), now + 5 * HOUR)).is_err());
    assert_eq!(office.apply(Input::Extend(a, now + 4 * HOUR)).unwrap(), ["budget.exhausted"]);
    assert_eq!(office.apply(Input::Short("lab".parse().unwrap())).unwrap(), NOTHING);
    assert_eq!(office.status(), [0.0, 70.0, 0.0]);

    assert_eq!(
        office.note("a", RentalUpdate::Declined("sold out".into())).unwrap(),
        ["rental.ended"]
    );
    assert_eq!(office.status(), [0.0, 30.0, 40.0]);
}

#[test]
fn a_rental_across_the_end_of_a_period_counts_in_each_for_its_part() {
    let mut office = Office::with_budget(100.0);
    office.boot("a");
    office.now += HOUR;
    assert_eq!(office.status(), [10.0, 20.0, 70.0]);
    office.now += HOUR * 3 / 2;
    assert_eq!(office.status(), [5.0, 5.0, 90.0]);

    // Its provider has not let go of it, and it costs more than was reserved.
    office.now += HOUR;
    assert_eq!(office.status(), [15.0, 0.0, 85.0]);
    let rental = office.ledger.open().next().unwrap().shown(office.now);
    let days = crate::spending::spending(&[rental], &Default::default(), office.now);
    let day = |day| json!({"day": day, "project": "lab", "user": "ann", "model": "H100"});
    assert_eq!(json!(days), json!([[day("2026-03-31"), 20.0], [day("2026-04-01"), 15.0]]));
}

#[test]
fn a_higher_price_than_was_offered_shortens_the_stay_and_not_the_budget() {
    let mut office = Office::with_budget(30.0);
    office.rent("a").unwrap();
    office.note("a", RentalUpdate::Asking).unwrap();

    office.note("a", RentalUpdate::Created("1".into(), Some(dollars(15.0)))).unwrap();

    assert_eq!(office.ledger.open().next().unwrap().rental.reserved_until, office.now + 2 * HOUR);
    assert_eq!(office.status(), [0.0, 30.0, 0.0]);

    office.note("a", RentalUpdate::GiveBack(RentalEnd::Idle, "it was idle".into())).unwrap();
    assert_eq!(office.ledger.open().next().unwrap().rental.end_cause, Some(RentalEnd::Unfit));
}

#[test]
fn an_overdue_machine_pays_once_for_the_time_that_has_passed() {
    let mut office = Office::with_budget(50.0);
    // Into the next month.
    office.now += 3 * HOUR;
    office.rent("a").unwrap();
    office.note("a", RentalUpdate::Asking).unwrap();
    office.note("a", RentalUpdate::Created("1".into(), None)).unwrap();
    office.now += 4 * HOUR;
    let extend = |until| Input::Extend("a".parse().unwrap(), until);

    assert!(office.apply(extend(office.now + 2 * HOUR)).is_err());
    office.apply(extend(office.now + HOUR)).unwrap();

    assert_eq!(office.status(), [40.0, 10.0, 0.0]);
}

#[test]
fn a_request_in_doubt_is_never_repeated_and_only_lists_after_its_end_settle_it() {
    let mut office = Office::with_budget(100.0);
    for name in ["made", "not"] {
        office.rent(name).unwrap();
        office.note(name, RentalUpdate::Asking).unwrap();
        assert!(office.note(name, RentalUpdate::Asking).is_err());
    }
    for _ in 0..2 {
        assert_eq!(office.list_after(60, &[], &["made", "not"]), NOTHING);
    }
    assert_eq!(office.list_after(1, &[], &[]), NOTHING);
    assert_eq!(office.list_after(4, &[("1", "made")], &[]), ["rental.booting"]);
    assert_eq!(office.list_after(1, &[("1", "made")], &[]), ["rental.ended"]);

    let costs: Vec<_> =
        office.ledger.rentals.values().map(|record| record.amounts(office.now).0).collect();
    assert_eq!(costs, [dollars(0.35), dollars(0.0)]);
}

#[test]
fn one_short_list_ends_nothing_and_a_deletion_counts_only_once_the_list_agrees() {
    let mut office = Office::with_budget(100.0);
    office.boot("a");
    let listed = [("id-a", "a")];
    for machines in [&[][..], &listed, &[], &listed] {
        assert_eq!(office.list_after(90, machines, &[]), NOTHING);
    }
    office.note("a", RentalUpdate::GiveBack(RentalEnd::Idle, String::new())).unwrap();
    office.note("a", RentalUpdate::Deleted).unwrap();
    office.list_after(360, &listed, &[]);
    assert_eq!(office.note("a", RentalUpdate::Cleared).unwrap(), NOTHING);

    office.note("a", RentalUpdate::Deleted).unwrap();
    office.list_after(600, &[], &[]);

    assert_eq!(office.note("a", RentalUpdate::Cleared).unwrap(), ["rental.ended"]);
    assert_eq!(office.status(), [2.0, 0.0, 98.0]);
}

#[test]
fn a_token_admits_one_claim_and_none_once_the_machine_is_being_given_back() {
    let mut office = Office::with_budget(100.0);
    office.boot("a");
    let join =
        |office: &mut Office, claim| office.note("a", RentalUpdate::Joining(Digest::of(claim)));
    assert_eq!(join(&mut office, "first").unwrap(), ["rental.ready"]);
    assert_eq!(join(&mut office, "first").unwrap(), NOTHING);
    assert!(join(&mut office, "second").is_err());
    office.note("a", RentalUpdate::GiveBack(RentalEnd::Idle, String::new())).unwrap();
    assert!(join(&mut office, "first").is_err());
}

#[test]
fn three_useless_machines_in_a_row_stop_their_provider() {
    let mut office = Office::with_budget(1000.0);
    let mut fail = |name| {
        office.boot(name);
        office.note(name, RentalUpdate::GiveBack(RentalEnd::NeverJoined, String::new())).unwrap()
    };
    assert_eq!([fail("a"), fail("b")], [["rental.returning"]; 2]);
    assert_eq!(fail("c"), ["provider.stopped", "rental.returning"]);
    assert!(office.rent("d").unwrap_err().message.contains("3 of its machines in a row"));
}

#[test]
fn a_stray_has_our_name_and_no_open_rental_or_is_a_twin() {
    let mut office = Office::with_budget(100.0);
    office.boot("our-a");
    office.rent("our-b").unwrap();
    office.note("our-b", RentalUpdate::Declined(String::new())).unwrap();
    let machines = [
        ("twin", "our-a"),
        ("id-our-a", "our-a"),
        ("late", "our-b"),
        ("lost", "our-c"),
        ("x", "their-a"),
    ];

    let strays = office.ledger.strays(&office.list(&machines, &[]), "our-");

    assert_eq!(
        strays.iter().map(|it| it.machine_id.as_str()).collect::<Vec<_>>(),
        ["twin", "late", "lost"]
    );
}

#[test]
fn a_clock_that_is_set_back_before_a_machine_is_asked_for_reserves_no_more() {
    let mut office = Office::with_budget(30.0);
    office.rent("a").unwrap();
    office.now -= HOUR;
    office.note("a", RentalUpdate::Asking).unwrap();

    let budget = office.ledger.budget(&"lab".parse().unwrap(), office.now).unwrap();
    assert_eq!(budget.reserved, dollars(30.0));
}
