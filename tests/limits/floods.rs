//! One user sends far more than the broker can take, and another is served all the same.

use async_nats::{RequestErrorKind, Subscriber};
use futures_util::StreamExt;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Capped;
use crate::lab::{Client, DEADLINE, Lab, signal};

/// It sends under any name, as an admin may, so that all requests and replies are in one order.
struct Sender {
    admin: Client,
    inbox: String,
    replies: Subscriber,
}

impl Sender {
    async fn new(admin: &Client) -> Self {
        let inbox = uuid::Uuid::new_v4().simple().to_string();
        let replies = admin.nats.subscribe(format!("_INBOX.vision.*.{inbox}.*")).await.unwrap();
        Self { admin: admin.clone(), inbox, replies }
    }

    /// They are numbered from 1.
    async fn send(&self, user: &str, count: usize, operation: &str, body: &Value) {
        let (subject, body) =
            (format!("accelbus.v1.api.vision.{user}.{operation}"), body.to_string());
        for number in 1..=count {
            let reply = format!("_INBOX.vision.{user}.{}.{number}", self.inbox);
            self.admin
                .nats
                .publish_with_reply(subject.clone(), reply, body.clone().into())
                .await
                .unwrap();
        }
        // Its saying that nobody listens shows that the server has passed all of them on.
        let probe = self.admin.nats.request("nobody", "".into()).await;
        assert_eq!(probe.unwrap_err().kind(), RequestErrorKind::NoResponders);
    }

    /// The user, the request's number, and the reply.
    async fn next(&mut self) -> (String, usize, Value) {
        let message = timeout(DEADLINE, self.replies.next()).await.expect("no reply").unwrap();
        let tokens: Vec<_> = message.subject.split('.').collect();
        (
            tokens[2].into(),
            tokens[4].parse().unwrap(),
            serde_json::from_slice(&message.payload).unwrap(),
        )
    }

    /// Ann's first `open` requests stay open and the next is `busy`, and then Bob's is answered.
    async fn fills_up(mut self, open: usize, operation: &str, mut body: Value, limit: &str) {
        body["timeout_ms"] = json!(300_000);
        self.send("ann", open + 1, operation, &body).await;
        let (_, number, reply) = self.next().await;
        assert_eq!((number, &reply["error"]["code"]), (open + 1, &json!("busy")), "{reply}");
        assert!(reply["error"]["message"].as_str().unwrap().contains(limit), "{reply}");

        body["timeout_ms"] = json!(0);
        self.send("bob", 1, operation, &body).await;
        let (user, _, reply) = self.next().await;
        assert_eq!((user.as_str(), &reply["timed_out"]), ("bob", &json!(true)), "{operation}");
        self.send("ann", 1, "tracker.get", &json!({"id": 2})).await;
        assert_eq!(self.next().await.2["state"], "queued");
    }
}

/// With Ann's array, whose first job is 2.
async fn start(lab: &Lab, flags: &str, jobs: u32) -> (Capped, Client) {
    let up = Capped::up(lab, flags).await;
    let ann = lab.member("vision", "ann").await;
    ann.submit(json!({"command": ["true"], "array": format!("1-{jobs}")})).await;
    (up, lab.admin().await)
}

#[tokio::test]
async fn past_the_open_waits_of_one_user_only_that_user_is_told_busy() {
    let lab = Lab::new();
    let (up, admin) = start(&lab, "--without agent,mapper,renter,web", 1).await;

    let feed = json!({"after": "now"});
    Sender::new(&admin)
        .await
        .fills_up(1000, "inventory.events", feed, "1000 `inventory.events`")
        .await;
    Sender::new(&admin)
        .await
        .fills_up(50_000, "tracker.wait", json!({"id": 2}), "50000 `tracker.wait`")
        .await;
    up.has_kept_within_it();
}

#[tokio::test]
async fn past_the_open_bytes_of_one_user_only_that_user_is_told_busy() {
    let lab = Lab::new();
    let (up, admin) = start(&lab, "--without agent,mapper,renter,web", 50_000).await;

    // Each takes 288,927 bytes and counts eight times, so 29 fit in 64 MiB.
    let wait = json!({"ids": Vec::from_iter(2..50_002)});
    Sender::new(&admin)
        .await
        .fills_up(29, "tracker.wait_many", wait, "the limit is 67108864")
        .await;
    up.has_kept_within_it();
}

#[tokio::test]
async fn a_request_overtakes_the_backlog_of_another_user() {
    let lab = Lab::new();
    let (up, admin) = start(&lab, "--without agent,renter,web", 1).await;
    admin.waits_because(2, "never_fits").await;
    lab.ok("project update vision --share-jobs true").await;

    for (backlog, operation, body) in [
        (400, "tracker.get", json!({"id": 2})),
        (400, "tracker.wait", json!({"id": 2, "timeout_ms": 0})),
        (400, "tracker.logs", json!({"id": 2, "timeout_ms": 0})),
        (400, "inventory.host.list", json!({})),
        (400, "mapper.tiers.list", json!({})),
        (100, "mapper.explain", json!({"resources": {}})),
        (5000, "tracker.submit", json!({"command": ["true"]})),
    ] {
        let mut sender = Sender::new(&admin).await;
        // So that the whole backlog is there first.
        signal(up.0.pid, Signal::STOP);
        sender.send("ann", backlog, operation, &body).await;
        sender.send("bob", 1, operation, &body).await;
        signal(up.0.pid, Signal::CONT);

        let mut ahead = 0;
        loop {
            let (user, _, reply) = sender.next().await;
            assert!(reply["error"].is_null(), "{operation}: {reply}");
            if user == "bob" {
                break;
            }
            ahead += 1;
        }
        eprintln!("{operation}: {ahead} of {backlog} came first");
        assert!(ahead < backlog / 2, "{operation}: {ahead} of {backlog} came first");
    }
    up.has_kept_within_it();
}
