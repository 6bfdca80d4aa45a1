//! Under which Unix account a job runs.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::lab::Lab;

#[tokio::test]
async fn a_root_agent_on_its_own_runs_jobs_as_their_users_and_any_other_cannot() {
    let lab = Lab::with("--without agent").await;
    lab.ok("host add gpu-2 --out gpu-2.creds").await;
    if !rustix::process::geteuid().is_root() {
        lab.cli("agent join gpu-2.creds --run-as submitter").await.failed(1, "only root can");
        return;
    }
    fs::set_permissions(lab.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let mut agent = lab.command("agent join gpu-2.creds --outputs outputs");
    agent.env_remove("ACCELBUS_RUN_AS");
    crate::lab::Process::spawn(agent, &lab.path("")).says("ready").await;
    lab.ok("user add ann --project vision --account nobody --out ann.creds").await;
    lab.ok("user add stranger --project vision --out stranger.creds").await;

    let script = "id -un > /dev/stdout; id -G; echo $USER; touch $ACCELBUS_OUTPUT/made; cat state/admin.creds";
    let ran = lab.cli(&format!("run --creds ann.creds -- sh -c '{script}'")).await;

    assert_eq!(ran.failed(1, "Permission denied").stdout, "nobody\n65534\nnobody\n");
    assert!(lab.path("outputs/2/made").exists());
    lab.cli("run --creds ann.creds --cwd state -- true")
        .await
        .failed(126, "cannot enter the folder");
    lab.cli("run --creds stranger.creds -- true")
        .await
        .failed(126, "there is no Unix account stranger");
    lab.cli("run -- true").await.failed(126, "no Unix account on record");
    lab.cli("user add ann --project vision --account root --out ann.creds")
        .await
        .failed(1, "cannot be root");
}
