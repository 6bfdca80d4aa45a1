//! The `srun` of a Slurm script runs its tasks, or fails the job.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use super::{cluster, logs, run};
use crate::lab::{Image, Lab, Screen, UNTIL_GO, engine, until};

/// The submitter's PATH has another `srun`, as on a machine where Slurm is installed too.
async fn lab_beside_another_srun() -> Lab {
    let lab = Lab::with("--simulate-gpus A100:2 --cpus 4").await;
    let other = lab.write("bin/srun", "#!/bin/sh\necho the other srun");
    fs::set_permissions(other, fs::Permissions::from_mode(0o755)).unwrap();
    lab
}

#[tokio::test]
async fn one_task_runs_with_its_arguments_its_input_and_its_status() {
    let lab = lab_beside_another_srun().await;
    for (line, printed) in [
        ("srun sh -c 'echo trained'", "trained\n0\n"),
        (
            "srun -n1 -N 1 --ntasks-per-node=1 -u --cpu-bind=none -- printf '[%s]' 'a b' '$c' -n",
            "[a b][$c][-n]0\n",
        ),
        (
            "srun --gres=gpu:a100:2 -G2 -w $SLURM_NODELIST -c 2 printenv SLURM_CPUS_PER_TASK",
            "2\n0\n",
        ),
        ("echo piped | srun --mpi pmix cat", "piped\n0\n"),
        ("srun --chdir=/ pwd", "/\n0\n"),
        ("srun sh -c 'exit 7' 2>/dev/null", "7\n"),
        ("srun no-such-program 2>/dev/null", "2\n"),
        ("srun yes | head -1", "y\n0\n"),
        ("srun bash -c 'exec > >(sleep 1; cat); echo late'", "late\n0\n"),
        ("A=1 B=2 srun --export=B,C=3 sh -c 'echo ${A-none} $B $C'", "none 2 3\n0\n"),
        ("srun -o 7 echo kept; cat 7", "kept\n0\n"),
        (
            "PATH=/usr/bin:/bin bash --norc -ic 'srun echo interactive' 2>/dev/null",
            "interactive\n0\n",
        ),
        ("SLURM_LABELIO=1 srun echo a", "0: a\n0\n"),
        ("no-such-program 2>/dev/null", "127\n"),
        ("srun --version >/dev/null", "0\n"),
        ("env srun echo by another program", "by another program\n0\n"),
        ("PATH=$PWD/bin:/usr/bin:/bin; srun echo after a reset", "after a reset\n0\n"),
    ] {
        let job = run(&lab, "", &format!("#SBATCH --gres=gpu:2\n{line}\necho $?")).await;

        assert_eq!(logs(&lab, &job).await, [printed, ""], "{line}");
        assert_eq!(job["outcome"], "succeeded", "{line}");
    }
}

#[tokio::test]
async fn a_step_that_cannot_be_run_fails_the_job_even_if_the_script_goes_on() {
    let lab = lab_beside_another_srun().await;
    for (line, cause) in [
        ("srun -n 2 echo trained", "More processors requested than permitted"),
        ("srun --nodes=2 echo trained", "the step needs 2 nodes"),
        ("srun --gres=gpu:3 echo trained & wait", "3 cards on a node of which the job has 2"),
        ("srun -w elsewhere echo trained", "the job has no node `elsewhere`"),
        ("srun --multi-prog tasks.conf", "cannot honour `--multi-prog`"),
        ("srun -o /dev/full echo trained", "No space left"),
        ("srun -u", "No command given"),
    ] {
        let job = run(&lab, "", &format!("#SBATCH --gres=gpu:2\n{line}\necho finished")).await;

        let [stdout, stderr] = logs(&lab, &job).await;
        assert_eq!(
            json!([job["outcome"], job["exit_code"], stdout]),
            json!(["failed", 1, "finished\n"]),
            "{line}"
        );
        assert!(job["message"].as_str().unwrap().contains(cause), "{}", job["message"]);
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[tokio::test]
async fn a_script_without_directives_and_in_another_shell_gets_the_same_srun() {
    let lab = lab_beside_another_srun().await;

    let job = run(&lab, "", "#!/bin/sh\nsrun echo trained\necho finished").await;

    assert_eq!(logs(&lab, &job).await, ["trained\nfinished\n", ""]);
}

#[tokio::test]
async fn scripts_in_containers_have_srun_a_scratch_folder_and_a_node_list_too() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    lab.up(&format!("--container-engine {}", engine())).await;
    let script = "#SBATCH -N 1\ntouch $SLURM_TMPDIR/$SLURM_NODELIST\nsrun ls $SLURM_TMPDIR\n\
                  srun -n 2 ls\necho finished";

    let job = run(&lab, &format!("--image {}", image.0), script).await;

    assert_eq!(logs(&lab, &job).await[0], "localhost\nfinished\n");
    assert_eq!(job["outcome"], "failed");
    assert!(job["message"].as_str().unwrap().contains("More processors"), "{job:#}");
}

#[tokio::test]
async fn srun_is_found_from_a_login_shell_a_called_script_and_a_plain_command() {
    let lab = lab_beside_another_srun().await;
    lab.write("inner.sh", "timeout 100 srun echo trained\n");

    for script in ["#!/bin/bash -l\n#SBATCH -N 1\nenv A=1 srun echo trained", "sh inner.sh"] {
        assert_eq!(logs(&lab, &run(&lab, "", script).await).await[0], "trained\n", "{script}");
    }
    assert_eq!(lab.ok("run -- sh inner.sh").await, "trained\n");
}

const TWO_NODES: &str = "#!/bin/bash\n#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2";

#[tokio::test]
async fn tasks_run_on_every_node_with_their_variables_cards_and_files() {
    let lab = cluster(2).await;
    let script = r#"export SET_LATER=yes; mkdir sub; cd sub
        srun -l --gpus-per-task=1 sh -c 'echo $ACCELBUS_NODE_RANK $SLURM_NODEID $SLURM_LOCALID $SLURM_NTASKS $CUDA_VISIBLE_DEVICES $SET_LATER ${PWD##*/}' | sort
        echo given | srun -n 3 -o 'task-%s-%t' cat; tail -qn1 task-1-{0,1,2}
        srun -N1 -n1 -w $(scontrol show hostnames | tail -1) printenv SLURM_TASKS_PER_NODE
        srun -N1 -n1 -r1 printenv ACCELBUS_NODE_RANK
        srun sh -c 'exit $((SLURM_PROCID == 2 ? 9 : SLURM_PROCID))'; echo $?
        echo $SLURM_NNODES $SLURM_TASKS_PER_NODE $SLURM_JOB_CPUS_PER_NODE ${MASTER_ADDR-none}"#;

    let job = run(&lab, "", &format!("{TWO_NODES}\n{script}")).await;

    let [stdout, stderr] = logs(&lab, &job).await;
    let expected = "0: 0 0 0 4 0 yes sub\n1: 0 0 1 4 1 yes sub\n2: 1 1 0 4 0 yes sub\n3: 1 1 1 4 1 yes sub\n\
        given\ngiven\ngiven\n1\n1\n9\n2 2(x2) 2(x2) none\n";
    assert_eq!(stdout, expected, "{stderr}");
    assert!(stderr.contains("task 2: Exited with exit code 9"), "{stderr}");
}

#[tokio::test]
async fn a_steps_options_decide_its_tasks_their_order_and_their_cards() {
    let lab = cluster(2).await;
    let task = "sh -c 'echo $SLURM_PROCID:$SLURM_NODEID:$CUDA_VISIBLE_DEVICES' | sort | xargs";
    let steps = [
        ("-N1 --gpus=2 --gpus-per-task=1", "0:0:0 1:0:1"),
        ("-N1 --gpus=1 --ntasks-per-gpu=2", "0:0:0 1:0:0"),
        ("--gpu-bind=single:1 -m cyclic", "0:0:0 1:1:0 2:0:1 3:1:1"),
        ("-N1 --gpus-per-task=1 --gpu-bind=closest", "0:0:0 1:0:1"),
        ("-n1 -G1 --gpu-bind=map_gpu:0,1", "0:0:0"),
        ("--gpu-bind=map_gpu:1,0", "0:0:1 1:0:0 2:1:1 3:1:0"),
        ("--gpus-per-task=1 --gpu-bind=none -o 3", "3:1:0,1"),
    ];
    let script: String =
        steps.iter().map(|(options, _)| format!("srun {options} {task}\n")).collect();

    let job = run(&lab, "", &format!("{TWO_NODES}\n{script}")).await;

    let [stdout, stderr] = logs(&lab, &job).await;
    assert_eq!(Vec::from_iter(stdout.lines()), steps.map(|(_, printed)| printed), "{stderr}");
}

#[tokio::test]
async fn a_task_has_its_own_nodes_scratch_folder_and_what_it_leaves_behind_is_ended() {
    let lab = cluster(2).await;
    let script = r#"export TMPDIR=$SLURM_TMPDIR
        srun -n2 sh -c '[ $TMPDIR = $SLURM_TMPDIR -a $1 = $TMPDIR/data ] && echo own; sleep 1000 & setsid sleep 1000 &' - $SLURM_TMPDIR/data"#;

    let job = run(&lab, "", &format!("{TWO_NODES}\n{script}")).await;

    assert_eq!(logs(&lab, &job).await, ["own\nown\n", ""]);
}

#[tokio::test]
async fn a_scripts_own_kill_reaches_the_program_inside_each_tasks_shell() {
    let lab = cluster(2).await;
    lab.write("train.sh", format!("trap 'echo saved; exit' USR1; echo >> begun; {UNTIL_GO}"));
    let script = "touch begun; srun sh -c 'sh train.sh; echo wrapped' &
        until [ $(wc -l < begun) = 4 ]; do sleep 0.02; done; kill -USR1 $!; wait $!; echo $?";

    let job = run(&lab, "", &format!("{TWO_NODES}\n{script}")).await;

    let [stdout, stderr] = logs(&lab, &job).await;
    let mut lines = Vec::from_iter(stdout.lines());
    lines.sort();
    assert_eq!(lines, [&["0"][..], &["saved"; 4], &["wrapped"; 4]].concat(), "{stderr}");
}

#[tokio::test]
async fn tasks_of_an_uploaded_job_start_in_their_own_nodes_copy() {
    let lab = cluster(1).await;
    lab.start("agent --name gpu-2 --outputs elsewhere").await;
    lab.write("project/lib/name", "lib\n");

    let job = run(&lab, "--upload --cwd project", "#SBATCH -N 2\ncd lib; srun cat name").await;

    assert_eq!(logs(&lab, &job).await, ["lib\nlib\n", ""]);
}

#[tokio::test]
async fn steps_run_side_by_side_on_different_cards_and_wait_for_free_ones() {
    let lab = cluster(2).await;
    let step = "mkdir card-$ACCELBUS_NODE_RANK-$CUDA_VISIBLE_DEVICES && echo >> started && until [ $(wc -l < started) -ge 4 ]; do sleep 0.02; done \
        && sleep 0.2 && rmdir card-$ACCELBUS_NODE_RANK-$CUDA_VISIBLE_DEVICES && echo done";
    let script =
        format!("for step in $(seq 10); do srun -n1 -G1 --exclusive sh -c '{step}' & done; wait");

    let job = run(&lab, "", &format!("{TWO_NODES}\n{script}")).await;

    let [stdout, stderr] = logs(&lab, &job).await;
    assert_eq!(stdout, "done\n".repeat(10), "{stderr}");
}

#[tokio::test]
async fn a_failed_task_ends_the_others_only_if_asked_and_long_lines_stay_whole() {
    let lab = cluster(2).await;
    let script = r#"srun -K sh -c '[ $SLURM_PROCID != 3 ] || exit 5; sleep 1000'; echo $?
        srun sh -c 'for i in $(seq 200); do printf $SLURM_PROCID; printf "%01000d\n" 0; done' | sort | uniq -c | cut -c1-9"#;

    let job = run(&lab, "", &format!("{TWO_NODES}\n{script}")).await;

    assert_eq!(logs(&lab, &job).await[0], "143\n    200 0\n    200 1\n    200 2\n    200 3\n");
}

#[tokio::test]
async fn signals_reach_each_task_once_and_the_script_only_if_it_is_named() {
    let lab = cluster(2).await;
    let traps = |who| {
        format!("for name in USR1 USR2 TERM; do trap \"echo {who} $name >> got\" $name; done")
    };
    lab.write("task.sh", format!("{}; echo >> begun; {UNTIL_GO}", traps("task")));
    lab.write(
        "job.sbatch",
        format!("{TWO_NODES}\n{}\nsrun sh task.sh &\n{UNTIL_GO}; wait", traps("script")),
    );
    let id = lab.submit("--grace 5m job.sbatch -- srun").await;
    until("all tasks have begun", async || lab.lines("begun").len() == 4).await;

    for (command, count) in
        [("scancel -s USR1", 4), ("scancel --batch --signal=USR2", 5), ("scancel", 10)]
    {
        lab.sh(&format!("{command} {id}")).await.succeeded();
        until("the signal has come", async || lab.lines("got").len() >= count).await;
    }

    lab.write("go", "");
    lab.admin().await.wait(id, "completed").await;
    let mut got = lab.lines("got");
    got.sort();
    assert_eq!(
        got,
        [&["script TERM", "script USR2"][..], &["task TERM"; 4], &["task USR1"; 4]].concat()
    );
}

#[tokio::test]
async fn outside_a_job_srun_and_salloc_run_one_and_give_its_status() {
    let lab = cluster(2).await;

    assert_eq!(
        lab.sh("echo in | srun -N2 -G2 -l sh -c 'cat; echo $SLURM_GPUS_ON_NODE' | sort")
            .await
            .succeeded(),
        "0: 1\n0: in\n1: 1\n1: in\n"
    );
    assert_eq!(
        lab.sh("srun --export=ALL,TOKEN=hidden printenv TOKEN").await.succeeded(),
        "hidden\n"
    );
    assert!(!lab.ok("show last --json").await.contains("hidden"));
    lab.sh("srun -t 5 sh -c 'exit 3'").await.failed(3, "Exited with exit code 3");
    assert_eq!(
        lab.sh("salloc -n 2 sh -c 'srun echo task; echo once'").await.succeeded(),
        "task\ntask\nonce\n"
    );

    let mut bash = lab.program("bash");
    bash.args(["-c", "srun -G1 --pty bash --norc && salloc -N2"]);
    let mut screen = Screen::run(bash);
    screen.types("echo cards=$SLURM_GPUS_ON_NODE; exit\n").await;
    screen.shows("cards=1").await;
    until("salloc has its job", async || lab.ok("jobs").await.contains("interactive")).await;
    screen.types("echo tasks=$(srun echo | wc -l); exit 4\n").await;
    screen.shows("tasks=2").await;
    assert_eq!(screen.status().await, 4);
}

#[tokio::test]
async fn a_warning_waits_for_each_tasks_handler() {
    let lab = cluster(2).await;
    // The warning is due after a second. The first task handles it a second later, and the other only once the first has had it.
    let task = "if [ $SLURM_PROCID = 0 ]; then sleep 2; else until [ -e warned-0 ]; do sleep 0.05; done; sleep 0.5; fi
        trap 'touch warned-$SLURM_PROCID; exit' USR1; while :; do sleep 0.05; done";
    lab.write("task.sh", task);

    let job = run(&lab, "--nodes 2 --time-limit 61s --signal USR1@60s", "srun sh task.sh").await;

    assert_eq!(job["outcome"], "succeeded", "{:?}", logs(&lab, &job).await);
    assert!(lab.path("warned-1").exists());
}
