//! Quotas for users and for cores, and the cores that are kept for free cards.

use serde_json::json;

use crate::lab::{Lab, UNTIL_GO};

#[tokio::test]
async fn a_user_at_their_quota_waits_and_holds_up_no_colleague() {
    let lab = Lab::with("--simulate-gpus T4:4 --cpus 16").await;
    let (ann, bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
    lab.ok("project update vision --user-quota 2").await;
    let until_go = lab.until_there_is("go");

    let first = ann.shell("T4:2", &until_go).await;
    ann.wait(first, "running").await;
    let second = ann.shell("T4", "true").await;

    let why = ann.waits_because(second, "quota").await;
    assert!(why.contains("Each user of project vision has a quota of 2 cards"), "{why}");
    assert_eq!(bob.outcomes(&[bob.shell("T4:2", "true").await]).await, json!({"succeeded": 1}));
    let too_large = lab.cli("submit --creds ann.creds --gpu 3 -- true").await;
    assert!(too_large.stderr.contains("quota"), "{}", too_large.stderr);
    lab.write("go", "");
    assert_eq!(ann.outcomes(&[first, second]).await, json!({"succeeded": 2}));
}

#[tokio::test]
async fn a_project_at_its_quota_of_cores_waits_until_that_is_lifted() {
    let lab = Lab::with("--cpus 16").await;
    let ann = lab.member("vision", "ann").await;
    lab.ok("project update vision --core-quota 6").await;
    let job = json!({"command": ["sh", "-c", lab.until_there_is("go")], "resources": {"cpu": 4}});

    ann.wait(ann.submit(job.clone()).await, "running").await;
    let second = ann.submit(job).await;

    let why = ann.waits_because(second, "quota").await;
    assert!(why.contains("Project vision has a quota of 6 cores, and has 4 in use"), "{why}");
    lab.ok("project update vision --core-quota none").await;
    ann.wait(second, "running").await;
}

#[tokio::test]
async fn a_sweep_without_gpus_leaves_cores_for_the_cards_and_a_whole_host_can_still_be_had() {
    let lab = Lab::with("--simulate-gpus T4:2 --cpus 16").await;
    let admin = lab.admin().await;

    let first = lab.submit(&format!("--array 1-8 --cpus 2 -- sh -c '{UNTIL_GO}'")).await;
    admin.wait(first + 3, "running").await;

    let why = lab.ok(&format!("why {}", first + 4)).await;
    assert!(why.contains("gpu-1 keeps 8 cores"), "{why}");
    let host = lab.json("hosts").await[0].take();
    assert_eq!(json!([host["cpu_held"], host["gpus_held"]]), json!([8.0, 0]));
    assert!(lab.ok("hosts").await.contains(" 8/16 "));
    lab.ok("run --gpu 2 --cpus 8 -- true").await;

    lab.write("go", "");
    lab.ok("wait --timeout 60s 2-9").await;
    lab.ok("run --cpus 16 -- true").await;
}

#[tokio::test]
async fn a_job_without_gpus_preempts_only_one_job_of_a_sweep_that_leaves_cores_for_the_cards() {
    let lab = Lab::with("--simulate-gpus T4:2 --cpus 16").await;
    let admin = lab.admin().await;
    let first =
        lab.submit(&format!("--preemptible --array 1-8 --cpus 2 -- sh -c '{UNTIL_GO}'")).await;
    admin.wait(first + 3, "running").await;

    lab.ok("run --cpus 2 -- true").await;

    assert_eq!(admin.feed("tracker", &["job.stopping"]).await.len(), 1);
}
