//! One job from its submit to its completion, on hosts that come and go.

use accelbus_protocol::limits::UNFINISHED_BYTES_PER_USER;

use super::*;

#[test]
fn a_repeated_submit_makes_one_job_and_a_changed_one_conflicts() {
    let mut lab = Lab::new();
    assert_eq!(lab.submit(json!({"request_id": "a"})), ["2 queued"]);
    assert_eq!(lab.submit(json!({"request_id": "a"})), NOTHING);
    assert_eq!(
        lab.submit(json!({"request_id": "a", "name": "b"})),
        [format!("{:?}", ErrorCode::Conflict)]
    );
    assert_eq!(lab.submit(json!({})), ["3 queued"]);
}

#[test]
fn an_environment_is_kept_once_and_goes_with_its_last_job() {
    let mut lab = Lab::new();
    assert_eq!(lab.submit(json!({"env": {"TOKEN": "x"}})), ["2 queued", "keep env"]);
    assert_eq!(lab.submit(json!({"env": {"TOKEN": "x"}})), ["3 queued"]);
    lab.restart();
    assert_eq!(lab.cancel(2), ["2 cancelled"]);
    assert_eq!(lab.cancel(3), ["3 cancelled", "delete env"]);
}

#[test]
fn a_stale_assignment_is_refused_and_harms_nothing() {
    let mut lab = Lab::with_a_running_job();
    let bad_cards = ["the cards are held, gone or not what the job asked for"];
    assert_eq!(lab.assign(attempt(2, 1), &[1]), ["the attempt is not queued"]);
    lab.queue("1");
    for cards in [&[0][..], &[7], &[], &[1, 1]] {
        assert_eq!(lab.assign(attempt(3, 1), cards), bad_cards);
    }
    assert_eq!(lab.assign(attempt(3, 2), &[1]), ["the attempt is not queued"]);
    lab.queue("A100");
    assert_eq!(lab.assign(attempt(4, 1), &[1]), bad_cards);
    lab.submit(json!({"resources": {"cpu": 4.5}}));
    assert_eq!(lab.assign(attempt(5, 1), &[]), ["the host is full"]);
    lab.submit(json!({"resources": {"hosts": ["gpu-2"]}}));
    assert_eq!(lab.assign(attempt(6, 1), &[]), ["the job may not use the host"]);
    assert_eq!(lab.assign(attempt(3, 1), &[1]), ["3 assigned", "start 3.1"]);
}

#[test]
fn the_ledger_survives_a_restart() {
    let mut lab = Lab::with_a_running_job();
    lab.queue("1");
    lab.restart();
    assert_eq!(lab.assign(attempt(3, 1), &[1]), ["the host takes no work"]);
    assert_eq!(lab.pass(Duration::from_secs(1)), ["offline", "list"]);
    assert_eq!(lab.list(&[attempt(2, 1)]), ["online"]);
    assert_eq!(lab.assign(attempt(3, 1), &[0]).len(), 1);
    assert_eq!(lab.assign(attempt(3, 1), &[1]), ["3 assigned", "start 3.1"]);
}

#[test]
fn a_repeated_result_completes_the_job_once() {
    let mut lab = Lab::with_a_running_job();
    assert_eq!(lab.end(attempt(2, 1), exited(3, None)), ["2 failed"]);
    assert_eq!(lab.end(attempt(2, 1), exited(3, None)), NOTHING);
}

#[test]
fn a_repeated_cancel_stops_the_job_once_and_its_card_is_held_until_it_is_gone() {
    let mut lab = Lab::with_a_running_job();
    lab.queue("1");
    assert_eq!(lab.cancel(2), ["2 stopping", "stop 2.1"]);
    assert_eq!(lab.cancel(2), NOTHING);
    assert_eq!(lab.assign(attempt(3, 1), &[0]).len(), 1);
    assert_eq!(lab.list(&[attempt(2, 1)]), ["stop 2.1"]);
    assert_eq!(lab.end(attempt(2, 1), exited(0, Some(StopCause::Ordered))), ["2 cancelled"]);
    assert_eq!(lab.assign(attempt(3, 1), &[0]), ["3 assigned", "start 3.1"]);
}

#[test]
fn another_projects_member_cannot_cancel() {
    let mut lab = Lab::with_a_running_job();
    let caller = Caller { project: "other".parse().unwrap(), ..Caller::admin() };
    assert_eq!(lab.apply(Input::Cancel { caller, id: JobId::FIRST }), NOTHING);
}

#[test]
fn a_lost_order_is_sent_again_but_a_running_job_is_never_started_again() {
    let mut lab = Lab::with_a_running_job();
    lab.queue("1");
    lab.assign(attempt(3, 1), &[1]);
    assert_eq!(lab.list(&[attempt(9, 1)]), ["account 2.1", "stop 9.1", "start 3.1"]);
    assert_eq!(lab.end(attempt(2, 1), Ending::Absent), ["2 lost"]);
}

#[test]
fn an_agent_of_another_lineage_waits_and_then_starts_nothing_old() {
    let mut lab = Lab::new();
    lab.queue("1");
    lab.assign(attempt(2, 1), &[0]);
    let first_token = lab.token;
    assert_eq!(lab.claim("clone"), ["Busy"]);
    assert_eq!(lab.pass(HOST_TIMEOUT), ["offline", "2 unreachable"]);
    assert_eq!(lab.claim("clone"), NOTHING);
    assert_eq!(lab.list(&[]), ["online", "2 reachable", "account 2.1"]);
    assert_eq!(lab.report(|report| report.token = first_token), ["Conflict"]);
}

#[test]
fn a_silent_hosts_job_keeps_its_card_until_the_agent_has_stopped_it() {
    let mut lab = Lab::with_a_running_job();
    lab.queue("1");
    assert_eq!(lab.pass(HOST_TIMEOUT - Duration::from_secs(1)), NOTHING);
    assert_eq!(lab.pass(Duration::from_secs(1)), ["offline", "2 unreachable"]);
    assert_eq!(lab.pass(Duration::from_secs(3569)), NOTHING);
    assert_eq!(lab.pass(Duration::from_secs(1)), ["withholding 2", "2 lost"]);

    assert_eq!(lab.list(&[attempt(2, 1)]), ["withholding 2", "stop 2.1"]);
    assert_eq!(lab.assign(attempt(3, 1), &[0]).len(), 1);
    assert_eq!(lab.end(attempt(2, 1), exited(0, Some(StopCause::Ordered))), ["online"]);
    assert_eq!(lab.assign(attempt(3, 1), &[0]), ["3 assigned", "start 3.1"]);
}

#[test]
fn the_trackers_own_outage_is_no_hosts_silence() {
    let mut lab = Lab::with_a_running_job();
    lab.now += Duration::from_secs(7200);
    assert_eq!(lab.pass(Duration::ZERO), NOTHING);
}

#[test]
fn an_agent_of_another_lineage_frees_no_card_of_a_job_that_was_lost_before_it_came() {
    let mut lab = Lab::with_a_running_job();
    lab.pass(HOST_TIMEOUT);
    assert_eq!(lab.pass(Duration::from_secs(3570)), ["withholding 2", "2 lost"]);
    assert_eq!(lab.claim("from another folder"), NOTHING);

    assert_eq!(lab.list(&[]), ["withholding 2"]);
    assert_eq!(lab.end(attempt(2, 1), Ending::Absent), NOTHING);
    assert_eq!(lab.cancel(2), ["stop 2.1"]);
    assert_eq!(lab.end(attempt(2, 1), Ending::Absent), ["online"]);
}

#[test]
fn the_processes_of_a_job_whose_keeper_died_are_spared_until_it_is_cancelled() {
    let mut lab = Lab::with_a_running_job();
    let lost = |lingering| Ending::Lost { message: "its keeper died".into(), lingering };
    assert_eq!(lab.end(attempt(2, 1), lost(true)), ["withholding 2", "2 lost"]);
    assert_eq!(lab.end(attempt(2, 1), lost(true)), NOTHING);
    assert_eq!(lab.list(&[attempt(2, 1)]), NOTHING);
    assert_eq!(lab.cancel(2), ["stop 2.1"]);
    assert_eq!(lab.end(attempt(2, 1), lost(false)), ["online"]);
}

#[test]
fn a_hosts_fault_requeues_a_job_three_times_at_most() {
    let mut lab = Lab::new();
    lab.queue("1");
    for (number, result) in
        [(1, "2 requeued"), (2, "2 requeued"), (3, "2 requeued"), (4, "2 failed")]
    {
        assert_eq!(
            lab.assign(attempt(2, number), &[0]),
            ["2 assigned".into(), format!("start 2.{number}")]
        );
        assert_eq!(lab.end(attempt(2, number), Ending::bad_host("disk full")), [result]);
    }
}

#[test]
fn a_sick_host_gets_no_work_until_it_is_well() {
    let mut lab = Lab::new();
    lab.queue("1");
    assert_eq!(lab.report(|report| report.sick = Some("disk full".into())), ["sick"]);
    assert_eq!(lab.assign(attempt(2, 1), &[0]), ["the host takes no work"]);
    assert_eq!(lab.report(|_| {}), ["online"]);
    assert_eq!(lab.assign(attempt(2, 1), &[0]), ["2 assigned", "start 2.1"]);
}

#[test]
fn a_queue_timeout_ends_only_a_job_that_is_still_queued() {
    let mut lab = Lab::new();
    lab.submit(json!({"queue_timeout_ms": 1000}));
    lab.submit(json!({"queue_timeout_ms": 1000}));
    lab.assign(attempt(2, 1), &[]);
    assert_eq!(lab.pass(Duration::from_millis(999)), NOTHING);
    assert_eq!(lab.pass(Duration::from_millis(1)), ["3 unschedulable"]);
}

#[test]
fn an_assignment_is_checked_for_owner_retirement_and_cordon() {
    let mut lab = Lab::new();
    lab.queue("1");
    let bad_cards = ["the cards are held, gone or not what the job asked for"];
    for closed in [
        Accelerator { project_id: Some(Uuid::max()), ..card(0) },
        Accelerator { user_id: Some(Uuid::max()), ..card(0) },
        Accelerator { retiring: true, ..card(0) },
        Accelerator { discovered: false, ..card(0) },
    ] {
        lab.hear(put(closed));
        assert_eq!(lab.assign(attempt(2, 1), &[0]), bad_cards);
    }
    let open = lab.tracker.fleet.host(&host()).unwrap().clone();
    lab.hear(Change::Put(Item::Host(hardware::Host { cordoned: true, ..open })));
    assert_eq!(lab.assign(attempt(2, 1), &[1]), ["the host takes no work"]);
}

#[test]
fn a_job_is_told_once_that_its_card_is_missing() {
    let mut lab = Lab::with_a_running_job();
    let missing = |index| put(Accelerator { status: AcceleratorStatus::Missing, ..card(index) });
    assert_eq!(lab.hear(missing(1)), NOTHING);
    assert_eq!(lab.hear(missing(0)), ["2 degraded", "job 2: its T4 (GPU-0) has gone missing"]);
    assert_eq!(lab.hear(missing(0)), NOTHING);
}

#[test]
fn a_removed_hosts_jobs_are_lost_but_not_those_of_a_host_that_a_snapshot_merely_lacks() {
    let mut lab = Lab::with_a_running_job();
    assert_eq!(lab.apply(Input::Inventory { records: Vec::new(), whole: true }), NOTHING);
    assert_eq!(lab.hear(Change::Deleted(Key::Host(host()))), ["2 lost", "offline", "stop 2.1"]);
}

#[test]
fn a_job_that_names_its_hosts_is_not_bound_to_where_it_was_submitted() {
    let mut lab = Lab::new();
    lab.submit(json!({"submit_host": "gpu-1", "resources": {"hosts": ["gpu-2"]}}));
    assert_eq!(lab.job(2).stays_on, None);
}

#[test]
fn a_place_passes_to_the_first_heir_that_still_waits() {
    let mut lab = Lab::with_a_running_job();
    (0..2).for_each(|_| lab.queue("1"));
    lab.prefetch(&[3, 4], 4);
    lab.cancel(3);
    assert_eq!(lab.end(attempt(2, 1), exited(0, None)), ["2 succeeded", "4 assigned", "start 4.1"]);
}

#[test]
fn no_heir_passes_a_job_that_the_mapper_had_not_heard_of_or_takes_another_kinds_place() {
    for case in ["submitted before", "submitted after", "another kind"] {
        let mut lab = Lab::with_a_running_job();
        lab.queue(if case == "another kind" { "T4" } else { "1" });
        (case == "submitted before").then(|| lab.queue("2"));
        lab.prefetch(&[3], 3);
        (case == "submitted after").then(|| lab.queue("2"));
        assert_eq!(lab.end(attempt(2, 1), exited(0, None)), ["2 succeeded"], "{case}");
    }
}

#[test]
fn a_stranger_on_the_same_running_machine_cannot_free_the_cards_of_a_job_that_it_does_not_know() {
    let mut lab = Lab::with_a_running_job();
    lab.pass(HOST_TIMEOUT);
    lab.claim("from another folder");
    assert_eq!(lab.list(&[]), ["online", "2 reachable", "account 2.1"]);
    assert_eq!(lab.end(attempt(2, 1), Ending::Absent), ["withholding 2", "2 lost"]);
    assert_eq!(lab.end(attempt(2, 1), Ending::Absent), NOTHING);
    assert_eq!(lab.list(&[]), NOTHING);
    assert_eq!(lab.cancel(2), ["stop 2.1"]);
    assert_eq!(lab.end(attempt(2, 1), Ending::Absent), ["online"]);
}

#[test]
fn a_cancelled_job_is_never_requeued() {
    let mut lab = Lab::new();
    lab.queue("1");
    lab.assign(attempt(2, 1), &[0]);
    lab.cancel(2);
    lab.pass(HOST_TIMEOUT);
    lab.claim("after a reboot");
    assert_eq!(lab.end(attempt(2, 1), Ending::bad_host(String::new())), ["2 cancelled", "list"]);
}

#[test]
fn no_part_of_a_card_is_given_out_while_a_job_holds_what_it_was_before() {
    let mut lab = Lab::with_a_running_job();
    let in_the_slot = |index, status| {
        let device = Device { pci_address: Some("0000:01:00.0".into()), ..card(index).device };
        put(Accelerator { device, status, ..card(index) })
    };
    lab.hear(in_the_slot(0, AcceleratorStatus::Missing));
    lab.hear(in_the_slot(1, AcceleratorStatus::Available));
    lab.queue("1");
    assert_eq!(lab.assign(attempt(3, 1), &[1]).len(), 1);
    lab.end(attempt(2, 1), exited(0, None));
    assert_eq!(lab.assign(attempt(3, 1), &[1]), ["3 assigned", "start 3.1"]);
}

#[test]
fn large_jobs_and_arrays_use_up_their_users_room_until_they_end() {
    let mut lab = Lab::new();
    let half = |lab: &mut Lab, user: &str, array: Option<&str>| {
        let caller = Caller { user: user.parse().unwrap(), ..Caller::admin() };
        let request = serde_json::from_value(json!({"command": ["true"], "array": array})).unwrap();
        let mut submission = Submission::new(caller, request, &[], Uuid::new_v4()).unwrap();
        submission.job.spec.counted_bytes = UNFINISHED_BYTES_PER_USER / 2;
        lab.apply(Input::Submit(Box::new(submission)))
    };
    let busy = [format!("{:?}", ErrorCode::Busy)];
    assert_eq!(half(&mut lab, "admin", Some("1-2")), ["array 2 queued"]);
    assert_eq!(half(&mut lab, "admin", None), ["4 queued"]);
    lab.restart();

    assert_eq!(half(&mut lab, "admin", None), busy);
    let (target, changes) = (
        Target::Job(3.try_into().unwrap()),
        serde_json::from_value(json!({"priority": 1})).unwrap(),
    );
    assert_eq!(lab.apply(Input::Update { caller: Caller::admin(), target, changes }), busy);
    assert_eq!(lab.submit(json!({})), ["5 queued"]);
    assert_eq!(half(&mut lab, "bob", None), ["6 queued"]);

    assert_eq!(lab.cancel(2), ["2 cancelled"]);
    assert_eq!(half(&mut lab, "admin", None), busy);
    assert_eq!(lab.cancel(3), ["3 cancelled", "array 2 completed"]);
    assert_eq!(half(&mut lab, "admin", None), ["7 queued"]);
    assert_eq!(half(&mut lab, "admin", None), busy);
    assert_eq!(lab.cancel(4), ["4 cancelled"]);
    assert_eq!(half(&mut lab, "admin", None), ["8 queued"]);
}
