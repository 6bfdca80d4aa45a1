//! Quotas, owners and bookings, and the preemptible jobs that borrow from them.

use super::*;

#[test]
fn a_project_stays_within_its_quota_and_borrows_beyond_it() {
    let mut lab = Lab::default().host("a", &["T4"; 4]);
    lab.set_policy("lab", json!({"quota": 1}));
    let jobs = [("2", ""), ("0.5", "30"), ("0.5", "30"), ("1", ""), ("2", "preemptible")];
    let [never, .., over, _] = jobs.map(|(gpu, terms)| lab.submit(gpu, terms));
    assert_eq!(lab.place(), ["3 a [0]", "4 a [0]", "6 a [1, 2]"]);

    assert!(lab.why(never).contains("Project lab has a quota of 1 card, so it cannot start."));
    let why = lab.ask("lab", over);
    assert_eq!((why.cause, why.estimated_start), (Cause::Quota, Some(NOW + MINUTE * 30)));
    assert_eq!(
        why.reasons[1..3],
        [
            "Project lab has a quota of 1 card, and has 1 in use.",
            "Jobs 3 and 4 hold that quota, for at most 30m more.",
        ]
    );
}

#[test]
fn small_jobs_do_not_keep_a_large_one_from_its_projects_quota() {
    let mut lab = Lab::default().host("a", &["T4"; 4]);
    lab.set_policy("lab", json!({"quota": 2}));
    let jobs = [("1", "30"), ("2", ""), ("1", ""), ("1", "other/bob")];
    let [first, _, small, _] = jobs.map(|(gpu, terms)| lab.submit(gpu, terms));
    assert_eq!(lab.place(), ["2 a [0]", "5 a [1]"]);
    assert!(lab.why(small).contains("What is left of its quota is kept for job 3"));
    lab.end(first);
    assert_eq!(lab.place(), ["3 a [0, 2]"]);
}

#[test]
fn an_owner_takes_back_a_lent_card() {
    let mut lab = Lab::default().host("a", &["T4", "T4"]);
    lab.change(0, |card| card.project_id = Some("lab".parse::<ProjectName>().unwrap().uuid()));
    lab.submit("1", "other/bob preemptible");
    assert_eq!(lab.place(), ["2 a [1]"]);
    lab.pass(5);
    let borrower = lab.submit("1", "other/bob preemptible");
    assert_eq!(lab.place(), ["3 a [0]"]);
    lab.pass(5);

    let owner = lab.submit("1", "");
    assert_eq!(lab.place(), ["stop 3"]);
    assert_eq!(lab.place(), NOTHING);
    let why = lab.ask("lab", owner);
    assert_eq!((why.cause, why.estimated_start), (Cause::Preempting, Some(lab.now)));
    lab.give_way(borrower);
    assert_eq!(lab.place(), ["4 a [0]"]);
}

#[test]
fn as_little_work_is_stopped_as_will_do() {
    let stopped = |wanted: &str, running: &[(&str, u32)]| {
        let mut lab = Lab::default().host("a", &["T4"; 4]);
        for (gpu, minutes) in running {
            lab.submit(gpu, "preemptible");
            lab.place();
            lab.pass(*minutes);
        }
        lab.submit(wanted, "");
        lab.place()
    };
    assert_eq!(stopped("2", &[("1", 10), ("1", 10), ("1", 10)]), ["stop 4"]);
    assert_eq!(stopped("1", &[("1", 1), ("3", 10)]), ["stop 2"]);
    assert_eq!(stopped("1", &[("1", 100), ("3", 10)]), ["stop 3"]);
    assert_eq!(stopped("2", &[("1", 0), ("1", 2), ("2", 10)]), ["stop 4"]);
    assert_eq!(stopped("5", &[("4", 10)]), NOTHING);
}

#[test]
fn two_claimants_do_not_count_on_one_card_and_a_job_over_its_quota_stops_nobody() {
    let mut lab = Lab::default().host("a", &["T4"; 3]);
    lab.set_policy("lab", json!({"quota": 2}));
    _ = [(); 3].map(|()| lab.submit("1", "other/bob preemptible"));
    lab.place();
    _ = [(); 3].map(|()| lab.submit("1", ""));
    assert_eq!(lab.place(), ["stop 4", "stop 3"]);
    assert_eq!(lab.place(), NOTHING);
}

#[test]
fn a_booked_card_takes_others_only_if_they_end_in_time_or_give_way() {
    let mut lab = Lab::default().host("a", &["T4"; 3]);
    lab.book("course", &[0, 1, 2], 60, 120);
    let [endless, _, short, borrower] =
        ["", "61", "60", "preemptible"].map(|it| lab.submit("1", it));
    assert_eq!(lab.place(), ["4 a [0]", "5 a [1]"]);
    let why = lab.ask("lab", endless);
    assert_eq!((why.cause, why.estimated_start), (Cause::Booked, Some(NOW + MINUTE * 120)));
    assert_eq!(
        why.reasons[1],
        "Another project's booking has 3 cards on a from 1h on, and it has no time limit to end it before then."
    );

    lab.pass(60);
    lab.end(short);
    let class = lab.submit("3", "course/cy");
    assert_eq!(lab.place(), ["stop 5"]);
    lab.give_way(borrower);
    assert_eq!(lab.place(), ["6 a [0, 1, 2]"]);
    lab.end(class);
    lab.pass(60);
    assert_eq!(lab.place(), ["2 a [0]", "3 a [1]", "5 a [2]"]);
}

#[test]
fn a_job_uses_its_own_booking_before_the_open_cards() {
    let mut lab = Lab::default().host("a", &["T4"; 2]);
    lab.book("lab", &[1], 0, 60);
    lab.pass(1);
    lab.submit("1", "");
    assert_eq!(lab.place(), ["2 a [1]"]);
}

#[test]
fn a_job_keeps_its_place_while_a_short_one_has_its_quota() {
    let mut lab = Lab::default().host("a", &["T4"; 2]);
    lab.set_policy("lab", json!({"quota": 1}));
    lab.queue_as(json!({"cpu": 4}), |job| set_terms(job, "20"));
    lab.queue(json!({"gpu": 1, "cpu": 8}));
    lab.submit("1", "10");
    assert_eq!(lab.place(), ["2 a []", "4 a [0]"]);
    lab.queue(json!({"cpu": 1}));
    assert_eq!(lab.place(), NOTHING);
}

#[test]
fn a_job_that_a_booking_keeps_off_every_host_claims_no_quota() {
    let mut lab = Lab::default().host("a", &["T4"; 3]).host("b", &["T4"; 2]);
    lab.set_policy("lab", json!({"quota": 3}));
    lab.book("course", &[0], 0, 600);
    _ = ["1", "3", "1"].map(|gpu| lab.submit(gpu, ""));
    assert_eq!(lab.place().len(), 2);
}
