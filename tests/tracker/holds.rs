//! Interactive work: `hold` and `attach`.

use serde_json::json;

use crate::lab::{Lab, is_alive};

#[tokio::test]
async fn an_attached_command_gets_the_holds_cards_and_the_callers_terminal_and_status() {
    let lab = Lab::with("--simulate-gpus T4:3").await;
    lab.ok("hold --gpu 1").await;

    assert_eq!(lab.cli("hold --gpu 2").await.failed(0, "holding T4 1,2").stdout, "3\n");

    let mut attach = lab.command("attach last -- sh -c 'echo $CUDA_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES $MINE $PWD; $ACCELBUS_BIN progress 1/2; exit 7'");
    attach.env("HIP_VISIBLE_DEVICES", "0").env("MINE", "kept");
    let ran = crate::lab::Ran::of(attach).await;
    assert_eq!(
        (ran.status, ran.stdout),
        (7, format!("1,2 kept {}\n", lab.path("").display().to_string().trim_end_matches('/')))
    );
    lab.spawn_on_a_terminal("attach 3 -- sh -c 'test -t 0 && test -t 1'").ended().await.succeeded();
    assert_eq!(lab.ok(&format!("attach 3 {} jobs", crate::lab::ACCELBUS)).await.lines().count(), 3);
    lab.cli("attach 3 -- no-such-program").await.failed(127, "cannot run");
    let hold = lab.json("show 3").await;
    assert_eq!(json!([hold["state"], hold["progress"]["done"]]), json!(["running", 1]));

    lab.cli("hold --gpu 1").await.failed(0, "`accelbus attach 4` waits for it");
    let waiting = lab.spawn("attach 4 -- printenv CUDA_VISIBLE_DEVICES");
    lab.ok("cancel 2").await;
    assert_eq!(waiting.ended().await.succeeded(), "0\n");
    lab.cli("attach 2 -- true").await.failed(1, "nothing to attach to: job 2 cancelled");
}

#[tokio::test]
async fn a_hold_gives_its_card_back_only_once_all_that_was_attached_is_gone() {
    for flags in ["", "--no-cgroups"] {
        let lab = Lab::new();
        let flags = format!("--simulate-gpus T4 {flags}");
        let up = lab.up(&flags).await;
        lab.ok("hold --gpu 1 --grace 300ms").await;
        // One is left behind, one has lost its `attach`, and one has shed its variables.
        lab.ok("attach 2 -- sh -c 'setsid sleep 1000 > /dev/null 2>&1 & echo $! > left'").await;
        let killed = lab.spawn("attach 2 -- sh -c 'echo $$ > orphan; exec sleep 1000'");
        let stubborn = lab.spawn(
            r#"attach 2 -- env -i sh -c 'trap "" TERM; echo $$ > stubborn; exec sleep 1000'"#,
        );
        let pids =
            [lab.pid_in("left").await, lab.pid_in("orphan").await, lab.pid_in("stubborn").await];
        killed.kill().await;
        up.kill().await;
        lab.up(&flags).await;
        assert!(pids.into_iter().all(is_alive));

        lab.ok("cancel 2").await;

        assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "cancelled");
        assert!(!pids.into_iter().any(is_alive), "{flags}");
        stubborn.ended().await.failed(137, "job 2 is stopping");
    }
}

#[tokio::test]
async fn a_holds_end_closes_its_shell_without_waiting_out_the_grace() {
    let lab = Lab::with("").await;
    lab.ok("hold --grace 1h").await;
    let mut shell = lab.spawn_on_a_terminal("attach 2");
    shell.says("this shell has the cards").await;

    lab.ok("update 2 --time-limit 1s").await;

    assert_eq!(lab.admin().await.wait(2, "completed").await["outcome"], "timed_out");
    // Only now, since this closes its input, on which a shell leaves anyway.
    assert!(shell.ended().await.stdout.contains("job 2 is stopping"));
}
