//! The tracker's own checks of shares, quotas, bookings and outsiders; preemption; flags; GPU time.

use accelbus_protocol::{
    api::{
        agent::Activity,
        tracker::{Outsider, Preemption},
    },
    booking::{Booked, CardBooking},
    job::EndCause,
    people::Project,
};

use super::*;
use crate::usage::UsageTotals;

const HELD: &str = "the cards are held, gone or not what the job asked for";
const NOTICE: &str = "job 2: preempted, since its place is needed; it will be queued again";

impl Lab {
    fn set_policy(&mut self, policy: Value) {
        let (name, policy) = (ProjectName::admin(), serde_json::from_value(policy).unwrap());
        let project =
            Project { uuid: name.uuid(), name, description: None, policy, created_at: self.now };
        self.hear(Change::Put(Item::Project(project)));
    }

    fn start_on(&mut self, id: AttemptId, card: u128) {
        assert_eq!(self.assign(id, &[card])[0], format!("{} assigned", id.job));
        let progress = Progress { started_at: Some(self.now), ..Progress::new(id) };
        self.report(|report| report.attempts.push(progress));
    }

    fn preempt(&mut self, attempt: AttemptId, claimant: u64) -> Vec<String> {
        let preemptions = vec![Preemption { attempt, claimant: claimant.try_into().unwrap() }];
        self.apply(Input::Assign(Assignments { preemptions, ..Default::default() }))
    }

    /// Job 2 borrows card 0, and job 3 is queued.
    fn with_a_borrower() -> Self {
        let mut lab = Self::new();
        lab.submit(json!({"resources": {"gpu": 1}, "preemptible": true}));
        lab.queue("1");
        lab.start_on(attempt(2, 1), 0);
        lab
    }

    fn watch(&mut self, idle_ms: Option<u64>, mib: u64) -> Vec<String> {
        let activity =
            Activity { id: attempt(2, 1), idle_ms, memory: Mebibytes(mib), unattended_ms: None };
        self.report(|report| report.watch.attempts.push(activity))
    }
}

#[test]
fn a_card_takes_parts_until_it_is_full_even_after_a_restart() {
    let mut lab = Lab::new();
    lab.submit(json!({"resources": {"gpu_slice_gb": 7.5}}));
    _ = ["0.5", "0.001", "1"].map(|gpu| lab.queue(gpu));
    _ = [2, 3].map(|job| lab.start_on(attempt(job, 1), 0));
    lab.restart();
    lab.list(&[attempt(2, 1), attempt(3, 1)]);
    assert_eq!([4, 5].map(|job| lab.assign(attempt(job, 1), &[0])), [[HELD], [HELD]]);
    assert_eq!(lab.job(3).accelerators[0].memory_mib, Some(Mebibytes(7680)));

    lab.end(attempt(2, 1), exited(0, None));
    assert_eq!(lab.assign(attempt(5, 1), &[0]), [HELD]);
    assert_eq!(lab.assign(attempt(4, 1), &[0]), ["4 assigned", "start 4.1"]);
}

#[test]
fn an_assignment_beyond_the_quota_is_refused_unless_the_job_is_preemptible() {
    let mut lab = Lab::with_a_running_job();
    lab.set_policy(json!({"quota": 1}));
    lab.queue("0.1");
    lab.submit(json!({"resources": {"gpu": 1}, "preemptible": true}));
    assert_eq!(lab.assign(attempt(3, 1), &[1]), ["its project or its user is at a quota"]);
    assert_eq!(lab.assign(attempt(4, 1), &[1]), ["4 assigned", "start 4.1"]);
}

#[test]
fn an_assignment_of_a_booked_card_or_of_one_with_an_outsider_is_refused() {
    let mut lab = Lab::new();
    let hour = Duration::from_secs(3600);
    let booked = Booked {
        accelerators: vec![card(0).uuid],
        starts_at: lab.now + hour,
        ends_at: lab.now + 2 * hour,
    };
    let (name, project) = ("class".parse().unwrap(), "course".parse().unwrap());
    lab.hear(Change::Put(Item::CardBooking(CardBooking {
        name,
        description: None,
        project,
        user: None,
        booked,
    })));
    let outsider =
        Outsider { device_uuid: "GPU-1".into(), pid: 7, account: None, program: "python".into() };
    lab.report(|report| {
        (report.holding, report.watch.outsiders) = (Some(Vec::new()), vec![outsider])
    });
    lab.submit(json!({"resources": {"gpu": 1}, "time_limit_ms": 3_595_000}));
    lab.submit(json!({"resources": {"gpu": 1}, "time_limit_ms": 3_590_000}));

    assert_eq!([0, 1].map(|card| lab.assign(attempt(2, 1), &[card])), [[HELD], [HELD]]);
    assert_eq!(lab.assign(attempt(3, 1), &[0]), ["3 assigned", "start 3.1"]);
}

#[test]
fn a_project_sets_the_default_time_limit_and_the_longest() {
    let mut lab = Lab::new();
    lab.set_policy(json!({"longest_time_limit_ms": 2000}));
    lab.submit(json!({}));
    lab.set_policy(json!({"longest_time_limit_ms": 2000, "default_time_limit_ms": 1000}));
    lab.submit(json!({}));
    assert_eq!([2, 3].map(|id| lab.job(id).time_limit_ms), [Some(2000), Some(1000)]);
    assert_eq!(lab.submit(json!({"time_limit_ms": 2001})), ["Invalid"]);
}

#[test]
fn a_preempted_job_is_told_and_queued_again_however_often_at_no_cost_in_retries() {
    let mut lab = Lab::with_a_borrower();
    assert_eq!(lab.preempt(attempt(2, 1), 3), ["2 stopping", NOTICE, "stop 2.1"]);
    assert_eq!(lab.preempt(attempt(2, 1), 3), NOTHING);
    for number in 1..=30 {
        assert_eq!(
            lab.end(attempt(2, number), exited(0, Some(StopCause::Ordered))),
            ["2 requeued"]
        );
        lab.start_on(attempt(2, number + 1), 0);
        lab.preempt(attempt(2, number + 1), 3);
    }
    let job = lab.job(2);
    assert_eq!((job.preemptions, job.earlier_attempts.len()), (30, 20));
    assert_eq!(job.earlier_attempts[0].end_cause, EndCause::Preempted);
}

#[test]
fn a_job_that_is_giving_way_keeps_its_own_end_and_a_cancel_is_final() {
    for (is_cancelled, ending, expected) in [
        (false, exited(0, None), "2 succeeded"),
        (true, exited(0, Some(StopCause::Ordered)), "2 cancelled"),
    ] {
        let mut lab = Lab::with_a_borrower();
        lab.preempt(attempt(2, 1), 3);
        is_cancelled.then(|| lab.cancel(2));
        assert_eq!(lab.end(attempt(2, 1), ending), [expected]);
    }
}

#[test]
fn only_a_preemptible_job_gives_way_and_only_to_one_that_still_waits() {
    let refused = ["the attempt need not give way"];
    let mut lab = Lab::with_a_running_job();
    lab.queue("1");
    assert_eq!(lab.preempt(attempt(2, 1), 3), refused);
    let mut lab = Lab::with_a_borrower();
    lab.cancel(3);
    assert_eq!(lab.preempt(attempt(2, 1), 3), refused);
}

#[test]
fn an_idle_job_is_flagged_once_and_stopped_only_by_policy() {
    let mut lab = Lab::with_a_running_job();
    assert_eq!(lab.watch(Some(1_799_000), 0), NOTHING);
    assert_eq!(
        lab.watch(Some(1_800_000), 0),
        ["2 idle", "job 2: it has left its cards idle for 30m"]
    );
    assert_eq!(lab.watch(Some(9_000_000), 0), NOTHING);
    assert_eq!(lab.watch(None, 0), ["2 active"]);

    lab.set_policy(json!({"idle_after_ms": 1000, "stop_idle": true}));
    let notice = "job 2: it has left its cards idle for 1s, so its project has it stopped";
    assert_eq!(lab.watch(Some(1000), 0), ["2 idle", "2 stopping", notice, "stop 2.1"]);
    assert_eq!(lab.end(attempt(2, 1), exited(0, Some(StopCause::Ordered))), ["2 cancelled"]);
    assert_eq!(lab.job(2).end_cause, Some(EndCause::Idle));
}

#[test]
fn a_job_is_flagged_once_for_its_cuda_context_and_a_second_half_still_fits() {
    let mut lab = Lab::new();
    _ = ["0.5", "0.5"].map(|gpu| lab.queue(gpu));
    lab.start_on(attempt(2, 1), 0);
    assert_eq!(lab.watch(None, 7680), NOTHING);
    let warning = "job 2: it uses 7681 MB of its card, and its share is 7680 MB";
    assert_eq!(lab.watch(None, 7681), ["2 overrun", warning]);
    assert_eq!(lab.watch(None, 8704), NOTHING);
    assert_eq!(lab.assign(attempt(3, 1), &[0]), ["3 assigned", "start 3.1"]);

    // The card has no room for a larger share, and the job goes on.
    assert_eq!(lab.watch(None, 12_000), NOTHING);
    assert_eq!(lab.job(2).overrun_mib, Some(Mebibytes(12_000)));
}

#[test]
fn a_job_far_over_its_share_gets_a_larger_one_and_no_job_is_placed_in_that_memory() {
    let mut lab = Lab::new();
    _ = ["0.25", "0.5", "0.4"].map(|gpu| lab.queue(gpu));
    lab.start_on(attempt(2, 1), 0);
    let notice = "job 2: it uses 9000 MB of its card, and its share is 3840 MB, so it now holds 0.6 of the card";
    assert_eq!(lab.watch(None, 9000), ["2 overrun", notice]);

    assert_eq!(lab.assign(attempt(3, 1), &[0]), [HELD]);
    assert_eq!(lab.assign(attempt(4, 1), &[0]), ["4 assigned", "start 4.1"]);
}

#[test]
fn a_grown_share_is_charged_only_from_its_growth() {
    let (mut lab, mut time) = (Lab::new(), UsageTotals::default());
    lab.now = "2027-03-01T00:00Z".parse().unwrap();
    lab.queue("0.25");
    lab.start_on(attempt(2, 1), 0);
    lab.now = "2027-03-01T08:00Z".parse().unwrap();
    lab.watch(None, 15_000);

    time.charge(&lab.stored[&JobId::FIRST], "2027-03-01T12:00Z".parse().unwrap(), None);

    assert_eq!(time.rows(&[])[0].gpu_hours, 8.0 * 0.25 + 4.0);
}

#[test]
fn gpu_time_counts_by_share_and_is_split_at_midnight() {
    let (mut lab, mut time) = (Lab::new(), UsageTotals::default());
    lab.now = "2027-03-01T22:00Z".parse().unwrap();
    lab.queue("0.25");
    lab.start_on(attempt(2, 1), 0);
    time.charge(&lab.stored[&JobId::FIRST], "2027-03-03T06:00Z".parse().unwrap(), None);
    let days: Vec<_> = time
        .rows(&[])
        .iter()
        .map(|row| format!("{} {}", row.key.day.unwrap(), row.gpu_hours))
        .collect();
    assert_eq!(days, ["2027-03-01 0.5", "2027-03-02 6", "2027-03-03 1.5"]);
}
