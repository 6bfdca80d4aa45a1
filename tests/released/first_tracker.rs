//! A tracker's database from before its later migrations opens whole.

use serde_json::{Value, json};

use super::{likeness::samples, sample::run_sql};
use crate::lab::Lab;

#[tokio::test]
async fn the_first_releases_jobs_logs_and_receipts_are_all_there() {
    let lab = Lab::on_sqlite();
    lab.write("state/agents/gpu-1/logs/2.stdout", "x".repeat(5000));
    lab.write("state/agents/gpu-1/outputs/2/result", "kept\n");
    let dump = std::fs::read_to_string(samples("tracker-0.1.sql")).unwrap();
    run_sql(&lab.path("state/tracker/tracker.db"), &dump);

    lab.up("--simulate-gpus T4").await;

    let admin = lab.admin().await;
    let completion = admin.feed("tracker", &["job.completed"]).await.remove(0);
    let job = admin.call("tracker.get", json!({"id": 2})).await;
    for (field, value) in completion["data"].as_object().unwrap() {
        assert_eq!(job[field], *value, "{field}");
    }
    assert_eq!((&job["usage"], admin.log(2, "stdout").await.len()), (&Value::Null, 5000));
    lab.ok("download 2").await;
    assert_eq!(lab.lines("job-2/result"), ["kept"]);

    let queued = json!({"command": ["printenv", "WORD"], "env": {"WORD": "stored"}, "resources": {"gpu": "1"}, "request_id": "a"});
    assert_eq!(admin.submit(queued).await, 3);
    assert_eq!(admin.log(3, "stdout").await, b"stored\n");
    assert_eq!(lab.ok("run --after 2,3 -- printenv ACCELBUS_JOB_ID").await, "4\n");
}

#[tokio::test]
async fn the_gpu_time_of_jobs_from_before_usage_was_kept_is_counted() {
    let lab = Lab::on_sqlite();
    let up = lab.up("--simulate-gpus T4").await;
    lab.ok("run --gpu 1 -- sleep 0.1").await;
    let usage = lab.json("usage").await;
    up.ctrl_c().await;
    let undo = "DROP TABLE gpu_usage; DELETE FROM seaql_migrations WHERE version = 'm0004_usage'";
    run_sql(&lab.path("state/tracker/tracker.db"), undo);

    lab.up("--simulate-gpus T4").await;

    assert_eq!((lab.json("usage").await, &usage[0]["model"]), (usage.clone(), &json!("T4")));
}
