//! What only a database server can do: come late, restart, and refuse.

use serde_json::json;

use crate::lab::{Lab, Postgres, psql, until};

#[tokio::test]
async fn services_wait_for_a_late_server_and_database_and_ride_out_their_restarts() {
    let lab = Lab::on_sqlite();
    let mut postgres = Postgres::new(&lab).await;
    let alone = "--without inventory,tracker,agent";
    lab.up(alone).await.ctrl_c().await;
    let mut services = ["inventory", "tracker"]
        .map(|name| lab.spawn(&format!("serve {name} --database {}", postgres.url())));
    for service in &mut services {
        service.says("waiting for it").await;
    }
    let up = lab.up(alone).await;
    for service in &mut services {
        service.says("does not answer").await;
    }
    postgres.start().await;
    for service in &mut services {
        service.says("is ready").await;
    }
    lab.start("agent --cpus 2").await;

    let script = "echo $ACCELBUS_JOB_ID >> ran; printf \"a\\0b\"; sleep 0.1";
    lab.ok(&format!("submit --array 1-60 -- sh -c '{script}'")).await;
    let wait = lab.spawn("wait 2-61");
    until("some have run", async || lab.lines("ran").len() >= 10).await;
    postgres.quit().await;
    lab.cli("submit -- true").await.failed(3, "the database failed");
    postgres.start().await;
    until("more have run", async || lab.lines("ran").len() >= 30).await;
    up.kill().await;
    lab.up(alone).await;

    assert_eq!(wait.ended().await.succeeded(), "2-61: 60 succeeded\n");
    assert_eq!((lab.lines("ran").len(), lab.ok("logs 2").await.as_str()), (60, "a\0b"));
    lab.ok("project add after").await;
    for service in services {
        assert!(!service.ctrl_c().await.stderr.contains("secret"));
    }
}

#[tokio::test]
async fn a_wrong_database_is_named_without_its_password_and_an_awkward_record_is_stored() {
    let lab = Lab::on_sqlite();
    let mut postgres = Postgres::new(&lab).await;
    postgres.start().await;
    let url = postgres.url();
    for (wrong, status, cause) in [
        (url.replace("secret", "guess"), 1, "password authentication failed"),
        (format!("{url}2"), 1, "\"postgres2\" does not exist"),
        (url.replace("postgres:", "mysql:"), 2, "must be postgres://"),
        ("sqlite://one.db".into(), 2, "each service has a file of its own"),
    ] {
        let said = lab.cli(&format!("up --database {wrong}")).await.failed(status, cause).stderr;
        assert!(!said.contains("secret") && !said.contains("guess"), "{said}");
    }
    assert!(
        !lab.path("state/database-url").exists(),
        "a database that never worked is not remembered"
    );

    lab.up(&format!("--database {url}")).await;
    let admin = lab.admin().await;
    let long: String = (0..110).map(|_| uuid::Uuid::new_v4().to_string()).collect();
    let card = json!({"name": "a", "device_type": "FPGA", "acc_type": "b", "acc_capability": "c", "vendor_id": "d", "product_id": "e", "remotable": 0, "description": long});
    admin.call("inventory.accelerator.create", card).await;
    let nul = json!({"filters": {"name": "a\0"}});
    assert_eq!(admin.call("inventory.accelerator.list", nul).await["accelerators"], json!([]));
    assert_eq!(
        admin.call("inventory.user.list", json!({"marker": "a\0"})).await["users"][0]["name"],
        "admin"
    );
    admin
        .submit(
            json!({"command": ["true"], "name": "\0", "completion_key": "\0", "request_id": "\0"}),
        )
        .await;
    assert_eq!(psql(&url, "SELECT count(*) FROM tracker.job"), "1\n");
}
