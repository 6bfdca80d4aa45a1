//! A download gives node 0's files at the top, and node R's under `_node-R`.

use accelbus_bus::user::Client;
use accelbus_protocol::job::JobId;
use base64::prelude::*;
use serde_json::json;

use super::Cluster;
use crate::{
    lab::{Lab, SHORT_HOST_TIMEOUT, until},
    tracker::files::shell,
};

const RANK: &str = "echo $ACCELBUS_NODE_RANK > rank";

/// Unpacks the tar of `tracker.download` into the folder `tar`, and gives its contents.
async fn as_tar(lab: &Lab, id: u64, paths: &[&str]) -> String {
    let (admin, mut archive) = (lab.admin().await, Vec::new());
    let mut request = json!({"id": id, "paths": paths});
    loop {
        let mut part = admin.call("tracker.download", request.clone()).await;
        archive.extend(BASE64_STANDARD.decode(part["data"].as_str().unwrap()).unwrap());
        if part["ended"] == true {
            break;
        }
        request["offset"] = part["next_offset"].take();
        request["transfer"] = part["transfer"].take();
    }
    lab.write("result.tgz", archive);
    shell(lab, "rm -rf tar; mkdir tar; tar -xzf result.tgz -C tar").await;
    lab.contents("tar").await
}

#[tokio::test]
async fn every_client_gets_each_nodes_files_in_its_folder_and_node_0_keeps_its_own_of_that_name() {
    let Cluster { lab, agents: _agents } = Cluster::of(3, "").await;
    lab.write("project/input", "");
    let script = "case $ACCELBUS_NODE_RANK in
        0) echo zero > model.pt; mkdir _node-1; echo own > _node-1/log; ln -s _node-1/log latest;;
        1) echo one > log; echo shard > $OLDPWD/shard.pt; ln -s $OLDPWD/shard.pt best;;
    esac";

    let id = lab.produce("--nodes 3 --upload --cwd project", script).await;

    let all = "_node-1.output/log=own _node-1/_workdir/shard.pt=shard _node-1/best=shard _node-1/log=one latest=own model.pt=zero";
    assert_eq!(lab.downloaded(&id.to_string()).await, all);
    assert_eq!(as_tar(&lab, id, &[]).await, all);
    let client = Client::connect(&lab.path("state/admin.creds"), Some(&lab.url())).await.unwrap();
    let report = client.download(JobId::try_from(id).unwrap(), lab.path("rust")).await.unwrap();
    assert_eq!((report.files, lab.contents("rust").await.as_str()), (6, all));
    let listed = lab.json(&format!("download {id} --list")).await;
    assert_eq!(listed[0]["files"].as_array().unwrap().len(), 6);

    for (path, expected) in [
        ("*.pt", "_node-1/_workdir/shard.pt=shard model.pt=zero"),
        ("_node-1/shard.pt", "_node-1/_workdir/shard.pt=shard"),
        ("_node-1/best", "_node-1/_workdir/shard.pt=shard _node-1/best=shard"),
        ("_node-1.output", "_node-1.output/log=own"),
    ] {
        assert_eq!(lab.downloaded(&format!("{id} '{path}'")).await, expected);
        assert_eq!(as_tar(&lab, id, &[path]).await, expected);
    }
    lab.cli(&format!("download {id} shard.pt --out typo")).await.failed(1, "under `_node-R/`");
    assert!(!lab.path("typo").exists());
    assert_eq!(lab.downloaded(&format!("{id} --source")).await, "input=");
}

#[tokio::test]
async fn a_node_that_left_nothing_is_no_error_unless_all_did() {
    let Cluster { lab, agents: _agents } = Cluster::of(2, "").await;

    let only_second =
        lab.produce("--nodes 2", &format!("[ $ACCELBUS_NODE_RANK = 0 ] || {RANK}")).await;
    let none = lab.produce("--nodes 2", "true").await;

    assert_eq!(lab.downloaded(&only_second.to_string()).await, "_node-1/rank=1");
    assert_eq!(as_tar(&lab, only_second, &[]).await, "_node-1/rank=1");
    lab.cli(&format!("download {none}")).await.failed(1, "has left nothing");
    let refusal = lab.admin().await.refusal("tracker.download", json!({"id": none})).await;
    assert!(refusal.to_string().contains("has left nothing"), "{refusal}");
}

#[tokio::test]
async fn a_node_that_cannot_be_reached_is_named_and_the_same_command_fetches_it_later() {
    let mut cluster = Cluster::of(2, &format!("--keep-files 0 {SHORT_HOST_TIMEOUT}")).await;
    let id = cluster.lab.produce("--nodes 2", RANK).await;
    let host = &cluster.lab.hosts_of(id).await[1];
    cluster.kill_agent(host).await;
    let lab = &cluster.lab;

    let partial = lab.cli(&format!("download {id} --out run")).await;

    partial.failed(
        1,
        &format!(
            "missing _node-1: cannot reach the results of node 1 of job {id}: {host} is offline"
        ),
    );
    assert_eq!(lab.lines("run/rank"), ["0"]);
    let refusal = lab.admin().await.refusal("tracker.download", json!({"id": id})).await;
    assert!(refusal.to_string().contains("node 1"), "{refusal}");
    assert_eq!(lab.downloaded(&format!("{id} rank")).await, "rank=0");
    lab.start(&format!("agent --name {host} --outputs {host}")).await;
    lab.ok(&format!("download {id} --out run")).await;
    assert_eq!(lab.contents("run").await, "_node-1/rank=1 rank=0");
}

#[tokio::test]
async fn a_running_job_gives_the_files_of_its_running_nodes_and_of_those_that_have_ended() {
    let Cluster { lab, agents: _agents } = Cluster::of(3, "").await;
    let script = format!(
        "cd $ACCELBUS_OUTPUT; {RANK}; touch {}$ACCELBUS_NODE_RANK; [ $ACCELBUS_NODE_RANK = 1 ] || sleep 1000",
        lab.path("wrote-").display()
    );
    let id = lab.submit(&format!("--nodes 3 -- sh -ec '{script}'")).await;
    until("node 1 has ended, and the others run", async || {
        let nodes = lab.json(&format!("show {id}")).await["placements"].take();
        let has_written = |rank: usize| {
            nodes[rank]["started_at"].is_string() && lab.path(&format!("wrote-{rank}")).exists()
        };
        nodes[1]["ended_at"].is_string() && has_written(0) && has_written(2)
    })
    .await;

    assert_eq!(lab.downloaded(&id.to_string()).await, "_node-1/rank=1 _node-2/rank=2 rank=0");
}
