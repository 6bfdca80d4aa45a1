//! Real processes of this release, each with a peer that says only what an earlier release said.

use std::{fs::File, os::fd::OwnedFd};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::StreamExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    time::timeout,
};

use super::{
    likeness::{fields, messages},
    sample::for_lab,
};
use crate::lab::{ACCELBUS, Client, DEADLINE, Lab, is_alive, signal, until};

/// The sample that has this `name`. Each is about the first attempt of job 2.
fn said(folder: &str, name: &str, part: &str) -> Value {
    messages(folder).into_iter().find(|line| line["name"] == name).expect(name)[part].take()
}

struct Socket(BufReader<UnixStream>);

impl Socket {
    async fn send(&mut self, message: impl std::fmt::Display) {
        self.0.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    async fn hears(&mut self, is_it: impl Fn(&Value) -> bool) -> Value {
        loop {
            let mut line = String::new();
            timeout(DEADLINE, self.0.read_line(&mut line)).await.unwrap().unwrap();
            let message = serde_json::from_str(&line).expect("it has hung up");
            if is_it(&message) {
                return message;
            }
        }
    }
}

#[track_caller]
fn assert_has_the_fields_of(then: &Value, now: &Value) {
    assert_eq!(&fields(then) - &fields(now), [].into(), "{now}");
}

#[tokio::test]
async fn a_keeper_obeys_an_earlier_agent() {
    let lab = Lab::on_sqlite();
    lab.write("logs/there", "");
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let mut keeper = lab.program(ACCELBUS);
    keeper.arg0("job-keeper").args([&uuid::Uuid::nil().to_string(), "--no-cgroup"]);
    let mut keeper = keeper.stdin(OwnedFd::from(theirs)).spawn().unwrap();
    ours.set_nonblocking(true).unwrap();
    let mut socket = Socket(BufReader::new(UnixStream::from_std(ours).unwrap()));
    let request = |name| for_lab(&lab, &said("keeper", name, "request").to_string());

    assert_has_the_fields_of(&said("keeper", "idle", "status"), &socket.hears(|_| true).await);
    socket.send(request("run")).await;
    let running = socket.hears(|it| it["attempt"]["started_at"].is_string()).await;
    assert_has_the_fields_of(&said("keeper", "running", "status"), &running);
    until("it has printed", async || lab.lines("logs/2.stdout") == ["begun"]).await;
    socket.send(json!({"of_a_later_release": 1})).await;
    for name in ["tell", "limit", "stop"] {
        socket.send(request(name)).await;
    }

    let ended = socket.hears(|it| it["attempt"]["ending"].is_object()).await;
    assert_has_the_fields_of(&said("keeper", "stopped", "status"), &ended);
    let exit = &ended["attempt"]["ending"]["exited"];
    assert_eq!(json!([exit["stopped"], exit["signal"]]), json!(["ordered", 15]));
    let errors = BASE64_STANDARD.decode(exit["tails"]["stderr"]["data"].as_str().unwrap()).unwrap();
    assert!(String::from_utf8(errors).unwrap().contains("its card is idle"));
    drop(socket);
    assert!(timeout(DEADLINE, keeper.wait()).await.unwrap().unwrap().success());
}

#[tokio::test]
async fn an_agent_adopts_an_earlier_keeper_and_steers_its_job() {
    let lab = Lab::new();
    let up = lab.up("--no-cgroups").await;
    let id = lab.submit("-- sleep 600").await;
    lab.admin().await.wait(id, "running").await;
    up.ctrl_c().await;
    // The test takes the place of the job's keeper.
    for pid in lab.processes_named("job-keeper") {
        signal(pid, Signal::KILL);
        until("the keeper is gone", async || !is_alive(pid)).await;
    }
    let last: Value =
        serde_json::from_str(&lab.lines("state/agents/gpu-1/journal").pop().unwrap()).unwrap();
    let own = lab.path("state/agents/gpu-1/keepers").join(last[1]["keeper"].as_str().unwrap());
    let record = File::create(own.with_extension("json")).unwrap();
    record.lock().unwrap();
    std::fs::remove_file(own.with_extension("sock")).unwrap();
    let listener = UnixListener::bind(own.with_extension("sock")).unwrap();

    lab.up("--no-cgroups").await;

    let mut socket = Socket(BufReader::new(listener.accept().await.unwrap().0));
    socket.send(said("keeper", "running", "status")).await;
    for (name, line) in [("limit", "update 2 --time-limit 1h"), ("stop", "cancel 2")] {
        let _command = lab.spawn(line);
        let request = said("keeper", name, "request");
        socket.hears(|heard| *heard == request).await;
    }
    socket.send(said("keeper", "stopped", "status")).await;
    let admin = lab.admin().await;
    let job = admin.wait(id, "completed").await;
    assert_eq!(json!([job["outcome"], job["usage"]["cpu_ms"]]), json!(["cancelled", 7]));
}

#[tokio::test]
async fn the_services_run_a_job_on_an_agent_of_the_first_release() {
    let lab = Lab::with("--without agent").await;
    lab.ok("host add old --out old.creds").await;
    let admin = lab.admin().await;
    let agent = Client::connect(&lab.url(), &lab.path("old.creds"), "_host", "old").await.nats;
    let mut orders = agent.subscribe("accelbus.v1.host.old.order").await.unwrap();
    let say = async |name: &str, token: &Value| {
        let mut request = said("broker", name, "request");
        request.get_mut("token").into_iter().for_each(|it| *it = token.clone());
        let subject = said("broker", name, "subject").as_str().unwrap().replace('*', "old");
        let reply = agent.request(subject, request.to_string().into()).await.unwrap();
        let reply: Value = serde_json::from_slice(&reply.payload).unwrap();
        assert!(reply.get("error").is_none(), "{name}: {reply}");
        reply
    };

    let token = say("first claim", &Value::Null).await["token"].take();
    say("first hardware", &token).await;
    say("first list", &token).await;
    let id = admin.shell("T4", "true").await;

    let order = timeout(DEADLINE, orders.next()).await.unwrap().unwrap();
    let order = serde_json::from_slice(&order.payload).unwrap();
    assert_has_the_fields_of(&said("broker", "first start", "request"), &order);
    say("first exit", &token).await;
    assert_eq!(admin.wait(id, "completed").await["outcome"], "succeeded");
    assert_eq!(admin.log(id, "stdout").await, b"begun\n");
}
