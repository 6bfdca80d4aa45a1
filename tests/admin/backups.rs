//! The backups that `up` takes by itself.

use std::{collections::BTreeSet, fs, path::PathBuf};

use crate::lab::{Lab, Ran, until};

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
    lab.ok("restore daily.tgz --force").await;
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
