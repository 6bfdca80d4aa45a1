//! Backups of a running deployment, and what a restore makes of all that happened since.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::{
    lab::{Lab, Postgres, UNTIL_GO, is_alive, psql},
    tracker::files::is_copied,
};

#[tokio::test]
async fn a_deployment_moves_from_sqlite_to_postgresql_and_back_with_all_its_records_and_its_running_job()
 {
    let lab = Lab::on_sqlite();
    let mut postgres = Postgres::new(&lab).await;
    postgres.start().await;
    let mut up = lab.up("--simulate-gpus T4:2").await;
    lab.member("vision", "ann").await;
    lab.ok("profile create small --cpus 1").await;
    lab.write("tiers.csv", "memory_gb,instance_type,hourly_cost\n0,small,0.5\n");
    lab.ok("tiers set acme tiers.csv").await;
    let make = "$ACCELBUS_BIN property set self a b; head -c 6000000 /dev/urandom | tee model > $ACCELBUS_OUTPUT/model";
    lab.ok(&format!("run --creds ann.creds -- sh -c '{make}'")).await;
    let admin = lab.admin().await;
    is_copied(&admin, 2).await;
    fs::remove_dir_all(lab.path("state/agents/_outputs/2")).unwrap();
    lab.submit(&format!("--gpu 1 -- sh -c 'echo $$ > pid; {UNTIL_GO}'")).await;
    admin.wait(3, "running").await;
    lab.ok("submit --after 3 --array 1-600 --gpu 3 --env WORD=kept -- true").await;
    let last = lab.submit("--after 3 --env WORD=kept -- printenv WORD").await;
    let records = async || {
        let lists = [
            "jobs --all",
            "accelerator list",
            "user list",
            "profile list",
            "tiers list",
            "property list 2",
        ];
        futures_util::future::join_all(lists.map(|list| lab.json(list))).await
    };
    let before = records().await;

    for (file, database) in [("first.tgz", postgres.url()), ("second.tgz", "sqlite --force".into())]
    {
        lab.ok(&format!("backup {file}")).await;
        lab.cli(&format!("restore {file}")).await.failed(1, "stop it before you restore");
        up.ctrl_c().await;
        let unmoved = format!("up --database {}", database.trim_end_matches(" --force"));
        lab.cli(&unmoved).await.failed(1, "`accelbus restore --database`");
        lab.cli(&format!("restore {file} --database {database}"))
            .await
            .failed(0, "602 unfinished jobs");
        up = lab.up("--simulate-gpus T4:2").await;

        assert!(records().await == before, "after {file}");
        lab.ok("download 2 --force --creds ann.creds").await;
        assert!(fs::read(lab.path("job-2/model")).unwrap() == fs::read(lab.path("model")).unwrap());
        assert!(is_alive(lab.pid_in("pid").await));
    }
    assert_eq!(
        psql(&postgres.url(), "SELECT epoch FROM tracker.leader"),
        "2\n",
        "the restore's and `up`'s"
    );
    assert_eq!(fs::metadata(lab.path("first.tgz")).unwrap().permissions().mode() & 0o777, 0o600);

    lab.write("go", "");
    let admin = lab.admin().await;
    assert!(admin.waits_because(last, "release").await.contains("`accelbus release`"));
    lab.cli("release --creds ann.creds").await.failed(1, "only admins");
    assert_eq!(lab.ok("release").await, "released 601 jobs\n");
    assert_eq!(admin.log(last, "stdout").await, b"kept\n");
}

#[tokio::test]
async fn a_restore_of_an_older_backup_repeats_no_job_no_id_and_no_event_and_lets_no_revoked_user_in()
 {
    let lab = Lab::new();
    let up = lab.up("--simulate-gpus T4").await;
    lab.member("vision", "ann").await;
    lab.submit(&format!("--gpu 1 -- sh -c 'echo first >> ran; {UNTIL_GO}'")).await;
    lab.submit("--gpu 1 -- sh -c 'echo second >> ran'").await;
    let admin = lab.admin().await;
    admin.wait(2, "running").await;
    lab.ok("backup old.tgz").await;
    lab.cli("backup old.tgz").await.failed(1, "exists");
    lab.write("go", "");
    lab.ok("run --gpu 1 -- true").await;
    lab.ok("user revoke ann --project vision").await;
    let cursor =
        admin.call("tracker.events", json!({"after": "now", "timeout_ms": 0})).await["next"].take();
    up.ctrl_c().await;

    lab.cli("restore old.tgz").await.failed(1, "to replace them, add --force");
    lab.write("torn.tgz", &fs::read(lab.path("old.tgz")).unwrap()[..2000]);
    lab.cli("restore torn.tgz --force").await.failed(1, "cannot use torn.tgz");
    lab.ok("restore old.tgz --force").await;
    lab.up("--simulate-gpus T4").await;

    let admin = lab.admin().await;
    assert_eq!(admin.wait(2, "completed").await["outcome"], "lost");
    admin.waits_because(3, "release").await;
    assert!(
        lab.ok("run --gpu 1 -- printenv ACCELBUS_JOB_ID").await.trim().parse::<u64>().unwrap()
            > 1_000_000
    );
    assert_eq!(lab.lines("ran"), ["first", "second"]);
    assert_eq!(
        admin.refusal("tracker.events", json!({"after": cursor})).await["code"],
        "cursor_expired"
    );
    assert_eq!(admin.feed("tracker", &["job.queued"]).await.len(), 1);
    lab.cli("jobs --creds ann.creds").await.failed(1, "refused the credential");
    lab.member("vision", "ann").await.call("tracker.list", json!({})).await;
}

#[tokio::test]
async fn an_inventory_with_older_keys_keeps_the_servers_revocations_and_a_running_one_stops_a_restore()
 {
    let lab = Lab::with("--without inventory,agent").await;
    let inventory = lab.start("serve inventory").await;
    lab.member("vision", "ann").await;
    lab.member("vision", "bob").await;
    lab.ok("backup old.tgz").await;
    let old_keys = fs::read(lab.path("state/inventory/keys.json")).unwrap();
    lab.ok("user revoke ann --project vision").await;
    let mut elsewhere = lab.command("restore old.tgz --creds state/admin.creds");
    elsewhere.env("ACCELBUS_HOME", lab.path("elsewhere"));
    crate::lab::Ran::of(elsewhere).await.failed(1, "the inventory is running");

    inventory.kill().await;
    lab.write("state/inventory/keys.json", old_keys);
    lab.start("serve inventory").await;
    lab.ok("user revoke bob --project vision").await;

    for user in ["ann", "bob"] {
        lab.cli(&format!("jobs --creds {user}.creds")).await.failed(1, "refused the credential");
    }
}

#[tokio::test]
async fn an_agent_that_started_after_the_backup_of_an_idle_deployment_outlives_the_restore() {
    let lab = Lab::new();
    let up = lab.up("--without agent").await;
    let first = lab.start("agent").await;
    lab.ok("backup idle.tgz").await;
    first.ctrl_c().await;
    lab.start("agent").await;
    up.ctrl_c().await;

    lab.ok("restore idle.tgz --force").await;
    lab.up("--without agent").await;

    assert_eq!(lab.ok("run -- echo there").await, "there\n");
}
