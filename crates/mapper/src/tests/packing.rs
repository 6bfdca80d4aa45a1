//! Which of the places that fit a job gets.

use super::*;

#[test]
fn a_job_gets_a_preferred_card_or_else_the_smallest_that_serves() {
    let mut lab = Lab::default().host("a", &["H100", "T4"]).host("b", &["L4", "H100"]);
    lab.queue(json!({"gpu": "20GB"}));
    lab.queue(json!({"gpu": "1", "prefer": ["H100"]}));
    lab.queue(json!({"gpu": "1"}));
    assert_eq!(lab.place(), ["2 b [0]", "3 b [1]", "4 a [1]"]);
}

#[test]
fn a_job_without_cards_goes_to_a_host_without_cards() {
    let mut lab = Lab::default().host("a", &["T4"]).host("b", &[]);
    lab.queue(json!({}));
    assert_eq!(lab.place(), ["2 b []"]);
}

#[test]
fn parts_fill_one_card_before_they_open_another() {
    let mut lab = Lab::default().host("a", &["T4", "T4"]);
    _ = ["0.25", "0.5", "0.5", "0.25", "1"].map(|gpu| lab.submit(gpu, "10"));
    assert_eq!(lab.place(), ["2 a [0]", "3 a [0]", "4 a [1]", "5 a [0]"]);
}

#[test]
fn slices_share_what_the_card_reports() {
    let mut lab = Lab::default().host("a", &["T4"]);
    lab.change(0, |card| card.device.memory_mib = Some(Mebibytes(15360)));
    let jobs = [5, 5, 5, 1, 16].map(|gb| lab.queue(json!({"gpu_slice_gb": gb})));
    assert_eq!(lab.place(), ["2 a [0]", "3 a [0]", "4 a [0]"]);
    assert!(lab.why(jobs[4]).contains("no host has 16 GB of a card; the largest card is the T4 on a (16 GB, of which it reports 15360 MB)"));
}

#[test]
fn a_mig_instance_is_taken_whole_by_a_part_that_it_covers() {
    let mut lab = Lab::default().host("a", &["A100-40GB"; 3]);
    for (card, gb) in [(0, 5), (1, 10)] {
        lab.change(card, |card| {
            (card.device.partition, card.device.gpu_memory_gb) = (Some("MIG".into()), Some(gb))
        });
    }
    lab.submit("0.25", "");
    _ = [2, 2].map(|gb| lab.queue(json!({"gpu_slice_gb": gb})));
    assert_eq!(lab.place(), ["2 a [1]", "3 a [0]", "4 a [2]"]);
}

#[test]
fn small_jobs_leave_a_whole_host_for_a_large_one() {
    let mut lab = Lab::default().host("a", &["T4"; 4]).host("b", &["T4"; 2]).host("c", &["T4"; 2]);
    for expected in ["2 b [0]", "3 b [1]", "4 c [0]"] {
        lab.submit("1", "");
        assert_eq!(lab.place(), [expected]);
    }
}

#[test]
fn a_model_that_many_jobs_need_is_kept_for_them_once_that_is_learnt() {
    let mut lab = Lab::default().host("a", &["T4"]).host("b", &["H100"; 4]);
    let first = lab.submit("1", "");
    assert_eq!(lab.place(), ["2 a [0]"]);
    lab.end(first);
    for _ in 0..30 {
        let job = lab.submit("T4", "");
        lab.end(job);
    }
    lab.submit("1", "");
    assert_eq!(lab.place(), ["33 b [0]"]);
}

#[test]
fn a_job_of_several_cards_gets_linked_ones_or_else_those_of_one_node() {
    let mut lab = Lab::default().host("a", &["T4"; 8]);
    lab.change_host("a", |host| {
        host.facts.linked_gpus = vec![vec![5, 7]];
        host.facts.numa_gpus = vec![vec![0, 2, 4, 6], vec![1, 3, 5, 7]];
    });
    _ = ["2", "2", "4"].map(|gpu| lab.submit(gpu, ""));
    assert_eq!(lab.place(), ["2 a [5, 7]", "3 a [1, 3]", "4 a [0, 2, 4, 6]"]);
}
