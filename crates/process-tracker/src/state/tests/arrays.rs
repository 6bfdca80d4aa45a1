//! Arrays, and jobs that come after others.

use super::*;

fn cancel_array(lab: &mut Lab, last: u64) -> Vec<String> {
    lab.apply(Input::CancelArray {
        caller: Caller::admin(),
        ids: JobId::FIRST..=last.try_into().unwrap(),
    })
}

#[test]
fn an_array_has_one_event_for_its_start_and_one_for_its_end_and_keeps_to_its_cap() {
    let mut lab = Lab::new();
    assert_eq!(
        lab.submit(json!({"array": "7,3-4%2", "env": {"A": "b"}})),
        ["array 2 queued", "keep env"]
    );
    assert_eq!(lab.submit(json!({})), ["5 queued"]);
    lab.run(attempt(2, 1));
    lab.run(attempt(4, 1));
    lab.restart();
    lab.list(&[attempt(2, 1), attempt(4, 1)]);
    assert_eq!(lab.assign(attempt(3, 1), &[]), ["its array is at its cap"]);
    assert_eq!(lab.end(attempt(2, 1), exited(0, None)), ["2 succeeded"]);
    assert_eq!(lab.exit(attempt(3, 1), 1), ["3 failed"]);
    assert_eq!(
        lab.end(attempt(4, 1), exited(0, None)),
        ["4 succeeded", "array 2 completed", "delete env"]
    );
    assert_eq!([2, 3, 4].map(|id| lab.job(id).array.unwrap().index), [7, 3, 4]);
}

#[test]
fn a_large_array_is_cancelled_over_several_commits_even_across_a_restart() {
    let mut lab = Lab::new();
    lab.submit(json!({"array": "1-1200"}));
    lab.run(attempt(2, 1));
    let mut seen = cancel_array(&mut lab, 1201);
    assert_eq!(
        (&*seen[0], &seen[500..]),
        ("2 stopping", &["array 2 updated", "stop 2.1"].map(String::from)[..])
    );
    assert_eq!(lab.assign(attempt(1201, 1), &[]), ["the job is not ready"]);
    lab.restart();
    seen.extend(lab.pass(Duration::ZERO));
    seen.extend(lab.apply(Input::Drain));
    assert_eq!(lab.apply(Input::Drain), NOTHING);

    seen.retain(|event| event.ends_with("cancelled"));
    assert_eq!(seen, Vec::from_iter((3..=1201).map(|id| format!("{id} cancelled"))));
    let last = lab.end(attempt(2, 1), exited(0, Some(StopCause::Ordered)));
    assert_eq!(last[..2], ["2 cancelled", "array 2 completed"]);
}

#[test]
fn a_job_is_ready_once_all_before_it_have_succeeded_and_its_time_in_the_queue_counts_from_then() {
    let mut lab = Lab::new();
    lab.submit(json!({}));
    lab.submit(json!({"array": "1-2"}));
    assert_eq!(lab.submit(json!({"after": [2, 3], "queue_timeout_ms": 1000})), ["5 queued"]);
    assert_eq!(lab.assign(attempt(5, 1), &[]), ["the job is not ready"]);
    assert_eq!(lab.exit(attempt(3, 1), 0), ["3 succeeded"]);
    assert_eq!(lab.pass(Duration::from_secs(5)), NOTHING);
    lab.restart();
    lab.list(&[]);
    assert_eq!(lab.exit(attempt(2, 1), 0), ["2 succeeded"]);
    assert_eq!(lab.exit(attempt(4, 1), 0), ["4 succeeded", "array 3 completed", "5 ready"]);
    assert_eq!(lab.pass(Duration::from_millis(999)), NOTHING);
    assert_eq!(lab.pass(Duration::from_millis(1)), ["5 unschedulable"]);
}

#[test]
fn a_failure_skips_all_that_needs_it_and_releases_what_only_waits_for_an_end() {
    let mut lab = Lab::new();
    lab.submit(json!({"array": "5-6"}));
    lab.submit(json!({"after": [2], "array": "1-2"}));
    lab.submit(json!({"after": [5]}));
    lab.submit(json!({"after_any": [2]}));
    assert_eq!(
        lab.exit(attempt(3, 1), 1),
        ["3 failed", "4 skipped", "5 skipped", "array 4 completed", "6 skipped"]
    );
    assert_eq!(lab.job(5).message.as_deref(), Some("not run, since job 3 (2_6) failed"));
    assert_eq!(lab.job(6).message.as_deref(), Some("not run, since job 5 was skipped"));
    assert_eq!(lab.submit(json!({"after": [2]})), ["8 queued", "8 skipped"]);
    assert_eq!(lab.cancel(2), ["2 cancelled", "array 2 completed", "7 ready"]);
    assert_eq!(lab.submit(json!({"after": [2]})), ["9 queued", "9 skipped"]);
    assert_eq!(lab.submit(json!({"after_any": [2]})), ["10 queued"]);
    assert_eq!(lab.job(10).waits_for, None);
}

#[test]
fn the_jobs_of_a_waiting_array_are_released_even_if_one_has_been_changed_or_cancelled() {
    let mut lab = Lab::new();
    lab.submit(json!({}));
    lab.submit(json!({"after": [2], "array": "1-3"}));
    assert_eq!(lab.cancel(3), ["3 cancelled"]);
    let changes = serde_json::from_value(json!({"priority": 1})).unwrap();
    assert_eq!(
        lab.apply(Input::Update {
            caller: Caller::admin(),
            target: Target::Job(attempt(4, 1).job),
            changes
        }),
        ["4 updated"]
    );
    assert_eq!(lab.exit(attempt(2, 1), 0), ["2 succeeded", "array 3 ready", "4 ready"]);
    [4, 5].into_iter().for_each(|id| lab.run(attempt(id, 1)));
}

#[test]
fn a_predecessor_that_ends_in_the_same_commit_as_the_submit_is_not_waited_for() {
    let mut lab = Lab::new();
    lab.submit(json!({}));
    let cancel = Input::Cancel { caller: Caller::admin(), id: JobId::FIRST };
    lab.tracker.apply(&cancel, &mut lab.lookups, lab.now).unwrap();
    assert_eq!(lab.submit(json!({"after": [2]})), ["2 cancelled", "3 queued", "3 skipped"]);
}

#[test]
fn no_job_comes_after_one_that_does_not_exist_or_that_its_owner_cannot_see() {
    let mut lab = Lab::new();
    assert_eq!(lab.submit(json!({"after": [2]})), ["NotFound"]);
    lab.submit(json!({}));
    let caller = Caller { project: "other".parse().unwrap(), ..Caller::admin() };
    let request = serde_json::from_value(json!({"command": ["true"], "after_any": [2]})).unwrap();
    let submission = Submission::new(caller, request, &[], Uuid::nil()).unwrap();
    assert_eq!(lab.apply(Input::Submit(submission.into())), ["NotFound"]);
}

#[test]
fn a_long_chain_is_skipped_without_a_deep_stack() {
    let mut lab = Lab::new();
    lab.submit(json!({}));
    (2..5002).for_each(|id| drop(lab.submit(json!({"after": [id]}))));
    assert_eq!(lab.cancel(2).last().unwrap(), "5002 skipped");
}

#[test]
fn an_arrays_queue_timeout_ends_only_its_jobs_that_were_never_placed() {
    let mut lab = Lab::new();
    lab.submit(json!({"array": "1-3%1", "queue_timeout_ms": 1000}));
    lab.run(attempt(2, 1));
    assert_eq!(lab.pass(Duration::from_secs(1)), ["3 unschedulable", "4 unschedulable"]);
    assert_eq!(
        lab.job(3).message.as_deref(),
        Some("not placed within 1s: its array runs at most 1 job at once")
    );
}

#[test]
fn a_place_passes_to_an_untouched_heir() {
    let mut lab = Lab::new();
    lab.submit(json!({"array": "1-3%1"}));
    lab.run(attempt(2, 1));
    lab.prefetch(&[3, 4], 4);
    assert_eq!(lab.end(attempt(2, 1), exited(1, None)), ["2 failed", "3 assigned", "start 3.1"]);
}

#[test]
fn a_job_that_names_part_of_an_array_comes_after_that_part_alone() {
    let mut lab = Lab::new();
    lab.submit(json!({"array": "1-3"}));
    lab.submit(json!({"after": [2, 3]}));
    assert_eq!(lab.exit(attempt(4, 1), 1), ["4 failed"]);
    assert_eq!(lab.exit(attempt(3, 1), 0), ["3 succeeded"]);
    assert_eq!(lab.exit(attempt(2, 1), 0), ["2 succeeded", "array 2 completed", "5 ready"]);
    assert_eq!(lab.submit(json!({"after": [2, 3]})), ["6 queued"]);
    assert_eq!(lab.submit(json!({"after": [2, 6]})), ["7 queued", "7 skipped"]);
}

#[test]
fn cancelling_an_array_ends_what_is_left_of_its_lost_jobs() {
    let mut lab = Lab::new();
    lab.submit(json!({"array": "1"}));
    lab.run(attempt(2, 1));
    lab.end(attempt(2, 1), Ending::Lost { message: String::new(), lingering: true });
    assert_eq!(cancel_array(&mut lab, 2), ["stop 2.1"]);
}
