use std::time::Instant;

use accelbus_protocol::{
    api::agent::{PERMIT_LIFETIME, PROTOCOL, Receipt},
    hardware::{Accelerator, Device},
};
use uuid::Uuid;

use super::*;

const KEEPER: KeeperId = Uuid::nil();

fn id(job: u64) -> AttemptId {
    AttemptId { job: job.try_into().unwrap(), attempt: 1 }
}

fn start(job: u64, card: &str) -> Start {
    let device = Device { device_uuid: Some(card.into()), ..Default::default() };
    let host = "gpu-1".parse().unwrap();
    let card = Accelerator { device, discovered: true, host: Some(host), ..Default::default() };
    Start {
        id: id(job),
        process: Default::default(),
        job: serde_json::from_value(serde_json::json!({
            "user": {"caller": {"project": "admin", "user": "admin"}, "account_is_chosen": false},
            "host": "gpu-1",
            "restarts": 0,
        }))
        .unwrap(),
        gpus: vec![GivenAccelerator::new(&card, card.host.as_ref().unwrap())],
        others: Vec::new(),
        cpu: None,
        memory: None,
        time_limit: None,
        grace: Duration::ZERO,
        lease: None,
        log_offsets: None,
        folder: None,
        laptop_folder: None,
        follows: None,
        node: None,
    }
}

/// Hands over all that waits, and gives the jobs.
fn launch(attempts: &mut Attempts) -> Vec<u64> {
    let starts: Vec<_> =
        std::iter::from_fn(|| Some(attempts.next_waiting(|_, _| true)?.0)).collect();
    starts.iter().for_each(|start| attempts.hand_over(start.id, KEEPER, "boot", None));
    starts.iter().map(|start| start.id.job.get()).collect()
}

fn report(attempts: &mut Attempts, number: u64, lists: bool) -> Report {
    let holding = lists.then(Vec::new);
    Report {
        token: Uuid::nil(),
        number,
        attempts: attempts.take_news(),
        holding,
        sick: None,
        leaving: false,
        returned: Vec::new(),
        watch: Default::default(),
    }
}

fn endings(report: &Report) -> Vec<(u64, Option<Ending>)> {
    report
        .attempts
        .iter()
        .map(|progress| (progress.id.job.get(), progress.ending.clone()))
        .collect()
}

fn lost(lingering: bool) -> Ending {
    Ending::Lost { message: String::new(), lingering }
}

#[test]
fn no_copy_of_an_order_starts_an_attempt_again_however_late() {
    let mut attempts = Attempts::default();
    let order = |attempts: &mut Attempts| {
        attempts.on_start(start(2, "a"), 1);
        launch(attempts)
    };
    assert_eq!(order(&mut attempts), [2]);
    assert_eq!(order(&mut attempts), [0; 0], "while it runs");
    attempts.end(id(2), lost(false));
    assert_eq!(order(&mut attempts), [0; 0], "before its end is acknowledged");
    for (number, lists) in [(2, false), (3, true)] {
        let report = report(&mut attempts, number, lists);
        attempts.on_answered(&report);
        assert_eq!(order(&mut attempts), [0; 0], "after report {number}");
    }
    assert!(attempts.entries.is_empty() && attempts.closed.is_empty());
}

#[test]
fn a_stop_that_overtakes_its_start_wins() {
    let mut attempts = Attempts::default();
    assert!(attempts.on_stop(id(2)).is_none());
    attempts.on_start(start(2, "a"), 0);
    attempts.on_start(start(3, "a"), 0);
    assert!(attempts.on_stop(id(3)).is_none());

    assert_eq!(launch(&mut attempts), [0; 0]);
    assert_eq!(
        endings(&report(&mut attempts, 1, false)),
        [(2, Some(Ending::Absent)), (3, Some(Ending::Absent))]
    );
}

#[test]
fn a_job_waits_for_the_card_of_one_that_is_being_stopped() {
    let mut attempts = Attempts::default();
    attempts.on_start(start(2, "a"), 0);
    assert_eq!(launch(&mut attempts), [2]);
    assert!(
        matches!(attempts.on_stop(id(2)), Some(Effect::Tell(KEEPER, Request::Stop(it))) if it == id(2))
    );
    attempts.on_start(start(3, "a"), 0);
    attempts.on_start(start(4, "b"), 0);
    assert_eq!(launch(&mut attempts), [4]);

    attempts.end(id(2), lost(false));

    assert_eq!((launch(&mut attempts), attempts.take_refusal()), (vec![3], None));
}

#[test]
fn a_card_that_is_held_is_refused_whatever_the_tracker_says() {
    let mut attempts = Attempts::default();
    attempts.on_start(start(2, "a"), 0);
    attempts.on_start(start(3, "a"), 0);
    attempts.on_start(start(4, "b"), 0);

    assert_eq!(launch(&mut attempts), [2, 4]);
    let refusal = Ending::bad_host("card a is held by job 2");
    assert_eq!(endings(&report(&mut attempts, 1, false)), [(3, Some(refusal))]);
    assert_eq!(
        attempts.take_refusal(),
        Some(Refusal::CardHeld { card: "a".into(), holder: id(2).job })
    );
}

#[test]
fn a_result_is_reported_until_it_is_answered() {
    let mut attempts = Attempts::default();
    attempts.end(id(2), Ending::Absent);
    let first = report(&mut attempts, 1, false);
    attempts.on_unanswered(&first);
    let second = report(&mut attempts, 2, false);
    attempts.on_answered(&second);

    assert_eq!(endings(&second), [(2, Some(Ending::Absent))]);
    assert!(!attempts.has_news());
}

#[test]
fn a_lost_attempt_holds_its_card_until_it_is_seen_idle() {
    let mut attempts = Attempts::default();
    attempts.on_start(start(2, "a"), 0);
    launch(&mut attempts);
    attempts.end(id(2), lost(true));
    let first = report(&mut attempts, 1, false);
    assert!(matches!(attempts.on_stop(id(2)), Some(Effect::StopStrays(it)) if it == id(2)));
    attempts.on_start(start(3, "a"), 0);
    assert_eq!(launch(&mut attempts), [0; 0]);

    // The answer to the first report must not swallow the news that came while it was out.
    attempts.on_strays_gone(id(2));
    attempts.on_answered(&first);
    assert_eq!(endings(&report(&mut attempts, 2, false))[0], (2, Some(lost(false))));
    assert_eq!(launch(&mut attempts), [3]);
}

#[test]
fn an_ending_that_repeats_a_huge_input_still_fits_a_report() {
    let mut attempts = Attempts::default();
    attempts.on_start(start(2, "a"), 0);
    attempts.end(id(2), Ending::bad_host("\0".repeat(2_000_000)));
    let size = |value| accelbus_protocol::limits::json_size(&value);
    assert!(
        size(serde_json::json!(attempts.take_news())) < 4096
            && size(attempts.take_refusal().unwrap().to_string().into()) < 4096
    );
}

#[test]
fn a_card_is_shared_until_it_is_full() {
    let mut attempts = Attempts::default();
    for (job, share) in [(2, Some(0.5)), (3, None), (4, Some(0.5)), (5, Some(0.001))] {
        let mut start = start(job, "GPU-0");
        start.gpus[0].share = share.map(Share::from);
        attempts.on_start(start, 0);
    }
    assert_eq!(launch(&mut attempts), [2, 4]);
}

#[test]
fn an_attempt_that_waited_for_a_second_keeper_at_a_restart_can_be_ordered_again() {
    let mut attempts = Attempts::default();
    attempts.on_start(start(2, "card"), 0);
    launch(&mut attempts);
    // Its keeper dies before it has read the launch, and the order is repeated before the journal is written.
    attempts.forget(id(2));
    attempts.on_start(start(2, "card"), 0);

    let mut restarted = Attempts::new(attempts.entries().clone());
    restarted.on_start(start(2, "card"), 0);

    assert_eq!(launch(&mut restarted), [2]);
}

/// Job 2 runs on the card `a`, and the jobs 3 and 4 have permits to follow it.
fn with_permits(now: Instant) -> Attempts {
    let mut attempts = Attempts::default();
    attempts.on_start(start(2, "a"), 0);
    launch(&mut attempts);
    attempts.on_permit(start(3, "a"), id(2), 0, now);
    attempts.on_permit(start(4, "a"), id(3), 0, now);
    attempts.settle_permits(now, |_| true);
    attempts
}

fn exited(code: i32) -> Ending {
    let tail = serde_json::json!({"length": 0, "data": ""});
    let exit = serde_json::json!({
        "at": "2027-01-01T00:00:00Z", "code": code, "out_of_memory": false,
        "tails": {"stdout": tail, "stderr": tail},
    });
    Ending::Exited(serde_json::from_value(exit).unwrap())
}

#[test]
fn a_permit_is_used_only_in_time_after_a_success_and_on_a_card_that_is_well() {
    for (code, waited, is_well, started, returned) in [
        (0, Duration::ZERO, true, vec![3], vec![]),
        (1, Duration::ZERO, true, vec![], vec![id(3), id(4)]),
        (0, PERMIT_LIFETIME, true, vec![], vec![id(3), id(4)]),
        (0, Duration::ZERO, false, vec![], vec![id(3), id(4)]),
    ] {
        let now = Instant::now();
        let mut attempts = with_permits(now);
        assert!(launch(&mut attempts).is_empty());

        attempts.end(id(2), exited(code));
        attempts.settle_permits(now + waited, |_| is_well);

        assert_eq!(launch(&mut attempts), started);
        assert_eq!(attempts.permits.take_returns(1), returned);
    }
}

#[test]
fn no_late_copy_of_its_order_brings_a_returned_permit_back() {
    for answers in [&[][..], &[false], &[false, true]] {
        let now = Instant::now();
        let mut attempts = with_permits(now);
        attempts.on_revoke(id(3));
        for (number, &lists) in (1..).zip(answers) {
            let returned = attempts.permits.take_returns(number);
            let report = Report { returned, ..report(&mut attempts, number, lists) };
            attempts.on_answered(&report);
        }

        attempts.on_permit(start(3, "a"), id(2), 0, now);
        attempts.end(id(2), exited(0));
        attempts.settle_permits(now, |_| true);

        assert!(launch(&mut attempts).is_empty(), "{answers:?}");
    }
}

#[test]
fn a_new_permit_for_a_returned_attempt_is_taken_even_before_the_return_is_answered() {
    let now = Instant::now();
    let mut attempts = with_permits(now);
    attempts.on_revoke(id(3));
    assert_eq!(attempts.permits.take_returns(1), [id(3)]);

    attempts.on_permit(start(3, "a"), id(2), 1, now);
    attempts.end(id(2), exited(0));
    attempts.settle_permits(now, |_| true);

    assert_eq!(launch(&mut attempts), [3]);
}

#[test]
fn the_returns_of_an_unanswered_report_are_repeated_and_void_a_newer_permit() {
    let now = Instant::now();
    let mut attempts = with_permits(now);
    attempts.on_revoke(id(3));
    let returned = attempts.permits.take_returns(1);
    let report = Report { returned, ..report(&mut attempts, 1, false) };
    attempts.on_permit(start(3, "a"), id(2), 1, now);

    attempts.on_unanswered(&report);

    attempts.end(id(2), exited(0));
    attempts.settle_permits(now, |_| true);
    assert!(launch(&mut attempts).is_empty());
    assert_eq!(attempts.permits.take_returns(2), [id(3), id(4)]);
}

#[test]
fn a_leaving_agent_returns_its_permits_and_one_that_crosses_its_goodbye() {
    let now = Instant::now();
    let (mut attempts, mut reports) = (with_permits(now), Reports::new(Uuid::nil()));
    reports.leaving = true;
    let mut next_returns = |attempts: &mut Attempts| {
        attempts.return_all_permits();
        let report = reports.due(attempts)?;
        let receipt = Receipt { renewed: Vec::new(), protocol: PROTOCOL };
        reports.on_answer(attempts, &report, Answer::Committed(receipt, Duration::ZERO)).unwrap();
        Some(report.returned)
    };
    assert_eq!(next_returns(&mut attempts), Some(vec![id(3), id(4)]));

    attempts.on_permit(start(5, "a"), id(4), 0, now);

    assert_eq!(next_returns(&mut attempts), Some(vec![id(5)]));
    assert_eq!(next_returns(&mut attempts), None);
}
