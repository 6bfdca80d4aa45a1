//! Jobs across hosts.

pub mod cluster;
mod ending;
mod inside;
mod network;
mod real_tools;
mod starting;

use serde_json::Value;

use crate::lab::{Lab, Process, until};

/// A deployment with the hosts `gpu-1` and so on, each with two H100s. Also gives the agents after the first.
async fn lab_of(hosts: u32, flags_of_up: &str) -> (Lab, Vec<Process>) {
    let lab = Lab::with(&format!("--simulate-gpus H100:2 {flags_of_up}")).await;
    let mut agents = Vec::new();
    for number in 2..=hosts {
        agents.push(lab.start(&format!("agent --name gpu-{number} --simulate-gpus H100:2")).await);
    }
    (lab, agents)
}

/// The words that have `sh` run a script, in which `$rank` is the node's rank.
fn sh(script: &str) -> String {
    format!(
        "-- sh -ec {}",
        shlex::try_quote(&format!("rank=$ACCELBUS_NODE_RANK; {script}")).unwrap()
    )
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort();
    lines
}

/// One field of each of a job's nodes, by rank.
fn of_nodes(job: &Value, field: &str) -> Value {
    job["placements"].as_array().unwrap().iter().map(|node| node[field].clone()).collect()
}

/// Waits until the job has started on all of its nodes.
async fn runs_everywhere(lab: &Lab, id: u64) {
    until("all nodes run", async || {
        let job = lab.json(&format!("show {id}")).await;
        job["placements"]
            .as_array()
            .is_some_and(|all| all.iter().all(|it| it["started_at"].is_string()))
    })
    .await
}
