//! Cleaning takes only spare copies, and a last copy goes only when somebody asks for that.

use std::fs;

use serde_json::json;

use crate::{
    faults::disk::Disk,
    lab::{Lab, assert_root, until},
    tracker::files::{copies, is_copied, shell},
};

#[tokio::test]
async fn with_small_caps_on_both_sides_every_result_keeps_a_copy_and_the_spare_ones_go() {
    let lab = Lab::with("--keep-files 3M --disk-limit 2M --keep-jobs 2").await;
    let admin = lab.admin().await;
    let mut ids = Vec::new();

    for _ in 0..10 {
        ids.push(lab.produce_model("", "1M").await);
    }

    until("no more than two results have a spare copy", async || {
        let all = futures_util::future::join_all(ids.iter().map(|id| copies(&admin, *id))).await;
        all.iter().filter(|copies| copies.len() > 1).count() <= 2
    })
    .await;
    for id in ids {
        lab.assert_has_model(id).await;
    }
    assert_eq!(admin.feed("tracker", &["results.removed", "results.lost"]).await.len(), 0);
}

#[tokio::test]
async fn a_copy_is_not_deleted_on_the_strength_of_one_that_somebody_has_deleted_by_hand() {
    let lab = Lab::with("--keep-files 3M").await;
    let admin = lab.admin().await;
    let first = lab.produce_model("", "1M").await;
    is_copied(&admin, first).await;
    fs::remove_file(lab.path(&format!("state/agents/_outputs/{first}/model"))).unwrap();

    let second = lab.produce_model("", "1M").await;
    is_copied(&admin, second).await;
    for _ in 0..3 {
        is_copied(&admin, lab.produce_model("", "1M").await).await;
    }

    until("a spare copy has gone", async || copies(&admin, second).await == ["gpu-1"]).await;
    lab.assert_has_model(first).await;
}

#[tokio::test]
async fn clean_deletes_every_copy_of_its_owners_completed_job_and_makes_an_event() {
    let lab = Lab::with("").await;
    let ann = lab.member("vision", "ann").await;
    lab.member("vision", "bob").await;
    let id = lab.produce_model("--creds ann.creds", "2M").await;
    is_copied(&ann, id).await;
    let running = lab.submit("--creds ann.creds -- sleep 1000").await;
    assert!(lab.ok("results --creds ann.creds").await.contains("the file store, gpu-1"));

    lab.cli(&format!("clean {id} --creds bob.creds")).await.failed(1, "ann");
    lab.cli(&format!("clean {running} --creds ann.creds")).await.failed(1, "cancel it first");
    lab.ok(&format!("clean {id} --creds ann.creds")).await;

    lab.cli(&format!("download {id}")).await.failed(1, "are gone");
    let [event] = &ann.feed("tracker", &["results.removed"]).await[..] else { panic!() };
    assert_eq!(event["data"]["id"], id);
    until("no disk has the bytes", async || {
        shell(&lab, "find state/tracker/files state/agents/_outputs -type f -size +1")
            .await
            .is_empty()
    })
    .await;
}

#[tokio::test]
async fn keep_outputs_deletes_the_last_copies_of_old_jobs_and_makes_an_event() {
    let lab = Lab::with("--keep-outputs 2s").await;
    let (id, admin) = (lab.produce_model("", "1K").await, lab.admin().await);

    until("the results are gone", async || copies(&admin, id).await.is_empty()).await;

    lab.cli(&format!("download {id}")).await.failed(1, "the deployment keeps results for 2s");
    assert_eq!(admin.feed("tracker", &["results.removed"]).await.len(), 1);
    lab.cli("up --keep-outputs 0").await.failed(2, "give `forever`");
}

#[tokio::test]
async fn on_a_nearly_full_disk_its_largest_holder_waits_and_others_go_on_as_root() {
    assert_root();
    let lab = Lab::new();
    lab.up("--without agent --keep-files 0").await;
    let disk = Disk::mount(lab.path("outputs"));
    disk.resize("100m");
    lab.start("agent --name gpu-1 --outputs outputs").await;
    let (ann, bob) = (lab.member("vision", "ann").await, lab.member("speech", "bob").await);
    lab.produce("--creds bob.creds", "head -c 2M /dev/zero > small").await;

    lab.produce("--creds ann.creds", "head -c 80M /dev/zero > large").await;
    until("the holder is warned", async || {
        !ann.feed("tracker", &["storage.filling"]).await.is_empty()
    })
    .await;
    lab.cli("submit --creds ann.creds -- true").await.failed(0, "gpu-1's disk is filling");
    let last = lab.produce("--creds ann.creds", "head -c 9M /dev/zero > more").await;
    until("it is nearly full", async || {
        !ann.feed("tracker", &["storage.nearly_full"]).await.is_empty()
    })
    .await;

    let waiting = lab.submit("--creds ann.creds -- true").await;
    assert!(ann.waits_because(waiting, "storage").await.contains("accelbus clean"));
    lab.ok("run --creds bob.creds -- true").await;
    assert_eq!(bob.feed("tracker", &["storage.filling", "storage.nearly_full"]).await.len(), 0);
    assert!(lab.cli("doctor").await.stdout.contains("ann of vision"));

    lab.ok(&format!("clean {last} --creds ann.creds")).await;
    assert_eq!(ann.wait(waiting, "completed").await["outcome"], "succeeded");
}

#[tokio::test]
async fn a_job_that_would_fill_the_disk_is_stopped_before_another_fails_to_write_as_root() {
    assert_root();
    let lab = Lab::new();
    lab.up("--without agent --keep-files 0").await;
    let disk = Disk::mount(lab.path("outputs"));
    disk.resize("400m");
    lab.start("agent --name gpu-1 --outputs outputs").await;
    let careful =
        format!("{}; head -c 1M /dev/zero > $ACCELBUS_OUTPUT/model", lab.until_there_is("go"));
    let careful = lab.submit(&format!("-- sh -ec '{careful}'")).await;
    let runaway = "cd $ACCELBUS_OUTPUT; echo 1 > checkpoint; head -c 345M /dev/zero > dump
        trap \"\" TERM; while head -c 200K /dev/zero >> dump; do sleep 0.05; done";

    let ran = lab.cli(&format!("run -- sh -c '{runaway}'")).await;

    ran.failed(137, "about to fill its host's disk");
    lab.ok("download last checkpoint --out kept").await;
    assert_eq!(lab.lines("kept/checkpoint"), ["1"]);
    lab.write("go", "");
    lab.ok(&format!("wait {careful}")).await;
}

#[tokio::test]
async fn the_events_of_jobs_with_long_commands_are_abridged_and_none_is_dropped() {
    let lab = Lab::with("--cpus 8").await;
    let admin = lab.admin().await;
    let command = json!(["true", "x".repeat(85_000)]);

    let first = admin.submit(json!({"command": command, "array": "1-150"})).await;

    admin.outcomes(&Vec::from_iter(first..first + 150)).await;
    until("the feed is within its bound", async || {
        json!(admin.feed("tracker", &[]).await).to_string().len() < 20 << 20
    })
    .await;
    let completions = admin.feed("tracker", &["job.completed"]).await;
    assert_eq!(completions.len(), 150);
    assert_eq!(
        json!([completions[0]["abridged"], completions[0]["data"]["outcome"]]),
        json!([true, "succeeded"])
    );
}

#[tokio::test]
async fn an_old_upload_goes_unless_an_unfinished_job_needs_it() {
    let lab = Lab::on_sqlite();
    let up = lab.up("").await;
    lab.write("done/input", "first");
    lab.write("waiting/input", "second");
    lab.ok("run --upload --cwd done -- true").await;
    let gate = lab.submit(&format!("-- sh -c '{}'", lab.until_there_is("go"))).await;
    let waiting = lab.submit(&format!("--after {gate} --upload --cwd waiting -- cat input")).await;
    up.ctrl_c().await;
    let age = "import sqlite3; sqlite3.connect('state/tracker/tracker.db').executescript('UPDATE file_set SET used_ms = 0')";
    shell(&lab, &format!("python3 -c \"{age}\"")).await;

    lab.up("").await;

    until("the unneeded upload is gone", async || {
        lab.cli("download 2 --source --list").await.stderr.contains("no longer has the upload")
    })
    .await;
    lab.write("go", "");
    assert_eq!(lab.ok(&format!("logs -f {waiting}")).await, "second");
}
