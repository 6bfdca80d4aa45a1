//! What `why` says of a job on several hosts, and of one that should be.

use accelbus_protocol::api::mapper::live::QueueRequest;

use super::*;
use crate::live::{estimates::EstimateCache, queue};

#[test]
fn a_waiting_job_names_the_hosts_that_it_gathers_who_holds_them_and_its_start() {
    let lab = Lab::default().hosts("a b c d e", &["T4"; 2]).host("f", &["L4"; 2]);
    let mut lab = lab.fabric("ib1", "a b c d f");
    let own = lab.run_on("b", "2", "30");
    _ = [("c", "60 other/cy"), ("d", "90")].map(|(host, terms)| lab.run_on(host, "1", terms));
    let wide = lab.submit("2", "x3");

    let why = lab.ask("lab", wide);

    assert_eq!((why.cause, why.blocked_by), (Cause::Busy, vec![own]));
    assert_eq!(why.estimated_start, Some(NOW + MINUTE * 60));
    assert_eq!(
        why.reasons,
        [
            "Job 5 waits for 3 nodes of 2 cards.",
            "It is gathering 3 hosts on fabric ib1: a, b and c.",
            "a is free, and kept for it.",
            "Job 2 holds the cards on b, for at most 30m more.",
            "Other projects hold the cards on c, for at most 1h more.",
            "e is free, but on another fabric, and its nodes stay on one.",
            "f is free, but its nodes must all have GPUs of one model.",
            "It is first in the queue. Estimated start: in about 1h.",
            "It would start now with --nodes 1 or with --gpu 1.",
        ]
    );
}

#[test]
fn a_job_is_told_that_a_mix_of_models_or_fewer_nodes_would_start_now() {
    let mut lab = Lab::default().hosts("a b c", &["T4"]).host("d", &["L4"]);
    lab.run_on("c", "1", "");
    let wide = lab.submit("1", "x3");
    assert_eq!(lab.ask("lab", wide).alternatives, ["--mixed-gpus", "--nodes 2"]);
}

#[test]
fn a_job_behind_is_told_for_whom_the_free_hosts_are_kept() {
    let mut lab = Lab::default().hosts("a b c", &["T4"]);
    lab.run_on("c", "1", "60");
    let [ahead, narrow, wide] = ["x3", "", "x2"].map(|terms| lab.submit("1", terms));
    for behind in [narrow, wide] {
        let why = lab.ask("lab", behind);
        assert_eq!(why.cause, Cause::Reserved);
        assert!(why.blocked_by.contains(&ahead));
        let kept =
            "What is free on a is kept for job 3, which is ahead of it, and starts in about 1h.";
        assert!(why.reasons.contains(&kept.into()), "{why:?}");
    }
}

#[test]
fn a_job_names_the_host_that_is_down_or_booked() {
    let mut lab = Lab::default().hosts("a b", &["T4"]);
    let wide = lab.submit("1", "x2");
    lab.set_online("b", false);
    let why = lab.ask("lab", wide);
    assert_eq!(why.cause, Cause::HostsDown);
    assert_eq!(
        why.reasons[1..4],
        [
            "It needs 2 hosts at once, out of a and b.",
            "a is free.",
            "b could hold a node, but is offline: its agent is stopped or silent."
        ]
    );

    lab.set_online("b", true);
    lab.book("other", &[1], 0, 60);
    let why = lab.ask("lab", wide);
    assert_eq!((why.cause, why.estimated_start), (Cause::Booked, Some(NOW + MINUTE * 60)));
    assert_eq!(why.reasons[3], "Another project's booking has 1 card on b for 1h more.");
}

#[test]
fn a_job_that_fits_or_preempts_names_all_of_its_hosts() {
    let mut lab = Lab::default().hosts("a b c", &["T4"]);
    let spare = lab.submit("1", "x2 preemptible");
    assert_eq!(lab.why(spare), "Job 2 fits on a and b, and nothing is in its way.");
    lab.place();
    let wide = lab.submit("1", "x3");
    assert_eq!(
        lab.ask("lab", wide).reasons[1..3],
        ["Job 2 is giving way on a and b, within its grace.", "c is free, and kept for it."]
    );
}

#[test]
fn a_job_that_never_fits_says_what_is_lacking_and_the_way_out() {
    for (resources, terms, cause) in [
        (
            json!({"gpu": "T4:2"}),
            "x3",
            "it needs 3 hosts with 2 x T4 each, and only a and b could hold a node. Ask for --nodes 2, or add a host",
        ),
        (
            json!({"gpu": "2"}),
            "x3",
            "it needs 3 hosts with 2 cards each, all of one GPU model, and the fleet has 2 hosts with T4 (16 GB) and 1 host with H100 (80 GB). Allow different models with --mixed-gpus, or ask for --nodes 2",
        ),
        (
            json!({"gpu": "1", "hosts": ["b"]}),
            "x2",
            "it needs 2 hosts with a card each, and of the hosts that it names only b could hold a node. Ask for --nodes 1, or name more hosts",
        ),
        (json!({"cpu": 9}), "x2", "no host has 9 cores; the most is 8 cores on a. Ask for less"),
    ] {
        let mut lab = Lab::default().hosts("a b", &["T4"; 2]).host("c", &["H100"; 2]);
        let job = lab.queue_as(resources, |job| set_terms(job, terms));
        let why = lab.ask("lab", job);
        assert_eq!(
            (why.cause, &why.reasons[1]),
            (Cause::NeverFits, &format!("It cannot start: {cause}."))
        );
    }
}

#[test]
fn a_job_waits_for_a_busy_host_rather_than_take_one_with_which_it_could_not_start() {
    for (hosts, is_placed) in [("a b c", false), ("a b", true)] {
        let mut lab = Lab::default().hosts(hosts, &["T4"]);
        if !is_placed {
            lab.run_on("c", "1", "60");
        }
        let job = lab.queue_as(json!({"gpu": "1"}), |job| {
            job.nodes = Some(2);
            job.excluded_hosts = vec!["b".parse().unwrap()];
        });
        assert_eq!(lab.place().len(), usize::from(is_placed));
        if !is_placed {
            let why = lab.ask("lab", job).reasons.join(" ");
            assert!(why.contains("It keeps off b, with which it could not start."), "{why}");
        }
    }
}

#[test]
fn a_request_for_more_cards_than_a_host_has_is_advised_to_use_nodes_if_that_would_fit() {
    for (gpu, terms, ending) in [
        (
            "H100:16",
            "",
            "the most is 8 on a. To run it across hosts, use `--nodes 2 --gpu H100:8`.",
        ),
        ("12", "", "the most is 8 on a. To run it across hosts, use `--nodes 2 --gpu 6`."),
        ("12", "x2", "the most is 8 on a. To run it across hosts, use `--nodes 3 --gpu 8`."),
        ("H100:32", "", "Ask for less, or add a host."),
    ] {
        let mut lab = Lab::default().hosts("a b c", &["H100"; 8]);
        let job = lab.submit(gpu, terms);
        let why = lab.why(job);
        assert!(why.ends_with(ending), "{why}");
    }
}

#[test]
fn the_queue_page_says_which_job_is_gathering_which_hosts() {
    let mut lab = Lab::default().hosts("a b c", &["T4"]);
    lab.run_on("c", "1", "60");
    _ = ["x3 30", "x3 30"].map(|terms| lab.submit("1", terms));
    lab.view.settle(NOW);

    let (request, mut cache) = (QueueRequest::default(), EstimateCache::default());
    let page =
        queue::page(lab.view, &Caller::admin(), &request, 10, &ExpectedEnds::new(), &mut cache);

    let rows: Vec<_> =
        page.entries.iter().map(|it| (it.reason.as_str(), it.estimated_start)).collect();
    assert_eq!(
        rows,
        [
            ("It is gathering 3 hosts: it has a and b, and waits for c.", Some(NOW + MINUTE * 60)),
            ("Other jobs leave it fewer than 3 hosts that go together.", Some(NOW + MINUTE * 90)),
        ]
    );
}
