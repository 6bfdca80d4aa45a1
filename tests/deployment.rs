//! Starting and stopping: `up`, the parts alone, and `demo`.

use std::{
    fs,
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::PermissionsExt,
};

use crate::lab::{Lab, Process, Ran, is_alive, nats_server};

#[tokio::test]
async fn ctrl_c_leaves_nothing_but_the_running_job_and_says_so() {
    let lab = Lab::new();
    let up = lab.up("").await;
    lab.submit("-- sh -c 'echo $$ > job; exec sleep 1000'").await;
    let job = lab.pid_in("job").await;

    let stopped = up.ctrl_c().await;

    assert!(stopped.stderr.contains("stopped; 1 running job goes on"), "{stopped:#?}");
    stopped.succeeded();
    let mut left: Vec<_> = lab.processes().into_iter().map(|(_, name)| name).collect();
    left.sort();
    assert_eq!(left, ["job-keeper", "sleep"]);
    lab.cli("jobs").await.failed(3, "Is `accelbus up` running?");
    lab.cli("run -- true").await.failed(125, "cannot reach the broker");

    let up = lab.up("").await;
    lab.ok("cancel 2").await;
    assert_eq!(lab.cli("wait 2").await.stdout, "2 cancelled: cancelled while it ran\n");
    assert!(!is_alive(job));
    assert!(up.ctrl_c().await.stderr.contains("stopped; no job was running on this host"));
    assert_eq!(lab.processes(), []);
}

#[tokio::test]
async fn what_keeps_up_from_starting_gets_one_line_with_the_way_out() {
    let lab = Lab::new();
    let one_line = |ran: Ran, status, cause| {
        assert_eq!(ran.failed(status, cause).stderr.lines().count(), 1, "{cause}");
    };
    one_line(lab.cli("jobs").await, 3, "start one with `accelbus up`");

    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, lab.port)).unwrap();
    one_line(lab.cli("up").await, 1, "is taken; stop what listens there, or choose another");
    drop(taken);

    let mut without_server = lab.command("up");
    without_server.env("ACCELBUS_NATS_SERVER", "/no/nats-server");
    one_line(Ran::of(without_server).await, 1, "point it at nats-server");
    one_line(lab.cli("up --gpus-from absent.xml").await, 1, "cannot read absent.xml");

    lab.up("").await;
    one_line(lab.cli("up").await, 1, "another `accelbus up` is running");
    assert_eq!(lab.ok("run -- echo undisturbed").await, "undisturbed\n");
}

#[tokio::test]
async fn keys_credentials_and_databases_are_for_their_owners_eyes_only() {
    let lab = Lab::with("").await;

    for file in [
        "admin.creds",
        "inventory/keys.json",
        "mapper/service.creds",
        "tracker/tracker.db",
        "renter/renter.db",
    ] {
        let mode = fs::metadata(lab.path("state").join(file)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{file}");
    }
}

#[tokio::test]
async fn a_second_agent_for_a_host_is_refused_by_name() {
    let lab = Lab::with("").await;
    lab.cli("agent --name gpu-1").await.failed(1, "another agent is running in");

    let mut clone = lab.command("agent --name gpu-1 --creds state/admin.creds");
    clone.env("ACCELBUS_HOME", lab.path("clone"));

    Ran::of(clone).await.failed(1, "host gpu-1 has another agent");
    assert_eq!(lab.ok("run -- echo undisturbed").await, "undisturbed\n");
}

#[tokio::test]
async fn an_agent_takes_orders_from_an_open_server_only_when_told_to() {
    let lab = Lab::new();
    let mut server = lab.program(nats_server());
    server.args(["--addr", "127.0.0.1", "--port", &lab.port.to_string()]);
    Process::spawn(server, &lab.path("")).says("Server is ready").await;
    let at = format!("--server {}", lab.url());
    for service in ["inventory", "tracker --database sqlite://jobs.db", "mapper"] {
        lab.start(&format!("serve {service} {at}")).await;
    }

    lab.cli(&format!("agent {at}")).await.failed(1, "add --insecure");

    lab.start(&format!("agent --insecure {at}")).await;
    assert_eq!(lab.ok(&format!("run {at} -- echo open")).await, "open\n");
    // Such a server has no accounts, and so no routes for sessions.
    lab.ok(&format!("hold {at}")).await;
    assert_eq!(lab.ok(&format!("exec {at} last -- echo inside")).await, "inside\n");
    assert!(lab.path("jobs.db").exists());
}

#[tokio::test]
async fn the_demo_runs_jobs_and_cleans_up_after_itself() {
    let lab = Lab::new();
    fs::create_dir(lab.path("temporary")).unwrap();
    let mut demo = lab.command("demo");
    demo.env("TMPDIR", lab.path("temporary"));

    let tour = Ran::of(demo).await.succeeded();

    assert!(tour.contains("\nmy turn\n") && tour.contains("job 4 completed, succeeded"), "{tour}");
    assert!(
        tour.contains("\ntrained on a rented machine\n") && tour.contains("it was idle"),
        "{tour}"
    );
    assert_eq!(fs::read_dir(lab.path("temporary")).unwrap().count(), 0);
    assert_eq!(lab.processes(), []);
}

#[tokio::test]
async fn an_agent_stops_taking_orders_if_its_server_comes_back_open() {
    let lab = Lab::new();
    let up = lab.up("--without agent").await;
    let agent = lab.start("agent --name gpu-2").await;
    up.ctrl_c().await;

    let mut server = lab.program(nats_server());
    server.args(["--addr", "127.0.0.1", "--port", &lab.port.to_string()]);
    Process::spawn(server, &lab.path("")).says("Server is ready").await;
    lab.start("serve tracker").await;

    agent.ended().await.failed(1, "add --insecure");
}
