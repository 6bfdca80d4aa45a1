//! Which hosts a job on several hosts gets, and what it counts for once it has them.

use accelbus_protocol::{array::Membership, share::Share};

use super::*;

fn names(hosts: &str) -> Vec<HostName> {
    hosts.split(' ').map(|host| host.parse().unwrap()).collect()
}

#[test]
fn a_job_gets_a_host_for_each_node_or_nothing() {
    let mut lab = Lab::default().hosts("a b c", &["T4"; 2]);
    let [first, _] = ["x2", "x2"].map(|terms| lab.submit("2", terms));
    assert_eq!(lab.place(), ["2 a [0, 1] + b [0, 1]"]);
    assert_eq!(lab.place(), NOTHING);
    lab.end(first);
    assert_eq!(lab.place(), ["3 a [0, 1] + b [0, 1]"]);
}

#[test]
fn two_nodes_never_share_a_host_however_much_room_it_has() {
    let mut lab = Lab::default().host("a", &["T4"; 8]).host("b", &["T4"]);
    _ = ["x2", "x2"].map(|terms| lab.submit("1", terms));
    assert_eq!(lab.place(), ["2 a [0] + b [0]"]);
}

#[test]
fn nodes_may_take_fractions_of_cards_or_no_cards() {
    let mut lab = Lab::default().hosts("a b", &["T4"]).hosts("c d", &[]);
    _ = ["x2", "x2", "x2"].map(|terms| lab.submit("0.5", terms));
    lab.queue_as(json!({"cpu": 8}), |job| job.nodes = Some(2));
    assert_eq!(lab.place(), ["2 a [0] + b [0]", "3 a [0] + b [0]", "5 c [] + d []"]);
}

#[test]
fn a_slice_is_another_share_of_each_model() {
    let mut lab = Lab::default().host("a", &["T4"]).host("b", &["H100"]);
    let job = lab.queue_as(json!({"gpu_slice_gb": 8}), |job| set_terms(job, "x2 mixed"));
    lab.place();
    let shares = lab.jobs[&job].placements.iter().map(|node| node.accelerators[0].share);
    assert_eq!(shares.collect::<Vec<_>>(), [Some(0.5.into()), Some(0.1.into())]);
}

#[test]
fn all_cards_of_all_nodes_are_one_model_unless_the_job_allows_a_mix() {
    let lab = || {
        let lab = Lab::default().host("a", &["T4", "L4"]).host("b", &["A100-40GB"; 2]);
        lab.host("c", &["A100-80GB"; 2]).host("d", &["T4", "A100-80GB", "A100-80GB"])
    };
    for (terms, places) in [("x2", "2 c [0, 1] + d [1, 2]"), ("x2 mixed", "2 a [0, 1] + b [0, 1]")]
    {
        let mut lab = lab();
        lab.submit("2", terms);
        assert_eq!(lab.place(), [places]);
    }
}

#[test]
fn a_mix_of_models_is_still_of_one_vendor() {
    let mut lab = Lab::default().host("a", &["T4"]).host("b", &["T4"]).host("c", &["H100"]);
    lab.change(1, |card| card.device.vendor_id = Vendor::Amd.id().into());
    lab.submit("1", "x2 mixed");
    assert_eq!(lab.place(), ["2 a [0] + c [0]"]);
}

#[test]
fn a_job_gets_the_smallest_model_that_serves_or_the_one_that_it_prefers() {
    for (prefer, places) in [(json!([]), "2 c [0] + d [0]"), (json!(["H100"]), "2 a [0] + b [0]")] {
        let mut lab = Lab::default().hosts("a b", &["H100"]).hosts("c d", &["T4"]);
        lab.queue_as(json!({"gpu": "1", "prefer": prefer}), |job| job.nodes = Some(2));
        assert_eq!(lab.place(), [places]);
    }
}

#[test]
fn small_nodes_go_to_hosts_that_are_in_use_and_leave_idle_ones_whole() {
    let mut lab = Lab::default().hosts("a b c d", &["T4"; 2]);
    _ = ["b", "d"].map(|host| lab.run_on(host, "1", ""));
    lab.submit("1", "x2");
    assert_eq!(lab.place(), ["4 b [1] + d [1]"]);
}

#[test]
fn a_job_waits_for_one_fabric_if_any_could_hold_it() {
    let mut lab = Lab::default().hosts("a b c d", &["T4"]).fabric("ib1", "a c").fabric("ib2", "b");
    let running = lab.run_on("c", "1", "");
    lab.submit("1", "x2");
    assert_eq!(lab.place(), NOTHING);
    lab.end(running);
    lab.set_online("a", false);
    assert_eq!(lab.place(), NOTHING);
    lab.set_online("a", true);
    assert_eq!(lab.place(), ["3 a [0] + c [0]"]);
}

#[test]
fn hosts_without_a_fabric_are_kept_together_too() {
    let mut lab = Lab::default().hosts("a b c", &["T4"]).fabric("ib1", "a");
    lab.submit("1", "x2");
    assert_eq!(lab.place(), ["2 b [0] + c [0]"]);
}

#[test]
fn a_job_that_no_fabric_could_hold_spans_them_with_neighbours_in_rank() {
    let mut lab =
        Lab::default().hosts("a b c d", &["T4"]).fabric("ib1", "a c").fabric("ib2", "b d");
    lab.submit("1", "x4");
    assert_eq!(lab.place(), ["2 a [0] + c [0] + b [0] + d [0]"]);
}

#[test]
fn a_job_takes_the_smallest_fabric_that_holds_it() {
    let lab = Lab::default().hosts("a b c d e", &["T4"]);
    let mut lab = lab.fabric("ib1", "a b c").fabric("ib2", "d e");
    lab.submit("1", "x2");
    assert_eq!(lab.place(), ["2 d [0] + e [0]"]);
}

#[test]
fn node_0_returns_to_its_host_unless_that_is_avoided_and_others_will_do() {
    for (nodes, avoided, places) in [
        (2, "d", "2 c [0] + a [0]"),
        (2, "a c", "2 b [0] + d [0]"),
        (3, "a c", "2 c [0] + b [0] + d [0]"),
    ] {
        let mut lab = Lab::default().hosts("a b c d", &["T4"]);
        lab.queue_as(json!({"gpu": "1"}), |job| {
            job.nodes = Some(nodes);
            job.returns_to = Some("c".parse().unwrap());
            job.avoids_hosts = names(avoided);
        });
        assert_eq!(lab.place(), [places]);
    }
}

#[test]
fn a_retry_changes_fabric_to_get_away_from_a_host() {
    let mut lab =
        Lab::default().hosts("a b c d", &["T4"]).fabric("ib1", "a b").fabric("ib2", "c d");
    lab.queue_as(json!({"gpu": "1"}), |job| {
        job.nodes = Some(2);
        job.returns_to = Some("a".parse().unwrap());
        job.avoids_hosts = names("b");
    });
    assert_eq!(lab.place(), ["2 c [0] + d [0]"]);
}

#[test]
fn a_job_keeps_to_the_hosts_that_it_names() {
    let mut lab = Lab::default().hosts("a b c d", &["T4"]);
    lab.queue_as(json!({"gpu": "1", "hosts": ["d", "b"]}), |job| job.nodes = Some(2));
    assert_eq!(lab.place(), ["2 b [0] + d [0]"]);
}

#[test]
fn no_accelerator_serves_two_nodes() {
    let mut lab = Lab::default().hosts("a b c", &[]);
    lab.add_fpga(7, "AES", Some("b"), 1);
    let fpga = json!({"accelerators": [{"device_type": "FPGA"}]});
    let job = lab.queue_as(fpga, |job| job.nodes = Some(2));
    assert_eq!(lab.place(), NOTHING);
    assert!(
        lab.why(job).contains("two nodes cannot share a remote accelerator. Ask for --nodes 1")
    );
    lab.add_fpga(8, "AES", None, 1);
    assert_eq!(lab.place(), ["2 a [8] + b [7]"]);
}

#[test]
fn a_node_that_has_ended_holds_nothing() {
    let mut lab = Lab::default().hosts("a b", &["T4"]);
    let [wide, ..] = ["x2", "", ""].map(|terms| lab.submit("1", terms));
    assert_eq!(lab.place(), ["2 a [0] + b [0]"]);
    lab.update(wide, |job| job.placements[0].ended_at = Some(NOW));
    assert_eq!(lab.place(), ["3 a [0]"]);
    lab.update(wide, |job| job.placements[1].ended_at = Some(NOW));
    assert_eq!(lab.place(), ["4 b [0]"]);
}

#[test]
fn a_refused_proposal_gives_back_every_host() {
    let mut lab = Lab::default().hosts("a b", &["T4"]);
    let job = lab.submit("1", "x2");
    lab.view.settle(NOW);
    let proposal = plan(&lab.view).proposal;
    lab.view.assume(&proposal);
    assert_eq!(lab.view.firm.values().max(), Some(&Share::cards(2)));
    assert!(lab.view.take_back(&[job]));
    assert_eq!(lab.place(), ["2 a [0] + b [0]"]);
}

#[test]
fn a_quota_counts_the_cards_of_all_nodes() {
    let mut lab = Lab::default().hosts("a b c d", &["T4"; 2]);
    lab.set_policy("lab", json!({"quota": 5}));
    let [never, first, second] = ["x3", "x2", "x2"].map(|terms| lab.submit("2", terms));
    assert_eq!(lab.place(), ["3 a [0, 1] + b [0, 1]"]);
    assert!(lab.why(never).contains("has a quota of 5 cards, so it cannot start"));
    assert!(lab.why(second).contains("has a quota of 5 cards, and has 4 in use. Job 3 holds"));
    lab.end(first);
    assert_eq!(lab.place(), ["4 a [0, 1] + b [0, 1]"]);
}

#[test]
fn fair_share_counts_the_cards_of_all_nodes() {
    let mut lab = Lab::default().hosts("a b c", &["T4"; 2]);
    _ = ["x3", "", "lab/bob", "lab/bob", "lab/bob"].map(|terms| lab.submit("1", terms));
    let started = lab.place().into_iter().map(|place| place[..1].to_owned());
    assert_eq!(started.collect::<Vec<_>>(), ["2", "4", "5", "6"]);
}

#[test]
fn a_job_counts_once_against_the_cap_of_its_array() {
    let mut lab = Lab::default().hosts("a b c d e f", &["T4"]);
    let [.., last] = [0, 1, 2].map(|index| {
        lab.queue_as(json!({"gpu": "1"}), |job| {
            job.nodes = Some(2);
            job.array =
                Some(Membership { id: JobId::FIRST, index, count: 3, most_at_once: Some(2) });
        })
    });
    assert_eq!(lab.place(), ["2 a [0] + b [0]", "3 c [0] + d [0]"]);
    assert!(lab.why(last).contains("at most 2 jobs at once, which for now is 2 and 3."));
    lab.end(JobId::FIRST);
    assert_eq!(lab.place(), ["4 a [0] + b [0]"]);
}

#[test]
fn a_job_on_several_hosts_is_never_prefetched() {
    let mut lab = Lab::default().hosts("a b", &["T4"]);
    _ = ["x2", "x2"].map(|terms| lab.submit("1", terms));
    lab.place();
    assert_eq!(prefetched(&lab.view), []);
}

#[test]
fn the_size_limit_of_a_proposal_counts_every_node_and_its_cards() {
    let mut lab = (0..100).fold(Lab::default(), |lab, host| lab.host(&format!("h{host}"), &["T4"]));
    _ = [(); 25].map(|()| lab.submit("0.01", "x100"));
    assert_eq!([lab.place().len(), lab.place().len()], [20, 5]);
}
