//! Properties, from outside a job and from inside, and the progress that one of them carries.

use futures_util::future::join_all;
use serde_json::json;

use crate::lab::{Lab, Ran, UNTIL_GO, in_repository};

#[tokio::test]
async fn the_example_watches_a_job_and_stops_it_early() {
    let lab = Lab::with("").await;
    let mut example = lab.program(in_repository(".dev/venv/bin/python"));
    example.arg(in_repository("examples/stop_early/watch.py")).arg("state/admin.creds");

    let said = Ran::of(example).await.succeeded();

    assert!(said.contains("of 1000: the loss is low enough\njob 2 succeeded"), "{said}");
    let done = lab.json("show 2").await["progress"]["done"].as_u64().unwrap();
    assert!((5..1000).contains(&done) && said.contains(&format!("stopped after epoch {done} ")));
}

#[tokio::test]
async fn properties_keep_any_json_through_a_kill_and_past_the_jobs_end() {
    let lab = Lab::new();
    let up = lab.up("--without agent").await;
    let admin = lab.admin().await;
    let id = admin.submit(json!({"command": ["true"]})).await;
    let value = json!({"a": null, "b": [1.5, "\u{0}é"]});
    let set =
        json!({"id": id, "name": "x' --", "value": value, "if_version": 0, "request_id": "r"});
    let property = json!({"name": "x' --", "value": value, "version": 1});
    assert_eq!(admin.call("tracker.property.set", set.clone()).await, property);

    up.kill().await;
    lab.up("--without agent").await;
    let admin = lab.admin().await;
    assert_eq!(admin.call("tracker.property.set", set).await, property);
    let get = json!({"id": id, "name": "x' --", "after_version": 1, "timeout_ms": 0});
    let with = |timed_out: bool, ended: bool| json!({"name": "x' --", "value": value, "version": 1, "timed_out": timed_out, "ended": ended});
    assert_eq!(admin.call("tracker.property.get", get.clone()).await, with(true, false));
    lab.ok("cancel 2").await;

    assert_eq!(admin.call("tracker.property.get", get).await, with(false, true));
    assert_eq!(lab.json("property list 2").await, json!([property]));
    lab.cli("property set 2 late 1").await.failed(1, "job 2 is complete");
    lab.cli("property get 2 none").await.failed(1, "has no property `none`");
    lab.cli("property get 2 none --after-version 0").await.failed(1, "job 2 is complete");
    lab.cli("property set 3 a 1").await.failed(1, "there is no job 3");
}

#[tokio::test]
async fn compare_and_set_lets_many_count_without_losing_a_step() {
    let lab = Lab::with("--without agent").await;
    let admin = &lab.admin().await;
    admin.submit(json!({"command": ["true"]})).await;
    lab.ok("property set 2 count 0 --parse").await;

    join_all((0..20).map(async |_| {
        loop {
            let seen = admin.call("tracker.property.get", json!({"id": 2, "name": "count"})).await;
            let next = json!({"id": 2, "name": "count", "value": seen["value"].as_u64().unwrap() + 1, "if_version": seen["version"]});
            match admin.ask("tracker.property.set", next).await {
                Ok(_) => return,
                Err(error) => assert_eq!(error["code"], "conflict"),
            }
        }
    }))
    .await;

    assert_eq!(lab.ok("property get 2 count").await, "20\n");
    let large = json!({"id": 2, "name": "a", "value": "x".repeat(70_000)});
    assert_eq!(admin.refusal("tracker.property.set", large).await["code"], "too_large");
    let deep = format!("{}{}", "[".repeat(65), "]".repeat(65));
    lab.cli(&format!("property set 2 a {deep} --parse")).await.failed(1, "deeper than 64");
}

#[tokio::test]
async fn a_job_reaches_its_own_record_and_nothing_else_and_another_project_none_of_it() {
    let lab = Lab::with("").await;
    let other = lab.member("other", "eve").await;
    lab.ok("submit --array 1 --gpu 1 -- true").await;
    lab.write(
        "job.sh",
        r#"a=$ACCELBUS_BIN
        $a property set self word 007; $a property get 1 word; $a show $ACCELBUS_JOB_ID | grep -c running
        $a property set 2 word x; $a cancel 2; $a hosts
        $a cancel self > /dev/null; sleep 1000"#,
    );

    let ran = lab.cli("run -- sh job.sh").await.failed(143, "a job holds no credential");

    assert_eq!(ran.stdout, "007\n1\n");
    assert_eq!(ran.stderr.matches("only about itself").count(), 2, "{}", ran.stderr);
    assert_eq!(lab.json("show 2").await["state"], "queued");
    for (operation, body) in [
        ("property.get", json!({"id": 3, "name": "word"})),
        ("property.list", json!({"id": 3})),
        ("property.set", json!({"id": 2, "name": "a", "value": 1})),
        ("update", json!({"id": 2, "changes": {"priority": 1}})),
        ("download", json!({"id": 3})),
        ("array.get", json!({"id": 2})),
        ("array.wait", json!({"id": 2})),
        ("array.cancel", json!({"id": 2})),
        ("array.update", json!({"id": 2, "changes": {"priority": 1}})),
    ] {
        assert_eq!(
            other.refusal(&format!("tracker.{operation}"), body).await["code"],
            "not_found",
            "{operation}"
        );
    }
    assert_eq!(other.call("tracker.array.list", json!({})).await["arrays"], json!([]));
    let untouched = lab.json("show 2").await;
    assert_eq!((&untouched["state"], &untouched["priority"]), (&json!("queued"), &json!(128)));
}

#[tokio::test]
async fn a_jobs_own_calls_ride_out_the_brokers_absence_even_from_a_deep_folder() {
    let lab = Lab::new();
    let flags = format!("--outputs {}", "deep/".repeat(30));
    let up = lab.up(&flags).await;
    let script = format!(
        "touch begun; {UNTIL_GO}; $ACCELBUS_BIN progress 1/2; touch reported; $ACCELBUS_BIN property set self a b"
    );
    lab.submit(&format!("-- sh -ec '{script}'")).await;
    lab.sees("begun").await;

    up.kill().await;
    lab.write("go", "");
    lab.sees("reported").await;
    lab.up(&flags).await;

    lab.ok("wait 2").await;
    assert_eq!(lab.ok("property get 2 a").await, "b\n");
    assert!(lab.cli("logs 2").await.stderr.contains("progress was not recorded"));
}

#[tokio::test]
async fn progress_is_a_bar_with_the_time_left_on_a_terminal_and_words_elsewhere() {
    let lab = Lab::with("").await;
    let report = "$ACCELBUS_BIN progress";
    lab.write("job.sh", format!("{report} 251/100000 x; sleep 0.2; {report} 252/100000 \"loss \x1b[2J\"; {UNTIL_GO}; echo done"));
    let mut run = lab.spawn_on_a_terminal("run -- sh job.sh");
    run.says("[------------------------] 252/100000, ").await;

    let mut wait = lab.spawn_on_a_terminal("wait 2");
    wait.says(" left, loss \\u{1b}[2J").await;
    let on_a_terminal = lab.spawn_on_a_terminal("jobs").ended().await.succeeded();
    assert!(
        on_a_terminal.contains("[----------] 252/100000, ")
            && on_a_terminal.contains(" left, loss"),
        "{on_a_terminal}"
    );
    let in_a_pipe = lab.ok("jobs").await;
    assert!(in_a_pipe.contains("sh job.sh  252/100000, "), "{in_a_pipe}");
    lab.write("go", "");

    assert!(run.ended().await.succeeded().contains("done\r\n"));
    assert_eq!(lab.cli("wait 2").await.stderr, "");
}
