//! How attempts end, and when there is another.

use accelbus_protocol::job::{EndCause, Outcome, StartError, WaitsFor};

use super::*;

const LEASE: Duration = Duration::from_secs(60);

fn ending(change: impl FnOnce(&mut Exit)) -> Ending {
    let Ending::Exited(mut exit) = exited(0, None) else { unreachable!() };
    change(&mut exit);
    Ending::Exited(exit)
}

fn lost(lingering: bool) -> Ending {
    Ending::Lost { message: "it vanished".into(), lingering }
}

fn with_a_leased_job() -> Lab {
    let mut lab = Lab::new();
    lab.submit(json!({"rerun_when_lost": true, "lost_after_ms": LEASE.as_millis()}));
    lab.run(attempt(2, 1));
    lab
}

#[test]
fn all_that_a_host_can_see_has_its_outcome_its_message_and_its_answer_to_retries() {
    use {EndCause::*, Outcome::*};
    let killed = |signal, out_of_memory| {
        ending(|it| (it.code, it.signal, it.out_of_memory) = (None, Some(signal), out_of_memory))
    };
    let bad_job = Ending::BadJob { error: StartError::BadFolder, message: "no folder".into() };
    for (ending, outcome, cause, message, is_retried) in [
        (exited(0, None), Succeeded, Exit, "exited with status 0", false),
        (exited(3, None), Failed, Exit, "exited with status 3", true),
        (killed(11, false), Failed, Signal, "killed by signal 11 (segmentation fault)", true),
        (
            killed(9, true),
            Failed,
            OutOfMemory,
            "ran out of memory: it asked for 2 GB of RAM. Ask for more with --memory",
            true,
        ),
        (
            ending(|it| it.out_of_memory = true),
            Succeeded,
            Exit,
            "exited with status 0; one of its processes ran out of memory",
            false,
        ),
        (
            exited(0, Some(StopCause::TimeLimit)),
            TimedOut,
            TimeLimit,
            "stopped at its time limit of 1m",
            false,
        ),
        (exited(1, Some(StopCause::Ordered)), Cancelled, Cancel, "cancelled while it ran", false),
        (bad_job, Failed, CouldNotStart, "could not start on gpu-1: no folder", false),
        (Ending::Absent, Outcome::Lost, EndCause::Lost, "gpu-1 came back without it", false),
        (lost(false), Outcome::Lost, EndCause::Lost, "on gpu-1, it vanished", false),
    ] {
        let mut lab = Lab::new();
        for (id, retries) in [(2, 0), (3, 1)] {
            lab.submit(
                json!({"retries": retries, "time_limit_ms": 60_000, "resources": {"memory_gb": 2}}),
            );
            lab.run(attempt(id, 1));
            lab.end(attempt(id, 1), ending.clone());
        }
        let job = lab.job(2);
        assert_eq!(
            (job.outcome, job.end_cause, job.message.as_deref()),
            (Some(outcome), Some(cause), Some(message))
        );
        assert_eq!(lab.job(3).state == State::Queued, is_retried, "{message}");
    }
}

#[test]
fn a_retry_waits_twice_as_long_each_time_and_a_hosts_fault_costs_none() {
    let mut lab = Lab::new();
    lab.submit(json!({"retries": 2}));
    for (number, pause) in [(1, 1000), (3, 2000)] {
        assert_eq!(lab.exit(attempt(2, number), 1), ["2 requeued"]);
        assert_eq!(lab.job(2).returns_to, Some(host()));
        assert!(
            lab.job(2).has_reached(State::Running) && !lab.job(2).has_reached(State::Completed)
        );
        assert_eq!(lab.assign(attempt(2, number + 1), &[]), ["the job is not ready"]);
        assert_eq!(lab.pass(Duration::from_millis(pause - 1)), NOTHING);
        assert_eq!(lab.pass(Duration::from_millis(1)), ["2 ready"]);
        lab.assign(attempt(2, number + 1), &[]);
        assert_eq!(lab.end(attempt(2, number + 1), Ending::bad_host("full")), ["2 requeued"]);
        assert_eq!(lab.job(2).returns_to, None);
    }
    assert_eq!(lab.exit(attempt(2, 5), 1), ["2 failed"]);
    assert_eq!(
        lab.job(2).message.as_deref(),
        Some("exited with status 1 (the last of 5 attempts)")
    );
}

#[test]
fn a_job_that_fails_while_its_cancel_is_on_the_way_is_not_retried() {
    let mut lab = Lab::new();
    lab.submit(json!({"retries": 1}));
    lab.run(attempt(2, 1));
    lab.cancel(2);
    assert_eq!(lab.end(attempt(2, 1), exited(1, None)), ["2 failed"]);
}

#[test]
fn a_silent_hosts_job_is_rerun_only_after_its_lease_and_is_never_renewed_again() {
    let mut lab = with_a_leased_job();
    lab.pass(Duration::from_secs(20));
    assert_eq!(lab.list(&[attempt(2, 1)]), ["renew 2.1"]);
    assert_eq!(lab.pass(LEASE), ["offline", "withholding 2", "2 requeued"]);
    assert_eq!(lab.pass(Duration::from_secs(2)), NOTHING);
    assert_eq!(lab.pass(Duration::from_secs(1)), ["2 ready"]);
    assert_eq!(lab.list(&[attempt(2, 1)]), ["withholding 2", "stop 2.1"]);
}

#[test]
fn a_lease_is_waited_out_after_a_hosts_removal_and_again_in_full_after_a_restart() {
    let mut lab = with_a_leased_job();
    assert_eq!(lab.hear(Change::Deleted(Key::Host(host()))), ["2 requeued", "offline", "stop 2.1"]);
    assert_eq!(lab.pass(LEASE), NOTHING);
    lab.restart();
    assert_eq!(lab.pass(LEASE), NOTHING);
    assert_eq!(lab.pass(Duration::from_secs(3)), ["2 ready"]);
}

#[test]
fn a_hosts_word_that_the_processes_are_gone_spares_the_wait() {
    let mut lab = with_a_leased_job();
    assert_eq!(lab.end(attempt(2, 1), exited(0, Some(StopCause::Lease))), ["2 requeued"]);
    lab.run(attempt(2, 2));
    assert_eq!(lab.end(attempt(2, 2), lost(true)), ["withholding 2", "2 requeued"]);
    assert_eq!(lab.list(&[attempt(2, 2)]), ["stop 2.2"]);
    assert_eq!(lab.end(attempt(2, 2), lost(false)), ["online", "2 ready"]);
}

#[test]
fn a_restarted_machine_may_be_a_clone_so_its_word_does_not() {
    let mut lab = with_a_leased_job();
    assert_eq!(lab.end(attempt(2, 1), lost(false)), ["2 requeued"]);
    assert_eq!(lab.end(attempt(2, 1), lost(false)), NOTHING);
    assert_eq!(lab.job(2).waits_for, Some(WaitsFor::Lease));
}

#[test]
fn a_new_time_limit_is_sent_again_with_every_list() {
    let mut lab = Lab::with_a_running_job();
    let changes = serde_json::from_value(json!({"time_limit_ms": 5})).unwrap();
    let update =
        || Input::Update { caller: Caller::admin(), target: Target::Job(JobId::FIRST), changes };
    assert_eq!(lab.apply(update()), ["2 updated", "limit 2.1 Some(5)"]);
    assert_eq!(lab.list(&[attempt(2, 1)]), ["limit 2.1 Some(5)"]);
    lab.end(attempt(2, 1), exited(0, None));
    assert_eq!(lab.apply(update()), ["NotFound"]);
}

#[test]
fn an_agent_of_another_version_keeps_its_running_job_and_gets_no_other() {
    let mut lab = Lab::with_a_running_job();
    lab.queue("1");
    lab.assign(attempt(3, 1), &[1]);

    lab.claim_speaking(PROTOCOL + 1, "first");

    assert_eq!(lab.list(&[attempt(2, 1)]), ["sick", "account 3.1"]);
    assert!(lab.tracker.hosts[&host()].record.availability.needs_upgrade);
    assert_eq!(lab.end(attempt(3, 1), Ending::Absent), ["3 requeued"]);
    assert_eq!(lab.assign(attempt(3, 2), &[1]), ["the host takes no work"]);
    assert_eq!(lab.cancel(2), ["2 stopping", "stop 2.1"]);

    lab.claim("first");
    assert_eq!(lab.list(&[attempt(2, 1)]), ["online", "stop 2.1"]);
    assert_eq!(lab.assign(attempt(3, 2), &[1]), ["3 assigned", "start 3.2"]);
}

#[test]
fn no_job_of_a_restored_backup_starts_until_it_is_released() {
    let mut lab = Lab::new();
    for job in [json!({}), json!({"retries": 1}), json!({"after_any": [2]}), json!({"array": "1"})]
    {
        lab.submit(job);
    }
    lab.assign(attempt(2, 1), &[]);
    lab.run(attempt(3, 1));
    (lab.tracker.next_id, lab.tracker.held_below) =
        (attempt(100, 1).job, Some(attempt(100, 1).job));
    lab.restart();
    lab.tracker.hosts.values_mut().for_each(|host| host.record.token = uuid::Uuid::nil());

    assert_eq!(lab.apply(Input::HoldRestored), ["array 5 updated", "2 running"]);
    assert_eq!(lab.list(&[]), ["NotFound"]);
    lab.claim("first");
    assert_eq!(lab.list(&[attempt(3, 1)]), ["online", "account 2.1"]);
    lab.end(attempt(2, 1), Ending::Absent);
    lab.end(attempt(3, 1), exited(1, None));
    lab.pass(Duration::from_secs(1));
    for id in [attempt(3, 2), attempt(4, 1), attempt(5, 1)] {
        assert_eq!(lab.assign(id, &[]), ["the job is not ready"]);
    }
    lab.submit(json!({}));
    lab.run(attempt(100, 1));

    assert_eq!(
        lab.apply(ReleaseHeld(accelbus_protocol::Caller::admin()).into()),
        ["array 5 ready", "3 ready", "4 ready"]
    );
    assert_eq!(lab.apply(ReleaseHeld(accelbus_protocol::Caller::admin()).into()), NOTHING);
    lab.run(attempt(5, 1));
}

#[test]
fn no_rerun_begins_while_its_host_is_there_and_still_ends_the_last_attempt() {
    let mut lab = with_a_leased_job();
    lab.end(attempt(2, 1), lost(true));
    for _ in 0..5 {
        assert_eq!(lab.pass(Duration::from_secs(20)), NOTHING);
        assert_eq!(lab.list(&[attempt(2, 1)]), ["stop 2.1"]);
    }
    assert_eq!(lab.cancel(2), ["2 lost", "stop 2.1"], "its processes may be left");
}
