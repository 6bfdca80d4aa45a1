//! Each job that does not succeed says why, to those who may know.

use serde_json::{Value, json};

use super::{NEEDS_GPU_MEMORY, completed, ended, follow_advice};
use crate::lab::{Lab, UNTIL_GO, assert_root};

#[tokio::test]
async fn each_way_to_fail_gets_its_code_and_a_job_that_survives_a_message_gets_none() {
    let lab = Lab::with("").await;
    let survived = "import sys, traceback\ndef step():\n    try: raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')\n    \
        except RuntimeError: traceback.print_exc()\nstep()\nprint('retrying with batch 8', file=sys.stderr)\n";
    lab.write("survives.py", survived);
    lab.write("then_nan.py", format!("{survived}raise ValueError('loss is NaN')"));
    for (line, code, message) in [
        ("-- python3 survives.py", Value::Null, ""),
        ("-- python3 then_nan.py", json!("exception"), "ValueError: loss is NaN"),
        ("-- python3 -c 'import flash_attn'", json!("missing_module"), "flash_attn"),
        ("-- python3 -c 'open(\"data/train.csv\")'", json!("missing_file"), "data/train.csv"),
        (
            "-- python3 -c 'open(\"/dev/full\", \"w\", 1).write(\"x\\n\")'",
            json!("disk_full"),
            "full",
        ),
        ("--stdout-file /dev/full -- echo x", json!("disk_full"), "full"),
        ("-- no-such-program", json!("missing_program"), "no-such-program"),
        ("-- sh -c 'exit 3'", json!("exit"), "exited with status 3"),
        ("-- sh -c 'kill -SEGV $$'", json!("signal"), "segmentation fault"),
        (
            "--time-limit 1s -- sh -c 'python3 then_nan.py; sleep 100'",
            json!("time_limit"),
            "limit of 1s",
        ),
        ("-- sh -c 'python3 survives.py; echo done >&2; exit 3'", json!("exit"), "status 3"),
        ("--after 3 -- true", json!("dependency"), "job 3 failed"),
        ("--gpu 1 --queue-timeout 1s -- true", json!("never_placed"), "not placed"),
    ] {
        let diagnosis = completed(&lab, line).await["diagnosis"].take();
        assert_eq!(diagnosis["code"], code, "{line}: {diagnosis}");
        assert!(
            diagnosis["message"].as_str().unwrap_or_default().contains(message),
            "{line}: {diagnosis}"
        );
    }
    assert_eq!(ended(&lab, 11).await["diagnosis"]["command"], "accelbus rerun 11 --time-limit 2s");
}

#[tokio::test]
async fn every_command_shows_the_cause_and_only_those_who_may_read_the_log_see_its_line() {
    let lab = Lab::with("--simulate-gpus T4,A100:80GB").await;
    let admin = lab.admin().await;
    let (ann, colleague) = (lab.member("vision", "ann").await, lab.member("vision", "cleo").await);
    lab.write("train.py", NEEDS_GPU_MEMORY);
    let ran = lab.cli("run --gpu 1 -- python3 train.py 20000").await;
    let command = "accelbus rerun 2 --gpu 80GB:1";
    assert!(
        ran.failed(1, "cause: gpu_out_of_memory: it ran out of GPU memory (its T4 has 16 GB)")
            .stderr
            .contains(command)
    );
    for line in ["wait 2", "show 2", "why 2"] {
        let said = lab.cli(line).await.stdout;
        for part in ["gpu_out_of_memory", "Tried to allocate 2.00 GiB", command] {
            assert!(said.contains(part), "{line}: {said}");
        }
    }
    assert!(lab.ok("jobs --all").await.contains("gpu_out_of_memory"));
    let again = follow_advice(&lab, &json!(command)).await;
    assert_eq!(
        json!([again["outcome"], again["rerun_of"], again["diagnosis"]]),
        json!(["succeeded", 2, null])
    );

    let raise = "raise ValueError('hunter' + '2')";
    let id = ann.submit(json!({"command": ["python3", "-c", raise], "array": "1"})).await;
    assert!(
        ann.wait(id, "completed").await["diagnosis"]["message"]
            .as_str()
            .unwrap()
            .contains("hunter2")
    );
    let seen = json!([
        colleague.wait(id, "completed").await,
        colleague.call("tracker.list", json!({})).await,
        colleague.call("tracker.array.failures", json!({"id": id})).await,
        colleague.call("mapper.explain", json!({"id": id})).await,
        admin.feed("tracker", &["job.completed", "array.completed"]).await,
    ]);
    assert_eq!(seen[0]["diagnosis"]["code"], "exception");
    assert!(
        !seen.to_string().contains("hunter2") && !seen.to_string().contains("secret-model"),
        "{seen}"
    );
    for operation in
        ["tracker.source", "tracker.usage.history", "tracker.logs.order", "tracker.rerun"]
    {
        assert_eq!(
            colleague.refusal(operation, json!({"id": id})).await["code"],
            "forbidden",
            "{operation}"
        );
    }
    assert_eq!(admin.refusal("tracker.rerun", json!({"id": id})).await["code"], "forbidden");
}

#[tokio::test]
async fn a_sweeps_failures_are_grouped_by_cause_and_each_group_can_be_run_again() {
    let lab = Lab::with("--simulate-gpus T4:2,A100:80GB").await;
    lab.write("train.py", NEEDS_GPU_MEMORY);
    let script = "case $ACCELBUS_ARRAY_INDEX in 3|4|9) python3 train.py 20000;; \
        5|11) python3 -c \"raise ValueError('loss is NaN at step $$')\";; esac";
    lab.write("job.sh", script);
    lab.submit("--array 1-12 --gpu T4 -- sh job.sh").await;

    let said = lab.cli("wait 2-13").await.stdout;

    for part in [
        "3 x gpu_out_of_memory",
        "indices: 3-4,9",
        "2 x exception",
        "ValueError: loss is NaN",
        "indices: 5,11",
    ] {
        assert!(said.contains(part), "{said}");
    }
    assert!(lab.ok("jobs --all").await.contains("3 gpu_out_of_memory, 2 exception"));
    let command = &lab.json("why 2-13").await["failures"]["groups"][0]["diagnosis"]["command"];
    assert_eq!(command, "accelbus rerun 2-13 --array 3-4,9 --gpu sm75:80GB:1");
    follow_advice(&lab, command).await;
    assert_eq!(lab.ok("wait last").await, "14-16: 3 succeeded\n");
}

#[tokio::test]
async fn max_failures_cancels_the_queued_and_the_running_jobs_of_an_array() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let script = "[ $ACCELBUS_ARRAY_INDEX = 1 ] && exec sleep 1000; [ $ACCELBUS_ARRAY_INDEX = 3 ]";
    lab.submit(&format!("--array 1-2000 --gpu 1 --max-failures 3 -- sh -c '{script}'")).await;

    let said = lab.cli("wait last").await.stdout;

    assert!(said.starts_with("2-2001: 1 succeeded, 3 failed and 1996 cancelled"), "{said}");
    for id in [2, 2001] {
        let message = ended(&lab, id).await["message"].take();
        assert_eq!(
            message,
            "cancelled, since 3 jobs of its array had failed, which is its --max-failures"
        );
    }
    assert!(lab.ok("audit").await.contains("max_failures"));
    lab.cli("submit --max-failures 1 -- true").await.failed(1, "needs an `array`");
}

#[tokio::test]
async fn the_cause_of_a_job_on_several_hosts_is_that_of_the_node_which_has_failed() {
    let lab = Lab::with("--simulate-gpus T4").await;
    lab.start("agent --name gpu-2 --simulate-gpus T4").await;
    lab.write("train.py", NEEDS_GPU_MEMORY);
    let script = "if [ $ACCELBUS_NODE_RANK = 1 ]; then exec python3 train.py 20000; fi; sleep 1000";

    let job = completed(&lab, &format!("--nodes 2 --gpu 1 -- sh -c '{script}'")).await;

    assert_eq!(job["diagnosis"]["code"], "gpu_out_of_memory");
    assert!(job["diagnosis"]["message"].as_str().unwrap().contains("on node 1, gpu-2"), "{job}");
}

#[tokio::test]
async fn a_neighbour_that_has_taken_more_than_its_share_is_named() {
    let lab = Lab::new();
    super::usage::show_card(&lab, 0, &[]);
    lab.up("--discover-every 100ms").await;
    lab.write("train.py", NEEDS_GPU_MEMORY);
    lab.submit(&format!("--gpu 0.25 -- sh -c 'echo $$ > greedy; {UNTIL_GO}'")).await;
    let victim = lab
        .submit(&format!(
            "--gpu 0.5 -- sh -c '{}; python3 train.py 8000'",
            UNTIL_GO.replace("-e go", "-e fail")
        ))
        .await;
    let admin = lab.admin().await;
    admin.wait(victim, "running").await;
    super::usage::show_card(&lab, 90, &[(lab.pid_in("greedy").await, 14_000)]);
    crate::lab::until("it is over its share", async || {
        lab.json("show 2").await["overrun_mib"] == 14_000
    })
    .await;

    lab.write("fail", "");

    let job = admin.wait(victim, "completed").await;
    let message = job["diagnosis"]["message"].as_str().unwrap();
    assert!(message.contains("job 2 took 13.7 GB of the same card"), "{message}");
}

#[tokio::test]
async fn a_small_card_on_which_jobs_run_out_of_memory_is_not_taken_for_faulty() {
    let lab = Lab::with("--simulate-gpus T4,H100").await;
    lab.write("train.py", NEEDS_GPU_MEMORY);
    lab.submit("--array 1-40 --gpu 1 -- python3 train.py 20000").await;

    let said = lab.cli("wait last").await.stdout;

    assert!(said.contains("succeeded") && said.contains("x gpu_out_of_memory"), "{said}");
    assert_eq!(
        completed(&lab, "--gpu T4 --queue-timeout 20s -- true").await["outcome"],
        "succeeded"
    );
    assert!(!said.contains("card_fault") && !lab.ok("gpus").await.contains("fail"), "{said}");
}

#[tokio::test]
async fn the_kernels_kill_of_a_worker_is_a_shortage_of_ram_as_root() {
    assert_root();
    let lab = Lab::with("").await;
    let pool = "import concurrent.futures as f\nf.ProcessPoolExecutor(1).submit(eval, 'len(b\"x\" * (150 << 20))').result()";
    lab.write("pool.py", pool);

    let diagnosis = completed(&lab, "--memory 128M -- python3 pool.py").await["diagnosis"].take();

    assert_eq!(
        json!([diagnosis["code"], diagnosis["command"]]),
        json!(["out_of_memory", "accelbus rerun 2 --memory 256M"])
    );
    assert_eq!(follow_advice(&lab, &diagnosis["command"]).await["outcome"], "succeeded");
}

#[tokio::test]
async fn a_write_that_fails_without_a_reason_is_a_full_disk_only_if_the_disk_is_full_as_root() {
    assert_root();
    let lab = Lab::with("--without agent").await;
    lab.write("small/.keep", "");
    lab.launch(lab.elsewhere("mount -t tmpfs -o size=4m none small", "agent --name gpu-1")).await;
    // PyTorch's `save` ends in this way.
    lab.write("save.py", "raise RuntimeError('basic_ios::clear: iostream error')");
    let (admin, small) = (lab.admin().await, lab.path("small"));

    for (megabytes, code) in [(1, "exception"), (5, "disk_full")] {
        let script =
            format!("head -c {megabytes}M /dev/zero > model 2>/dev/null; exec python3 ../save.py");
        let id = admin.submit(json!({"command": ["sh", "-c", script], "cwd": small})).await;
        assert_eq!(ended(&lab, id).await["diagnosis"]["code"], code);
    }
}
