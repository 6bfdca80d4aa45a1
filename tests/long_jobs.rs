//! Jobs that are longer than their time limit: the warning, `--continue`, `requeue` and `signal`.

use accelbus_protocol::Timestamp;
use serde_json::{Value, json};

use crate::lab::{Image, Lab, UNTIL_GO, engine, until};

/// Counts to 3 across its attempts, one step for each warning, and then succeeds.
const COUNTER: &str = r#"
count=$(cat $ACCELBUS_OUTPUT/count 2>/dev/null || echo 0)
[ $count != 3 ] || exit 0
trap 'echo $((count + 1)) > $ACCELBUS_OUTPUT/count; exit 0' USR1
while :; do sleep 0.02; done"#;

/// Notes each USR1 that it or its worker gets. The worker inherits the handler, as that of a data loader does.
const HANDLER: &str = r#"
import os, signal, time
def note(*_):
    print("parent" if os.getpid() == parent else "worker", file=open("got", "a"))
parent = os.getpid()
signal.signal(signal.SIGUSR1, note)
if os.fork():
    open("begun", "w")
while not os.path.exists("go"):
    time.sleep(0.02)"#;

async fn completed(lab: &Lab, flags: &str) -> Value {
    let id = lab.submit(flags).await;
    lab.admin().await.wait(id, "completed").await
}

fn causes(job: &Value) -> Vec<&str> {
    let earlier = job["earlier_attempts"].as_array().into_iter().flatten();
    earlier.map(|attempt| attempt["end_cause"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_job_that_saves_and_exits_at_its_warning_goes_on_until_it_has_finished() {
    let lab = Lab::with("--cpus 4").await;
    lab.write("count.sh", COUNTER);
    let run = async |more| {
        completed(
            &lab,
            &format!("--time-limit 61s --signal USR1@1m --continue {more} -- sh count.sh"),
        )
        .await
    };

    let (enough, too_few) = tokio::join!(run(5), run(1));

    assert_eq!(json!([enough["outcome"], enough["continuations"]]), json!(["succeeded", 3]));
    assert_eq!(causes(&enough), ["time_limit"; 3]);
    // It exited with 0, and still has not done its work.
    assert_eq!(
        json!([too_few["outcome"], too_few["exit_code"], too_few["attempt"]]),
        json!(["timed_out", 0, 2])
    );
}

#[tokio::test]
async fn a_job_is_told_its_deadline_and_continues_after_it_without_any_warning() {
    let lab = Lab::with("").await;
    let script = "echo $ACCELBUS_DEADLINE >> deadlines; [ $ACCELBUS_ATTEMPT = 2 ] || sleep 1000";

    let job = completed(&lab, &format!("--time-limit 2s --continue 1 -- sh -c '{script}'")).await;

    assert_eq!((job["outcome"].as_str(), causes(&job)), (Some("succeeded"), vec!["time_limit"]));
    let start: Timestamp = job["started_at"].as_str().unwrap().parse().unwrap();
    let left = lab.lines("deadlines")[1].parse::<i64>().unwrap() - start.as_second();
    assert!((1..=3).contains(&left), "{left}");
    assert_eq!(
        lab.ok("run --env ACCELBUS_DEADLINE=1 -- sh -c 'echo ${ACCELBUS_DEADLINE-none}'").await,
        "none\n"
    );
}

#[tokio::test]
async fn a_warning_waits_for_a_handler_and_spares_the_shell_around_it_and_its_workers() {
    let lab = Lab::with("").await;
    lab.write("handler.py", HANDLER);
    let script =
        "trap \"echo tidied\" EXIT; until [ -e imported ]; do sleep 0.02; done; python3 handler.py";
    let id =
        lab.submit(&format!("--time-limit 1h --signal USR1@59m59s -- bash -c '{script}'")).await;
    until("the warning is due", async || {
        lab.cli(&format!("logs {id}")).await.stderr.contains("no process handles USR1")
    })
    .await;

    lab.write("imported", "");

    lab.sees("got").await;
    lab.write("go", "");
    assert_eq!(lab.admin().await.wait(id, "completed").await["outcome"], "succeeded");
    assert_eq!(lab.lines("got"), ["parent"]);
}

#[tokio::test]
async fn a_signal_is_sent_once_to_the_handler_and_otherwise_has_its_default_effect() {
    let lab = Lab::with("--cpus 4").await;
    lab.write("handler.py", HANDLER);
    let (admin, id) = (lab.admin().await, lab.submit("-- sh -c 'python3 handler.py; true'").await);
    let (plain, queued) = (lab.submit("-- sleep 1000").await, lab.submit("--held -- true").await);
    lab.sees("begun").await;
    admin.wait(plain, "running").await;

    let request = json!({"id": id, "signal": "usr1", "request_id": "once"});
    admin.call("tracker.signal", request.clone()).await;
    lab.sees("got").await;
    admin.call("tracker.signal", request).await;
    lab.ok(&format!("signal {plain} SIGUSR2")).await;

    assert_eq!(admin.wait(plain, "completed").await["signal"], 12);
    lab.cli(&format!("signal {queued} USR1")).await.failed(1, "has not started");
    lab.cli(&format!("signal {plain} USR1")).await.failed(1, "is complete");
    lab.cli(&format!("signal {id} USR3")).await.failed(2, "no signal");
    lab.write("go", "");
    assert_eq!(admin.wait(id, "completed").await["outcome"], "succeeded");
    assert_eq!(lab.lines("got"), ["parent"]);
    assert!(lab.ok("audit").await.contains("signalled"));
}

#[tokio::test]
async fn only_those_who_control_a_job_can_signal_or_requeue_it() {
    let lab = Lab::with("").await;
    let (ann, bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
    let id = ann.submit(json!({"command": ["sleep", "1000"]})).await;
    ann.wait(id, "running").await;

    for (operation, body) in [
        ("tracker.signal", json!({"id": id, "signal": "KILL"})),
        ("tracker.requeue", json!({"id": id})),
    ] {
        assert_eq!(bob.refusal(operation, body).await["code"], "forbidden");
    }

    assert_eq!(ann.call("tracker.get", json!({"id": id})).await["state"], "running");
}

#[tokio::test]
async fn a_job_that_requeues_itself_runs_again_however_it_exits() {
    let lab = Lab::with("").await;
    let script = "trap : TERM; echo $ACCELBUS_ATTEMPT >> $ACCELBUS_OUTPUT/log
        [ $ACCELBUS_ATTEMPT = 3 ] || { $ACCELBUS_BIN requeue self >/dev/null || echo killed; exit $((ACCELBUS_ATTEMPT - 1)); }
        cat $ACCELBUS_OUTPUT/log";

    assert_eq!(lab.ok(&format!("run -- sh -c '{script}'")).await, "1\n2\n3\n");

    assert_eq!(causes(&lab.json("show last").await), ["requeued"; 2]);
    lab.cli("requeue last").await.failed(1, "is complete");
}

#[tokio::test]
async fn a_repeated_requeue_leaves_the_next_attempt_alone_and_a_cancel_wins() {
    let lab = Lab::with("").await;
    let admin = lab.admin().await;
    let script =
        format!("trap \"touch stopping\" TERM; touch begun-$ACCELBUS_ATTEMPT; {UNTIL_GO}; rm go");
    let id = lab.submit(&format!("--grace 5m -- sh -c '{script}'")).await;
    lab.sees("begun-1").await;
    let request = json!({"id": id, "attempt": 1});

    assert_eq!(admin.call("tracker.requeue", request.clone()).await["stop_cause"], "requeued");
    lab.sees("stopping").await;
    lab.write("go", "");
    lab.sees("begun-2").await;
    assert_ne!(admin.call("tracker.requeue", request).await["state"], "stopping");
    lab.ok(&format!("requeue {id}")).await;
    lab.ok(&format!("cancel {id}")).await;
    lab.cli(&format!("requeue {id}")).await.failed(1, "stopped for good");
    lab.write("go", "");

    let job = admin.wait(id, "completed").await;
    assert_eq!(json!([job["outcome"], job["attempt"]]), json!(["cancelled", 2]));
}

#[tokio::test]
async fn a_node_that_ends_at_the_warning_leaves_the_others_their_time_to_save() {
    let lab = Lab::with("").await;
    lab.start("agent --name gpu-2").await;
    lab.write(
        "node.sh",
        format!(
            "[ $ACCELBUS_ATTEMPT = 1 ] || exit 0
            trap 'if [ $ACCELBUS_NODE_RANK = 0 ]; then {UNTIL_GO}; touch saved; fi; exit 0' USR1
            while :; do sleep 0.02; done"
        ),
    );
    let id = lab
        .submit("--nodes 2 --time-limit 1h --signal USR1@59m59s --continue 1 -- sh node.sh")
        .await;
    until("node 1 has ended", async || {
        lab.json(&format!("show {id}")).await["placements"][1]["exit_code"] == 0
    })
    .await;

    lab.write("go", "");

    let job = lab.admin().await.wait(id, "completed").await;
    assert_eq!((job["outcome"].as_str(), causes(&job)), (Some("succeeded"), vec!["time_limit"]));
    assert!(lab.path("saved").exists());
}

#[tokio::test]
async fn jobs_in_containers_are_warned_and_continued_too() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    lab.up(&format!("--container-engine {}", engine())).await;
    lab.write("count.sh", format!("#!/bin/sh{COUNTER}").replace("!= 3", "!= 1"));

    let flags =
        format!("--image {} --time-limit 61s --signal USR1@1m --continue 5 count.sh", image.0);
    let job = completed(&lab, &flags).await;

    assert_eq!(json!([job["outcome"], job["continuations"]]), json!(["succeeded", 1]), "{job:#}");
}

#[tokio::test]
async fn each_attempt_has_a_private_scratch_folder_that_goes_with_it() {
    let lab = Lab::with("").await;
    lab.write(
        "job.sh",
        r#"echo $ACCELBUS_SCRATCH >> folders; cd $ACCELBUS_SCRATCH; stat -c %a .; ls; mkdir -p left/over; chmod 500 left
        [ $ACCELBUS_ATTEMPT = 2 ] && $ACCELBUS_BIN submit -- true"#,
    );

    let ran = lab.cli("run --retries 1 -- sh job.sh").await;

    assert_eq!(ran.failed(2, "no other job can start there").stdout, "700\n700\n");
    let is_gone = |folder: &String| !std::path::Path::new(folder).exists();
    until("both folders are deleted", async || lab.lines("folders").iter().all(is_gone)).await;
}
