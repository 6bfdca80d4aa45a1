//! Getting at a job's nodes: from outside, and from one node to another.

use serde_json::json;

use super::{lab_of, runs_everywhere, sh, sorted_lines};
use crate::lab::{Image, Lab, Screen, UNTIL_GO, engine};

#[tokio::test]
async fn logs_and_exec_reach_the_node_that_is_named() {
    let (lab, _agents) = lab_of(2, "").await;
    let id = lab
        .submit(&format!(
            "--nodes 2 {}",
            sh(&format!("echo out $rank; echo error $rank >&2; {UNTIL_GO}"))
        ))
        .await;
    runs_everywhere(&lab, id).await;

    assert_eq!(lab.ok(&format!("exec {id} --node 1 {}", sh("echo $rank"))).await, "1\n");
    lab.cli(&format!("exec {id} --node 2 -- true")).await.failed(125, "is at most 1");
    lab.write("go", "");

    let merged = lab.cli(&format!("logs -f {id}")).await;
    assert_eq!(sorted_lines(&merged.stdout), ["[0] out 0", "[1] out 1"]);
    assert_eq!(sorted_lines(&merged.stderr), ["[0] error 0", "[1] error 1"]);
    assert_eq!(lab.ok(&format!("logs {id} --node 1")).await, "out 1\n");
    lab.cli(&format!("logs {id} --node 2")).await.failed(1, "is at most 1");
}

#[tokio::test]
async fn run_gets_every_line_of_every_node_past_the_log_limit() {
    let lab = Lab::with("--log-limit 1M").await;
    lab.start("agent --name gpu-2 --log-limit 1M").await;

    let printed = lab.ok("run --nodes 2 -- seq 600000").await;

    for prefix in ["[0] ", "[1] "] {
        let numbers = printed.lines().filter_map(|line| line.strip_prefix(prefix));
        assert!(
            numbers.map(|it| it.parse::<u32>().unwrap()).eq(1..=600_000),
            "lines of {prefix}are missing"
        );
    }
}

#[tokio::test]
async fn nodes_that_write_to_one_file_lose_none_of_each_others_lines() {
    let (lab, _agents) = lab_of(3, "").await;
    lab.write("all.txt", "of an earlier job\n");

    lab.ok(&format!("run --nodes 3 --stdout-file all.txt {}", sh("echo $rank"))).await;

    assert_eq!(sorted_lines(&lab.lines("all.txt").join("\n")), ["0", "1", "2"]);
}

#[tokio::test]
async fn node_0_runs_commands_on_the_others_even_while_the_broker_is_down() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let agent = lab.start("agent --name gpu-2").await;
    let script = format!(
        r#"{UNTIL_GO}; export SET_LATER=yes
        echo input | $ACCELBUS_BIN exec self --node 1 -- sh -c 'echo $ACCELBUS_NODE_RANK $SET_LATER $(cat); exit 9' || echo status $?
        $OMPI_MCA_plm_rsh_agent -x 127.0.0.2 echo '$ACCELBUS_NODE_RANK;' echo "'two  words'"
        cat $ACCELBUS_HOSTFILE; touch done"#
    );
    let id = lab.submit(&format!("--nodes 2 --cpus 2 --head-only {}", sh(&script))).await;
    runs_everywhere(&lab, id).await;
    agent.kill().await;
    up.ctrl_c().await.succeeded();

    lab.write("go", "");
    lab.sees("done").await;

    lab.up("").await;
    lab.start("agent --name gpu-2").await;
    lab.ok(&format!("wait {id}")).await;
    let expected = "1 yes input\nstatus 9\n1\ntwo  words\n127.0.0.1 slots=2\n127.0.0.2 slots=2\n";
    assert_eq!(lab.ok(&format!("logs {id}")).await, expected);
    assert_eq!(lab.processes_named("sleep"), [0; 0]);
}

#[tokio::test]
async fn mpi_that_is_started_on_every_node_fails_and_names_the_flag() {
    let (lab, _agents) = lab_of(2, "").await;

    let ran = lab
        .cli(&format!(
            "run --nodes 2 {}",
            sh("$HYDRA_LAUNCHER_EXEC 127.0.0.$((2 - rank)) sleep 1000")
        ))
        .await;

    ran.failed(125, "--head-only");
}

#[tokio::test]
async fn a_caller_without_the_attempts_key_gets_no_command_run() {
    let (lab, _agents) = lab_of(2, "").await;
    let id = lab
        .submit(&format!("--nodes 2 {}", sh(&format!("echo $PPID > keeper-$rank; {UNTIL_GO}"))))
        .await;
    let keeper = procfs::process::Process::new(lab.pid_in("keeper-1").await).unwrap();
    let owns = |inode| {
        keeper
            .fd()
            .unwrap()
            .flatten()
            .any(|it| it.target == procfs::process::FDTarget::Socket(inode))
    };
    let sockets = [keeper.tcp().unwrap(), keeper.tcp6().unwrap_or_default()].concat();
    let port = sockets
        .iter()
        .find(|it| it.state == procfs::net::TcpState::Listen && owns(it.inode))
        .unwrap()
        .local_address
        .port();
    let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();

    std::io::Write::write_all(
        &mut stream,
        format!("{}\n", json!({"command": ["true"], "proof": vec![0; 32]})).as_bytes(),
    )
    .unwrap();

    let answers = std::io::read_to_string(stream).unwrap();
    assert!(
        answers.lines().count() == 1 && answers.contains("challenge"),
        "only the greeting comes: {answers}"
    );
    lab.write("go", "");
    lab.ok(&format!("wait {id}")).await;
}

#[tokio::test]
async fn nodes_in_containers_have_the_hosts_network_and_reach_each_other() {
    let lab = Lab::new();
    let image = Image::import(&lab).await;
    lab.up(&format!("--container-engine {}", engine())).await;
    lab.start(&format!("agent --name gpu-2 --container-engine {}", engine())).await;
    let script = sh(
        " ls -l /proc/self/ns/net; $PRTE_MCA_plm_ssh_agent 127.0.0.2 echo '$ACCELBUS_NODE_RANK $OF_THE_IMAGE'",
    );

    let printed = lab.ok(&format!("run --nodes 2 --head-only --image {} {script}", image.0)).await;

    let network = std::fs::read_link("/proc/self/ns/net").unwrap();
    assert!(printed.ends_with(&format!("{}\n1 yes\n", network.display())), "{printed}");
    assert_eq!(image.containers(&lab).await, 0);
}

#[tokio::test]
async fn a_job_from_inside_a_node_inherits_its_owners_variables_and_not_the_nodes() {
    let (lab, _agents) = lab_of(2, "").await;
    let script = "unset ACCELBUS_SOCKET ACCELBUS_JOB_ID; export ACCELBUS_HOME=$STATE
        $ACCELBUS_BIN run -n --cpus 0 -- sh -c 'echo $PET_NNODES/$MASTER_ADDR/$NCCL_SOCKET_IFNAME'";
    let state = lab.path("state");
    let flags = format!(
        "--nodes 2 --head-only --env NCCL_SOCKET_IFNAME=ib0 --env STATE={}",
        state.display()
    );

    assert_eq!(lab.ok(&format!("run {flags} {}", sh(script))).await, "//ib0\n");
}

#[tokio::test]
async fn mpis_remote_shell_refuses_a_node_that_lacks_the_folder() {
    let (lab, _) = lab_of(1, "").await;
    lab.write("project/only-here/file", "");
    lab.launch(lab.elsewhere(
        "mount -t tmpfs none project",
        "agent --name gpu-2 --run-as self --address 127.0.0.2",
    ))
    .await;
    let script = "cd project/only-here; $HYDRA_LAUNCHER_EXEC -x ${ACCELBUS_NODE_ADDRESSES#*,} true";

    let ran = lab.cli(&format!("run --nodes 2 --head-only {}", sh(script))).await;

    ran.failed(125, "node 1 has no folder");
}

#[tokio::test]
async fn a_command_on_a_terminal_runs_on_every_node_and_a_shell_on_node_0_only() {
    let (lab, _agents) = lab_of(2, "").await;

    let mut screen =
        Screen::run(lab.command(&format!("run -t --nodes 2 {}", sh("touch ran-$rank"))));
    assert_eq!(screen.status().await, 0);
    assert!(lab.path("ran-0").exists() && lab.path("ran-1").exists());

    let mut screen = Screen::run(lab.command("run -t --nodes 2 -- sh"));
    screen.types("$ACCELBUS_BIN exec -n self --node 1 -- false; echo status-$?; exit\n").await;
    screen.shows("status-1").await;
    assert_eq!(screen.status().await, 0);
}
