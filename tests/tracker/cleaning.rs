//! The caps on the tracker's history and files, and on the agent's disk.

use serde_json::json;

use super::files::{is_copied, shell};
use crate::lab::{Lab, UNTIL_GO, until};

#[tokio::test]
async fn history_forgets_what_completed_longest_ago_and_never_an_unfinished_job_or_an_id() {
    let lab = Lab::new();
    let up = lab.up("--keep-jobs 3 --cpus 4").await;
    let admin = lab.admin().await;
    lab.submit(&format!("-- sh -c '{UNTIL_GO}'")).await;
    lab.ok(&format!("submit --array 1-2 -- sh -c '[ $ACCELBUS_ARRAY_INDEX = 1 ] || {UNTIL_GO}'"))
        .await;
    admin.wait(3, "completed").await;
    for _ in 5..10 {
        lab.ok("run -- sh -c '$ACCELBUS_BIN progress 1/1'").await;
    }
    let known = async |expected: &[u64]| {
        until(&format!("only {expected:?} are left"), async || {
            let jobs = lab.json("jobs --all").await;
            jobs.as_array()
                .unwrap()
                .iter()
                .map(|job| job["id"].as_u64().unwrap())
                .eq(expected.iter().copied())
        })
        .await
    };

    known(&[2, 3, 4, 8, 9]).await;
    lab.cli("property list 5").await.failed(1, "there is no job 5");
    lab.write("go", "");
    known(&[2, 4, 9]).await;

    up.kill().await;
    lab.up("--keep-jobs 1").await;
    known(&[9]).await;
    assert_eq!(lab.admin().await.call("tracker.array.list", json!({})).await["arrays"], json!([]));
    assert_eq!(lab.submit("-- true").await, 10);
}

#[tokio::test]
async fn the_agent_deletes_the_oldest_past_its_cap_and_nothing_of_a_job_that_is_not_over() {
    let lab = Lab::with("--disk-limit 3M --cpus 4 --outputs state/agents/gpu-1/outputs").await;
    let admin = lab.admin().await;
    shell(&lab, "cd state/agents/gpu-1/outputs; mkdir 2023; head -c 9M /dev/zero > 2023/thesis; touch -d 2023-01-01 2023 2023/*").await;
    let fill = "head -c 1M /dev/zero | tee $ACCELBUS_OUTPUT/data";
    let running = lab.submit(&format!("-- sh -c '{fill}; {UNTIL_GO}'")).await;
    // Between two attempts, only the tracker knows that this one is not over.
    lab.start(
        "agent --name gpu-2 --simulate-gpus T4 --disk-limit 0 --outputs state/agents/gpu-2/outputs",
    )
    .await;
    lab.write("retried.sh", format!("test -s $ACCELBUS_OUTPUT/data && exit; {fill}; touch tried; until [ -e fail ]; do sleep 0.02; done; exit 1"));
    let retried = lab.submit("--host gpu-2 --gpu 1 --retries 1 -- sh retried.sh").await;
    lab.sees("tried").await;
    lab.submit(&format!("--host gpu-2 --gpu 1 -- sh -c '{UNTIL_GO}'")).await;
    lab.write("fail", "");
    for (id, host) in [(5, "gpu-1"), (6, "gpu-1"), (7, "gpu-2")] {
        lab.ok(&format!("run --host {host} -- sh -c '{fill}'")).await;
        is_copied(&admin, id).await;
    }

    let left = async |host: &str, expected: &str| {
        let list =
            format!("cd state/agents/{host}; ls logs outputs | grep -v -e sock -e scratch | xargs");
        until(&format!("{host} has {expected}"), async || {
            shell(&lab, &list).await.trim() == expected
        })
        .await
    };
    left("gpu-1", "logs: 2.stdout 6.stdout outputs: 2 2023 6").await;
    left("gpu-2", "logs: 3.stdout outputs: 3 4").await;

    lab.cli("logs 5").await.failed(0, "--disk-limit");
    assert_eq!(lab.ok("download 5").await, "job-5: 1 file\n");
    lab.write("go", "");
    assert_eq!(admin.outcomes(&[running, retried]).await, json!({"succeeded": 2}));
}
