//! Every change that a person or a policy causes names its actor.

use serde_json::{Value, json};

use super::each;
use crate::lab::Lab;

/// Each entry that `audit` gives, as "WHO ACTION ID".
async fn trail(lab: &Lab, flags: &str) -> Vec<String> {
    let entries = lab.json(&format!("audit {flags}")).await;
    let line =
        |entry: &Value| ["authid", "action", "id"].map(|it| entry[it].as_str().unwrap()).join(" ");
    entries.as_array().unwrap().iter().map(line).collect()
}

#[tokio::test]
async fn a_jobs_events_and_the_trail_say_who_submitted_changed_and_stopped_it() {
    let lab = Lab::with("--simulate-gpus H100:1").await;
    let ann = lab.member("vision", "ann").await;
    let borrower = lab.submit("--creds ann.creds --gpu 1 --preemptible -- sleep 1000").await;
    ann.wait(borrower, "running").await;
    lab.ok("update 2 --priority 7 --creds ann.creds").await;
    lab.cli("run --creds ann.creds --gpu 1 --time-limit 100ms -- sleep 1000").await;
    crate::lab::until("it runs again", async || lab.json("show 2").await["state"] == "running")
        .await;
    lab.ok("cancel 2").await;
    assert_eq!(ann.wait(borrower, "completed").await["cancelled_by"], "admin.admin");
    lab.ok("submit --creds ann.creds --gpu 2 --array 1-600 -- true").await;
    lab.ok("cancel 4-603 --creds ann.creds").await;
    ann.wait(603, "completed").await;

    assert_eq!(
        trail(&lab, "--action job,array").await,
        [
            "vision.ann job.submitted 2",
            "vision.ann job.updated 2",
            "vision.ann job.submitted 3",
            "_policy.preemption job.preempted 2",
            "_policy.time_limit job.timed_out 3",
            "admin.admin job.cancelled 2",
            "vision.ann array.submitted 4",
            "vision.ann array.cancelled 4",
        ]
    );
    assert_eq!(
        trail(&lab, "--id 9 --action job.cancelled").await,
        ["vision.ann array.cancelled 4"]
    );
    assert!(!trail(&lab, "").await.concat().contains("submitted"));
    lab.cli("audit --action job.canceled").await.failed(1, "no action `job.canceled`");
    lab.ok("submit --array 1-600 --after 2 -- true").await;
    lab.cli("wait 1203").await;
    assert_eq!(
        trail(&lab, "--user _policy.dependency").await,
        ["_policy.dependency array.skipped 604"]
    );
    let shown = lab.ok("show 2").await;
    assert!(
        shown.lines().any(|line| line.starts_with("cancelled by") && line.ends_with("admin.admin")),
        "{shown}"
    );
    let events = ann.feed("tracker", &[]).await;
    let of = |id: u64| events.iter().filter(move |event| event["data"]["id"] == id);
    let (owner, policy, admin) = ("vision.ann", "_policy.preemption", "admin.admin");
    assert_eq!(
        each(of(2), "/authid"),
        json!([owner, null, null, owner, policy, policy, null, null, admin, admin])
    );
    assert_eq!(of(2).nth(3).unwrap()["previous"], r#"{"priority":128}"#);
    assert_eq!(each(of(603), "/authid"), json!([owner]));
}

#[tokio::test]
async fn settings_of_every_service_are_listed_in_time_order_with_their_old_values() {
    let lab = Lab::with("").await;
    lab.member("admin", "root2").await;
    lab.member("vision", "ann").await;
    lab.member("speech", "bob").await;
    lab.write("tiers.csv", "memory_gb,instance_type,hourly_cost\n0,small,1\n");
    for line in [
        "project update vision --quota 2",
        "budget set 20 --project vision --per day",
        "project update vision --quota 4",
        "webhook add ci --project vision --url http://127.0.0.1:0",
        "subscription create evaluate --project vision",
        "tiers set acme tiers.csv",
        "budget set 30 --project vision --per day",
        "host cordon gpu-1",
        "user revoke bob --project speech",
    ] {
        lab.ok(&format!("{line} --creds root2.creds")).await;
    }

    let entries = lab.json("audit --user root2").await;
    let entries = entries.as_array().unwrap();
    assert_eq!(
        each(entries, "/action"),
        json!([
            "project.updated",
            "budget.updated",
            "project.updated",
            "webhook.created",
            "subscription.created",
            "tiers.updated",
            "budget.updated",
            "host.updated",
            "user.updated"
        ])
    );
    assert_eq!(entries[2]["changes"], json!({"quota": {"old": 2, "new": 4}}));
    assert_eq!(entries[6]["changes"], json!({"amount": {"old": 20.0, "new": 30.0}}));
    assert_eq!(entries[8]["changes"], json!({"revoked": {"old": false, "new": true}}));
    assert!(lab.ok("audit --id vision --limit 2").await.contains("quota: 2 -> 4"));
    assert_eq!(trail(&lab, "--user admin.root2 --creds ann.creds").await.len(), 8);
    assert_eq!(trail(&lab, "--project speech --creds ann.creds").await, [""; 0]);
    assert_eq!(trail(&lab, "--until 1h").await, [""; 0]);
    assert_eq!(trail(&lab, "--since 1h --action user.credential_issued").await.len(), 3);

    let events = lab.ok("events --all --no-follow --json").await;
    let time = |line| {
        serde_json::from_str::<Value>(line).unwrap()["time"].as_str().unwrap().parse().unwrap()
    };
    assert!(Vec::<jiff::Timestamp>::from_iter(events.lines().map(time)).is_sorted(), "{events}");
}

#[tokio::test]
async fn the_trail_outlasts_forgotten_jobs_and_a_restore_and_keeps_a_year() {
    let lab = Lab::on_sqlite();
    let up = lab.up("--keep-jobs 1").await;
    lab.ok("run -- true").await;
    lab.ok("backup saved.tgz").await;
    lab.ok("run -- true").await;
    up.ctrl_c().await;
    lab.ok("restore saved.tgz --force").await;
    // A position is the time in milliseconds, shifted by 21 bits. Over 50,000 entries take two pages to search.
    let old = "import sqlite3, time
def add(days, count, action):
    start = int((time.time() - days * 86400) * 1000) << 21
    rows = [(start + n, 'admin', 'admin.admin', action, str(days), '{}') for n in range(count)]
    with sqlite3.connect('state/tracker/tracker.db') as db: db.executemany('INSERT INTO audit VALUES (?,?,?,?,?,?)', rows)
add(367, 1, 'job.cancelled'); add(365, 1, 'job.cancelled'); add(1, 60000, 'job.updated')";
    lab.write("old.py", old);
    crate::tracker::files::shell(&lab, "python3 old.py").await;
    lab.up("").await;

    lab.ok("run -- true").await;

    assert_eq!(trail(&lab, "--action job.submitted").await.len(), 3);
    assert_eq!(trail(&lab, "--action job.cancelled").await, ["admin.admin job.cancelled 365"]);
}

#[tokio::test]
async fn a_card_that_changes_hands_shows_neither_project_the_others_values() {
    let lab = Lab::with("--simulate-gpus H100:1").await;
    let (_, bob) = (lab.member("vision", "ann").await, lab.member("speech", "bob").await);

    lab.ok("accelerator update 1 --project vision --description for-acme").await;
    lab.ok("accelerator update 1 --project speech --description for-zenith").await;

    let bobs = lab.ok("audit --json --creds bob.creds").await
        + &json!(bob.feed("inventory", &[]).await).to_string();
    assert!(bobs.contains("for-zenith") && !bobs.contains("for-acme"), "{bobs}");
    let anns = lab.ok("audit --creds ann.creds --project vision").await;
    assert!(anns.contains("accelerator.reassigned") && !anns.contains("zenith"), "{anns}");
    assert!(lab.ok("audit").await.contains(r#""for-acme" -> "for-zenith""#));
}
