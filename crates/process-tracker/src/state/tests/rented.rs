//! What a rented host takes, and what becomes of its jobs when it is gone.

use accelbus_protocol::{
    api::tracker::{Closure, RentedAssignment},
    money::MicroDollars,
    rental::Rented,
};

use super::*;

impl Lab {
    /// Its host is rented for this user of `admin`, at $3.60 an hour. Job 2 has asked to rent.
    fn rented_for(user: &str) -> Self {
        let (mut lab, user) = (Self::new(), user.parse().unwrap());
        let (provider, hourly_cost) = ("sky".parse().unwrap(), MicroDollars(3_600_000));
        let rented = Rented { project: ProjectName::admin(), user, provider, hourly_cost };
        let own = lab.tracker.fleet.host(&host()).unwrap().clone();
        lab.hear(Change::Put(Item::Host(hardware::Host { rented: Some(rented.into()), ..own })));
        lab.submit(json!({"resources": {"gpu": 1}, "time_limit_ms": 1000, "rent_after_ms": 0, "upload": Digest::of("")}));
        lab
    }

    fn place(&mut self, job: u64, time_limit_ms: u64) -> Vec<String> {
        self.apply(Input::PlaceRented(RentedAssignment {
            attempt: attempt(job, 1),
            host: host(),
            time_limit_ms,
        }))
    }
}

#[test]
fn a_rented_host_takes_only_its_users_jobs_that_asked_and_only_as_the_renter_has_paid_for() {
    assert_eq!(Lab::rented_for("ann").place(2, 1000), ["Conflict"]);

    let mut lab = Lab::rented_for("admin");
    lab.submit(json!({"resources": {"gpu": 1}, "time_limit_ms": 1000}));
    assert_eq!(lab.place(3, 1000), ["Conflict"]);
    assert_eq!(lab.assign(attempt(2, 1), &[0]), ["the host is rented"]);
    assert_eq!(lab.place(2, 999), ["NotFound"]);
    assert_eq!(lab.place(2, 1000), ["2 assigned", "start 2.1"]);
    assert_eq!(lab.place(2, 1000), NOTHING);
}

#[test]
fn only_a_spot_machine_that_was_taken_away_preempts_and_a_job_pays_for_its_cards() {
    for (was_taken_away, is_spot, end) in
        [(true, true, "2 requeued"), (true, false, "2 lost"), (false, true, "2 lost")]
    {
        let mut lab = Lab::rented_for("admin");
        lab.place(2, 1000);
        let progress = Progress { started_at: Some(lab.now), ..Progress::new(attempt(2, 1)) };
        lab.report(|report| report.attempts.push(progress));
        lab.now += Duration::from_secs(10);
        let close = || {
            Input::CloseRented(Closure {
                host: host(),
                was_taken_away,
                is_spot,
                story: String::new(),
            })
        };

        assert_eq!(lab.apply(close()), [end]);

        assert_eq!(lab.apply(close()), NOTHING);
        assert_eq!(lab.job(2).cost, Some(MicroDollars(5000)));
    }
}

#[test]
fn a_credential_that_has_outlived_its_rental_claims_no_host() {
    let claimant = Claimant {
        lineage: String::new(),
        boot: String::new(),
        description: String::new(),
        protocol: PROTOCOL,
    };
    let host = "accelbus-00000000-00000001".parse().unwrap();
    assert_eq!(
        Lab::new().apply(Input::Claim { host, claimant, token: Uuid::max() }),
        ["Unavailable"]
    );
}

#[test]
fn a_rented_host_that_was_removed_while_the_tracker_was_away_is_forgotten() {
    let mut lab = Lab::rented_for("admin");
    let before = lab.tracker.fleet.host(&host()).unwrap().clone();
    lab.hear(Change::Put(Item::Host(hardware::Host { retiring: true, ..before })));

    assert_eq!(lab.apply(Input::Inventory { records: Vec::new(), whole: true }), ["offline"]);
    assert!(lab.tracker.hosts.is_empty());
}
