//! Reservations, and what may go before them.

use super::*;

#[test]
fn only_a_job_that_ends_in_time_or_gives_way_goes_before_a_large_one() {
    let mut lab = Lab::default().host("a", &["T4"; 4]);
    let [running, large] = [("1", "60"), ("4", "")].map(|(gpu, terms)| lab.submit(gpu, terms));
    let [endless, ..] = ["", "61", "60", "preemptible"].map(|terms| lab.submit("1", terms));
    assert_eq!(lab.place(), ["2 a [0]", "6 a [1]", "7 a [2]"]);

    let why = lab.ask("lab", endless);
    assert_eq!((why.cause, why.blocked_by), (Cause::Reserved, vec![large]));
    assert_eq!(
        why.reasons[1],
        "What is free on a is kept for job 3, which is ahead of it, and starts in about 1h."
    );
    assert_eq!(why.alternatives, ["--time-limit 54m", "--preemptible"]);

    lab.pass(60);
    _ = [running, JobId::FIRST.plus(4)].map(|id| lab.end(id));
    assert_eq!(lab.place(), ["stop 7"]);
    lab.give_way(JobId::FIRST.plus(5));
    assert_eq!(lab.place(), ["3 a [0, 1, 2, 3]"]);
}

#[test]
fn no_time_limit_is_short_enough_while_the_large_jobs_start_is_unknown() {
    let mut lab = Lab::default().host("a", &["T4"; 3]);
    _ = [("1", "600"), ("1", ""), ("3", ""), ("1", "1")].map(|(gpu, terms)| lab.submit(gpu, terms));
    assert_eq!(lab.place(), ["2 a [0]", "3 a [1]"]);
}

#[test]
fn what_a_reservation_does_not_need_is_open_to_all() {
    let mut lab = Lab::default().host("a", &["T4"; 4]).host("b", &["T4"]);
    _ = ["3", "2", "1", "1"].map(|gpu| lab.submit(gpu, ""));
    assert_eq!(lab.place(), ["2 a [0, 1, 2]", "4 a [3]", "5 b [0]"]);
}

#[test]
fn a_large_job_keeps_its_turn_once_it_gathers_cards_even_against_a_lighter_user() {
    let mut lab = Lab::default().host("a", &["T4"; 4]);
    let past = json!({"day": "1969-12-31", "project": "lab", "user": "bob", "gpu_hours": 150});
    lab.view.fair_share.load_history(&[serde_json::from_value(past).unwrap()], NOW);
    let stream = [(); 12].map(|()| lab.submit("1", ""));
    lab.place();
    lab.submit("4", "lab/bob");
    for id in &stream[..3] {
        lab.end(*id);
        assert_eq!(lab.place(), NOTHING);
    }
    lab.end(stream[3]);
    assert_eq!(lab.place(), ["14 a [0, 1, 2, 3]"]);
}

#[test]
fn a_kept_turn_gives_way_to_a_higher_priority_of_the_same_user() {
    let mut lab = Lab::default().host("a", &["T4"; 2]);
    _ = ["1", "2"].map(|gpu| lab.submit(gpu, ""));
    lab.place();
    lab.queue_as(json!({"gpu": "1"}), |job| job.priority = 200);
    assert_eq!(lab.place(), ["4 a [1]"]);
}

#[test]
fn a_job_of_many_cores_does_not_starve_either() {
    let mut lab = Lab::default().host("a", &[]);
    let [first, second, ..] = [4, 4, 8, 4].map(|cpu| lab.queue(json!({"cpu": cpu})));
    lab.place();
    lab.end(first);
    assert_eq!(lab.place(), NOTHING);
    lab.end(second);
    assert_eq!(lab.place(), ["4 a []"]);
}

#[test]
fn nothing_is_kept_for_a_job_that_an_outsider_keeps_off_the_host() {
    let mut lab = Lab::default().host("a", &["T4"; 2]);
    lab.set_outsiders("a", &[0]);
    _ = ["2", "1"].map(|gpu| lab.submit(gpu, ""));
    assert_eq!(lab.place(), ["3 a [1]"]);
}

#[test]
fn a_second_large_job_is_reserved_the_host_after_the_first() {
    let mut lab = Lab::default().host("a", &["T4"; 8]);
    let jobs = [("6", "60"), ("4", "60"), ("8", ""), ("1", ""), ("1", "121"), ("1", "120")];
    _ = jobs.map(|(gpu, terms)| lab.submit(gpu, terms));
    assert_eq!(lab.place(), ["2 a [0, 1, 2, 3, 4, 5]", "7 a [6]"]);
}

#[test]
fn a_kept_turn_outlasts_a_higher_projects_job_but_does_not_hold_it_up() {
    let mut lab = Lab::default().host("a", &["T4"; 2]);
    let past = json!({"day": "1969-12-31", "project": "lab", "user": "bob", "gpu_hours": 900});
    lab.view.fair_share.load_history(&[serde_json::from_value(past).unwrap()], NOW);
    _ = [("1", ""), ("2", "lab/bob")].map(|(gpu, terms)| lab.submit(gpu, terms));
    lab.place();
    let [urgent, _] = ["other/cy", ""].map(|terms| lab.submit("1", terms));
    assert_eq!(lab.place(), NOTHING);
    lab.set_policy("other", json!({"priority": 1}));
    assert_eq!(lab.place(), ["4 a [1]"]);
    lab.end(urgent);
    assert_eq!(lab.place(), NOTHING);
}
