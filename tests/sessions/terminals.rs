//! Shells and debuggers, on a real terminal.

use super::laptop::Laptop;
use crate::lab::{Lab, Screen, until};

/// Tries the size, colours, Ctrl-C and job control of a terminal on which bash runs, and leaves with status 5.
async fn is_a_whole_terminal(mut screen: Screen) {
    screen.types("PS1=ready$((1 + 1)); stty size; tput colors; tput setaf 1\n").await;
    screen.shows("30 100\r\n256\r\n\x1b[31m").await;
    screen.resize(40, 132);
    screen
        .types("until [ \"$(stty size)\" = '40 132' ]; do sleep 0.02; done; echo re$((1))sized\n")
        .await;
    screen.shows("re1sized").await;
    screen.types("sh -c 'echo be$((2))gun; exec sleep 1000'\n").await;
    screen.shows("be2gun").await;
    screen.types("\x1a").await;
    screen.shows("Stopped").await;
    screen.types("kill -9 %1; sh -c 'echo be$((3))gun; exec sleep 1000'\n").await;
    screen.shows("be3gun").await;
    screen.types("\x03").await;
    screen.shows("ready2").await;
    screen.types("echo status $?; exit 5\n").await;
    screen.shows("status 130").await;
    screen.shows("restored").await;
    assert_eq!(screen.status().await, 5);
}

#[tokio::test]
async fn run_exec_attach_and_ssh_each_give_a_laptop_a_whole_terminal_as_root() {
    let lab = Lab::with("").await;
    let laptop = Laptop::of(&lab).await;
    laptop.ok("$0 hold --cpus 0 --env SHELL=/bin/bash").await;
    // A real laptop does not share the host's files, and so has no such socket.
    let socket = lab.admin().await.wait(2, "running").await["socket"].take();
    std::fs::remove_file(socket.as_str().unwrap()).unwrap();

    for line in ["$0 run -t -- bash", "$0 exec 2", "$0 attach 2", "ssh -F config job-2"] {
        let script = format!(
            "before=$(stty -g); {line} || status=$?; test $(stty -g) = $before; echo restored; exit $status"
        );
        is_a_whole_terminal(Screen::run(laptop.script(&script))).await;
    }
    assert!(lab.ok("logs 3").await.contains("re1sized"));
}

#[tokio::test]
async fn a_breakpoint_is_answered_across_a_restart_of_the_broker() {
    let lab = Lab::new();
    let up = lab.up("").await;
    lab.write("train.py", "loss = 20\nbreakpoint()\nprint('ended with', loss)\n");
    let mut screen = Screen::run(lab.command("run -t -- python3 train.py"));
    screen.shows("(Pdb)").await;
    screen.types("loss += 1\np loss * 2\n").await;
    screen.shows("42").await;

    up.kill().await;
    lab.up("").await;
    screen.shows("connected to job 2 again").await;
    screen.types("continue\n").await;

    screen.shows("ended with 21").await;
    assert_eq!(screen.status().await, 0);
}

#[tokio::test]
async fn a_terminal_shows_each_byte_of_each_attempt_once() {
    let lab = Lab::with("").await;

    let ran = lab.sh("$0 run -t --retries 1 -- sh -c 'seq 50000; sleep 0.3; seq 50000; test $ACCELBUS_ATTEMPT = 2'").await;

    let lines: String = (1..=50_000).map(|line| format!("{line}\r\n")).collect();
    assert!(ran.succeeded() == lines.repeat(4), "the output is not whole");
}

#[tokio::test]
async fn a_stop_closes_idle_shells_at_once_and_leaves_a_running_command_its_grace() {
    let lab = Lab::with("").await;
    let mut own = Screen::run(lab.command("run -t --grace 1h -- bash"));
    own.types("touch begun\n").await;
    lab.sees("begun").await;
    let mut entered = Screen::run(lab.command("exec 2 -t -- bash"));
    entered
        .types(
            "sh -c 'trap \"sleep 1; touch saved; exit\" TERM; touch busy; sleep 1000 & wait' &\n",
        )
        .await;
    lab.sees("busy").await;

    lab.ok("cancel 2").await;

    assert_eq!([own.status().await, entered.status().await], [129, 129]);
    assert!(lab.path("saved").exists());
    entered.shows("job 2 is stopping").await;
}

#[tokio::test]
async fn each_job_has_its_own_tmux_and_a_terminal_has_a_locale() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    for card in ["0", "1"] {
        lab.ok("hold --gpu 1").await;
        let window = format!(
            "echo $CUDA_VISIBLE_DEVICES $TMUX_TMPDIR > {}; sleep 1000",
            lab.path(card).display()
        );
        lab.ok(&format!("exec last -- tmux new -d '{window}'")).await;
        until("the window has run", async || !lab.lines(card).is_empty()).await;
        assert!(lab.lines(card)[0].starts_with(card));
    }
    for way in ["exec 2", "run"] {
        assert_eq!(lab.ok(&format!("{way} -t -- locale charmap")).await, "UTF-8\r\n");
    }

    lab.ok("cancel 2").await;

    lab.admin().await.wait(2, "completed").await;
    let is_left = ["0", "1"].map(|card| std::path::Path::new(&lab.lines(card)[0][2..]).exists());
    assert_eq!(is_left, [false, true]);
    lab.ok("exec 3 -- tmux has-session").await;
    lab.ok("cancel 3").await;
    lab.admin().await.wait(3, "completed").await;
}
