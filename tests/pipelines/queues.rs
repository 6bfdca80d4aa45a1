//! A JetStream publish to `queue.submit` becomes exactly one job, or one refusal.

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{each, jobs, on_each_server};
use crate::{
    lab::{Lab, eventually, until},
    tracker::files::shell,
};

#[tokio::test]
async fn submits_that_are_published_while_no_tracker_runs_become_jobs_once_and_leave_no_variables()
{
    on_each_server(async |lab| {
        let up = lab.up("--without tracker,agent").await;
        let (ann, bob) = (lab.member("vision", "ann").await, lab.member("speech", "bob").await);
        let named =
            |name: &str| json!({"command": ["true"], "name": name, "env": {"KEY": "hush-hush"}});

        ann.enqueue("same", named("first")).await.unwrap();
        bob.enqueue("same", named("bob's")).await.unwrap();
        ann.enqueue("bad", "{not json").await.unwrap();
        ann.enqueue("", named("without an id")).await.unwrap();
        up.kill().await;
        lab.up("").await;

        assert_eq!(each(&jobs(&ann, 2).await, "/name"), json!(["first", "without an id"]));
        assert_eq!(each(&jobs(&bob, 1).await, "/request_id"), json!(["same"]));
        ann.enqueue("same", named("first")).await.unwrap();
        ann.enqueue("bad", named("corrected")).await.unwrap();
        assert_eq!(
            each(&jobs(&ann, 3).await, "/name"),
            json!(["first", "without an id", "corrected"])
        );
        let [refusal] = &ann.feed("tracker", &["request.refused"]).await[..] else { panic!() };
        let refusal = &refusal["data"];
        assert_eq!(
            json!([refusal["operation"], refusal["request_id"], refusal["error"]["code"]]),
            json!(["queue.submit", "bad", "invalid"])
        );
        until("no file of the server has the variable", async || {
            shell(&lab, "grep -rl hush-hush state/nats || true").await.is_empty()
        })
        .await;
    })
    .await;
}

#[tokio::test]
async fn a_full_queue_refuses_its_user_and_nobody_else() {
    on_each_server(async |lab| {
        lab.up("--without tracker,agent").await;
        let (ann, bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
        let large = json!({"command": ["true"], "name": "x".repeat(900_000)});

        let answers: Vec<_> = stream::iter(0..40).then(|_| ann.enqueue("", &large)).collect().await;

        // 37 of them fit in 32 MiB.
        assert_eq!(answers.iter().take_while(|answer| answer.is_ok()).count(), 37);
        assert!(answers[39].as_ref().unwrap_err().contains("maximum bytes"), "{:?}", answers[39]);
        bob.enqueue("", &large).await.unwrap();
        lab.start("serve tracker").await;
        eventually("the queue has room again", async || ann.enqueue("", &large).await.ok()).await;
    })
    .await;
}

#[tokio::test]
async fn a_message_without_an_id_makes_one_job_however_often_the_tracker_dies_over_it() {
    let lab = Lab::with("--without tracker,agent").await;
    let admin = lab.admin().await;
    let numbered =
        |number: usize| json!({"command": ["true"], "priority": 1, "name": number.to_string()});
    for number in 0..1500 {
        admin.enqueue("", numbered(number)).await.unwrap();
    }

    for count in [1, 600] {
        let tracker = lab.start("serve tracker").await;
        until("it has taken some", async || {
            let newest =
                admin.persist("tracker.list", json!({"limit": 1, "sort_dir": "desc"})).await;
            newest["jobs"][0]["id"].as_u64() > Some(count)
        })
        .await;
        tracker.kill().await;
    }
    lab.start("serve tracker").await;

    let streams = async_nats::jetstream::new(admin.nats.clone());
    let queue = streams.stream_by_subject(admin.subject("queue.submit")).await.unwrap();
    until("the queue is empty", async || {
        streams.get_stream(&queue).await.unwrap().cached_info().state.messages == 0
    })
    .await;
    let mut names: Vec<usize> = jobs(&admin, 0)
        .await
        .iter()
        .map(|job| job["name"].as_str().unwrap().parse().unwrap())
        .collect();
    names.sort();
    assert_eq!(names, Vec::from_iter(0..1500));
}

#[tokio::test]
async fn the_queues_come_back_after_the_loss_of_jetstreams_files() {
    let lab = Lab::with("").await;
    let ann = lab.member("vision", "ann").await;

    super::subscriptions::lose_jetstream(&lab).await;

    let job = json!({"command": ["true"]});
    eventually("the queue takes a submit", async || ann.enqueue("one", &job).await.ok()).await;
    assert_eq!(each(&jobs(&ann, 1).await, "/request_id"), json!(["one"]));
}

#[tokio::test]
async fn a_submit_that_waited_is_judged_by_the_inventory_of_now_and_is_held_after_a_revocation() {
    let lab = Lab::new();
    lab.up("").await.ctrl_c().await;
    let up = lab.up("--without tracker,agent").await;
    let (ann, eve) = (lab.member("vision", "ann").await, lab.member("vision", "eve").await);
    lab.ok("profile create small --cpus 1").await;
    ann.enqueue("a", json!({"command": ["true"], "resources": {"profile": "small"}}))
        .await
        .unwrap();
    eve.enqueue("e", json!({"command": ["true"]})).await.unwrap();
    lab.ok("user revoke eve --project vision").await;
    lab.ok("user add eve --project vision --out eve.creds").await;
    up.ctrl_c().await;

    lab.up("--without inventory,agent").await;
    assert_eq!(lab.json("jobs").await, json!([]));
    lab.start("serve inventory").await;

    let mut jobs = jobs(&ann, 2).await;
    jobs.sort_by_key(|job| job["user"].to_string());
    assert_eq!(each(&jobs, "/waits_for"), json!([null, "release"]));
    lab.ok("release").await;
    let released = lab.json("audit --action job.released").await;
    assert_eq!(each(released.as_array().unwrap(), "/id"), json!([jobs[1]["id"].to_string()]));
}

#[tokio::test]
async fn each_bad_submit_with_an_id_is_refused_and_no_refusal_quotes_a_variables_value() {
    let lab = Lab::with("--without agent").await;
    let ann = lab.member("vision", "ann").await;
    let envs =
        [json!("KEY=4711"), json!({"KEY=4711": "x"}), json!({"KEY": 4711}), json!({"KEY=4711": 1})];
    let bodies = envs.map(|env| json!({"command": ["true"], "env": env}).to_string());

    for (number, body) in bodies.into_iter().chain([String::new()]).enumerate() {
        ann.enqueue(&format!("bad-{number}"), body).await.unwrap();
    }

    let refusals = eventually("all are refused", async || {
        Some(ann.feed("tracker", &["request.refused"]).await).filter(|all| all.len() == 5)
    })
    .await;
    let errors = each(&refusals, "/data/error").to_string();
    assert!(!errors.contains("4711"), "{errors}");
}
