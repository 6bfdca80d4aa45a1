//! Nodes find each other across real networks, and say so at once if they cannot.

use serde_json::json;

use super::{cluster::Cluster, of_nodes, sh, sorted_lines};

#[tokio::test]
async fn nodes_meet_on_the_network_that_joins_them_past_decoys_and_names_as_root() {
    let cluster = Cluster::of(3, "H100:1").await;
    cluster.lab.write("project/gather.py", include_str!("gather.py"));

    let printed = cluster
        .cli("run --nodes 3 --gpu H100 --env MASTER_ADDR=localhost -- python3 gather.py")
        .await
        .succeeded();

    let expected = [
        "[0] =fabric1 fabric1",
        "[0] heard 1@10.77.0.2 2@10.77.0.3",
        "[1] =fabric2 fabric2",
        "[2] =fabric3 fabric3",
    ];
    assert_eq!(sorted_lines(&printed), expected);
}

#[tokio::test]
async fn a_broken_path_is_named_before_any_node_starts_and_another_host_is_tried_as_root() {
    let cluster = Cluster::of(3, "H100:1").await;
    let lab = &cluster.lab;
    // Host 2 still reaches the broker, and its packets to the other hosts vanish.
    cluster.sh(2, "ip route add 10.77.0.0/30 dev docker0").await;
    let work = sh(&format!("echo $ACCELBUS_JOB_ID.$rank >> {}", lab.path("ran").display()));

    let failed = cluster.cli(&format!("run --nodes 2 --host gpu-1,gpu-2 {work}")).await;

    let [one, other] = [
        "gpu-1 (node 0) cannot reach gpu-2 (node 1) at 10.77.0.2, port ",
        "gpu-2 (node 1) cannot reach gpu-1 (node 0) at 10.77.0.1, port ",
    ];
    assert!(
        failed.status == 125 && (failed.stderr.contains(one) || failed.stderr.contains(other)),
        "{failed:#?}"
    );
    let job = lab.json("show 2").await;
    assert_eq!(
        json!([job["outcome"], job["end_cause"], job["attempt"]]),
        json!(["failed", "network", 1])
    );

    cluster.cli(&format!("run --nodes 2 {work}")).await.succeeded();
    let mut hosts = of_nodes(&lab.json("show 3").await, "host").as_array().unwrap().clone();
    hosts.sort_by_key(ToString::to_string);
    assert_eq!(hosts, ["gpu-1", "gpu-3"]);
    assert_eq!(sorted_lines(&lab.lines("ran").join("\n")), ["3.0", "3.1"]);
}

#[tokio::test]
async fn an_address_that_an_admin_has_named_is_used_and_remembered() {
    let lab = crate::lab::Lab::with("--address 127.0.0.7").await;
    lab.start("agent --name gpu-2 --address 127.0.0.9").await.ctrl_c().await.succeeded();
    lab.start("agent --name gpu-2").await;

    let printed =
        lab.ok(&format!("run --nodes 2 --head-only {}", sh("echo $ACCELBUS_NODE_ADDRESSES"))).await;

    assert_eq!(printed, "127.0.0.7,127.0.0.9\n");
    lab.cli("agent --name gpu-3 --address gpu-3.example").await.failed(2, "IP addresses");
}
