//! Runs a real Slurm, PyTorch Lightning and Open MPI. `scripts/dev slurm` installs them and runs these.

use std::{fs, path::PathBuf};

use serde_json::Value;

use super::{
    cluster,
    headers::{self, HEADERS},
    logs, run,
};
use crate::lab::{Lab, Ran, assert_root, in_repository};

/// The number of samples in `train.py` and `reduce.py`.
const SAMPLES: u32 = 64;
/// The variables that only Slurm sets. All but the first serve its own commands.
const ONLY_IN_SLURM: [&str; 11] = [
    "TASK_PID",
    "WORKING_CLUSTER",
    "EXPORT_ENV",
    "GET_USER_ENV",
    "DISTRIBUTION",
    "JOB_CPUS_PER_NODE_PACK_GROUP_0",
    "LAUNCH_NODE_IPADDR",
    "SRUN_COMM_HOST",
    "SRUN_COMM_PORT",
    "STEP_LAUNCHER_PORT",
    "UMASK",
];

fn tool(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("run this test with `scripts/dev slurm`").into()
}

#[tokio::test]
#[ignore = "needs Slurm: scripts/dev slurm"]
async fn the_table_of_headers_is_what_a_real_slurm_does_as_root() {
    assert_root();
    let lab = Lab::new();
    let scripts = headers::write_scripts(&lab);

    let mut slurm = lab.program(in_repository("tests/slurm/private-slurm"));
    slurm
        .arg(tool("ACCELBUS_TEST_SLURM"))
        .args(["sh", "-ec", "for script; do sbatch $script; done", "sh"])
        .args(scripts);
    Ran::of(slurm).await.succeeded();

    for (row, (header, _)) in HEADERS.iter().enumerate() {
        for (mut saved, expected) in
            headers::saved(&lab, row).into_iter().zip(headers::expected(row))
        {
            saved.retain(|name, _| {
                expected.contains_key(name) || !ONLY_IN_SLURM.contains(&name.as_str())
            });
            if *header == "--export=NONE" {
                // Slurm then keeps the script's own variables from its steps too.
                saved.entry("ENVIRONMENT".into()).or_insert("BATCH".into());
            }
            assert_eq!(saved, expected, "{header}");
        }
    }
}

#[tokio::test]
#[ignore = "needs Slurm: scripts/dev slurm"]
async fn the_transcript_of_the_session_is_what_a_real_slurm_prints_as_root() {
    assert_root();
    let lab = Lab::new();

    let mut slurm = lab.program(in_repository("tests/slurm/private-slurm"));
    slurm.arg(tool("ACCELBUS_TEST_SLURM")).arg("bash").arg(in_repository("tests/slurm/session.sh"));

    assert_eq!(Ran::of(slurm).await.succeeded(), include_str!("session.txt"));
}

/// The hosts' names do not resolve.
async fn lab_with_programs() -> Lab {
    let lab = cluster(2).await;
    for name in ["train.py", "resume.py", "reduce.py"] {
        fs::copy(in_repository("tests/slurm").join(name), lab.path(name)).unwrap();
    }
    lab
}

/// Asserts that the job succeeded, and that each of its ranks saw an equal part of all the samples.
async fn assert_saw_every_sample(lab: &Lab, job: &Value, ranks: u32) {
    assert_eq!(job["outcome"], "succeeded", "{:#?}", logs(lab, job).await);
    let mut seen = Vec::new();
    for rank in 0..ranks {
        let own = lab.lines(&format!("seen-{}-{rank}", job["id"]));
        assert_eq!(own.len() as u32, SAMPLES / ranks, "rank {rank}");
        seen.extend(own.iter().map(|sample| sample.parse::<u32>().unwrap()));
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..SAMPLES));
}

async fn train(lab: &Lab, header: &str, launcher: &str) -> Value {
    let python = tool("ACCELBUS_TEST_TORCH").join("bin/python");
    run(lab, "", &format!("#SBATCH {header}\n{launcher} '{}' train.py", python.display())).await
}

#[tokio::test]
#[ignore = "needs PyTorch Lightning: scripts/dev slurm"]
async fn lightning_on_two_cards_sees_every_sample() {
    let lab = lab_with_programs().await;

    let job = train(&lab, "--gres=gpu:2 --cpus-per-task=2", "").await;

    assert_saw_every_sample(&lab, &job, 2).await;
}

#[tokio::test]
#[ignore = "needs PyTorch Lightning: scripts/dev slurm"]
async fn lightning_under_srun_reaches_the_host_in_the_node_list() {
    let lab = lab_with_programs().await;

    let job = train(&lab, "--gres=gpu:1", "srun").await;

    assert_saw_every_sample(&lab, &job, 1).await;
}

#[tokio::test]
#[ignore = "needs PyTorch Lightning: scripts/dev slurm"]
async fn lightning_with_one_task_for_two_cards_fails_rather_than_skip_half_the_samples() {
    let lab = lab_with_programs().await;
    for (header, launcher) in [("--gres=gpu:2 --ntasks=1", ""), ("--gres=gpu:2", "srun")] {
        let job = train(&lab, header, launcher).await;

        let [_, stderr] = logs(&lab, &job).await;
        assert_eq!(job["outcome"], "failed", "{header}");
        assert!(stderr.contains("You set `devices=2` in Lightning"), "{stderr}");
    }
}

#[tokio::test]
#[ignore = "needs Open MPI: scripts/dev slurm"]
async fn the_ranks_of_mpirun_see_every_sample() {
    let lab = lab_with_programs().await;
    let folder = tool("ACCELBUS_TEST_TORCH").join("bin");
    // The system's Open MPI and conda-forge's are of different major versions, with different launchers.
    for folder in [PathBuf::from("/usr/bin"), folder] {
        let cores = "grep Cpus_allowed_list /proc/self/status";
        let script = format!(
            "#SBATCH -c 1\n{cores}; {}/mpirun --allow-run-as-root -np 1 {cores}",
            folder.display()
        );
        let [printed, _] = logs(&lab, &run(&lab, "", &script).await).await;
        let [of_script, of_rank] = printed.lines().collect::<Vec<_>>()[..] else {
            panic!("{printed}")
        };
        assert_eq!(of_rank, of_script, "the rank is bound to a core");

        for (header, options, ranks) in [
            ("--gres=gpu:2 --cpus-per-task=2", "-np 2", 2),
            ("--gres=gpu:2 --cpus-per-gpu=1", "", 2),
            ("--ntasks=1", "", 1),
        ] {
            let script = format!(
                "#SBATCH {header}\nPATH='{}':$PATH\nmpirun --allow-run-as-root {options} python3 reduce.py",
                folder.display()
            );

            let job = run(&lab, "", &script).await;

            assert_saw_every_sample(&lab, &job, ranks).await;
            assert_eq!(logs(&lab, &job).await[0], format!("{}\n", (0..SAMPLES).sum::<u32>()));
        }
    }
}

#[tokio::test]
#[ignore = "needs PyTorch Lightning: scripts/dev slurm"]
async fn lightning_under_srun_on_two_nodes_saves_at_its_warning_requeues_itself_and_resumes() {
    let lab = lab_with_programs().await;
    let python = tool("ACCELBUS_TEST_TORCH").join("bin/python");
    let header = "#SBATCH -N 2 --ntasks-per-node=1 --gres=gpu:1 --time=60 --signal=SIGUSR1@90";
    lab.write(
        "job.sbatch",
        format!("#!/bin/bash\n{header}\nsrun '{}' resume.py", python.display()),
    );
    let id: u64 = lab.sh("sbatch --parsable job.sbatch").await.succeeded().trim().parse().unwrap();
    lab.sees("waiting-1").await;

    // The warning is now due, without the hour's wait.
    lab.sh(&format!("scontrol update JobId={id} TimeLimit=1:31")).await.succeeded();
    lab.sees("warned").await;
    lab.sh(&format!("scontrol update JobId={id} TimeLimit=60")).await.succeeded();

    let job = lab.admin().await.wait(id, "completed").await;
    assert_eq!(job["outcome"], "succeeded", "{:#?}", logs(&lab, &job).await);
    assert_eq!(job["earlier_attempts"][0]["end_cause"], "requeued");
    for rank in [0, 1] {
        let epochs = lab.lines(&format!("epochs-{rank}"));
        let resumed: Vec<_> = epochs.iter().filter_map(|line| line.strip_prefix("2 ")).collect();
        assert!(
            epochs[0] == "1 0 of 2"
                && !resumed.contains(&"0 of 2")
                && resumed.last() == Some(&"4 of 2"),
            "{epochs:?}"
        );
    }
}
