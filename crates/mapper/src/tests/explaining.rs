//! What `why` says.

use super::*;

#[test]
fn a_job_that_never_fits_says_what_is_lacking_and_holds_up_nobody() {
    for (resources, cause) in [
        (
            json!({"gpu": "96GB"}),
            "no host has a card with 96 GB; the largest card is the A100 on b (80 GB), and there is also T4. Ask for less, or add a host",
        ),
        (
            json!({"gpu": "T4:3"}),
            "no host has 3 x T4; the most is 2 on a, and the largest card is the A100 on b (80 GB), and there is also T4. Ask for less, or add a host",
        ),
        (json!({"cpu": 9}), "no host has 9 cores; the most is 8 cores on a. Ask for less"),
        (
            json!({"gpu": "A100", "memory_gb": 64}),
            "no host has 64 GB of RAM beside 1 x A100; the most is 32 GB on b. Ask for less",
        ),
        (json!({"hosts": ["c"]}), "there is no host named c, only a and b"),
    ] {
        let mut lab = Lab::default().host("a", &["T4", "T4"]).host("b", &["A100-80GB"]);
        let job = lab.queue(resources);
        lab.queue(json!({"gpu": "T4"}));
        assert_eq!(lab.place(), ["3 a [0]"]);
        assert_eq!(lab.ask("lab", job).reasons[1], format!("It cannot start: {cause}."));
    }
}

#[test]
fn a_job_stays_with_its_files_and_says_so() {
    let mut lab = Lab::default().host("a", &["T4"]).host("b", &["T4", "H100"]);
    let on_a = |job: &mut JobOutline| job.stays_on = Some("a".parse().unwrap());
    lab.queue_as(json!({"gpu": "1"}), on_a);
    let behind = lab.queue_as(json!({"gpu": "1"}), on_a);
    let never = lab.queue_as(json!({"gpu": "H100"}), on_a);
    assert_eq!(lab.place(), ["2 a [0]"]);
    assert!(
        lab.why(behind)
            .contains("It stays on a, where it was submitted and its files are. b is free")
    );
    lab.set_online("a", false);
    assert!(lab.why(behind).contains("`accelbus host remove a` lets the job go"));
    assert!(
        lab.why(never).contains(
            "it stays on a, where it was submitted and its files are, and that host cannot"
        )
    );
}

#[test]
fn an_offline_host_gets_no_work() {
    let mut lab = Lab::default().host("a", &["T4"]);
    lab.set_online("a", false);
    let job = lab.queue(json!({"gpu": "1"}));
    assert_eq!(lab.place(), [""; 0]);
    assert_eq!(
        lab.why(job),
        "Job 2 waits for a card. a could hold it, but is offline: its agent is stopped or silent. \
         It is first in the queue. Estimated start: unknown."
    );
}

#[test]
fn a_wait_names_the_jobs_in_the_way_but_not_another_projects() {
    let mut lab = Lab::default().host("a", &["H100", "H100", "T4"]);
    let [holder, .., job] = ["H100", "T4", "H100:2", "H100:2"].map(|gpu| lab.submit(gpu, ""));
    lab.place();
    assert_eq!(
        lab.why(job),
        "Job 5 waits for 2 x H100. Job 2 holds the cards on a. It is number 2 in the queue. \
         Estimated start: unknown, since a job in its way has no time limit and reports no progress."
    );
    assert_eq!(lab.ask("lab", job).blocked_by, [holder]);
    let outsider = lab.ask("other", job);
    assert_eq!(
        (outsider.reasons[1].as_str(), outsider.blocked_by),
        ("Other projects hold the cards on a.", vec![])
    );
}

#[test]
fn the_estimate_goes_by_progress_or_else_by_time_limits_and_counts_the_jobs_ahead() {
    let mut lab = Lab::default().host("a", &["T4"]);
    let [running, _, job] = ["60", "30", ""].map(|limit| lab.submit("1", limit));
    lab.place();
    lab.pass(10);
    assert_eq!(lab.ask("lab", job).estimated_start, Some(NOW + MINUTE * 90));

    let why = lab.ask_with("lab", job, &[(running, NOW + MINUTE * 15)].into());
    assert_eq!(
        why.reasons[1..],
        [
            "Job 2 holds the cards on a, for about 5m more.",
            "It is number 2 in the queue. Estimated start: in about 35m.",
        ]
    );
}

#[test]
fn it_names_the_requests_that_would_start_now() {
    let mut lab = Lab::default().host("a", &["H100"; 4]).host("b", &["T4"; 4]);
    lab.queue(json!({"gpu": "H100:2", "cpu": 5}));
    lab.place();
    let cards = lab.submit("H100:4", "");
    assert_eq!(lab.ask("lab", cards).alternatives, ["--gpu H100:2", "--gpu T4:4"]);
    lab.end(cards);
    let cores = lab.queue(json!({"gpu": "80GB", "cpu": 6}));
    assert!(lab.why(cores).ends_with("It would start now with --gpu T4:1 or with --cpus 3."));
}

#[test]
fn a_card_with_an_outsider_is_not_handed_out_until_that_has_gone() {
    let mut lab = Lab::default().host("a", &["T4", "T4"]);
    lab.set_outsiders("a", &[0]);
    let [_, job] = ["1", "0.5"].map(|gpu| lab.submit(gpu, ""));
    assert_eq!(lab.place(), ["2 a [1]"]);
    let why = lab.ask("lab", job);
    assert_eq!(
        (why.cause, why.reasons[1].as_str()),
        (Cause::OutsideUse, "Card 0 on a is in use outside Accelbus, by eve's python (pid 812).")
    );
    lab.set_outsiders("a", &[]);
    assert_eq!(lab.place(), ["3 a [0]"]);
}

#[test]
fn a_change_that_takes_a_new_submit_is_tried_at_the_end_of_the_queue() {
    let mut lab = Lab::default().host("a", &["T4"; 2]);
    let [_, large, _] = ["1", "2", "1"].map(|gpu| lab.submit(gpu, ""));
    lab.place();
    assert_eq!(lab.ask("lab", large).alternatives, NOTHING);
}

#[test]
fn a_cancelled_job_is_expected_to_end_within_its_grace() {
    let mut lab = Lab::default().host("a", &["T4"]);
    let [holder, job] = ["", ""].map(|terms| lab.submit("1", terms));
    lab.place();
    lab.update(holder, |job| (job.state, job.grace_ms) = (State::Stopping, 60_000));
    assert_eq!(lab.ask("lab", job).estimated_start, Some(NOW + MINUTE));
}
