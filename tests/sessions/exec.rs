//! `accelbus exec`, and `attach` from another machine.

use rustix::process::Signal;
use serde_json::json;

use super::laptop::Laptop;
use crate::{
    accounts::{open_lab, private_uid, start_as_root},
    lab::{Image, Lab, Screen, UNTIL_GO, engine, is_alive, signal, until},
    renting::cloud::{Cloud, offer},
};

#[tokio::test]
async fn a_command_from_a_laptop_is_in_every_way_the_jobs_as_root() {
    let lab = open_lab();
    start_as_root(&lab, "up --name gpu-1 --simulate-gpus T4:2").await;
    let laptop = Laptop::of(&lab).await;
    lab.ok("hold --gpu 1").await;
    let about = "id; pwd; umask; ulimit -a; cat /proc/self/cgroup code; env | grep -v -e ^_= -e ^TMUX_TMPDIR= | sort";
    lab.write("laptop/project/code", "uploaded\n");
    lab.write("laptop/project/about.sh", about);
    laptop.ok("umask 027; $0 submit --gpu 1 --memory 300M --env WORD=set --upload --cwd project -- sh -c 'sh about.sh > .own; mv .own own; exec sleep 1000'").await;

    let own =
        laptop.ok("$0 exec last -- sh -c 'until cat own 2>/dev/null; do sleep 0.05; done'").await;

    assert_eq!(laptop.ok("$0 exec last -- sh about.sh").await, own);
    let uid = format!("uid={}", private_uid(&lab, "ann").await);
    for expected in
        [&uid, "0027", "accelbus-job-", "uploaded", "WORD=set", "CUDA_VISIBLE_DEVICES=1"]
    {
        assert!(own.contains(expected), "no {expected} in {own}");
    }
    let sum = lab.random_file("laptop/data", 20).await;
    assert_eq!(laptop.ok("$0 exec 3 -- cat < data | cksum").await, sum);
    let ran = laptop.sh("$0 exec 3 -- sh -c 'echo out; echo error >&2; exit 7'").await;
    assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (7, "out\n", "error\n"));
    assert_eq!(laptop.ok("$0 exec 3 -- echo '$WORD; *'").await, "$WORD; *\n");
    assert_eq!(laptop.ok("echo 'echo $WORD' | $0 exec 3").await, "set\n");
    assert_eq!(laptop.ok("echo kept | { $0 exec -n 3 -- cat; cat; }").await, "kept\n");
    assert_eq!(laptop.ok("echo piped | $0 run -- cat /dev/stdin").await, "piped\n");
    laptop.sh("$0 exec 3 -- no-such-program").await.failed(127, "cannot run `no-such-program`");
    laptop.sh("$0 exec 3 -- ./code").await.failed(126, "Permission denied");
    laptop.sh("$0 exec 3 -- sh -c 'kill $$'").await.failed(143, "");
    laptop.sh("$0 exec 3 --node 1 -- true").await.failed(125, "is at most 0 for job 3");

    laptop.ok("$0 cancel 3; $0 hold --gpu 1").await;
    let attached =
        laptop.ok("$0 attach last -- sh -c 'echo $CUDA_VISIBLE_DEVICES; test $PWD = $HOME'").await;
    assert_eq!(attached, "1\n");
    laptop.sh("$0 exec 3 -- true").await.failed(125, "job 3 has ended: cancelled");
}

#[tokio::test]
async fn a_command_waits_for_its_job_and_all_that_it_started_ends_with_the_job() {
    let lab = Lab::with("--simulate-gpus T4").await;
    lab.ok("hold --gpu 1").await;
    lab.submit(&format!("--gpu 1 --grace 500ms -- sh -c '{UNTIL_GO}'")).await;
    let mut stubborn = lab
        .spawn(r#"exec 3 -- env -i sh -c 'trap "" TERM HUP; echo $$ > stubborn; exec sleep 1000'"#);
    stubborn.says("Job 3 waits").await;
    lab.ok("cancel 2").await;
    lab.ok("exec 3 -- sh -c 'setsid sleep 1000 > /dev/null 2>&1 & echo $! > left'").await;
    let polite = lab.spawn(
        r#"exec 3 -- sh -c 'trap "echo saved; exit 0" TERM; echo $$ > polite; sleep 1000 & wait'"#,
    );
    let pids = [lab.pid_in("left").await, lab.pid_in("stubborn").await, lab.pid_in("polite").await];
    let interrupted = lab.spawn("exec 3 -- sh -c 'touch begun; exec sleep 1000'");
    lab.sees("begun").await;
    assert_eq!(interrupted.ctrl_c().await.status, 130);
    let mut deaf = lab.spawn(
        r#"exec 3 -- sh -c 'trap "echo heard" INT; echo ready; while :; do sleep 0.05; done'"#,
    );
    deaf.says("ready").await;
    signal(deaf.pid, Signal::INT);
    deaf.says("heard").await;
    assert_eq!(deaf.ctrl_c().await.status, 130);
    assert!(pids.into_iter().all(is_alive));

    lab.write("go", "");

    assert_eq!(lab.admin().await.wait(3, "completed").await["outcome"], "succeeded");
    assert!(!pids.into_iter().any(is_alive));
    assert_eq!(polite.ended().await.failed(1, "job 3 is stopping").stdout, "saved\n");
    stubborn.ended().await.failed(125, "job 3 has ended, and its sessions with it");
}

#[tokio::test]
async fn a_session_outlives_the_tracker_and_if_it_breaks_it_says_so_and_leaves_the_job_running() {
    let lab = Lab::with("--without tracker,agent").await;
    let tracker = lab.start("serve tracker").await;
    let agent = lab.start("agent").await;
    lab.submit("-- sleep 1000").await;
    let mut screen = Screen::run(lab.command("exec 2 -- cat"));
    screen.types("one\n").await;
    screen.shows("one\r\none").await;

    tracker.kill().await;
    screen.types("two\n").await;
    screen.shows("two\r\ntwo").await;
    lab.start("serve tracker").await;
    screen.types("three\n\x04").await;
    screen.shows("three\r\nthree").await;
    assert_eq!(screen.status().await, 0);

    let script = "read line; echo $$ > pid; cat; touch whole";
    let cut = lab.spawn_script(&format!(
        "exec $0 exec 2 -- sh -c '{script}' < <(echo some; exec sleep 1000)"
    ));
    let pid = lab.pid_in("pid").await;
    agent.kill().await;

    cut.ended().await.failed(125, "the connection to job 2 on ");
    until("the command is hung up", async || !is_alive(pid)).await;
    assert!(!lab.path("whole").exists());
    lab.start("agent").await;
    assert_eq!(lab.ok("exec 2 -- echo again").await, "again\n");
}

#[tokio::test]
async fn sessions_lead_into_containers_with_the_hosts_own_libraries() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    lab.up(&format!("--container-engine {} --reader-timeout 5s", engine())).await;
    let on_image = format!("--image {}", image.0);
    lab.ok(&format!("hold {on_image} --env WORD=set --grace 1h")).await;

    let inside =
        lab.sh("echo piped | $0 exec 2 -- sh -c 'echo $OF_THE_IMAGE $WORD; cat; exit 3'").await;
    assert_eq!((inside.status, &*inside.stdout), (3, "yes set\npiped\n"), "{inside:?}");
    assert_eq!(lab.ok("attach 2 -- sh -c 'echo $OF_THE_IMAGE'").await, "yes\n");
    let libraries = lab.ok("exec 2 -- sh -c 'cat /proc/$PPID/maps'").await;
    assert!(libraries.contains("/accelbus/libraries/libc.so.6"), "{libraries}");
    let copy = "$0 ssh-config > config; echo copied > file; scp -F config file job-2:/tmp/; ssh -F config job-2 cat /tmp/file";
    assert_eq!(lab.sh(copy).await.succeeded(), "copied\n");
    // The broker's port is on the host's loopback address, and so out of the job's reach.
    let reach =
        lab.sh(&format!("ssh -F config -o LogLevel=INFO -W localhost:{} job-2", lab.port)).await;
    reach.failed(255, "connect failed");
    let shell = Screen::run(lab.command("exec 2"));
    shell.types("test -t 0 && echo $OF_THE_IMAGE-$TERM\n").await;
    shell.shows("yes-xterm-256color").await;
    let script = r#"trap "sleep 1; echo saved; exit 0" TERM; echo ready; sleep 1000 & wait"#;
    let mut training = lab.spawn(&format!("exec 2 -- sh -c '{script}'"));
    training.says("ready").await;
    lab.ok("cancel 2").await;
    assert_eq!(training.ended().await.failed(1, "job 2 is stopping").stdout, "ready\nsaved\n");
    assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "cancelled");

    // The engine's client reads all input itself, so nobody can tell whether the job wants any. It gets no false end.
    let job = format!("run {on_image} -- sh -c 'echo ready; cat'");
    let mut run = lab.spawn_script(&format!("exec $0 {job} < <(exec sleep 1000)"));
    run.says("ready").await;
    run.kill().await;
    crate::lab::until("it is told", async || lab.cli("logs 3").await.stderr.contains("it waits"))
        .await;
    lab.ok("cancel 3").await;
    assert_eq!(lab.admin().await.wait(3, "completed").await["outcome"], "cancelled");

    let sum = lab.random_file("data", 5).await;
    assert_eq!(lab.sh(&format!("$0 run {on_image} -- cat < data | cksum")).await.succeeded(), sum);
    let mut screen = Screen::run(lab.command(&format!("run -t {on_image} -- sh")));
    screen.types("test -t 0 && echo on-$OF_THE_IMAGE; exit 4\n").await;
    screen.shows("on-yes").await;
    assert_eq!((screen.status().await, image.containers(&lab).await), (4, 0));
}

#[tokio::test]
async fn a_hold_on_a_rented_machine_is_entered_and_what_was_made_there_is_kept() {
    let lab = Lab::with("").await;
    Cloud::added(&lab, &[offer("cheap", json!({}))], "").await;

    lab.ok("hold --gpu 1 --rent now --time-limit 10m --upload --cwd work").await;

    assert_eq!(lab.ok("exec 2 -- sh -c 'cat input; echo made > notes'").await, "from the upload\n");
    assert_eq!(lab.json("show 2").await["host"], lab.json("rentals").await[0]["name"]);
    lab.ok("cancel 2").await;
    lab.admin().await.wait(2, "completed").await;
    lab.ok("download 2").await;
    assert_eq!(lab.lines("job-2/_workdir/notes"), ["made"]);
}
