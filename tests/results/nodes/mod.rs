//! Each node of a job on several hosts has results of its own.

mod copies;
mod downloads;
mod resuming;

use serde_json::Value;

use crate::lab::{Lab, Process, until};

/// A deployment whose hosts are `gpu-1`, `gpu-2` and so on. Each keeps its outputs in the lab's folder of its name.
struct Cluster {
    lab: Lab,
    agents: Vec<Option<Process>>,
}

impl Cluster {
    async fn of(hosts: usize, flags: &str) -> Self {
        Self::with_agents(hosts, flags, "").await
    }

    async fn with_agents(hosts: usize, flags: &str, agent_flags: &str) -> Self {
        let (lab, mut agents) = (Lab::with(&format!("--without agent {flags}")).await, Vec::new());
        for host in (1..=hosts).map(|number| format!("gpu-{number}")) {
            let agent = format!("agent --name {host} --outputs {host} {agent_flags}");
            agents.push(Some(lab.start(&agent).await));
        }
        Self { lab, agents }
    }

    /// Kills the host's agent, and waits until that has been noticed.
    async fn kill_agent(&mut self, host: &str) {
        let number: usize = host.trim_start_matches("gpu-").parse().unwrap();
        self.agents[number - 1].take().unwrap().kill().await;
        let is_offline = |it: &Value| it["name"] == host && it["state"] == "offline";
        until("it is offline", async || {
            self.lab.json("hosts").await.as_array().unwrap().iter().any(is_offline)
        })
        .await;
    }
}

impl Lab {
    /// The hosts of the job's nodes, by rank.
    async fn hosts_of(&self, id: u64) -> Vec<String> {
        let job = self.json(&format!("show {id}")).await;
        let nodes = job["placements"].as_array().unwrap().iter();
        nodes.map(|node| node["host"].as_str().unwrap().into()).collect()
    }

    /// The whole copies of the job's results, each as "NODE:PLACE".
    async fn node_copies(&self, id: u64) -> Vec<String> {
        let results = self.json(&format!("results {id}")).await;
        let copies = results[0]["copies"].as_array().into_iter().flatten();
        let name = |copy: &Value| {
            format!(
                "{}:{}",
                copy["node"].as_u64().unwrap_or(0),
                copy["host"].as_str().unwrap_or("store")
            )
        };
        copies.filter(|copy| copy["whole"] == true).map(name).collect()
    }

    /// Each file of a folder as "PATH=CONTENT", in order and with spaces between them.
    async fn contents(&self, folder: &str) -> String {
        let files = self.files_in(folder).await;
        let content =
            |path| format!("{path}={}", self.lines(&format!("{folder}/{path}")).join(","));
        files.split_whitespace().map(content).collect::<Vec<_>>().join(" ")
    }

    /// The [`Self::contents`] of a download that succeeds.
    async fn downloaded(&self, arguments: &str) -> String {
        self.ok(&format!("download {arguments} --out fetched")).await;
        let contents = self.contents("fetched").await;
        std::fs::remove_dir_all(self.path("fetched")).unwrap();
        contents
    }
}
