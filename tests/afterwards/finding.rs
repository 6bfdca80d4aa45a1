//! Finding jobs and the ends of their logs, and typing less.

use std::{fs, os::unix::fs::PermissionsExt};

use super::completed;
use crate::lab::{Lab, UNTIL_GO};

/// Prints `out N` and `err N` in turn. It waits until the host has each line, so that their order is certain.
const IN_TURN: &str = r#"say() { echo $1 >&$2; until $ACCELBUS_BIN logs self 2>&1 | grep -q "$1"; do sleep 0.01; done; }
for n in 1 2; do say out$n-$ACCELBUS_ATTEMPT 1; say err$n-$ACCELBUS_ATTEMPT 2; done"#;

#[tokio::test]
async fn logs_keep_the_order_of_both_streams_across_attempts_and_the_tail_counts_both() {
    let lab = Lab::with("").await;
    lab.write(
        "job.sh",
        format!("{IN_TURN}\n[ $ACCELBUS_ATTEMPT = 2 ] && touch ready && {UNTIL_GO} && printf last"),
    );
    lab.submit("--retries 1 -- sh job.sh").await;
    lab.sees("ready").await;
    let both = async |flags: &str| {
        lab.sh(&format!("$0 logs 2 {flags} 2>&1 | grep -v 'job 2: attempt'")).await.succeeded()
    };

    assert_eq!(both("").await, "out1-1\nerr1-1\nout2-1\nerr2-1\nout1-2\nerr1-2\nout2-2\nerr2-2\n");
    assert_eq!(both("--tail 5").await, "err2-1\nout1-2\nerr1-2\nout2-2\nerr2-2\n");
    let mut follower = lab.spawn("logs 2 --tail 1 -f");
    follower.says("err2-2").await;
    lab.write("go", "");

    let followed = follower.ended().await;
    assert_eq!([followed.stdout, followed.stderr], ["last", "err2-2\n"]);
    assert_eq!(both("--tail 2").await, "err2-2\nlast\n");
    assert_eq!(both("--tail 100").await.lines().count(), 9);
    assert_eq!(lab.ok("logs 2 --tail 0").await, "");
}

#[tokio::test]
async fn logs_warn_that_their_order_is_unknown_while_the_host_is_away() {
    let lab = Lab::with("--without agent").await;
    let agent = lab.start("agent --name gpu-1").await;
    completed(&lab, "-- sh -c 'echo err >&2; echo out'").await;
    assert_eq!(lab.cli("logs 2").await.stderr, "err\n");

    agent.kill().await;

    let said = lab.cli("logs 2").await.stderr;
    assert!(said.contains("a host of job 2 does not answer"), "{said}");
}

#[tokio::test]
async fn the_tail_of_a_range_names_each_job_and_reads_far_enough_back() {
    let lab = Lab::with("").await;
    lab.submit("--array 1-2 -- sh -c 'seq 1000000; printf end$ACCELBUS_ARRAY_INDEX'").await;
    lab.ok("wait last").await;

    let expected = "==> job 2 (2_1): succeeded <==\n1000000\nend1\n==> job 3 (2_2): succeeded <==\n1000000\nend2\n";
    assert_eq!(
        [lab.ok("logs 2-3 --tail 2").await, lab.ok("logs last --tail 2").await],
        [expected; 2]
    );
    let long = lab.ok("logs 3 --tail 200001").await;
    assert_eq!((long.lines().next(), long.lines().count()), (Some("800001"), 200_001));
    lab.cli("logs 2 99").await.failed(1, "99");
    lab.cli("logs 2-3 -f").await.failed(2, "one job");
}

#[tokio::test]
async fn jobs_are_found_by_name_and_by_date() {
    let lab = Lab::with("").await;
    completed(&lab, "--name Größe-100%_old -- true").await;
    let between = completed(&lab, "-- echo resnet").await["completed_at"].take();
    lab.submit("--name ResNet-sweep --array 1-2 --held -- true").await;
    lab.submit("--name resnet-final --held -- echo größe").await;
    let ids = async |flags: &str| {
        let table = lab.ok(&format!("jobs {flags}")).await;
        Vec::from_iter(table.lines().skip(1).filter_map(|line| line.split(' ').next())).join(" ")
    };

    assert_eq!(ids("--name RESNET").await, "3 4-5 6");
    assert_eq!(ids("--name 'res*final'").await, "6");
    assert_eq!(
        [ids("--name GRÖ").await, ids("--name %_").await, ids("--name echo_").await],
        ["2", "2", ""]
    );
    assert_eq!(ids(&format!("--since {between}")).await, "3 4-5 6");
    assert_eq!(
        [ids("--since yesterday").await, ids("--since 2999-01-01").await],
        ["2 3 4-5 6", "4-5 6"]
    );
    assert_eq!(lab.json("jobs --name sweep").await.as_array().unwrap().len(), 2);
    assert!(lab.ok("jobs --since 1h").await.contains("SUBMITTED"));
}

#[tokio::test]
async fn run_takes_a_script_or_a_command_without_dashes_and_refuses_what_is_ambiguous() {
    let lab = Lab::with("--simulate-gpus T4").await;
    lab.write("job.sh", "#SBATCH --gpus=1 -o /dev/null\necho $1 $ACCELBUS_GPU_COUNT");
    lab.write("helper.py", "print('beside')");
    let program = lab.write("main.py", "#!/usr/bin/env python3\nimport helper");
    fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();

    assert_eq!(lab.ok("run job.sh cards").await, "cards 1\n");
    assert_eq!(lab.ok("run --gpu 1 echo -n --lr 3").await, "--lr 3");
    assert_eq!(lab.ok("run ./main.py").await, "beside\n");
    lab.cli("run python3 main.py --gpu 1").await.failed(2, "could be for accelbus");
    lab.cli("run helper.py").await.failed(2, "has no `#!` line");
    lab.write("date", "echo not the program");
    lab.cli("run date").await.failed(2, "both a file here and a program");
}
