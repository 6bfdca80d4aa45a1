//! Rented machines whose agents are of another protocol than the broker.
//!
//! Both are this build. A relay between them changes the protocol's number in one direction.

use std::{fs, path::PathBuf};

use accelbus_protocol::api::agent::PROTOCOL;
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::cloud::{Cloud, offer};
use crate::lab::{ACCELBUS, Lab, signal, until};

/// While the lab has such a file, the other side hears that this one speaks `OTHER`.
const BROKER_IS_OTHER: &str = "broker-is-other";
const AGENT_IS_OTHER: &str = "agent-is-other";
const OTHER: u32 = 0;

/// Gives the URL at which machines reach the broker through the relay.
async fn relay(lab: &Lab) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("nats://{}", listener.local_addr().unwrap());
    let (port, up, down) = (lab.port, lab.path(AGENT_IS_OTHER), lab.path(BROKER_IS_OTHER));
    tokio::spawn(async move {
        while let Ok((machine, _)) = listener.accept().await {
            let broker = TcpStream::connect(("127.0.0.1", port)).await.unwrap().into_split();
            let machine = machine.into_split();
            tokio::spawn(pass_on(machine.0, broker.1, up.clone()));
            tokio::spawn(pass_on(broker.0, machine.1, down.clone()));
        }
    });
    url
}

async fn pass_on(from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, switch: PathBuf) {
    let (mut from, mut line) = (BufReader::new(from), Vec::new());
    let [own, other] = [PROTOCOL, OTHER].map(|number| format!("\"protocol\":{number}"));
    while from.read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
        // The greetings of NATS have a field of that name too, and a stream's frames are no text.
        if let Ok(text) = str::from_utf8(&line)
            && text.starts_with('{')
            && switch.exists()
        {
            line = text.replace(&own, &other).into();
        }
        if to.write_all(&line).await.is_err() {
            break;
        }
        line.clear();
    }
}

/// Has the renter hand out a script as the agent's binary. It claims `protocol`, notes the process id of
/// each start in `starts`, and runs the line `first`.
fn offer_binary(lab: &Lab, protocol: u32, first: &str) {
    let starts = lab.path("starts");
    let script = format!(
        "#!/bin/sh\n[ \"$2\" = --protocol ] && exec echo {protocol}\n[ \"$1\" = --version ] && exit\n\
         echo $$ >>{}\n{first}\n\
         exec {ACCELBUS} \"$@\"\n",
        starts.display()
    );
    // The padding makes it several parts long.
    lab.write("state/renter/agent", script + &"#\n".repeat(600_000));
}

/// With a job that runs on a rented machine until the lab has the file `go`.
async fn rented<'a>(lab: &'a Lab, flags: &str) -> (Cloud<'a>, u64) {
    let cloud = Cloud::new(lab, &[offer("two", json!({"gpu_count": 2, "bare": true}))]);
    cloud.add(&format!("--broker-url {} --idle 1h {flags}", relay(lab).await)).await.succeeded();
    lab.ok("budget set 1000 --project admin --per day").await;
    offer_binary(lab, PROTOCOL, "");
    let id = lab.rent("", &lab.until_there_is("go")).await;
    lab.admin().await.wait(id, "running").await;
    (cloud, id)
}

/// The folder of the first machine that was made.
fn first_machine(cloud: &Cloud) -> PathBuf {
    cloud.0.path("cloud/machines").join(cloud.log("made")[0]["id"].as_str().unwrap())
}

async fn console_says(cloud: &Cloud<'_>, text: &str) {
    let console = first_machine(cloud).join("console");
    until(text, async || fs::read_to_string(&console).unwrap().contains(text)).await;
}

#[tokio::test]
async fn a_rented_agent_restarts_on_the_brokers_binary_and_adopts_its_job() {
    let lab = Lab::with("").await;
    let (cloud, first) = rented(&lab, "").await;
    offer_binary(&lab, OTHER, &format!("rm {}", lab.path(BROKER_IS_OTHER).display()));

    lab.write(BROKER_IS_OTHER, "");

    console_says(&cloud, "this host needs an upgrade: the broker speaks protocol 0").await;
    until("the fetched binary runs", async || !lab.path(BROKER_IS_OTHER).exists()).await;
    let (admin, second) = (lab.admin().await, lab.rent("", "true").await);
    assert_eq!(admin.wait(second, "completed").await["outcome"], "succeeded");
    lab.write("go", "");
    let job = admin.wait(first, "completed").await;
    assert_eq!(json!([job["outcome"], job["attempt"]]), json!(["succeeded", 1]));
    assert_eq!((lab.lines("starts").len(), cloud.log("made").len()), (2, 1));
}

#[tokio::test]
async fn a_rented_agent_does_not_restart_on_a_binary_that_is_no_better() {
    let lab = Lab::with("").await;
    let (cloud, id) = rented(&lab, "").await;

    lab.write(BROKER_IS_OTHER, "");

    console_says(&cloud, "the fetched binary does not speak the broker's protocol 0").await;
    lab.write("go", "");
    assert_eq!(lab.admin().await.wait(id, "completed").await["outcome"], "succeeded");
    let console = fs::read_to_string(first_machine(&cloud).join("console")).unwrap();
    assert_eq!((lab.lines("starts").len(), console.matches("cannot upgrade").count()), (1, 1));
}

#[tokio::test]
async fn a_machine_that_does_not_upgrade_finishes_its_job_and_is_replaced() {
    let lab = Lab::with("").await;
    let (cloud, first) = rented(&lab, "--boot-timeout 20s").await;
    let admin = lab.admin().await;
    // As an agent of release 0.1.0, it claims its host under another protocol and fetches nothing.
    lab.write(AGENT_IS_OTHER, "");
    signal(lab.pid_in("starts").await, Signal::KILL);
    let mut bootstrap = lab.program("sh");
    let machine = first_machine(&cloud);
    bootstrap.arg("bootstrap").current_dir(&machine).env("ACCELBUS_HOME", &machine);
    bootstrap.env("ACCELBUS_SIMULATE_GPUS", "H100:2").env("ACCELBUS_NO_CGROUPS", "1");
    let _agent = bootstrap.kill_on_drop(true).spawn().unwrap();
    until("it is listed", async || lab.ok("hosts").await.contains("needs upgrade")).await;
    fs::remove_file(lab.path(AGENT_IS_OTHER)).unwrap();

    // The outdated machine has a free card.
    let second = lab.rent("", "true").await;

    let second = admin.wait(second, "completed").await;
    let rentals = lab.rentals(&["ready", "ready"]).await;
    assert_eq!(
        json!([second["outcome"], second["host"]]),
        json!(["succeeded", rentals[1]["name"]])
    );
    lab.write("go", "");
    assert_eq!(admin.wait(first, "completed").await["outcome"], "succeeded");
    let outdated = &lab.rentals(&["ended", "ready"]).await[0];
    assert_eq!(
        json!([outdated["end_cause"], outdated["message"]]),
        json!(["idle", "its agent is of another version than the broker"])
    );
}
