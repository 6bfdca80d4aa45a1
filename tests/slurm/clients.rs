//! Real tools from PyPI that drive Slurm, unmodified. Each script in `clients/` checks its own results.
//!
//! The quick ones run with all other tests. `scripts/dev slurm` runs the rest.

use super::cluster;
use crate::lab::{Ran, in_repository};

/// Runs a script with the Python of this environment, and with that environment's programs on its PATH.
async fn run_client(environment: &str, script: &str, arguments: &[&str]) {
    let (lab, programs) = (cluster(1).await, in_repository(&format!(".dev/{environment}/bin")));
    std::fs::copy(in_repository("tests/slurm/clients").join(script), lab.path(script)).unwrap();
    let mut python = lab.program(programs.join("python"));
    let path = format!("{}:{}:/usr/bin:/bin", lab.path("bin").display(), programs.display());
    python.arg(script).args(arguments).env("PATH", path).env("USER", "root");

    assert_eq!(Ran::of(python).await.succeeded().lines().last(), Some("checked"));

    // A tool that does not find Slurm may run its work locally.
    assert!(lab.json("jobs --all").await[0]["slurm"] == true);
}

#[tokio::test]
async fn submitit_runs_an_array_and_cancels_a_job() {
    run_client("venv", "with_submitit.py", &["array"]).await;
}

#[tokio::test]
async fn hydra_runs_a_sweep() {
    run_client("venv", "with_hydra.py", &[]).await;
}

#[tokio::test]
#[ignore = "takes a minute: scripts/dev slurm"]
async fn submitit_checkpoints_and_requeues_at_the_time_limit() {
    run_client("venv", "with_submitit.py", &["timeout"]).await;
}

#[tokio::test]
#[ignore = "needs Snakemake: scripts/dev slurm"]
async fn snakemake_runs_its_rules_and_reports_the_one_that_fails() {
    run_client("slurm-clients", "with_snakemake.py", &[]).await;
}

#[tokio::test]
#[ignore = "needs Dask: scripts/dev slurm"]
async fn dask_starts_workers_and_stops_them() {
    run_client("slurm-clients", "with_dask.py", &[]).await;
}

#[tokio::test]
#[ignore = "needs Parsl: scripts/dev slurm"]
async fn parsl_starts_a_block_of_workers() {
    run_client("slurm-clients", "with_parsl.py", &[]).await;
}
