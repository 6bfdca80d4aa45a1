use accelbus_protocol::{api::agent::PERMIT_LIFETIME, job::WaitsFor};

use super::*;

const ALL_REVOKED: [&str; 3] = ["revoke 4", "revoke 5", "revoke 6"];

impl Lab {
    /// The array of the jobs 2 to 9. Job 3 is on card 0, and the jobs 4 to 6 have permits to follow it.
    fn with_permits() -> Self {
        let mut lab = Self::new();
        assert_eq!(
            lab.finish_first_of_a_sweep(json!({}), Duration::ZERO),
            [
                "2 succeeded",
                "3 assigned",
                "start 3.1",
                "permit 4 after 3",
                "permit 5 after 4",
                "permit 6 after 5"
            ]
        );
        lab
    }

    fn finish_first_of_a_sweep(&mut self, mut submit: Value, ran_for: Duration) -> Vec<String> {
        submit["array"] = json!("1-8");
        submit["resources"] = json!({"gpu": "1"});
        self.submit(submit);
        self.assign(attempt(2, 1), &[0]);
        let progress = Progress { started_at: Some(self.now), ..Progress::new(attempt(2, 1)) };
        self.report(|report| report.attempts.push(progress));
        self.prefetch(&[3, 4, 5, 6, 7, 8, 9], 9);
        let Ending::Exited(mut exit) = exited(0, None) else { unreachable!() };
        exit.at = self.now + ran_for;
        self.end(attempt(2, 1), Ending::Exited(exit))
    }

    fn succeed_at_once(&mut self, job: u64) -> Vec<String> {
        let Ending::Exited(mut exit) = exited(0, None) else { unreachable!() };
        exit.at = self.now;
        let (started_at, ending) = (Some(self.now), Some(Ending::Exited(exit)));
        let progress = Progress { started_at, ending, ..Progress::new(attempt(job, 1)) };
        self.report(|report| report.attempts.push(progress))
    }

    fn give_back(&mut self, job: u64) -> Vec<String> {
        self.report(|report| report.returned.push(attempt(job, 1)))
    }
}

#[test]
fn a_job_with_a_permit_is_queued_until_the_one_before_it_succeeds() {
    let mut lab = Lab::with_permits();
    assert_eq!((lab.job(4).state, lab.job(4).host), (State::Queued, None));

    assert_eq!(
        lab.succeed_at_once(3),
        ["3 running", "3 succeeded", "4 assigned", "permit 7 after 6"]
    );
}

#[test]
fn an_array_whose_jobs_take_50_ms_gets_one_permit_for_each_place() {
    let seen = Lab::new().finish_first_of_a_sweep(json!({}), Duration::from_millis(50));
    assert_eq!(seen, ["2 succeeded", "3 assigned", "start 3.1", "permit 4 after 3"]);
}

#[test]
fn neither_a_slow_array_nor_one_with_leases_or_a_queue_timeout_gets_permits() {
    for (submit, ran_for) in [
        (json!({}), Duration::from_secs(1)),
        (json!({"rerun_when_lost": true}), Duration::ZERO),
        (json!({"queue_timeout_ms": 5000}), Duration::ZERO),
    ] {
        let seen = Lab::new().finish_first_of_a_sweep(submit, ran_for);
        assert_eq!(seen, ["2 succeeded", "3 assigned", "start 3.1"]);
    }
}

#[test]
fn a_new_job_or_a_change_of_the_inventory_revokes_every_permit() {
    let submitted = Lab::with_permits().submit(json!({}));
    assert_eq!(submitted, [&["10 queued"][..], &ALL_REVOKED].concat());
    assert_eq!(Lab::with_permits().hear(put(card(0))), ALL_REVOKED);
}

#[test]
fn an_expired_permit_is_revoked_at_each_tick_until_it_is_returned() {
    let mut lab = Lab::with_permits();
    assert_eq!(lab.pass(PERMIT_LIFETIME / 2), NOTHING);
    assert_eq!(lab.pass(PERMIT_LIFETIME / 2), ALL_REVOKED);
    assert_eq!(lab.give_back(5), NOTHING);
    assert_eq!(lab.pass(Duration::from_millis(1)), ["revoke 4", "revoke 6"]);
}

#[test]
fn a_job_is_placed_elsewhere_only_once_its_permit_is_returned_and_then_as_its_first_attempt() {
    let mut lab = Lab::with_permits();
    lab.restart();
    lab.list(&[attempt(3, 1)]);
    assert_eq!(lab.assign(attempt(4, 1), &[1]), ["a host has a permit to start the job"]);

    lab.give_back(4);

    assert_eq!(lab.assign(attempt(4, 1), &[1]), ["4 assigned", "start 4.1"]);
}

#[test]
fn a_free_card_that_is_proposed_for_a_job_with_a_permit_goes_to_the_next_job() {
    let mut lab = Lab::with_permits();
    let assignment = Assignment::on_one_host(attempt(4, 1), host(), vec![card(1).uuid]);
    let proposals = Assignments {
        assignments: vec![assignment],
        prefetched: (5..=9).map(|job| attempt(job, 1)).collect(),
        newest: 9.try_into().ok(),
        preemptions: Vec::new(),
    };

    let seen = lab.apply(Input::Assign(proposals));

    assert_eq!(seen, ["a host has a permit to start the job", "7 assigned", "start 7.1"]);
}

#[test]
fn no_attempt_is_followed_by_two_permits() {
    let mut lab = Lab::with_permits();
    lab.give_back(4);

    // Job 5 still has its permit to follow job 4.
    assert_eq!(lab.succeed_at_once(3), ["3 running", "3 succeeded", "4 assigned", "start 4.1"]);
}

#[test]
fn a_report_from_before_a_permit_cannot_return_it() {
    let mut lab = Lab::with_permits();
    lab.reports -= 1;
    lab.give_back(4);
    assert!(lab.tracker.permit_of(attempt(4, 1).job).is_some());
}

#[test]
fn a_cancelled_job_with_a_permit_is_complete_only_on_its_hosts_word() {
    let mut lab = Lab::with_permits();
    assert_eq!(lab.cancel(4), ["4 assigned", "4 stopping", "stop 4.1"]);
    assert_eq!(lab.end(attempt(4, 1), Ending::Absent), ["4 cancelled"]);
}

#[test]
fn a_job_with_a_permit_is_held_in_the_queue_only_on_its_hosts_word() {
    let mut lab = Lab::with_permits();
    let changes = serde_json::from_value(json!({"held": true})).unwrap();
    let target = Target::Job(attempt(4, 1).job);

    let seen = lab.apply(Input::Update { caller: Caller::admin(), target, changes });

    assert_eq!(seen, ["4 assigned", "4 updated", "revoke 4"]);
    assert_eq!(lab.end(attempt(4, 1), Ending::Absent), ["4 requeued", "revoke 5", "revoke 6"]);
    assert_eq!(lab.job(4).waits_for, Some(WaitsFor::Owner));
}

#[test]
fn the_permits_of_a_silent_host_become_attempts_that_it_is_asked_about() {
    let mut lab = Lab::with_permits();
    lab.pass(HOST_TIMEOUT);
    assert!((4..=6).all(|job| lab.job(job).state == State::Assigned));

    let seen = lab.list(&[attempt(3, 1)]);

    assert!(seen.ends_with(&["account 4.1", "account 5.1", "account 6.1"].map(String::from)));
    assert_eq!(lab.end(attempt(4, 1), Ending::Absent), ["4 requeued"]);
}
