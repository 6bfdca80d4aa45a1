//! Whose turn it is.

use accelbus_protocol::api::tracker::UsageRow;

use super::*;

#[test]
fn jobs_go_by_priority_and_then_by_age() {
    let mut lab = Lab::default().host("a", &["T4", "T4"]);
    lab.queue(json!({"gpu": "1"}));
    lab.queue(json!({"gpu": "T4"}));
    lab.queue_as(json!({"gpu": "1"}), |job| job.priority = 200);
    assert_eq!(lab.place(), ["4 a [0]", "2 a [1]"]);
    assert_eq!(lab.place(), [""; 0]);
}

#[test]
fn heirs_are_named_in_order_and_only_while_one_kind_of_job_waits() {
    let mut lab = Lab::default();
    lab.queue(json!({"gpu": "1"}));
    lab.queue_as(json!({"gpu": "1"}), |job| job.priority = 200);
    assert_eq!(prefetched(&lab.view).iter().map(|job| job.job.get()).collect::<Vec<_>>(), [3, 2]);
    lab.queue_as(json!({"gpu": "1"}), |job| job.user = "bob".parse().unwrap());
    assert_eq!(prefetched(&lab.view), []);
}

#[test]
fn a_sweep_does_not_shut_out_a_colleague_whatever_its_priority() {
    let mut lab = Lab::default().host("a", &["T4"]);
    let sweep = [(); 3].map(|()| lab.queue_as(json!({"gpu": "1"}), |job| job.priority = 255));
    assert_eq!(lab.place(), ["2 a [0]"]);
    let colleague = lab.submit("1", "lab/bob");
    lab.pass(1);
    assert_eq!(lab.ask("lab", colleague).queue_position, Some(1));
    lab.end(sweep[0]);
    assert_eq!(lab.place(), ["5 a [0]"]);
}

#[test]
fn jobs_without_cards_take_turns_too() {
    let mut lab = Lab::default().host("a", &[]);
    for user in ["lab/ann", "lab/ann", "lab/ann", "lab/bob"] {
        lab.queue_as(json!({"cpu": 4}), |job| set_terms(job, user));
    }
    assert_eq!(lab.place(), ["2 a []", "5 a []"]);
}

/// How many of 12 cards each gets, when all want all.
fn shares(users: &[&str], prepare: impl FnOnce(&mut Lab)) -> Vec<usize> {
    let mut lab = Lab::default().host("a", &["T4"; 12]);
    prepare(&mut lab);
    let jobs: Vec<_> = users.iter().map(|user| [(); 12].map(|()| lab.submit("1", user))).collect();
    lab.place();
    jobs.iter().map(|own| own.iter().filter(|id| lab.jobs[id].host.is_some()).count()).collect()
}

#[test]
fn cards_are_split_between_projects_and_then_between_their_users() {
    let users = ["x/ann", "x/bob", "x/cy", "y/dee"];
    assert_eq!(shares(&users, |_| {}), [2, 2, 2, 6]);
    assert_eq!(shares(&users, |lab| lab.set_policy("x", json!({"weight": 3}))), [3, 3, 3, 3]);
    assert_eq!(shares(&users, |lab| lab.set_policy("y", json!({"priority": 1}))), [0, 0, 0, 12]);
}

#[test]
fn a_heavy_past_costs_part_of_the_fleet_and_fades() {
    let after = |day: &str| {
        shares(&["lab/ann", "lab/bob"], |lab| {
            let row = json!({"day": day, "project": "lab", "user": "ann", "gpu_hours": 12 * 24});
            lab.view
                .fair_share
                .load_history(&[serde_json::from_value::<UsageRow>(row).unwrap()], NOW);
        })
    };
    assert_eq!((after("1969-12-31"), after("1969-12-21")), (vec![4, 8], vec![6, 6]));
}

#[test]
fn a_refused_proposal_frees_its_card_unless_an_event_has_confirmed_it_since() {
    let mut lab = Lab::default().host("a", &["T4", "T4"]);
    let jobs = [lab.submit("1", ""), lab.submit("1", "")];
    lab.view.settle(NOW);
    let proposal = plan(&lab.view).proposal;
    lab.view.assume(&proposal);
    let card = HeldCard { uuid: lab.cards[0].uuid, share: None };
    lab.update(jobs[0], |job| {
        (job.host, job.accelerators) = (Some("a".parse().unwrap()), vec![card])
    });

    assert!(lab.view.take_back(&jobs));

    assert_eq!(lab.place(), ["3 a [1]"]);
}

#[test]
fn a_job_of_one_card_keeps_no_turn_just_for_having_waited() {
    let mut lab = Lab::default().host("a", &["T4"; 2]);
    lab.set_policy("other", json!({"priority": 1}));
    lab.queue_as(json!({"cpu": 1}), |job| set_terms(job, "5"));
    let sweep = [(); 5].map(|()| lab.submit("1", "other/cy 60"));
    let behind = lab.submit("1", "");
    lab.place();
    assert_eq!(lab.ask("lab", behind).queue_position, Some(4));
    let colleague = lab.submit("1", "other/dee");
    for (ended, next) in [(sweep[0], "9 a [0]"), (colleague, "5 a [0]"), (sweep[1], "6 a [1]")] {
        lab.end(ended);
        assert_eq!(lab.place(), [next]);
    }
}

#[test]
fn cards_of_a_host_that_is_recorded_as_rented_count_against_no_quota_whichever_feed_is_first() {
    for is_known_before_its_job in [true, false] {
        let mut lab = Lab::default().host("own", &["H100"]).host("hired", &["H100"]);
        lab.set_policy("lab", json!({"quota": 1}));
        let rented = json!({"project": "lab", "user": "ann", "provider": "sky", "hourly_cost": 2});
        let record_as_rented = |lab: &mut Lab| {
            let rented = serde_json::from_value(rented.clone()).unwrap();
            lab.change_host("hired", |host| host.rented = Some(rented));
        };
        if is_known_before_its_job {
            record_as_rented(&mut lab);
        }
        let card = HeldCard { uuid: lab.cards[1].uuid, share: None };
        lab.queue_as(json!({"gpu": 1}), |job| {
            job.state = State::Running;
            job.host = Some("hired".parse().unwrap());
            job.accelerators = vec![card];
        });
        lab.submit("1", "");
        if !is_known_before_its_job {
            assert_eq!(lab.place(), NOTHING);
            record_as_rented(&mut lab);
        }

        assert_eq!(lab.place(), ["3 own [0]"]);
    }
}
