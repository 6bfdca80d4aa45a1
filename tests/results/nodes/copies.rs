//! Each node's copies are kept, saved and deleted on their own.

use super::Cluster;
use crate::{
    lab::{Lab, until},
    tracker::files::shell,
};

const RANK: &str = "echo $ACCELBUS_NODE_RANK > rank";
const BOTH: &str = "_node-1/rank=1 rank=0";

async fn is_in_store(lab: &Lab, id: u64) {
    until("both nodes are copied", async || {
        lab.node_copies(id).await.iter().filter(|copy| copy.ends_with("store")).count() == 2
    })
    .await;
}

#[tokio::test]
async fn results_and_show_add_the_nodes_up_and_clean_deletes_all_of_them() {
    let Cluster { lab, agents: _agents } = Cluster::of(2, "").await;
    let id = lab.produce("--nodes 2", "head -c 1M /dev/urandom > shard").await;
    is_in_store(&lab, id).await;
    let hosts = lab.hosts_of(id).await;

    let places =
        format!("node 0: the file store, {}; node 1: the file store, {}", hosts[0], hosts[1]);
    for command in ["results", "show"] {
        let said = lab.ok(&format!("{command} {id}")).await;
        assert!(said.contains("2 MB") && said.contains(&places), "{said}");
    }
    assert_eq!(lab.json(&format!("clean {id}")).await[0]["copies"], 4);

    lab.cli(&format!("download {id}")).await.failed(1, "are gone");
    assert_eq!(lab.admin().await.feed("tracker", &["results.removed"]).await.len(), 1);
    until("no disk has the bytes", async || {
        shell(&lab, "find state/tracker/files gpu-1 gpu-2 -type f -size +1").await.is_empty()
    })
    .await;
}

#[tokio::test]
async fn keep_outputs_deletes_the_results_of_a_job_of_which_only_a_further_node_has_any() {
    let Cluster { lab, agents: _agents } = Cluster::of(2, "--keep-outputs 2s").await;

    let id = lab.produce("--nodes 2", &format!("[ $ACCELBUS_NODE_RANK = 0 ] || {RANK}")).await;

    until("no host has them", async || shell(&lab, "find gpu-1 gpu-2 -name rank").await.is_empty())
        .await;
    lab.cli(&format!("download {id}")).await.failed(1, "the deployment keeps results for 2s");
}

#[tokio::test]
async fn a_hosts_cap_takes_a_nodes_spare_copy_but_never_one_for_which_only_another_node_has_a_spare()
 {
    let Cluster { lab, agents: _agents } =
        Cluster::with_agents(2, "--keep-files 6M", "--disk-limit 1M").await;
    // Only a copy of up to half of `--keep-files` goes to the store.
    let script = "head -c $((ACCELBUS_NODE_RANK == large ? 4 : 2))M /dev/urandom > shard";

    for large in [0, 1] {
        let id = lab.produce("--nodes 2", &format!("large={large}; {script}")).await;

        let mut expected = ["0:store".to_owned(), "1:store".to_owned()];
        expected[large] = format!("{large}:{}", lab.hosts_of(id).await[large]);
        until("the spare copy has gone", async || lab.node_copies(id).await == expected).await;
        lab.ok(&format!("download {id}")).await;
        assert_eq!(lab.files_in(&format!("job-{id}")).await, "_node-1/shard shard");
    }
    until("each job has one folder left", async || {
        shell(&lab, "find gpu-1 gpu-2 -name shard").await.lines().count() == 2
    })
    .await;
}

#[tokio::test]
async fn a_host_is_removed_only_once_its_node_is_saved_and_a_forced_removal_names_the_node() {
    let Cluster { lab, agents: _agents } = Cluster::of(3, "--keep-files 0").await;
    let saved = lab.produce("--nodes 2", RANK).await;
    let host = &lab.hosts_of(saved).await[1];

    lab.ok(&format!("host remove {host}")).await;

    shell(&lab, &format!("rm -r {host}")).await;
    assert_eq!(lab.downloaded(&saved.to_string()).await, BOTH);

    let (lost, admin) = (lab.produce("--nodes 2", RANK).await, lab.admin().await);
    lab.ok(&format!("host remove {} --force", lab.hosts_of(lost).await[1])).await;
    until("the loss is announced", async || {
        let events = admin.feed("tracker", &["results.lost"]).await;
        events
            .iter()
            .any(|it| it["data"]["id"] == lost && it.to_string().contains("node 1's results"))
    })
    .await;
    lab.cli(&format!("download {lost} --out rest"))
        .await
        .failed(1, &format!("node 1 of job {lost} are gone"));
    assert_eq!(lab.contents("rest").await, "rank=0");
}

#[tokio::test]
async fn a_backup_holds_every_nodes_saved_results() {
    let Cluster { lab, agents: _agents } = Cluster::of(2, "").await;
    let id = lab.produce("--nodes 2", RANK).await;
    is_in_store(&lab, id).await;

    lab.ok("backup all.tgz").await;

    let other = Lab::new();
    other.ok(&format!("restore {}", lab.path("all.tgz").display())).await;
    other.up("--without agent").await;
    assert_eq!(other.downloaded(&id.to_string()).await, BOTH);
}
