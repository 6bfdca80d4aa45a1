//! Each rank's files follow it, and every node finds node 0's checkpoint.

use rustix::process::Signal;

use super::Cluster;
use crate::{
    lab::{Lab, SHORT_HOST_TIMEOUT, signal, until},
    tracker::files::shell,
};

/// Node 0 alone saves two checkpoints, and each node keeps a list of its own attempts. Every node first notes what
/// it finds. In the end, node 1 fails if the lab says so, and node 0 then works on until it is stopped.
const TRAIN: &str = r#"
me=$ACCELBUS_ATTEMPT-$ACCELBUS_NODE_RANK
echo $(cat $ACCELBUS_OUTPUT/last) / $(cat saved/last) / $(cat $ACCELBUS_OUTPUT/mine) / $(cat config) > $1/found-$me
if [ $ACCELBUS_NODE_RANK = 0 ]; then
    mkdir -p saved
    echo $ACCELBUS_ATTEMPT | tee saved/last config > $ACCELBUS_OUTPUT/last
fi
[ -e $1/quiet -a $ACCELBUS_NODE_RANK = 1 ] || echo $me >> $ACCELBUS_OUTPUT/mine
[ ! -e $1/also-$me ] || . $1/also-$me
echo $PPID > $1/keeper-$me; echo $$ > $1/shell-$me
until [ -s $1/end-$ACCELBUS_ATTEMPT ]; do sleep 0.02; done
status=$(cat $1/end-$ACCELBUS_ATTEMPT)
[ $ACCELBUS_NODE_RANK = 1 -o $status = 0 ] || sleep 1000
exit $status"#;

/// Lets the next attempts start on these hosts only.
async fn open_only(lab: &Lab, hosts: &[&str]) {
    let all = lab.json("hosts").await;
    let names = || all.as_array().unwrap().iter().map(|host| host["name"].as_str().unwrap());
    for name in names().filter(|name| !hosts.contains(name)) {
        lab.ok(&format!("host cordon {name}")).await;
    }
    for name in hosts {
        lab.ok(&format!("host uncordon {name}")).await;
    }
}

async fn start_training(lab: &Lab, flags: &str) -> u64 {
    lab.write("project/train.sh", TRAIN);
    lab.write("project/config", "uploaded");
    open_only(lab, &["gpu-1", "gpu-2"]).await;
    let folder = lab.path("");
    let id = lab
        .submit(&format!(
            "--nodes 2 --upload --cwd project --retries 5 {flags} -- sh train.sh {}",
            folder.display()
        ))
        .await;
    assert_eq!(found(lab, 1).await, ["/ / / uploaded"; 2]);
    id
}

/// What each node has found at the start of an attempt, once both have saved their own files.
async fn found(lab: &Lab, attempt: u32) -> [String; 2] {
    for rank in [0, 1] {
        lab.pid_in(&format!("shell-{attempt}-{rank}")).await;
    }
    [0, 1].map(|rank| lab.lines(&format!("found-{attempt}-{rank}")).concat())
}

async fn finish(lab: &Lab, id: u64, attempt: u32) {
    lab.write(&format!("end-{attempt}"), "0");
    lab.ok(&format!("wait {id}")).await;
}

/// Kills a node's keeper and then its command, so that nothing tidies its folders.
async fn kill_node(lab: &Lab, attempt: u32, rank: u32) {
    for process in ["keeper", "shell"] {
        signal(lab.pid_in(&format!("{process}-{attempt}-{rank}")).await, Signal::KILL);
    }
}

#[tokio::test]
async fn each_ranks_files_follow_it_and_every_node_starts_with_node_0s_newest_checkpoint() {
    let Cluster { lab, agents: _agents } = Cluster::of(4, "--keep-files 0").await;
    let id = start_training(&lab, "").await;
    let first = lab.hosts_of(id).await;

    open_only(&lab, &["gpu-3", "gpu-4"]).await;
    lab.write("end-1", "1");
    assert_eq!(found(&lab, 2).await, ["1 / 1 / 1-0 / 1", "1 / 1 / 1-1 / 1"]);
    // The first attempt's node 0 comes back as node 1.
    let second = lab.hosts_of(id).await;
    open_only(&lab, &[&second[0], &first[0]]).await;
    lab.write("also-3-1", "echo changed > saved/last");
    lab.write("end-2", "1");
    assert_eq!(found(&lab, 3).await, ["2 / 2 / 1-0 2-0 / 2", "2 / 2 / 1-1 2-1 / 2"]);
    assert_eq!(lab.hosts_of(id).await, [second[0].clone(), first[0].clone()]);

    let all = "_node-1/_workdir/saved/last=changed _node-1/mine=1-1,2-1,3-1 _workdir/config=3 _workdir/saved/last=3 last=3 mine=1-0,2-0,3-0";
    finish(&lab, id, 3).await;
    assert_eq!(lab.downloaded(&id.to_string()).await, all);
    assert_eq!(
        lab.downloaded(&format!("{id} --attempt 1")).await,
        "_node-1/mine=1-1 _workdir/config=1 _workdir/saved/last=1 last=1 mine=1-0"
    );
    let kept = lab.files_in(&format!("{0}/{id}-node-1 {0}/{id}-node-1.work", first[0])).await;
    assert_eq!(kept, "mine saved/last");

    lab.ok(&format!("clean {id}")).await;
    until("every host has deleted every node's folders", async || {
        shell(&lab, &format!("ls -A gpu-? | grep ^{id} || true")).await.is_empty()
    })
    .await;
}

#[tokio::test]
async fn what_a_killed_keeper_had_borrowed_is_no_result_and_hides_nothing() {
    let Cluster { lab, agents: _agents } = Cluster::of(3, "").await;
    let id = start_training(&lab, "--rerun-when-lost").await;
    lab.write("end-1", "1");
    found(&lab, 2).await;
    until("both nodes are known to run", async || {
        let nodes = lab.json(&format!("show {id}")).await["placements"].take();
        nodes[0]["started_at"].is_string() && nodes[1]["started_at"].is_string()
    })
    .await;
    let own = "_node-1/mine=1-1,2-1";
    assert_eq!(lab.downloaded(&format!("{id} _node-1")).await, own);

    kill_node(&lab, 2, 1).await;
    assert_eq!(found(&lab, 3).await, ["2 / 2 / 1-0 2-0 / 2", "2 / 2 / 1-1 2-1 / 2"]);
    let hosts = lab.hosts_of(id).await;
    open_only(&lab, &[&hosts[0], "gpu-3"]).await;
    kill_node(&lab, 3, 1).await;

    assert_eq!(found(&lab, 4).await, ["3 / 3 / 1-0 2-0 3-0 / 3", "3 / 3 / 1-1 2-1 3-1 / 3"]);
    finish(&lab, id, 4).await;
    assert_eq!(lab.downloaded(&format!("{id} _node-1")).await, format!("{own},3-1,4-1"));
}

#[tokio::test]
async fn a_job_that_has_lost_the_host_of_a_node_without_files_resumes_and_downloads_whole() {
    let mut cluster = Cluster::of(3, SHORT_HOST_TIMEOUT).await;
    cluster.lab.write("quiet", "");
    let id = start_training(&cluster.lab, "--rerun-when-lost --lost-after 5s --grace 1s").await;
    cluster.lab.ok("host uncordon gpu-3").await;

    cluster.kill_agent(&cluster.lab.hosts_of(id).await[1]).await;

    let lab = &cluster.lab;
    assert_eq!(found(lab, 2).await, ["1 / 1 / 1-0 / 1"; 2]);
    finish(lab, id, 2).await;
    assert_eq!(
        lab.downloaded(&id.to_string()).await,
        "_workdir/config=2 _workdir/saved/last=2 last=2 mine=1-0,2-0"
    );
}

#[tokio::test]
async fn a_node_does_not_take_node_0s_finished_part_of_the_work_for_its_own() {
    let Cluster { lab, agents: _agents } = Cluster::of(2, "").await;
    lab.write(
        "shard.sh",
        r#"case $ACCELBUS_ATTEMPT-$ACCELBUS_NODE_RANK in
            1-1) until [ -e go ]; do sleep 0.02; done; exit 1;;
            2-0) sleep 1000;;
            2-1) exit 1;;
        esac
        [ -e $ACCELBUS_OUTPUT/part ] || echo $ACCELBUS_NODE_RANK > $ACCELBUS_OUTPUT/part"#,
    );
    let id = lab.submit("--nodes 2 --retries 2 -- sh shard.sh").await;
    until("node 0 has finished", async || {
        lab.json(&format!("show {id}")).await["placements"][0]["exit_code"] == 0
    })
    .await;

    lab.write("go", "");

    lab.ok(&format!("wait {id}")).await;
    assert_eq!(lab.downloaded(&id.to_string()).await, "_node-1/part=1 part=0");
}

#[tokio::test]
async fn a_rerun_has_the_checkpoint_of_a_node_0_whose_host_never_comes_back() {
    let mut cluster = Cluster::of(3, &format!("--save-every 1s {SHORT_HOST_TIMEOUT}")).await;
    let id = start_training(&cluster.lab, "--rerun-when-lost --lost-after 5s --grace 1s").await;
    cluster.lab.ok("host uncordon gpu-3").await;
    until("all of node 0's files are saved", async || {
        let results = cluster.lab.json(&format!("results {id}")).await;
        let is_it = |it: &serde_json::Value| {
            it["host"].is_null() && it["node"].is_null() && it["files"] == 4
        };
        results[0]["copies"].as_array().is_some_and(|copies| copies.iter().any(is_it))
    })
    .await;

    cluster.kill_agent(&cluster.lab.hosts_of(id).await[0]).await;

    assert_eq!(found(&cluster.lab, 2).await, ["1 / 1 / 1-0 / 1", "1 / 1 / 1-1 / 1"]);
    finish(&cluster.lab, id, 2).await;
}

#[tokio::test]
async fn nodes_that_share_a_disk_go_on_in_their_own_folders() {
    let lab = Lab::with("--outputs shared --keep-files 0").await;
    for host in ["gpu-2", "gpu-3", "gpu-4"] {
        lab.start(&format!("agent --name {host} --outputs shared")).await;
    }
    let id = start_training(&lab, "").await;

    open_only(&lab, &["gpu-3", "gpu-4"]).await;
    lab.write("end-1", "1");

    assert_eq!(found(&lab, 2).await, ["1 / 1 / 1-0 / 1", "1 / 1 / 1-1 / 1"]);
    finish(&lab, id, 2).await;
    let hosts = lab.hosts_of(id).await;
    assert_eq!(lab.node_copies(id).await, [format!("0:{}", hosts[0]), format!("1:{}", hosts[1])]);
    assert_eq!(lab.downloaded(&format!("{id} _node-1")).await, "_node-1/mine=1-1,2-1");
}

#[tokio::test]
async fn a_node_of_another_account_borrows_into_a_folder_that_it_has_made_read_only_as_root() {
    let lab = crate::accounts::open_lab();
    lab.up("--without agent").await;
    for host in ["gpu-1", "gpu-2"] {
        let mut agent = lab.command(&format!("agent --name {host} --outputs {host}"));
        agent.env("ACCELBUS_RUN_AS", "nobody");
        lab.launch(agent).await;
    }
    let script = "case $ACCELBUS_ATTEMPT-$ACCELBUS_NODE_RANK in
        1-0) mkdir saved; echo weights > saved/model; sleep 1000;;
        1-1) mkdir saved; echo shard > saved/shard; chmod a-w saved; sleep 1; exit 1;;
        2-1) cp saved/model seen;;
    esac";

    let id = lab.produce("--nodes 2 --retries 1 --cwd /", script).await;

    assert_eq!(
        lab.downloaded(&id.to_string()).await,
        "_node-1/saved/shard=shard _node-1/seen=weights saved/model=weights"
    );
}

#[tokio::test]
async fn node_0s_paths_lead_to_a_nodes_own_folder_even_on_a_host_that_has_been_node_0() {
    let Cluster { lab, agents: _agents } = Cluster::of(4, "--keep-files 0").await;
    // A launcher hands node 0's path to the other node. Here each host has another folder for outputs.
    lab.write(
        "head.sh",
        r#"echo $ACCELBUS_ATTEMPT >> $ACCELBUS_OUTPUT/head
        $ACCELBUS_BIN exec self --node 1 -- sh -c 'echo $ACCELBUS_ATTEMPT >> ${ACCELBUS_OUTPUT%-node-1}/worker'
        touch began-$ACCELBUS_ATTEMPT
        until [ -s end-$ACCELBUS_ATTEMPT ]; do sleep 0.02; done
        [ $(cat end-$ACCELBUS_ATTEMPT) = 0 ]"#,
    );
    open_only(&lab, &["gpu-1", "gpu-2"]).await;
    let id = lab.submit("--nodes 2 --head-only --retries 3 -- sh -e head.sh").await;
    let move_to = async |attempt: u32, hosts: &[&str]| {
        open_only(&lab, hosts).await;
        lab.write(&format!("end-{}", attempt - 1), "1");
        lab.sees(&format!("began-{attempt}")).await;
        lab.hosts_of(id).await
    };
    lab.sees("began-1").await;
    let first = lab.hosts_of(id).await;
    let second = move_to(2, &["gpu-3", "gpu-4"]).await;

    let third = move_to(3, &[&second[0], &first[0]]).await;

    assert_eq!(third[1], first[0]);
    assert_eq!(lab.downloaded(&format!("{id} --attempt 1")).await, "_node-1/worker=1 head=1");
    move_to(4, &[&first[0], &second[1]]).await;
    finish(&lab, id, 4).await;
    assert_eq!(lab.downloaded(&id.to_string()).await, "_node-1/worker=1,2,3,4 head=1,2,3,4");
    lab.ok(&format!("clean {id}")).await;
    until("no folder is left", async || {
        shell(&lab, &format!("ls -A gpu-? | grep ^{id} || true")).await.is_empty()
    })
    .await;
}
