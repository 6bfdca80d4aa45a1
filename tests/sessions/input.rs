//! The standard input of `run`.

use serde_json::json;

use crate::lab::{Lab, Screen, UNTIL_GO, until};

#[tokio::test]
async fn a_job_gets_every_byte_of_its_input_and_its_end_unless_n_is_given() {
    let lab = Lab::with("").await;
    let sum = lab.random_file("data", 20).await;

    assert_eq!(lab.sh("seq 1000 | $0 run -- wc -l").await.succeeded(), "1000\n");
    assert_eq!(lab.sh("cat data | $0 run -- cksum").await.succeeded(), sum);
    assert_eq!(lab.sh("$0 run -- cat /dev/stdin < data | cksum").await.succeeded(), sum);
    assert_eq!(lab.sh(": | $0 run -- wc -c").await.succeeded(), "0\n");
    assert_eq!(lab.sh("$0 run -- head -1 < <(yes)").await.succeeded(), "y\n");
    assert_eq!(
        lab.sh("$0 run -- echo unread < <(exec sleep 1000 2>&-)").await.succeeded(),
        "unread\n"
    );
    let each_line = "seq 3 | while read line; do $0 run -n -- sh -c \"echo $line; cat\"; done";
    assert_eq!(lab.sh(each_line).await.succeeded(), "1\n2\n3\n");

    assert_eq!(
        lab.sh("$0 run -- echo unreadable 0> for-writing").await.succeeded(),
        "unreadable\n"
    );
    lab.sh("$0 run -- cat < /").await.failed(125, "cannot read standard input");
    lab.cli("wait last").await.failed(1, "");
}

#[tokio::test]
async fn a_later_attempt_gets_the_input_again_from_its_start() {
    let lab = Lab::with("").await;
    let sum = lab.random_file("data", 12).await;
    let job = "$0 run --retries 1 -- sh -c 'cksum; test $ACCELBUS_ATTEMPT = 2'";
    // The file is given from its second line on.
    lab.sh("(echo title; cat data) > titled").await.succeeded();

    let (piped, filed) =
        (format!("cat data | {job}"), format!("{{ read title; {job}; }} < titled"));
    let (piped, filed) = tokio::join!(lab.sh(&piped), lab.sh(&filed));

    assert_eq!([piped.succeeded(), filed.succeeded()], [sum.repeat(2), sum.repeat(2)]);
}

#[tokio::test]
async fn the_input_goes_on_at_the_right_byte_after_the_broker_and_the_agent_were_killed() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let sum = lab.random_file("data", 20).await;
    let script = format!("{{ head -c 3000000; touch begun; {UNTIL_GO}; cat; }} | cksum");
    let run = lab.spawn_script(&format!("cat data | $0 run -- sh -c '{script}'"));
    lab.sees("begun").await;

    up.kill().await;
    lab.write("go", "");
    lab.up("").await;

    assert_eq!(run.ended().await.succeeded(), sum);
}

#[tokio::test]
async fn once_run_is_gone_a_job_that_reads_to_the_end_fails_and_one_that_does_not_read_succeeds() {
    let lab = Lab::with("--reader-timeout 5s").await;
    let start = async |given: &str, script: &str| {
        let job = format!("{script}; {}", lab.until_there_is("go"));
        let run = lab.spawn_script(&format!(
            "exec $0 run --cpus 0 -- sh -c '{job}' < <(printf '{given}'; exec sleep 1000)"
        ));
        lab.sees("begun").await;
        std::fs::remove_file(lab.path("begun")).unwrap();
        run.kill().await;
    };
    start("", "touch begun").await;
    start("half\\n", "read line; touch begun; cat").await;
    start("", "touch begun; read answer; touch answered").await;

    until("job 4 is told", async || lab.cli("logs 4").await.stderr.contains("its `run` has gone"))
        .await;
    lab.write("go", "");

    let admin = lab.admin().await;
    assert_eq!(admin.wait(2, "completed").await["outcome"], "succeeded");
    let job = admin.wait(3, "completed").await;
    assert_eq!(job["outcome"], "failed");
    assert!(job["message"].to_string().contains("cut short after 5 bytes"), "{job}");
    // A pipe that never had data gives neither a false answer nor a false end.
    lab.ok("cancel 4").await;
    assert_eq!(admin.wait(4, "completed").await["outcome"], "cancelled");
    assert!(!lab.path("answered").exists());
}

#[tokio::test]
async fn ctrl_c_is_not_taken_for_the_end_of_the_input() {
    let lab = Lab::with("").await;
    let run = lab.spawn_script(
        "(echo some; sleep 1000) | $0 run -- sh -c 'read line; touch begun; cat; touch whole'",
    );
    lab.sees("begun").await;

    run.ctrl_c().await;

    assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "cancelled");
    assert!(!lab.path("whole").exists());
}

#[tokio::test]
async fn the_keyboard_is_the_jobs_only_in_the_foreground_and_without_a_pager() {
    let lab = Lab::with("").await;
    let mut bash = lab.program("bash");
    bash.arg("--norc").env("A", crate::lab::ACCELBUS);
    let screen = Screen::run(bash);

    screen.types("$A run -- sh -c 'cat; echo be$((1))hind' & wait; $A run -- sh -c 'cat; echo pi$((2))ped' | cat\n").await;
    screen.shows("be1hind").await;
    screen.shows("pi2ped").await;
    screen.types("$A run -- sh -c 'echo as$((3))ks; read line; echo got-$line'\n").await;
    screen.shows("as3ks").await;
    screen.types("\x1a").await;
    screen.shows("Stopped").await;
    screen.types("bg; sleep 0.5\njobs\n").await;
    screen.shows("Running").await;
    screen.types("fg\nit\n").await;

    screen.shows("got-it").await;
}

#[tokio::test]
async fn a_closed_terminal_cancels_the_job_and_is_not_taken_for_the_end_of_its_input() {
    let lab = Lab::with("").await;
    let run = lab.spawn_on_a_terminal("run -- sh -c 'touch begun; cat; touch whole'");
    lab.sees("begun").await;

    run.kill().await;

    assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "cancelled");
    assert!(!lab.path("whole").exists());
}

#[tokio::test]
async fn typed_input_that_loses_its_run_gets_no_false_answer_and_no_false_end() {
    let lab = Lab::with("--reader-timeout 5s").await;
    for rest in ["", "read more; touch answered;"] {
        let job = format!("read answer; touch begun; {rest} {}", lab.until_there_is("go"));
        let screen = Screen::run(lab.command(&format!("run --cpus 0 -- sh -c '{job}'")));
        screen.types("yes\n").await;
        lab.sees("begun").await;
        std::fs::remove_file(lab.path("begun")).unwrap();
        let is_run = |pid: &i32| {
            procfs::process::Process::new(*pid)
                .and_then(|it| it.cmdline())
                .is_ok_and(|it| it[1] == "run")
        };
        for run in lab.processes_named("accelbus").into_iter().filter(is_run) {
            crate::lab::signal(run, rustix::process::Signal::KILL);
        }
    }

    until("job 3 is told", async || lab.cli("logs 3").await.stderr.contains("its `run` has gone"))
        .await;
    lab.write("go", "");

    assert_eq!(lab.admin().await.outcomes(&[2]).await, json!({"succeeded": 1}));
    lab.ok("cancel 3").await;
    assert_eq!(lab.admin().await.outcomes(&[3]).await, json!({"cancelled": 1}));
    assert!(!lab.path("answered").exists());
}
