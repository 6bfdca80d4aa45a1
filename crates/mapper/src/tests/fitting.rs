//! Which places fit a job at all.

use super::*;

#[test]
fn an_owned_card_serves_only_its_owner() {
    let mut lab = Lab::default().host("a", &["T4", "T4", "T4"]);
    let [ours, theirs] = ["lab", "other"].map(|name| name.parse::<ProjectName>().unwrap());
    lab.change(0, |card| card.project_id = Some(theirs.uuid()));
    lab.change(1, |card| card.user_id = Some(Owner::new(&ours, &"bob".parse().unwrap()).user_id));
    lab.change(2, |card| card.project_id = Some(ours.uuid()));
    let never = lab.queue(json!({"gpu": "2"}));
    lab.queue(json!({"gpu": "1"}));
    lab.queue(json!({"gpu": "1"}));
    lab.queue_as(json!({"gpu": "1"}), |job| job.user = "bob".parse().unwrap());
    assert_eq!(lab.place(), ["3 a [2]", "5 a [1]"]);
    assert!(lab.why(never).contains("what would serve is owned by another project or user"));
}

#[test]
fn a_loose_request_leaves_a_strict_one_the_accelerator_that_it_needs() {
    let mut lab = Lab::default().host("a", &["T4"]);
    lab.add_fpga(7, "AES", Some("a"), 0);
    lab.add_fpga(8, "FFT", Some("a"), 0);
    let both = json!([{"device_type": "fpga"}, {"acc_capability": "aes"}]);
    lab.queue(json!({"gpu": "1", "accelerators": both}));
    let never = lab.queue(json!({"accelerators": [{"acc_capability": "AES", "count": 2}]}));
    assert_eq!(lab.place(), ["2 a [0, 7, 8]"]);
    assert!(lab.why(never).contains("no host has 2 x accelerator with AES, or can reach that"));
}

#[test]
fn only_a_remotable_accelerator_serves_from_afar_and_one_job_at_a_time() {
    let mut lab = Lab::default().host("a", &[]).host("b", &[]);
    for (index, host, remotable) in
        [(1, Some("b"), 0), (2, None, 0), (3, Some("b"), 1), (4, None, 1)]
    {
        lab.add_fpga(index, "AES", host, remotable);
    }
    let on = |host| json!({"accelerators": [{"device_type": "FPGA"}], "hosts": [host]});
    let last = ["a", "a", "b", "b"].map(|host| lab.queue(on(host)))[3];
    assert_eq!(lab.place(), ["2 a [3]", "3 a [4]", "4 b [1]"]);
    assert_eq!(
        lab.ask("lab", last).reasons[..2],
        ["Job 5 waits for 1 x FPGA and 1 core.", "Jobs 2, 3 and 4 hold the cards on b."]
    );
}

#[test]
fn a_remotable_accelerator_needs_its_own_host_to_be_up() {
    let mut lab = Lab::default().host("a", &[]).host("b", &[]);
    lab.add_fpga(1, "AES", Some("b"), 1);
    lab.set_online("b", false);
    let job = lab.queue(json!({"accelerators": [{}], "hosts": ["a"]}));
    assert_eq!(lab.place(), NOTHING);
    assert!(lab.why(job).contains("a needs an accelerator of b, which is offline"));
}

#[test]
fn a_job_gets_cards_that_can_work_together_and_a_whole_one_if_it_names_the_model() {
    let mut lab = Lab::default().host("a", &["A100", "A100", "MI100", "A100", "A100", "A100"]);
    for part in [0, 1] {
        lab.change(part, |card| {
            (card.device.partition, card.device.gpu_memory_gb) =
                (Some("MIG 1g.5gb".into()), Some(5))
        });
    }
    lab.change(2, |card| card.device.vendor_id = "AMD".into());
    for gpu in ["2", "A100", "1"] {
        lab.queue(json!({"gpu": gpu}));
    }
    assert_eq!(lab.place(), ["2 a [3, 4]", "3 a [5]", "4 a [0]"]);
}

#[test]
fn a_label_must_be_on_the_host_or_on_the_cards() {
    let mut lab = Lab::default().host("a", &["T4", "T4"]).host("b", &["T4"]);
    lab.change_host("b", |host| host.labels = "room=b12".parse().unwrap());
    lab.change(1, |card| card.labels = "fast".parse().unwrap());
    lab.queue(json!({"gpu": "1", "labels": {"fast": ""}}));
    lab.queue(json!({"labels": {"room": "b12"}}));
    let never = lab.queue(json!({"labels": {"fast": ""}}));
    assert_eq!(lab.place(), ["2 a [1]", "3 b []"]);
    assert!(lab.why(never).contains("no host has 1 core, labelled fast. `accelbus hosts`"));
}

#[test]
fn a_host_that_serves_one_user_is_not_taken_for_its_twin_that_serves_all() {
    for (limited, expected) in [("a", "2 b [0]"), ("b", "2 a [0]")] {
        let mut lab = Lab::default().host("a", &["T4"]).host("b", &["T4"]);
        let another = Caller { user: "another".parse().unwrap(), ..Caller::admin() };
        lab.change_host(limited, |host| host.facts.only_user = Some(another));
        lab.submit("1", "");
        lab.submit("1", "");
        assert_eq!(lab.place(), [expected]);
    }
}
