//! Who may work after a restore: nobody who was added or revoked after the backup.

use serde_json::json;

use crate::{
    lab::Lab,
    released::sample::{Sample, tar},
};

const REFUSED: &str = "refused the credential";

/// The users as `NAME active` or `NAME revoked`.
async fn users(lab: &Lab) -> Vec<String> {
    let users = lab.json("user list").await;
    let describe = |user: &serde_json::Value| {
        let state = if user["revoked"] == true { "revoked" } else { "active" };
        format!("{} {state}", user["name"].as_str().unwrap())
    };
    users.as_array().unwrap().iter().map(describe).collect()
}

/// Backs up Ann, Bob and a queued job of each. Then it revokes Bob, and adds Eve and the admin Max.
async fn backed_up_and_changed() -> Lab {
    let lab = Lab::new();
    let up = lab.up("--without agent").await;
    for user in ["ann", "bob"] {
        lab.member("vision", user).await.submit(json!({"command": ["echo", user]})).await;
    }
    lab.ok("backup old.tgz").await;
    lab.ok("user revoke bob --project vision").await;
    lab.member("vision", "eve").await;
    lab.member("admin", "max").await;
    up.ctrl_c().await;
    lab
}

#[tokio::test]
async fn a_restore_on_a_new_machine_lets_in_only_those_whom_the_admin_adds_again() {
    let (old, new) = (backed_up_and_changed().await, Lab::new());
    let with_old =
        |file: &str| format!("--creds {} --server {}", old.path(file).display(), new.url());

    let restore = format!("restore {}", old.path("old.tgz").display());
    new.cli(&restore).await.failed(0, "accelbus user add ann --project vision --out ann.creds");
    new.up("").await;

    for file in ["ann.creds", "bob.creds", "eve.creds", "max.creds", "state/admin.creds"] {
        new.cli(&format!("submit {} -- true", with_old(file))).await.failed(1, REFUSED);
    }
    assert_eq!(users(&new).await, ["admin active", "ann revoked", "bob revoked"]);
    let ann = new.member("vision", "ann").await;
    assert_eq!(new.ok("release").await, "released 1 job\n");
    assert_eq!(ann.log(2, "stdout").await, b"ann\n");
    new.admin().await.waits_because(3, "release").await;
    new.cli(&format!("jobs {}", with_old("ann.creds"))).await.failed(1, REFUSED);
}

#[tokio::test]
async fn a_restore_in_place_revokes_only_those_who_were_added_or_revoked_since() {
    let lab = backed_up_and_changed().await;

    let said = lab.cli("restore old.tgz --force").await.failed(0, "user add eve").stderr;
    lab.up("").await;

    assert!(said.contains("user add max") && !said.contains("user add ann"), "{said}");
    assert_eq!(users(&lab).await, ["admin active", "ann active", "bob revoked"]);
    for user in ["bob", "eve", "max"] {
        lab.cli(&format!("submit --creds {user}.creds -- true")).await.failed(1, REFUSED);
    }
    assert_eq!(lab.ok("run --creds ann.creds -- echo in").await, "in\n");
    assert_eq!(lab.ok("release").await, "released 1 job\n");
    lab.admin().await.waits_because(3, "release").await;
}

#[tokio::test]
async fn keep_users_undoes_the_revocation_of_all_and_still_runs_no_job_of_an_unlisted_user() {
    let (old, new) = (backed_up_and_changed().await, Lab::new());
    let with_old =
        |file: &str| format!("--creds {} --server {}", old.path(file).display(), new.url());
    let restore = format!("restore {}", old.path("old.tgz").display());
    new.cli(&restore).await.failed(0, "--force --keep-users");
    new.up("--without agent").await.ctrl_c().await;

    new.ok(&format!("{restore} --force --keep-users")).await;
    new.up("--without agent").await;

    new.ok(&format!("submit {} -- true", with_old("ann.creds"))).await;
    let unlisted = format!("submit {} -- true", with_old("eve.creds"));
    new.cli(&unlisted).await.failed(1, "is not in the backup that was restored");
}

#[tokio::test]
async fn a_restore_on_a_new_machine_voids_the_credentials_of_every_release() {
    for sample in Sample::all() {
        let lab = Lab::new();
        sample.lay_out(&lab, "backup");
        sample.lay_out(&lab, "user");
        tar(&lab, "czf backup.tgz -C backup .").await;

        lab.ok("restore backup.tgz").await;
        lab.up("--without agent,renter,web").await;

        lab.cli(&format!("jobs --creds user/ann --server {}", lab.url())).await.failed(1, REFUSED);
    }
}
