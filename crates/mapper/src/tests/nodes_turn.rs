//! How a job on several hosts gets its turn: by reservation, and by preempting others.

use super::*;

#[test]
fn only_a_job_that_ends_before_the_common_start_uses_a_gathered_host() {
    let mut lab = Lab::default().hosts("a b c", &["T4"; 2]);
    let [early, late] =
        [("b", "20"), ("c", "60")].map(|(host, limit)| lab.run_on(host, "2", limit));
    lab.submit("2", "x3");
    let [_, _, short] = ["", "61", "60"].map(|terms| lab.submit("1", terms));
    assert_eq!(lab.place(), ["7 a [0]"]);

    lab.pass(20);
    lab.end(early);
    let [_, shorter] = ["41", "40"].map(|terms| lab.submit("2", terms));
    assert_eq!(lab.place(), ["9 b [0, 1]"]);

    lab.pass(40);
    _ = [late, short, shorter].map(|id| lab.end(id));
    assert_eq!(lab.place(), ["4 a [0, 1] + b [0, 1] + c [0, 1]"]);
}

#[test]
fn a_job_reserves_the_hosts_that_are_free_soonest_and_leaves_the_others_open() {
    let mut lab = Lab::default().hosts("a b c", &["T4"; 2]);
    _ = [("a", "30"), ("b", "90"), ("c", "10")].map(|(host, limit)| lab.run_on(host, "1", limit));
    let wide = lab.submit("2", "x2");
    _ = ["", ""].map(|terms| lab.submit("1", terms));
    assert_eq!(lab.place(), ["6 b [1]"]);
    assert_eq!(lab.ask("lab", wide).estimated_start, Some(NOW + MINUTE * 30));
}

#[test]
fn a_job_keeps_what_it_has_gathered_while_no_end_is_known_even_against_a_lighter_user() {
    let mut lab =
        Lab::default().hosts("a b c d", &["T4"; 2]).fabric("ib1", "a b").fabric("ib2", "c d");
    let past = json!({"day": "1969-12-31", "project": "lab", "user": "bob", "gpu_hours": 480});
    lab.view.fair_share.load_history(&[serde_json::from_value(past).unwrap()], NOW);
    let on = ["a", "a", "b", "b", "c", "c", "d", "d"].map(|host| lab.run_on(host, "1", ""));
    lab.submit("2", "x2 lab/bob");
    _ = [(); 8].map(|()| lab.submit("1", ""));

    for gathered in [on[4], on[5]] {
        lab.end(gathered);
        assert_eq!(lab.place(), NOTHING);
    }
    lab.end(on[0]);
    assert_eq!(lab.place(), ["11 a [0]"]);
    lab.end(on[7]);
    assert_eq!(lab.place(), NOTHING);
    lab.end(on[6]);
    assert_eq!(lab.place(), ["10 c [0, 1] + d [0, 1]"]);
}

#[test]
fn two_jobs_that_each_need_most_hosts_run_one_after_the_other() {
    let mut lab = Lab::default().hosts("a b c d", &["T4"]);
    let running = ["a", "b", "c", "d"].map(|host| lab.run_on(host, "1", ""));
    let [first, _] = ["x3", "x3 other/cy"].map(|terms| lab.submit("1", terms));
    for id in [running[3], running[0]] {
        lab.end(id);
        assert_eq!(lab.place(), NOTHING);
    }
    lab.end(running[2]);
    assert_eq!(lab.place(), ["7 a [0] + c [0] + d [0]"]);
    lab.end(first.plus(1));
    assert_eq!(lab.place(), ["6 a [0] + c [0] + d [0]"]);
}

#[test]
fn a_host_that_is_booked_at_the_common_start_is_not_reserved() {
    let mut lab = Lab::default().hosts("a b c", &["T4"]);
    _ = [("b", "60"), ("c", "90")].map(|(host, limit)| lab.run_on(host, "1", limit));
    lab.book("other", &[0], 70, 600);
    let wide = lab.submit("1", "x2 30");
    lab.submit("1", "65");
    assert_eq!(lab.place(), ["5 a [0]"]);
    assert_eq!(lab.ask("lab", wide).reasons[1], "It is gathering 2 hosts: b and c.");
}

#[test]
fn nothing_is_kept_for_a_job_while_too_few_hosts_take_work() {
    let mut lab = Lab::default().hosts("a b", &["T4"]);
    lab.set_online("b", false);
    _ = ["x2", ""].map(|terms| lab.submit("1", terms));
    assert_eq!(lab.place(), ["3 a [0]"]);
}

#[test]
fn a_job_preempts_on_several_hosts_and_keeps_each_until_it_has_all() {
    let mut lab = Lab::default().hosts("a b c d", &["T4"]);
    lab.run_on("b", "1", "preemptible");
    lab.pass(60);
    let young = ["c", "d"].map(|host| lab.run_on(host, "1", "preemptible"));
    lab.submit("1", "x3");
    lab.submit("1", "preemptible");
    assert_eq!(lab.place(), ["stop 3", "stop 4"]);
    lab.give_way(young[0]);
    assert_eq!(lab.place(), NOTHING);
    lab.give_way(young[1]);
    assert_eq!(lab.place(), ["5 a [0] + c [0] + d [0]"]);
}

#[test]
fn a_job_preempts_nobody_until_that_gives_it_all_of_its_hosts() {
    let mut lab = Lab::default().hosts("a b", &["T4"]);
    let [_, firm] =
        [("a", "preemptible"), ("b", "")].map(|(host, terms)| lab.run_on(host, "1", terms));
    lab.submit("1", "x2");
    assert_eq!(lab.place(), NOTHING);
    lab.end(firm);
    assert_eq!(lab.place(), ["stop 2"]);
}

#[test]
fn preempting_one_node_loses_the_work_of_all() {
    let mut lab = Lab::default().hosts("a b c d", &["T4"]);
    lab.run_on("d", "1", "preemptible");
    lab.pass(10);
    lab.submit("1", "x3 preemptible");
    lab.place();
    lab.pass(10);
    lab.submit("1", "");
    assert_eq!(lab.place(), ["stop 2"]);
}

#[test]
fn the_other_hosts_of_a_preempted_job_go_to_further_jobs_at_no_loss() {
    let mut lab = Lab::default().hosts("a b c", &["T4"]);
    lab.run_on("c", "1", "preemptible");
    lab.pass(60);
    let wide = lab.submit("1", "x2 preemptible");
    lab.place();
    lab.pass(40);
    _ = ["", ""].map(|terms| lab.submit("1", terms));
    assert_eq!(lab.place(), ["stop 3"]);
    assert_eq!(lab.place(), NOTHING);
    lab.give_way(wide);
    assert_eq!(lab.place(), ["4 a [0]", "5 b [0]"]);
}

#[test]
fn one_wide_job_gives_way_if_that_loses_less_than_several_narrow_ones() {
    for (head_start, stopped) in [(30, vec!["stop 5"]), (0, vec!["stop 2", "stop 3", "stop 4"])] {
        let mut lab = Lab::default().hosts("a b c d e f g", &["T4"]);
        _ = ["a", "b", "c"].map(|host| lab.run_on(host, "1", "preemptible"));
        lab.pass(head_start);
        lab.submit("1", "x4 preemptible");
        lab.place();
        lab.pass(60);
        lab.submit("1", "x3");
        assert_eq!(lab.place(), stopped);
    }
}
