//! Logs across attempts and hosts, and past their cap.

use std::fs;

use serde_json::json;

use crate::lab::{Lab, Ran, UNTIL_GO, peak_memory_mib};

#[tokio::test]
async fn a_follower_gets_every_byte_of_every_attempt_on_any_host_through_a_restart() {
    let lab = Lab::new();
    let up = lab.up("").await;
    lab.start("agent --name gpu-2").await;
    let noise: Vec<u8> =
        (0..700_000_u32).map(|count| (count.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    lab.write("noise", &noise);
    lab.write(
        "job.sh",
        format!(
            "cat noise; echo try $ACCELBUS_ATTEMPT >&2; {UNTIL_GO}; test $ACCELBUS_ATTEMPT = 3"
        ),
    );
    lab.submit("--retries 2 --host gpu-1,gpu-2 -- sh job.sh").await;
    let mut follower = lab.program("sh");
    follower.args(["-c", &format!("{} logs -f 2 > followed", crate::lab::ACCELBUS)]);
    let mut follower = crate::lab::Process::spawn(follower, &lab.path(""));
    follower.says("try 1").await;

    let first = lab.json("show 2").await["host"].take();
    lab.ok(&format!("host cordon {first}")).await;
    up.kill().await;
    lab.up("").await;
    lab.write("go", "");

    let said = follower.ended().await.failed(0, "job 2: attempt 3").stderr;
    assert_eq!(
        said.lines().filter(|line| line.starts_with("try")).collect::<Vec<_>>(),
        ["try 1", "try 2", "try 3"]
    );
    assert_ne!(lab.json("show 2").await["host"], first);
    assert!(fs::read(lab.path("followed")).unwrap() == noise.repeat(3));
    assert!(lab.admin().await.log(2, "stdout").await == noise.repeat(3));
}

#[tokio::test]
async fn a_job_that_prints_a_gigabyte_grows_no_memory_and_leaves_its_beginning_and_its_end() {
    let lab = Lab::new();
    let up = lab.up("--log-limit 4M").await;
    let admin = lab.admin().await;
    lab.ok("run -- head -c 3M /dev/zero").await;
    let before = peak_memory_mib(up.pid);

    // It goes on past its gigabyte until another job has come and gone beside it.
    let script = "echo $PPID > keeper; echo first; head -c 1G /dev/zero; until [ -e go ]; do head -c 1M /dev/zero; done; echo last";
    let loud = lab.submit(&format!("-- sh -c '{script}'")).await;
    let keeper = lab.pid_in("keeper").await;
    let follower = lab.spawn("logs -f 3");
    lab.ok("run -- touch go").await;
    assert_eq!(admin.wait(loud, "completed").await["outcome"], "succeeded");

    follower.ended().await.failed(0, "over its host's --log-limit");
    let (grown, keeper) = (peak_memory_mib(up.pid) - before, peak_memory_mib(keeper));
    assert!(grown < 20.0 && keeper < 50.0, "{grown} and {keeper} MiB");
    let log = admin.log(loud, "stdout").await;
    assert!(log.starts_with(b"first\n") && log.ends_with(b"\0last\n") && log.len() <= 4 << 20);
    let gap = admin.call("tracker.logs", json!({"id": loud, "offset": 1 << 20})).await;
    assert!(gap["deleted"] == true && gap["skipped"].as_u64() > Some(1_000_000_000));
    let mut du = lab.program("du");
    du.args(["-sm", "--apparent-size", "state/agents/gpu-1/logs"]);
    assert!(Ran::of(du).await.succeeded().split('\t').next().unwrap().parse::<u32>().unwrap() <= 8);
}
