//! Jobs with an image, on Docker or Podman. Each test imports an image of this machine's own programs.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;
use serde_json::json;

use super::files::shell;
use crate::lab::{Image, Lab, Process, engine, free_port, signal, until};

const UNTIL_GO: &str = "until [ -e /work/go ]; do sleep 0.05; done";

/// With the folder `work`, which containers may mount.
async fn start(lab: &Lab, flags: &str) -> Process {
    fs::create_dir_all(lab.path("work")).unwrap();
    lab.up(&format!("--container-engine {} --allow-mount work {flags}", engine())).await
}

#[tokio::test]
async fn a_container_has_its_cards_its_files_its_socket_and_enough_shared_memory() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    start(&lab, "--simulate-gpus T4:2").await;
    lab.ok("hold --gpu 1").await;
    lab.write("work/in,put/data", "mounted\n");
    lab.write("project/code", "uploaded\n");
    lab.write(
        "job.sh",
        r#"echo $1 $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES $OF_THE_IMAGE "$LINES2" $ACCELBUS_PORT$PATH
        cat code /in/data; touch /in/data; df -m /dev/shm | tail -1 | (read _ size _; echo $size)
        $ACCELBUS_BIN progress 1/1; echo result > $ACCELBUS_OUTPUT/result; exit 5"#,
    );
    let flags = format!(
        "--image {} --gpu 1 --memory 2G --cwd project --upload --mount work/in,put:/in:ro",
        image.0
    );

    lab.ok(&format!("submit {flags} --env 'LINES2=a\nb' job.sh word")).await;

    lab.cli("wait 3").await.failed(1, "");
    let logs = lab.cli("logs 3").await.failed(0, "Read-only file system");
    assert_eq!(logs.stdout, "word 1 void yes a\nb /bin\nuploaded\nmounted\n2048\n");
    let job = lab.json("show 3").await;
    assert_eq!(json!([job["exit_code"], job["progress"]["done"]]), json!([5, 1]));
    lab.ok("download 3").await;
    assert_eq!(lab.lines("job-3/result"), ["result"]);
    assert_eq!(image.containers(&lab).await, 0);
}

#[tokio::test]
async fn a_container_that_cannot_start_or_runs_out_of_memory_says_why() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    let up = lab.up("").await;
    let run = async |flags: &str| lab.cli(&format!("run --image {} {flags}", image.0)).await;
    run("--queue-timeout 1ms -- ls")
        .await
        .failed(125, "no agent on gpu-1 can use Docker or Podman");
    up.kill().await;
    start(&lab, "").await;

    run("--mount /etc -- ls").await.failed(126, "outside what this host allows");
    run("-- no-such-program")
        .await
        .failed(if engine() == "docker" { 127 } else { 1 }, "no-such-program");
    run("--memory 32M -- sh -c 'head -c 200M /dev/zero | tail'")
        .await
        .failed(137, "ran out of memory");
    // Nothing listens there, so no registry is asked.
    let absent = format!("run --image 127.0.0.1:{}/none -- ls", free_port());
    lab.cli(&absent).await.failed(126, "cannot use its image");
    assert_eq!(image.containers(&lab).await, 0);
}

#[tokio::test]
async fn a_container_outlives_its_agent_and_is_gone_once_its_job_is_cancelled() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    let up = start(&lab, "--cpus 4").await;
    let submit = async |name: &str, grace: &str, trap: &str| {
        let script = format!("trap \"{trap}\" TERM; touch /work/{name}; {UNTIL_GO}; echo done");
        lab.ok(&format!(
            "submit --image {} --mount work:/work --grace {grace} -- sh -c '{script}'",
            image.0
        ))
        .await;
        lab.sees(&format!("work/{name}")).await;
    };
    submit("polite", "1h", "echo saved; exit 3").await;
    submit("stubborn", "200ms", "").await;
    submit("patient", "1s", "").await;

    up.kill().await;
    start(&lab, "--cpus 4").await;
    lab.ok("cancel 2 3").await;

    let admin = lab.admin().await;
    assert_eq!(admin.outcomes(&[2, 3]).await, json!({"cancelled": 2}));
    assert_eq!((lab.ok("logs 2").await.as_str(), image.containers(&lab).await), ("saved\n", 1));
    lab.write("work/go", "");
    let job = admin.wait(4, "completed").await;
    assert_eq!((lab.ok("logs 4").await.as_str(), image.containers(&lab).await), ("done\n", 0));
    assert!(job["usage"]["peak_memory_mib"].as_u64() > Some(0), "{job}");
}

#[tokio::test]
async fn the_container_of_a_killed_keeper_keeps_its_card_until_it_is_gone() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    start(&lab, "--simulate-gpus T4 --no-cgroups").await;
    let admin = lab.admin().await;
    let script = format!("touch /work/begun; {UNTIL_GO}");
    lab.ok(&format!("submit --gpu 1 --image {} --mount work:/work -- sh -c '{script}'", image.0))
        .await;
    lab.sees("work/begun").await;

    // With the engine's client, so that no process is left to tell of it.
    let doomed = ["job-keeper", &engine()].map(|name| lab.processes_named(name));
    doomed.concat().into_iter().for_each(|pid| signal(pid, Signal::KILL));

    assert_eq!(admin.wait(2, "completed").await["outcome"], "lost");
    let next = admin.shell("1", "true").await;
    lab.ok("run -- sleep 3").await;
    until("the wait is explained", async || {
        admin.waits_because(next, "busy").await.contains("Job 2 was lost")
    })
    .await;
    lab.ok("cancel 2").await;
    admin.wait(next, "completed").await;
    assert_eq!(image.containers(&lab).await, 0);
}

#[tokio::test]
async fn a_container_runs_as_its_user_and_with_no_capabilities() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    fs::set_permissions(lab.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let (account, uid) = match rustix::process::geteuid().as_raw() {
        0 => ("nobody", 65534),
        own => ("self", own),
    };
    start(&lab, &format!("--run-as {account} --outputs outputs")).await;

    let script =
        "id -u; cat /proc/self/status; touch $ACCELBUS_OUTPUT/made; $ACCELBUS_BIN progress 1/1";
    let said = lab.ok(&format!("run --image {} -- sh -ec '{script}'", image.0)).await;

    assert!(said.starts_with(&format!("{uid}\n")), "{said}");
    assert!(
        said.contains("CapBnd:\t0000000000000000") && said.contains("NoNewPrivs:\t1"),
        "{said}"
    );
    assert_eq!(shell(&lab, "stat -c %u outputs/2/made").await, format!("{uid}\n"));
}
