//! Several machines: TLS, the files that carry it, and a NATS server that others run.

use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

use rustix::process::Signal;
use serde_json::Value;

use crate::lab::{
    Lab, Process, Ran, UNTIL_GO, free_port, in_repository, nats_server, signal, until,
};

/// Not the address that a deployment has without `--listen`.
const LISTEN: &str = "--listen 127.0.0.2";

fn read(lab: &Lab, name: &str) -> String {
    fs::read_to_string(lab.path(name)).unwrap()
}

/// Carries a file to another machine.
fn hand(from: &Lab, name: &str, to: &Lab) {
    to.write(name, read(from, name));
}

async fn python(lab: &Lab, script: &str) -> Ran {
    let mut python = lab.program(in_repository(".dev/venv/bin/python"));
    python.args(["-c", script]);
    Ran::of(python).await
}

async fn start_nats(lab: &Lab, configuration: &str) -> Process {
    let mut command = lab.program(nats_server());
    command.arg("-c").arg(lab.write("their.conf", configuration));
    let mut server = Process::spawn(command, &lab.path(""));
    server.says("Server is ready").await;
    server
}

#[tokio::test]
async fn one_file_each_brings_a_host_and_a_laptop_in_over_tls_and_outlasts_a_restart() {
    let (broker, host, laptop) = (Lab::new(), Lab::new(), Lab::new());
    let flags = format!("{LISTEN} --without agent");
    let up = broker.up(&flags).await;
    broker.ok("host add gpu-2 --out gpu-2.creds").await;
    broker.ok("user add ann --project vision --out ann.creds").await;
    hand(&broker, "gpu-2.creds", &host);
    // As it might arrive through Windows.
    laptop.write("ann.creds", read(&broker, "ann.creds").replace('\n', "\r\n"));

    let agent = host.start("agent join gpu-2.creds").await;
    let greeting = laptop.ok("login ann.creds").await;

    assert_eq!(
        greeting,
        format!("you are ann of project vision at tls://127.0.0.2:{}\n", broker.port)
    );
    assert_eq!(read(&broker, "ca.pem"), read(&broker, "state/tls/ca.pem"));
    let key = fs::metadata(broker.path("state/tls/ca.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
    let job =
        laptop.submit(&format!("--host gpu-2 -- sh -c 'touch begun; {UNTIL_GO}; echo done'")).await;
    laptop.sees("begun").await;
    fs::remove_file(host.path("gpu-2.creds")).unwrap();
    fs::remove_file(laptop.path("ann.creds")).unwrap();
    up.ctrl_c().await.succeeded();
    agent.ctrl_c().await.succeeded();
    broker.up(&flags).await;
    host.start("agent").await;
    laptop.write("go", "");
    laptop.ok(&format!("wait {job}")).await;
    assert_eq!(laptop.ok(&format!("logs {job}")).await, "done\n");
    broker.ok("user revoke ann --project vision").await;
    laptop.cli("jobs").await.failed(1, "refused the credential");
}

#[tokio::test]
async fn nats_py_connects_as_user_add_says_and_the_example_needs_only_the_credential() {
    let lab = Lab::with(&format!("{LISTEN} --without agent")).await;
    // It enrols itself, and must keep the CA in doing so.
    lab.start("agent --name gpu-1").await;
    let directions = lab.ok("user add ann --project vision --out ann.creds").await;
    let lines: Vec<_> = directions.lines().filter(|line| line.contains("await ")).collect();
    let script = format!(
        "import asyncio, ssl, nats\nasync def main():\n{}\n  print(reply.data.decode())\nasyncio.run(main())",
        lines.join("\n")
    );

    let reply: Value = serde_json::from_str(&python(&lab, &script).await.succeeded()).unwrap();

    assert_eq!(reply["jobs"], serde_json::json!([]));
    assert!(script.contains("cafile=\"ca.pem\"") && directions.contains("--tlsca ca.pem"));
    let mut example = lab.program(in_repository(".dev/venv/bin/python"));
    example.arg(in_repository("examples/submit_and_wait.py")).args(["state/admin.creds", "true"]);
    assert!(Ran::of(example).await.succeeded().contains("\"succeeded\""));
}

#[tokio::test]
async fn files_carry_the_advertised_name_and_the_ca_wherever_the_admin_makes_them() {
    let (broker, laptop) = (Lab::new(), Lab::new());
    broker.up("--listen 127.0.0.1 --advertise localhost --without agent").await;
    broker.ok("user add root --project admin --out root.creds").await;
    hand(&broker, "root.creds", &laptop);
    laptop.ok("login root.creds").await;
    laptop.write("taken/ca.pem", "precious");

    laptop.ok("user add bob --project speech --out bob.creds").await;

    let greeting = laptop.ok("login --creds bob.creds").await;
    assert!(greeting.ends_with(&format!(" at tls://localhost:{}\n", broker.port)), "{greeting}");
    assert_eq!(read(&laptop, "ca.pem"), read(&broker, "ca.pem"));
    laptop
        .cli("host add gpu-2 --out taken/gpu-2.creds")
        .await
        .failed(1, "not this deployment's CA");
    assert_eq!(read(&laptop, "taken/ca.pem"), "precious");
    assert_eq!(laptop.json("hosts").await, serde_json::json!([]));
}

#[tokio::test]
async fn a_client_says_why_it_refuses_a_server() {
    let (lab, other) = (Lab::new(), Lab::new());
    let flags = "--listen 127.0.0.1 --without agent";
    let up = lab.up("--without agent").await;
    lab.ok("user add ann --project vision --out old.creds").await;
    assert!(!lab.path("ca.pem").exists() && !lab.path("state/tls").exists());
    up.ctrl_c().await.succeeded();
    let mut up = lab.up(flags).await;
    up.says("need new ones").await;
    lab.ok("user add ann --project vision --out ann.creds").await;
    lab.write("torn.creds", read(&lab, "ann.creds").replace("-----END CERTIFICATE-----", ""));
    other.up(flags).await;

    lab.cli("jobs --creds old.creds").await.failed(1, "carries no CA");
    lab.cli("jobs --creds torn.creds").await.failed(1, "CA certificate is damaged");
    let elsewhere = format!("jobs --creds ann.creds --server {}", other.url());
    lab.cli(&elsewhere).await.failed(1, "not from this credential's CA");
    up.ctrl_c().await.succeeded();
    let mut up = lab.up("--without agent").await;
    up.says("the last start had --listen").await;
    let plain = format!("jobs --creds ann.creds --server {}", lab.url());
    lab.cli(&plain).await.failed(1, "it offers no TLS");
    lab.ok("jobs --creds old.creds").await;
    up.ctrl_c().await.succeeded();
    lab.up(&format!("{LISTEN} --without agent")).await;
    lab.cli("jobs --creds old.creds").await.failed(3, "listens only at tls://127.0.0.2:");
}

#[tokio::test]
async fn a_name_is_refused_until_it_is_advertised() {
    let lab = Lab::new();
    let up = lab.up("--listen 0.0.0.0 --advertise localhost --without agent").await;
    let jobs = format!("jobs --server 127.0.0.3:{}", lab.port);

    lab.cli(&jobs).await.failed(1, "--advertise NAME");

    up.ctrl_c().await.succeeded();
    lab.up("--listen 0.0.0.0 --advertise localhost,127.0.0.3 --without agent").await;
    lab.ok(&jobs).await;
}

#[tokio::test]
async fn up_refuses_bad_addresses_and_a_ca_without_its_key() {
    let lab = Lab::new();
    lab.cli("up --listen broker").await.failed(2, "write an IP address");
    lab.cli("up --advertise broker").await.failed(2, "--listen");
    for name in ["broker:4222", "0.0.0.0", "10.0.0.256", "'a b'"] {
        lab.cli(&format!("up {LISTEN} --advertise {name}")).await.failed(2, "with no port");
    }
    lab.cli("up --listen 192.0.2.77").await.failed(1, "no address of this machine");
    fs::remove_file(lab.path("state/tls/ca.key")).unwrap();
    lab.cli(&format!("up {LISTEN}")).await.failed(1, "ca.key is missing");
}

#[tokio::test]
async fn any_one_of_several_servers_will_do() {
    let lab = Lab::with("--without agent").await;
    let dead = format!("nats://127.0.0.1:{}", free_port());

    lab.ok(&format!("jobs --server {dead},{}", lab.url())).await;

    lab.cli(&format!("jobs --server {dead},{dead}")).await.failed(3, "cannot reach");
    lab.cli(&format!("jobs --server {},", lab.url())).await.failed(2, "is no server address");
}

#[tokio::test]
async fn the_server_drops_a_paused_client() {
    let lab = Lab::with("--without inventory,tracker,mapper,renter,agent").await;
    let inventory = lab.start("serve inventory").await;
    let admin = lab.admin().await;
    admin.call("inventory.host.list", serde_json::json!({})).await;

    signal(inventory.pid, Signal::STOP);

    until("the server drops it", async || {
        // nats-server 2.9 takes a message to a client as a sign of its life, so it is asked seldom.
        tokio::time::sleep(Duration::from_secs(17)).await;
        let request = admin.nats.request(admin.subject("inventory.host.list"), "{}".into());
        let answer = tokio::time::timeout(Duration::from_secs(5), request).await;
        matches!(answer, Ok(Err(error)) if error.kind() == async_nats::RequestErrorKind::NoResponders)
    })
    .await;
}

/// Runs a job and revokes a user, on the services of a home that `nats-setup` has prepared.
async fn works_and_revokes(lab: &Lab) {
    for part in ["serve inventory", "serve tracker", "serve mapper", "agent --name gpu-1"] {
        lab.start(part).await;
    }
    lab.ok("user add ann --project vision --out ann.creds").await;
    assert_eq!(lab.ok("run --creds ann.creds -- echo hello").await, "hello\n");
    lab.cli("subscription create evaluate --creds ann.creds").await.failed(1, "need JetStream");
    lab.ok("user revoke ann --project vision").await;
    lab.cli("jobs --creds ann.creds").await.failed(1, "refused the credential");
}

#[tokio::test]
async fn a_server_with_its_own_certificate_includes_what_nats_setup_prints() {
    let lab = Lab::new();
    let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    lab.write("their.pem", certified.signing_key.serialize_pem() + &certified.cert.pem());
    let setup = format!("nats-setup tls://localhost:{} --accounts accounts", lab.port);
    lab.write("notes.txt", "no certificate");
    lab.cli(&format!("{setup} --ca notes.txt")).await.failed(1, "notes.txt is no CA");

    lab.write("accelbus.conf", lab.ok(&format!("{setup} --ca their.pem")).await);

    let tls = "tls: {cert_file: their.pem, key_file: their.pem, timeout: 10}";
    start_nats(&lab, &format!("listen: \"127.0.0.1:{}\"\n{tls}\ninclude accelbus.conf", lab.port))
        .await;
    works_and_revokes(&lab).await;
    assert!(!read(&lab, "ann.creds").contains("PRIVATE KEY"));
}

#[tokio::test]
async fn on_a_server_without_jetstream_a_durable_submit_is_told_what_it_needs() {
    let lab = Lab::new();
    let trust = lab.ok(&format!("nats-setup {} --accounts accounts", lab.url())).await;
    start_nats(&lab, &format!("listen: \"127.0.0.1:{}\"\n{trust}", lab.port)).await;
    lab.start("serve inventory").await;
    let ann = lab.member("vision", "ann").await;

    until("the inventory answers in JetStream's place", async || {
        ann.enqueue("first", r#"{"command": ["true"]}"#)
            .await
            .unwrap_err()
            .contains("need JetStream")
    })
    .await;
}

#[tokio::test]
async fn a_server_with_an_operator_of_its_own_takes_one_more_account() {
    let (theirs, stranger, lab) = (Lab::new(), Lab::new(), Lab::new());
    let setup = format!("nats-setup {}", theirs.url());
    let trust = theirs.ok(&format!("{setup} --accounts accounts")).await;
    start_nats(&theirs, &format!("listen: \"127.0.0.1:{}\"\n{trust}", theirs.port)).await;
    let their_client = theirs.admin().await;
    stranger.ok(&setup).await;
    for (file, of, key) in [
        ("operator", &theirs, "operator"),
        ("system", &theirs, "system"),
        ("wrong", &stranger, "operator"),
    ] {
        let keys: Value = serde_json::from_str(&read(of, "state/inventory/keys.json")).unwrap();
        lab.write(file, format!("{}\n", keys[key].as_str().unwrap()));
    }
    let with = |operator| format!("{setup} --operator-key {operator} --system-key system");
    lab.cli(&with("system")).await.failed(1, "no seed that starts with SO");
    lab.cli(&with("wrong")).await.failed(1, "did not take the account");

    lab.ok(&with("operator")).await;

    let keys_of_a_backup = read(&lab, "state/inventory/keys.json");
    works_and_revokes(&lab).await;
    lab.write("state/inventory/keys.json", keys_of_a_backup);
    lab.ok(&with("operator")).await;
    lab.cli("jobs --creds ann.creds").await.failed(1, "refused the credential");
    let across = their_client.nats.request(their_client.subject("tracker.list"), "{}".into()).await;
    assert_eq!(across.unwrap_err().kind(), async_nats::RequestErrorKind::NoResponders);
}
