//! A job's record stays small, in a long queue and after many attempts.

use std::sync::Arc;

use accelbus_protocol::{
    api::{agent::Tail, tracker::Preemption},
    limits::LOGGED_ATTEMPTS,
};

use super::*;

#[test]
fn the_jobs_of_two_scripts_share_their_resources_and_each_reads_as_it_was_stored() {
    let mut lab = Lab::new();
    for number in 0..40 {
        let own = format!("run-{number}");
        lab.submit(
            json!({"name": own, "cwd": format!("/{own}"), "resources": {"gpu": 1 + number % 2}}),
        );
    }

    let jobs = || lab.tracker.jobs.values();
    let resources: BTreeSet<_> = jobs().map(|job| Arc::as_ptr(&job.spec.resources)).collect();
    let schedulings: BTreeSet<_> = jobs().map(|job| Arc::as_ptr(&job.spec.scheduling)).collect();
    assert_eq!((jobs().count(), resources.len(), schedulings.len()), (40, 2, 1));
    assert!(jobs().all(|job| **job == lab.stored[&job.id]));
}

#[test]
fn a_change_to_a_queued_job_leaves_those_like_it_as_they_were() {
    let mut lab = Lab::new();
    lab.queue("1");
    lab.queue("1");
    let changes = serde_json::from_value(json!({"priority": 7})).unwrap();

    lab.apply(Input::Update {
        caller: Caller::admin(),
        target: Target::Job(JobId::FIRST),
        changes,
    });

    let priorities: Vec<_> = lab.tracker.jobs.values().map(|job| job.view().priority).collect();
    assert_eq!(priorities, [7, 128]);
}

#[test]
fn a_job_that_is_preempted_without_end_keeps_a_bounded_history_and_its_one_retry() {
    let mut lab = Lab::new();
    lab.submit(json!({"preemptible": true, "retries": 1}));
    lab.submit(json!({}));
    let count = LOGGED_ATTEMPTS as u32 + 50;
    for number in 1..=count {
        let id = attempt(2, number);
        lab.run(id);
        let preemptions = vec![Preemption { attempt: id, claimant: attempt(3, 1).job }];
        lab.apply(Input::Assign(Assignments { preemptions, ..Default::default() }));
        let Ending::Exited(mut exit) = exited(143, Some(StopCause::Ordered)) else {
            unreachable!()
        };
        exit.tails.stdout = Tail { length: number.into(), data: Vec::new() };
        assert_eq!(lab.end(id, Ending::Exited(exit)), ["2 requeued"]);
    }

    let history = &lab.stored[&JobId::FIRST].history;
    assert_eq!((history.attempts.len(), history.logs.len()), (20, LOGGED_ATTEMPTS));
    assert_eq!(history.restarts.preemptions, count);
    assert_eq!(history.log_offsets().unwrap().stdout, u64::from(count));
    assert_eq!(lab.exit(attempt(2, count + 1), 1), ["2 requeued"]);
    lab.pass(Duration::from_secs(1));
    assert_eq!(lab.exit(attempt(2, count + 2), 1), ["2 failed"]);
}
