//! Under which Unix account a job runs by default, and that users are kept apart by it.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use tokio::process::Command;

use crate::lab::{ACCELBUS, Lab, Process, Ran, assert_root};

/// Gives a root agent a `/var/lib` of its own, and an account `carol` that is no system account.
const OWN_SYSTEM: &str = "mkdir -p var; mount --bind var /var/lib
    (cat /etc/passwd; echo carol:x:4242:4242::/:/bin/sh) >passwd; mount --bind passwd /etc/passwd
    umask 077";

/// A lab whose folder any account can read, as a team's shared one.
pub fn open_lab() -> Lab {
    assert_root();
    let lab = Lab::new();
    fs::set_permissions(lab.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    lab
}

pub async fn start_as_root(lab: &Lab, line: &str) -> Process {
    lab.launch(lab.elsewhere(OWN_SYSTEM, line)).await
}

/// `accelbus LINE` with the default account rule, in a namespace in which it is not root.
fn not_as_root(lab: &Lab, line: &str) -> Command {
    let mut command = lab.program("unshare");
    command.args(["--map-user=1234", "--map-group=1234", ACCELBUS]).args(line.split(' '));
    command.env_remove("ACCELBUS_RUN_AS");
    command
}

/// The private uid on record for a user.
pub async fn private_uid(lab: &Lab, name: &str) -> String {
    let users = lab.json("user list").await;
    let user = users.as_array().unwrap().iter().find(|user| user["name"] == name).unwrap();
    let uid = user["private_uid"].as_u64().unwrap();
    assert!(uid >= 2_100_000_000, "{uid}");
    uid.to_string()
}

async fn uid_of(lab: &Lab, user: &str) -> String {
    lab.ok(&format!("--creds {user}.creds run -- id -u")).await.trim().into()
}

#[tokio::test]
async fn on_a_plain_up_a_second_users_job_can_read_no_key_and_nothing_of_other_jobs_as_root() {
    let lab = open_lab();
    let mut up = start_as_root(&lab, "up --name gpu-1").await;
    up.says("the jobs of admin run as root").await;
    let (ann, _) = (lab.member("vision", "ann").await, lab.member("speech", "bob").await);
    let job = "echo $SECRET | tee $ACCELBUS_OUTPUT/out ~/kept; $ACCELBUS_BIN progress 1/1; exec sleep 1000";
    let id = lab.submit(&format!("--creds ann.creds --env SECRET=hidden -- sh -c '{job}'")).await;
    ann.call("tracker.property.get", json!({"id": id, "name": "progress", "after_version": 0}))
        .await;
    lab.ok("run -- sh -c 'echo hidden >$ACCELBUS_OUTPUT/out'").await;

    let place = "/var/lib/accelbus/outputs/_all";
    let private = [
        "state/admin.creds",
        "state/inventory/keys.json",
        "state/agents/gpu-1/logs/2.stdout",
        "state/agents/_outputs/3/out",
        &format!("{place}/2/out"),
        &format!("{place}/home-{}/kept", private_uid(&lab, "ann").await),
    ];
    for file in private {
        lab.ok(&format!("run -- test -s {file}")).await;
        lab.cli(&format!("--creds bob.creds run -- cat {file}"))
            .await
            .failed(1, "Permission denied");
    }
    let search = "sh -c 'grep -l SECRET=hidde[n] /proc/*/environ 2>/dev/null | wc -l'";
    assert_eq!(lab.ok(&format!("--creds ann.creds run -- {search}")).await, "1\n");
    assert_eq!(lab.ok(&format!("--creds bob.creds run -- {search}")).await, "0\n");
    assert_eq!(lab.ok("--creds ann.creds download 2").await, "job-2: 1 file\n");
}

#[tokio::test]
async fn a_user_gets_the_account_of_their_name_unless_that_is_missing_or_a_system_account_as_root()
{
    let lab = open_lab();
    start_as_root(&lab, "up --name gpu-1").await;
    for user in ["carol", "daemon", "nobody", "stranger"] {
        lab.member("vision", user).await;
    }
    lab.ok("user add chosen --project vision --account nobody --out chosen.creds").await;

    assert_eq!(lab.ok("run -- id -u").await, "0\n");
    assert_eq!([uid_of(&lab, "carol").await, uid_of(&lab, "chosen").await], ["4242", "65534"]);
    for user in ["daemon", "nobody", "stranger"] {
        assert_eq!(uid_of(&lab, user).await, private_uid(&lab, user).await, "{user}");
    }
    lab.cli("user add carol --project speech --out namesake.creds")
        .await
        .failed(0, "--account carol");
    assert_ne!(uid_of(&lab, "namesake").await, "4242");
    let script = "echo $USER > /dev/stdout; touch ~/own $ACCELBUS_OUTPUT/made";
    assert_eq!(
        lab.ok(&format!("--creds stranger.creds run -- sh -ec '{script}'")).await,
        "stranger\n"
    );
    lab.cli("--creds stranger.creds run --cwd state -- true")
        .await
        .failed(126, "cannot enter the folder")
        .failed(126, "--upload");
    lab.cli("user add ann --project vision --account root --out ann.creds")
        .await
        .failed(1, "cannot be root");
}

#[tokio::test]
async fn a_root_agent_on_its_own_runs_no_job_as_root() {
    let lab = open_lab();
    lab.up("--without agent").await;
    lab.ok("host add gpu-2 --out gpu-2.creds").await;
    lab.member("vision", "ann").await;

    start_as_root(&lab, "agent join gpu-2.creds").await;

    assert_eq!(lab.ok("run -- id -u").await.trim(), private_uid(&lab, "admin").await);
    assert_eq!(uid_of(&lab, "ann").await, private_uid(&lab, "ann").await);
}

#[tokio::test]
async fn where_users_cannot_be_kept_apart_a_second_users_job_waits_until_that_is_accepted() {
    let lab = Lab::new();
    let up = lab.launch(not_as_root(&lab, "up --name gpu-1")).await;
    lab.ok("run -- true").await;

    let added = lab.cli("user add ann --project vision --out ann.creds").await;
    let submitted = lab.cli("--creds ann.creds submit -- touch ran").await;
    lab.ok("run -- true").await;

    added.failed(0, "will not run the jobs of ann").failed(0, "as root").failed(0, "--run-as self");
    submitted.failed(0, "the job will wait: the agent on gpu-1 cannot keep users apart");
    let why = lab.ok("why 3").await;
    assert!(why.contains("only the jobs of admin") && why.contains("--run-as self"), "{why}");
    assert!(!lab.path("ran").exists());

    up.ctrl_c().await;
    Ran::of(not_as_root(&lab, "up --run-as submitter")).await.failed(1, "only root can");
    lab.launch(not_as_root(&lab, "up --run-as self")).await;
    lab.ok("wait 3").await;
    assert!(lab.path("ran").exists());
}
