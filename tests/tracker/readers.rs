//! The `run` that submitted a job gets every byte of its output, or does not exit with 0.

use std::{fs, process::Stdio};

use rustix::process::Signal;
use tokio::process::Child;

use crate::lab::{Lab, signal, until};

/// About 15 MB, on a host that keeps 1 MB of a log.
const LINES: u32 = 2_000_000;
const SMALL_LOG: &str = "--log-limit 1M --reader-timeout 3s";

fn lines(count: u32) -> Vec<u8> {
    (1..=count).flat_map(|line| format!("{line}\n").into_bytes()).collect()
}

/// Starts `run`, whose output nobody reads until the test does.
fn run_unread(lab: &Lab, flags: &str, script: &str) -> Child {
    let mut run = lab.command(&format!("run {flags} -- sh -c '{script}'"));
    run.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

/// Starts a job that prints [`LINES`] lines, and waits until its log has filled.
async fn with_a_full_log(lab: &Lab) -> Child {
    let run = run_unread(lab, "", &format!("seq {LINES}; touch printed"));
    until("the log is over its cap", async || {
        let files = fs::read_dir(lab.path("state/agents/gpu-1/logs/2.stdout.more"));
        let starts = files.into_iter().flatten().map(|file| file.unwrap().file_name());
        starts.filter_map(|start| start.to_str()?.parse::<u64>().ok()).max() >= Some(1 << 20)
    })
    .await;
    run
}

#[tokio::test]
async fn a_job_waits_for_a_slow_reader_through_a_restart_and_the_reader_gets_every_byte() {
    let lab = Lab::new();
    let up = lab.up(SMALL_LOG).await;
    let run = with_a_full_log(&lab).await;

    up.kill().await;
    lab.up(SMALL_LOG).await;
    // A job whose reader is killed is let go after the timeout, so that has passed when this one ends.
    let mut killed = run_unread(&lab, "", &format!("touch other; seq {LINES}"));
    lab.sees("other").await;
    killed.kill().await.unwrap();
    assert_eq!(lab.admin().await.wait(3, "completed").await["outcome"], "succeeded");

    assert!(!lab.path("printed").exists(), "the job has not waited for its reader");
    let ran = run.wait_with_output().await.unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    assert!(ran.stdout == lines(LINES), "got {} bytes", ran.stdout.len());
    let kept = lab.admin().await.log(2, "stdout").await.len();
    assert!(kept < 2 << 20, "the host has kept {kept} bytes");
}

#[tokio::test]
async fn a_suspended_reader_lets_the_job_go_on_and_then_does_not_exit_with_0() {
    let lab = Lab::with(SMALL_LOG).await;
    let run = with_a_full_log(&lab).await;
    let pid = run.id().unwrap() as i32;

    signal(pid, Signal::STOP);
    assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "succeeded");
    signal(pid, Signal::CONT);

    let ran = run.wait_with_output().await.unwrap();
    let said = String::from_utf8_lossy(&ran.stderr);
    assert!(ran.status.code() == Some(125) && said.contains("output are missing"), "{said}");
}

#[tokio::test]
async fn a_job_that_waits_for_its_reader_still_ends_at_its_time_limit() {
    let lab = Lab::with(SMALL_LOG).await;
    let run = run_unread(&lab, "--time-limit 2s", "touch started; exec seq 100000000");
    lab.sees("started").await;

    assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "timed_out");

    let printed = run.wait_with_output().await.unwrap().stdout;
    assert!(printed.len() > 1 << 20 && lines(LINES).starts_with(&printed));
}

#[tokio::test]
async fn the_logs_of_a_finished_job_are_not_cleaned_up_before_its_reader_has_them() {
    let lab = Lab::with("--disk-limit 1M").await;
    let script = format!("touch started; seq {LINES}; seq {LINES} >&2; test $ACCELBUS_ATTEMPT = 2");
    let run = run_unread(&lab, "--retries 1", &script);
    lab.sees("started").await;
    let admin = lab.admin().await;
    admin.wait(2, "completed").await;

    admin.wait(lab.submit(&format!("-- seq {LINES}")).await, "completed").await;
    let is_gone = |log: &str| !lab.path(&format!("state/agents/gpu-1/logs/{log}")).exists();
    until("a later job's log is cleaned up", async || is_gone("3.stdout")).await;

    let ran = run.wait_with_output().await.unwrap();
    assert!(ran.status.success() && ran.stdout == lines(LINES).repeat(2));
    assert!(ran.stderr.len() >= ran.stdout.len());
}
