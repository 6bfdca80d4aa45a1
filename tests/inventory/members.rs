//! Projects and users: what each may see and do, and losing that.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::fpga;
use crate::lab::{Lab, Ran, in_repository};

#[tokio::test]
async fn through_nats_py_a_member_learns_and_achieves_nothing_in_another_project() {
    let lab = Lab::with("").await;
    lab.member("vision", "ann").await;
    lab.member("speech", "bob").await;
    let record = lab.admin().await.create(json!({"project": "speech"})).await;
    let mut script = lab.program(in_repository(".dev/venv/bin/python"));
    script.arg(in_repository("tests/inventory/member.py")).arg(lab.url());
    script.args(["ann.creds", "bob.creds", "state/admin.creds", record["uuid"].as_str().unwrap()]);

    let result: Value = serde_json::from_str(&Ran::of(script).await.succeeded()).unwrap();

    let expected = json!({
        "record": "not_found", "job": "not_found", "project": "not_found",
        "denied": 5, "heard": [], "reached_bob": [],
        "jobs": ["bob's", "ann's"], "feed": ["shared", "vision"],
    });
    assert_eq!(result, expected);
}

#[tokio::test]
async fn a_member_sees_their_projects_records_and_the_shared_pool_and_changes_none() {
    let lab = Lab::with("--without agent").await;
    let (admin, ann) = (lab.admin().await, lab.member("vision", "ann").await);
    lab.member("vision-2", "bob").await;
    let anns_id = lab.json("user list --creds ann.creds").await[0]["uuid"].take();
    let shared = admin.create(json!({"name": "shared"})).await;
    admin.create(json!({"name": "ours", "project": "vision"})).await;
    admin.create(json!({"name": "mine", "user_id": anns_id})).await;
    let theirs = admin.create(json!({"name": "theirs", "project": "vision-2"})).await;
    admin.create(json!({"name": "stray", "project_id": uuid::Uuid::new_v4()})).await;
    admin.create(json!({"name": "admins'", "project": "admin"})).await;

    assert_eq!(ann.column("name", json!({})).await, ["shared", "ours", "mine"]);
    assert_eq!(ann.column("name", json!({"project_only": true})).await, ["ours", "mine"]);
    assert_eq!(
        ann.records(json!({"filters": {"project_id": theirs["project_id"]}})).await.len(),
        0
    );
    assert_eq!(admin.records(json!({})).await.len(), 6);
    assert_eq!(admin.column("name", json!({"project_only": true})).await, ["admins'"]);
    let marker = json!({"marker": theirs["uuid"]});
    assert_eq!(ann.refusal("inventory.accelerator.list", marker).await["field"], "marker");
    for list in ["user", "project"] {
        let seen = lab.json(&format!("{list} list --creds ann.creds")).await;
        assert_eq!(seen.as_array().unwrap().len(), 1, "{seen}");
    }
    for (operation, body) in [
        ("accelerator.create", fpga(json!({}))),
        ("accelerator.update", json!({"uuid": shared["uuid"], "changes": {"project": "vision"}})),
        ("accelerator.delete", json!({"uuid": shared["uuid"]})),
        ("accelerator.import", json!({"rows": []})),
        ("host.add", json!({"name": "x"})),
        ("host.update", json!({"name": "x", "changes": {}})),
        ("host.remove", json!({"name": "x"})),
        ("project.create", json!({"name": "x"})),
        ("user.add", json!({"project": "admin", "name": "ann"})),
        ("user.revoke", json!({"project": "admin", "name": "admin"})),
        ("profile.create", json!({"name": "x", "resources": {}})),
        ("profile.update", json!({"name": "x", "changes": {}})),
        ("profile.delete", json!({"name": "x"})),
    ] {
        let error = ann.refusal(&format!("inventory.{operation}"), body).await;
        assert_eq!(error["code"], "forbidden", "{operation}");
    }
}

#[tokio::test]
async fn a_record_that_came_before_its_owner_is_the_owners_once_they_are_added() {
    let (old, new) = (Lab::with("--without agent").await, Lab::with("--without agent").await);
    old.ok("project create vision").await;
    old.admin().await.create(json!({"project": "vision"})).await;
    new.write("cards.csv", old.ok("accelerator export").await);
    new.ok("accelerator import cards.csv").await;

    let ann = new.member("vision", "ann").await;

    assert_eq!(ann.column("name", json!({"project_only": true})).await, ["crypto-1"]);
}

#[tokio::test]
async fn one_file_is_all_that_a_laptop_needs() {
    let (lab, laptop) = (Lab::new(), Lab::new());
    lab.up("").await;
    lab.write("notes.txt", "precious");
    lab.cli("user add ann --project vision --out notes.txt")
        .await
        .failed(1, "is not a credential for the same name");

    let directions = lab.ok("user add ann --project vision --out ann.creds").await;

    for hint in ["accelbus login ann.creds", "--inbox-prefix _INBOX.vision.ann", "nats.connect("] {
        assert!(directions.contains(hint), "{directions}");
    }
    assert_eq!(fs::metadata(lab.path("ann.creds")).unwrap().permissions().mode() & 0o777, 0o600);
    // As it might arrive through Windows.
    laptop.write(
        "ann.creds",
        fs::read_to_string(lab.path("ann.creds")).unwrap().replace('\n', "\r\n"),
    );
    assert!(laptop.ok("login ann.creds").await.starts_with("you are ann of project vision"));
    fs::remove_file(laptop.path("ann.creds")).unwrap();
    assert_eq!(laptop.ok("run -- echo hello").await, "hello\n");
    assert_eq!(lab.json("show 2").await["user"], "ann");
    laptop.ok("logout").await;
    laptop.cli("jobs").await.failed(3, "`accelbus login FILE`");
}

#[tokio::test]
async fn a_revoked_credential_stops_at_once_and_for_good() {
    let lab = Lab::new();
    let up = lab.up("").await;
    lab.member("vision", "ann").await;
    lab.member("vision", "bob").await;
    lab.ok("user add ann --project vision --out second.creds").await;
    let mut run = lab.spawn("run --creds ann.creds -- sh -c 'echo begun; exec sleep 1000'");
    run.says("begun").await;

    lab.ok("user revoke ann --project vision").await;

    run.ended().await.failed(125, "this credential has been revoked");
    let check = async || {
        for file in ["ann.creds", "second.creds"] {
            lab.cli(&format!("jobs --creds {file}")).await.failed(1, "refused the credential");
        }
        assert_eq!(lab.json("jobs --creds bob.creds").await[0]["state"], "running");
    };
    check().await;
    up.ctrl_c().await.succeeded();
    fs::remove_dir_all(lab.path("state/nats")).unwrap();
    lab.up("").await;
    lab.ok("user add ann --project vision --out new.creds").await;
    lab.ok("jobs --creds new.creds").await;
    check().await;
    lab.cli("user revoke admin --project admin").await.failed(1, "lock yourself out");
    lab.cli("user revoke ann --project speech")
        .await
        .failed(1, "there is no user ann in project speech");
}
