//! Time limits, RAM and cores, and what is measured.

use serde_json::{Value, json};

use crate::lab::{Lab, UNTIL_GO, is_alive};

/// Touches this many MiB, and keeps them until `go` exists.
fn hog(mib: u32) -> String {
    format!(
        "python3 -c \"import os, time\nheld = b'x' * ({mib} << 20)\nwhile not os.path.exists('go'): time.sleep(0.02)\""
    )
}

async fn doctor(lab: &Lab, check: &str) -> Value {
    let findings = lab.json("doctor").await;
    findings.as_array().unwrap().iter().find(|finding| finding["check"] == check).unwrap().clone()
}

#[tokio::test]
async fn a_running_jobs_time_limit_can_be_lifted_and_set_and_holds_while_the_agent_is_away() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let admin = lab.admin().await;
    lab.submit("--time-limit 5s -- sh -c 'echo $$ > pid; exec sleep 1000'").await;
    let pid = lab.pid_in("pid").await;

    assert_eq!(
        lab.ok("update 2 --time-limit +1h").await,
        "2 has a time limit of 1h and priority 128\n"
    );
    assert_eq!(lab.json("update 2 --time-limit none").await["time_limit_ms"], Value::Null);
    lab.cli("update 2 --time-limit +1h").await.failed(1, "no time limit to add to");
    // This one begins later, so by its end the first one's old limit has passed.
    lab.cli("run --time-limit 5s -- sleep 1000").await.failed(143, "time limit");
    assert!(is_alive(pid));

    let so_far = jiff::Timestamp::now().duration_since(
        admin.wait(2, "running").await["started_at"].as_str().unwrap().parse().unwrap(),
    );
    lab.ok(&format!("update 2 --time-limit {}s", so_far.as_secs() + 4)).await;
    // Orders reach a host in turn.
    lab.ok("run -- true").await;
    up.kill().await;
    crate::lab::until("the job is stopped", async || !is_alive(pid)).await;
    lab.up("").await;

    assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "timed_out");
    lab.cli("update 2 --time-limit 1h").await.failed(1, "job 2 is complete");
    lab.cli("update 2").await.failed(2, "--time-limit");
}

#[tokio::test]
async fn named_ram_is_a_ceiling_and_named_cores_a_weight_exactly_where_doctor_says_so() {
    for flags in ["", "--no-cgroups"] {
        let lab = Lab::with(flags).await;
        lab.write("go", "");
        lab.write("hog.sh", hog(200));
        lab.write(
            "weight.sh",
            r#"grep cgroup /proc/mounts | while read _ root _; do cut -d: -f3 /proc/self/cgroup | while read own; do
                case $own in *accelbus*) cat $root$own/cpu.weight $root$own/cpu.shares;; esac
            done; done 2> /dev/null | sort -u"#,
        );
        let holds = async |check| doctor(&lab, check).await["status"] == "ok";
        let (has_ceiling, has_weights) = (holds("memory limit").await, holds("core weights").await);
        assert!(flags.is_empty() || !(has_ceiling || has_weights));

        let ran = lab.cli("run --memory 64M -- sh hog.sh").await;
        assert_eq!(
            ran.stderr.contains("ran out of memory: it asked for 64 MB"),
            has_ceiling,
            "{ran:?}"
        );
        assert_eq!(
            lab.json("show 2").await["end_cause"],
            if has_ceiling { "out_of_memory" } else { "exit" }
        );
        // The same keeper takes these, and must carry nothing over.
        lab.ok("run --memory 400M -- sh hog.sh").await;
        lab.ok("run -- sh hog.sh").await;

        for (cpus, weights) in [
            ("--cpus 2", ["200\n", "2048\n"]),
            ("--cpus 0.5 --memory 1G", ["50\n", "512\n"]),
            ("", ["100\n", "1024\n"]),
        ] {
            let weight = lab.ok(&format!("run {cpus} -- sh weight.sh")).await;
            assert_eq!(
                weights.iter().any(|known| weight.contains(known)),
                has_weights,
                "{cpus}: {weight}"
            );
        }
    }
}

#[tokio::test]
async fn usage_counts_all_of_a_jobs_processes_and_none_of_the_last_jobs() {
    let lab = Lab::with("").await;
    let spin = "python3 -c \"import time\nwhile time.process_time() < 0.3: pass\"";
    // An orphan's time counts too, and so does the memory of two at once.
    lab.write("job.sh", format!("({spin} && touch spun &); {spin}; until [ -e spun ]; do sleep 0.02; done\n{0} & {0} & sleep 3; touch go; wait", hog(60)));

    lab.ok("run -- sh job.sh").await;
    lab.ok(&format!("run -- sh -c '{UNTIL_GO}'")).await;

    let usage = async |id: u64| {
        let usage = lab.json(&format!("show {id}")).await["usage"].take();
        ["wall_ms", "cpu_ms", "peak_memory_mib"].map(|field| usage[field].as_u64().unwrap())
    };
    let [wall, cpu, memory] = usage(2).await;
    assert!(wall >= 3300 && cpu >= 600 && (120..200).contains(&memory), "{wall} {cpu} {memory}");
    let [_, cpu, memory] = usage(3).await;
    assert!(cpu < 300 && (1..60).contains(&memory), "{cpu} {memory}");
}

#[tokio::test]
async fn doctor_needs_no_broker_and_names_a_service_that_is_missing() {
    let lab = Lab::new();
    let broker = doctor(&lab, "broker").await;
    assert_eq!(broker["status"], "no");
    assert!(broker["detail"].as_str().unwrap().contains("start one with `accelbus up`"));

    lab.up("--without mapper").await;

    let ran = lab.cli("doctor").await;
    assert_eq!(
        json!([ran.status, ran.stdout.contains("`mapper.explain` has nobody to answer it")]),
        json!([1, true])
    );
}
