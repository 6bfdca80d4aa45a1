//! The `srun` of a Slurm script runs one task, or fails the job.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use super::{logs, run};
use crate::lab::{Image, Lab, engine};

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
        ("srun sh -c 'exit 7'", "7\n"),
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
async fn anything_but_one_task_fails_the_job_even_if_the_script_goes_on() {
    let lab = lab_beside_another_srun().await;
    for (line, cause) in [
        ("srun -n 2 echo trained", "-n=2: a Slurm script is one task on one host"),
        ("srun --nodes=2 echo trained", "--nodes=2: a Slurm script is one task"),
        ("SLURM_NTASKS=4 srun echo trained", "SLURM_NTASKS=4: a Slurm script is one task"),
        ("srun --gres=gpu:1 echo trained & wait", "a task gets all 2 cards"),
        ("srun -w elsewhere echo trained", "the job has only the host"),
        ("srun --multi-prog tasks.conf", "cannot honour --multi-prog"),
        ("srun --export=NONE echo trained", "cannot honour --export"),
        ("srun no-such-program", "cannot run no-such-program"),
        ("srun -u", "was given no command"),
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
    assert!(job["message"].as_str().unwrap().contains("a Slurm script is one task"), "{job:#}");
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
