//! TLS for the dashboard and for compose's server, with no file written by hand.

use std::fs;

use crate::lab::{Lab, Process, Ran, nats_server};

#[tokio::test]
async fn the_dashboard_serves_https_under_the_deployments_ca() {
    let lab = Lab::with("--without agent --web-port 0 --web-tls true").await;
    let link = lab.ok("web").await;
    let curl = async |flags: &[&str]| {
        let mut curl = lab.program("curl");
        curl.args(["--silent", "--show-error", "--include", "--noproxy", "*", link.trim()])
            .args(flags);
        Ran::of(curl).await
    };

    curl(&[]).await.failed(60, "certificate");
    let reply = curl(&["--cacert", "state/tls/ca.pem"]).await.succeeded();

    assert!(
        link.starts_with("https://") && reply.contains(" 303") && reply.contains("Secure"),
        "{reply}"
    );
}

#[tokio::test]
async fn the_dashboards_certificate_covers_the_name_that_the_broker_advertises() {
    let flags = "--web-port 0 --web-bind 0.0.0.0 --listen 127.0.0.1 --advertise gpus.example";
    let lab = Lab::with(&format!("--without agent {flags}")).await;
    let link = lab.ok("web").await;

    let mut curl = lab.program("curl");
    curl.args(["--silent", "--show-error", "--include", "--noproxy", "*", link.trim()]);
    curl.args(["--cacert", "state/tls/ca.pem", "--connect-to", "::127.0.0.1:"]);

    assert!(link.starts_with("https://gpus.example:"), "{link}");
    assert!(Ran::of(curl).await.succeeded().contains(" 303"));
}

#[tokio::test]
async fn a_port_that_compose_publishes_beyond_loopback_has_tls() {
    let lab = Lab::new();
    let (address, port) = (lab.url(), lab.port.to_string());
    lab.ok(&format!("init parts --agent gpu-1 --address {address} --bind 0.0.0.0")).await;
    // In a container the monitor has a port to itself.
    let file = lab.path("parts/nats/nats.conf");
    let lines =
        lab.lines("parts/nats/nats.conf").into_iter().filter(|line| !line.starts_with("http:"));
    fs::write(&file, Vec::from_iter(lines).join("\n")).unwrap();
    let mut server = lab.program(nats_server());
    server.arg("-c").arg(file).args(["--addr", "127.0.0.1", "--port", &port]);
    let mut server = Process::spawn(server, &lab.path(""));
    server.says("TLS required for client connections").await;
    server.says("Server is ready").await;

    let mut inventory = lab.command(&format!(
        "serve inventory --server {address} --creds parts/inventory/service.creds"
    ));
    inventory.env("ACCELBUS_HOME", lab.path("parts"));
    lab.launch(inventory).await;

    let greeting = lab.ok("login parts/admin/admin.creds").await;
    assert!(greeting.ends_with(&format!("at tls://127.0.0.1:{port}\n")), "{greeting}");
    assert!(lab.ok("project list").await.contains("admin"));
}
