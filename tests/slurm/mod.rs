//! Scripts that were written for Slurm: their variables, their `srun`, and the real tools that read them.

mod clients;
mod commands;
mod headers;
mod real_tools;
mod srun;
mod variables;

use serde_json::Value;

use crate::lab::Lab;

/// A lab with Slurm's commands on its PATH, and with hosts of 2 cards and 4 cores.
async fn cluster(hosts: u32) -> Lab {
    let lab = Lab::with("--simulate-gpus A100:2 --cpus 4 --cores-per-gpu 0").await;
    for host in 2..=hosts {
        lab.start(&format!("agent --name gpu-{host} --simulate-gpus A100:2 --cpus 4")).await;
    }
    lab.ok("slurm install bin").await;
    lab
}

/// Submits the script, and returns its job once that is complete.
async fn run(lab: &Lab, flags: &str, script: &str) -> Value {
    lab.write("job.sbatch", script);
    let id = lab.submit(&format!("{flags} job.sbatch")).await;
    lab.admin().await.wait(id, "completed").await
}

/// The standard output and the standard error of a job.
async fn logs(lab: &Lab, job: &Value) -> [String; 2] {
    let (admin, id) = (lab.admin().await, job["id"].as_u64().unwrap());
    let logs = [admin.log(id, "stdout").await, admin.log(id, "stderr").await];
    logs.map(|log| String::from_utf8(log).unwrap())
}
