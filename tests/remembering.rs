//! The settings that a deployment keeps across a restart and a backup, and those that it does not.

use std::fs;

use crate::{
    accounts::{open_lab, private_uid, start_as_root},
    lab::Process,
};

async fn assert_has_the_settings(up: &mut Process) {
    for setting in [
        "keeps 77 completed jobs and 50 GB of spare files",
        "every host has /shared",
        "never as root (--run-as submitter)",
        "8 MB of each log, 3 GB of finished jobs' files",
        "gpu-7 has no",
    ] {
        up.says(setting).await;
    }
}

#[tokio::test]
async fn a_restart_and_a_restore_keep_the_account_rule_the_limits_and_the_name_as_root() {
    let lab = open_lab();
    let flags = "--name gpu-7 --run-as submitter --keep-jobs 77 --keep-files 50G --shared-path /shared \
                 --log-limit 8M --disk-limit 3G --simulate-gpus T4:1";
    let up = start_as_root(&lab, &format!("up {flags}")).await;
    lab.ok("host cordon gpu-7").await;
    let queued = lab.submit("-- id -u").await;
    lab.ok("backup saved").await;
    up.ctrl_c().await;

    let mut up = start_as_root(&lab, "up").await;

    assert_has_the_settings(&mut up).await;
    lab.ok("host uncordon gpu-7").await;
    assert_eq!(lab.ok(&format!("logs -f {queued}")).await.trim(), private_uid(&lab, "admin").await);

    up.ctrl_c().await;
    fs::remove_dir_all(lab.path("state")).unwrap();
    lab.ok("restore saved").await;
    assert_has_the_settings(&mut start_as_root(&lab, "up").await).await;
}
