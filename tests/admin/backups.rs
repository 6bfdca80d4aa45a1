//! The backups that `up` takes by itself.

use std::{
    collections::BTreeSet,
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use crate::{
    lab::{Lab, Ran, until},
    tracker::files::{copies, is_copied},
};

const SECRET: &str = "s3cret-of-a-queued-job";

fn backups(lab: &Lab) -> BTreeSet<PathBuf> {
    let files = fs::read_dir(lab.path("state/backups")).into_iter().flatten().flatten();
    files
        .filter(|file| file.file_name().to_string_lossy().starts_with("records-"))
        .map(|file| file.path())
        .collect()
}

async fn has_the_secret(lab: &Lab, backup: &str) -> bool {
    let mut search = lab.program("sh");
    search.args(["-c", &format!("tar -xzOf {backup} | grep -qa {SECRET}")]);
    Ran::of(search).await.status == 0
}

#[tokio::test]
async fn up_keeps_a_few_backups_that_restore_the_records_and_hold_no_variables() {
    let lab = Lab::new();
    let up = lab.up("--backup-every 1s --keep-backups 2").await;
    lab.member("vision", "ann").await;
    lab.ok("run --name finished -- true").await;
    let id = lab.submit(&format!("--held --env HF_TOKEN={SECRET} -- touch ran")).await;
    let array =
        lab.submit(&format!("--array 1-3 --gpu H100 --env HF_TOKEN={SECRET} -- touch ran")).await;
    let mut seen = backups(&lab);
    let enough = seen.len() + 4;
    until("four more backups have been taken", async || {
        seen.extend(backups(&lab));
        seen.len() >= enough && backups(&lab).len() == 2
    })
    .await;
    lab.ok("backup whole.tgz").await;
    up.ctrl_c().await.succeeded();
    fs::copy(backups(&lab).last().unwrap(), lab.path("daily.tgz")).unwrap();

    assert!(has_the_secret(&lab, "whole.tgz").await && !has_the_secret(&lab, "daily.tgz").await);
    let said = lab.cli("restore daily.tgz --force").await.stderr;
    assert!(said.contains("leaves out the variables of 2 jobs"), "{said}");
    lab.up("--keep-backups 0").await;
    lab.ok("jobs --creds ann.creds").await;
    assert!(lab.ok("jobs --all").await.contains("finished"));
    // A job must not run without the variables that it was given.
    lab.ok("release").await;
    let admin = lab.admin().await;
    for id in [id, array, array + 2] {
        let job = admin.wait(id, "completed").await;
        assert!(
            job["outcome"] == "cancelled" && job.to_string().contains("holds no variables"),
            "{job}"
        );
    }
    assert!(!lab.path("ran").exists());
}

#[tokio::test]
async fn after_the_loss_of_the_file_store_uploads_work_at_once_and_a_late_copy_brings_the_rest_back()
 {
    let lab = Lab::new();
    let up = lab.up("").await;
    for name in ["kept", "lost"] {
        lab.write(&format!("{name}/file"), name);
    }
    lab.ok("run --upload --cwd kept -- cat file").await;
    let old = lab.submit("--upload --cwd lost -- true").await;
    lab.admin().await.wait(old, "completed").await;
    lab.ok("backup --records-only records.tgz").await;
    up.ctrl_c().await.succeeded();
    fs::rename(lab.path("state/tracker/files"), lab.path("old-store")).unwrap();

    let said = lab.cli("restore records.tgz --force").await.stderr;
    lab.up("").await;

    assert!(said.contains("holds no file store") && !said.contains("variables"), "{said}");
    assert_eq!(lab.ok("run --upload --cwd kept -- cat file").await, "kept");
    lab.cli(&format!("download {old} --source --out early")).await.failed(1, "lost");
    let mut copy = lab.program("cp");
    copy.args(["-rn", "old-store/.", "state/tracker/files"]);
    Ran::of(copy).await.succeeded();
    lab.ok(&format!("download {old} --source --out late")).await;
    assert_eq!(lab.lines("late/file"), ["lost"]);
}

#[tokio::test]
async fn after_the_loss_of_the_file_store_a_hosts_results_count_as_the_last_copy() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let id = lab.produce_model("", "1M").await;
    is_copied(&lab.admin().await, id).await;
    lab.ok("backup --records-only records.tgz").await;
    up.ctrl_c().await.succeeded();
    fs::remove_dir_all(lab.path("state/tracker/files")).unwrap();

    // The first restore leaves a store that looks like the right one.
    for _ in 0..2 {
        lab.ok("restore records.tgz --force").await;
    }
    lab.up("").await;

    assert_eq!(copies(&lab.admin().await, id).await, ["gpu-1"]);
    lab.assert_has_model(id).await;
}

#[tokio::test]
async fn backups_go_on_after_the_clock_has_been_set_back() {
    let lab = Lab::new();
    let future = lab.write("state/backups/records-2900-01-01-000000.tgz", "");
    let a_year_on = SystemTime::now() + Duration::from_secs(365 * 24 * 3600);
    fs::File::open(&future).unwrap().set_modified(a_year_on).unwrap();

    lab.up("--without agent --backup-every 1s --keep-backups 1").await;

    until("a new backup has replaced the one from the future", async || {
        backups(&lab).len() == 1 && !future.exists()
    })
    .await;
}
