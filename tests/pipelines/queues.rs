//! A JetStream publish to `queue.submit` becomes exactly one job, or one refusal.

use std::{fs, os::unix::fs::PermissionsExt};

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{each, jobs, on_each_server};
use crate::{
    lab::{Lab, UNTIL_GO, eventually, until},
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

#[tokio::test]
async fn an_empty_message_and_a_forwarded_event_are_refused_though_they_have_no_id() {
    let lab = Lab::with("--without agent").await;
    let ann = lab.member("vision", "ann").await;

    ann.enqueue("", "").await.unwrap();
    ann.enqueue("", r#"{"specversion":"1.0","type":"accelbus.job.completed"}"#).await.unwrap();

    let refusals = eventually("both are refused", async || {
        Some(ann.feed("tracker", &["request.refused"]).await).filter(|all| all.len() == 2)
    })
    .await;
    let errors = each(&refusals, "/data/error/message").to_string();
    assert!(errors.contains("the message is empty") && errors.contains("specversion"), "{errors}");
}

#[tokio::test]
async fn a_revoked_users_jobs_that_wait_for_another_are_held_also_once_the_user_is_back() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let (admin, eve) = (lab.admin().await, lab.member("vision", "eve").await);
    lab.member("vision", "ann").await;
    let first = lab.submit(&format!("--creds ann.creds -- sh -c '{UNTIL_GO}'")).await;
    admin.wait(first, "running").await;
    let dependent = json!({"command": ["true"], "after": [first]});
    let direct = eve.submit(dependent.clone()).await;
    up.ctrl_c().await;
    let up = lab.up("--without tracker,agent").await;
    eventually("it is queued", async || eve.enqueue("e", &dependent).await.ok()).await;
    lab.ok("user revoke eve --project vision").await;
    up.ctrl_c().await;
    lab.up("").await;
    let admin = lab.admin().await;
    jobs(&admin, 3).await;
    lab.ok("user add eve --project vision --out eve.creds").await;

    lab.write("go", "");

    for id in [direct, direct + 1] {
        admin.waits_because(id, "release").await;
    }
    assert_eq!(lab.ok("release").await, "released 2 jobs\n");
    assert_eq!(admin.outcomes(&[direct, direct + 1]).await, json!({"succeeded": 2}));
}

#[tokio::test]
async fn a_backup_holds_the_waiting_submits_whether_or_not_the_server_runs() {
    on_each_server(async |lab| {
        lab.up("--without agent").await.ctrl_c().await;
        let up = lab.up("--without tracker,agent").await;
        let ann = lab.member("vision", "ann").await;
        let print = json!({"command": ["printenv", "WORD"], "env": {"WORD": "kept"}});
        ann.enqueue("with-an-id", &print).await.unwrap();
        ann.enqueue("", &print).await.unwrap();
        lab.ok("backup running.tgz").await;
        up.ctrl_c().await;
        lab.ok("backup stopped.tgz").await;

        for file in ["running.tgz", "stopped.tgz"] {
            fs::remove_dir_all(lab.path("state/nats")).unwrap();
            lab.cli(&format!("restore {file} --force")).await.failed(0, "2 waiting submits");
            let up = lab.up("").await;
            let admin = lab.admin().await;

            let restored = jobs(&admin, 2).await;
            assert_eq!(each(&restored, "/waits_for"), json!(["release", "release"]), "{file}");
            assert_eq!(restored[0]["request_id"], "with-an-id");
            assert_eq!(lab.ok("release").await, "released 2 jobs\n");
            for job in restored {
                assert_eq!(admin.log(job["id"].as_u64().unwrap(), "stdout").await, b"kept\n");
            }
            up.ctrl_c().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_queue_that_keeps_the_server_from_starting_is_set_aside_and_the_others_make_their_jobs() {
    let mut lab = Lab::new();
    let up = lab.up("--without tracker,agent").await;
    let (ann, bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
    ann.enqueue("kept", json!({"command": ["true"]})).await.unwrap();
    bob.enqueue("torn", json!({"command": ["true"], "env": {"KEY": "hush-hush"}})).await.unwrap();
    up.ctrl_c().await;
    // This server fails as one does that crashes on a damaged file.
    let real = lab.nats_server.display();
    let script = format!("#!/bin/sh\n! grep -rqs hush-hush jetstream && exec {real} \"$@\"\n");
    lab.nats_server = lab.write("fragile-nats-server", script);
    fs::set_permissions(&lab.nats_server, fs::Permissions::from_mode(0o755)).unwrap();

    lab.up("--without agent").await.says("Their text is kept in").await;

    assert_eq!(each(&jobs(&lab.admin().await, 1).await, "/request_id"), json!(["kept"]));
    let holders = shell(&lab, "grep -rl hush-hush state | cut -d/ -f3 | uniq").await;
    assert_eq!(holders, "jetstream.damaged\n");
}
