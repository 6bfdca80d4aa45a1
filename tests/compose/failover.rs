//! With `deploy/compose.standby.yml`, containers are killed under a flow of jobs.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use super::stack::{Stack, docker};
use crate::accounts::private_uid;
use crate::lab::{Client, UNTIL_GO, eventually, jetstream::Worker, until};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const RECORD: &str = "echo $ACCELBUS_JOB_ID >> ran";

#[tokio::test]
#[ignore = "needs images: scripts/dev compose"]
async fn killing_a_leader_or_a_nats_node_loses_and_repeats_nothing_and_work_resumes_within_10_s() {
    let stack = Stack::new(&["deploy/compose.standby.yml"]);
    stack.up().await;
    let flow = Flow { admin: stack.admin().await, done: Vec::new().into(), is_over: false.into() };
    until("the cluster takes a subscription", async || {
        stack.lab.cli("subscription create done --type job.completed").await.status == 0
    })
    .await;
    let long = flow.admin.shell("1", &format!("{RECORD}; {UNTIL_GO}")).await;
    flow.admin.wait(long, "running").await;

    let faults = async {
        for service in ["process-tracker", "mapper"] {
            let copies = stack.containers(service).await;
            let [leader, standby] = leader_and_standby(&copies).await;
            flow.survives(&format!("the leading {service}"), leader).await;
            assert_eq!(leader_and_standby(&copies).await, [standby, leader]);
        }
        // Every client is on one of them, so each loses its own at least once.
        for node in ["nats", "nats-2", "nats-3"] {
            flow.survives(&format!("the node {node}"), &stack.containers(node).await[0]).await;
            stack.until_healthy().await;
        }
        flow.is_over.set(true);
    };
    let requests = join_all((0..6).map(|_| flow.submit_one_after_another()));
    let (_, _, published) = tokio::join!(faults, requests, flow.publish_one_after_another());

    let durable = eventually("each durable submit is a job", async || {
        let jobs = stack.lab.json("jobs --all --tag durable").await;
        let ids: Vec<_> = jobs.as_array()?.iter().filter_map(|job| job["id"].as_u64()).collect();
        (ids.len() >= published).then_some(ids)
    })
    .await;
    assert_eq!(durable.len(), published);
    let mut ids: Vec<_> =
        flow.done.borrow().iter().map(|(id, _)| *id).chain([long]).chain(durable).collect();
    ids.sort();
    let agent = &stack.containers("agent").await[0];
    let home =
        format!("/var/lib/accelbus/outputs/_all/home-{}", private_uid(&stack.lab, "admin").await);
    let in_agent = async |program, file: &str| {
        docker(&["exec", agent, program, &format!("{home}/{file}")]).await.succeeded()
    };
    // Its two ends connect to any of the cluster's nodes.
    for _ in 0..3 {
        assert_eq!(stack.lab.ok(&format!("exec {long} -- echo inside")).await, "inside\n");
    }
    in_agent("touch", "go").await;
    assert_eq!(flow.admin.outcomes(&ids).await, json!({"succeeded": ids.len()}));

    let ran = in_agent("cat", "ran").await;
    let mut ran: Vec<u64> = ran.lines().map(|id| id.parse().unwrap()).collect();
    ran.sort();
    assert_eq!(ran, ids, "each job ran once, and no other did");
    let events = flow.admin.feed("tracker", &["accelbus.job.completed"]).await;
    let mut announced: Vec<_> = events.iter().filter_map(|it| it["data"]["id"].as_u64()).collect();
    announced.sort();
    assert_eq!(announced, ids, "each job has one completion event");
    let worker = Worker::bind(&flow.admin.nats, "admin", "done").await;
    let mut missing = BTreeSet::from_iter(ids.iter().copied());
    while !missing.is_empty() {
        missing.remove(&worker.take().await["data"]["id"].as_u64().unwrap());
    }
    println!("{} jobs ran, each once", ids.len());

    // The inventory that took over has the keys, and a revocation reaches every node.
    stack.lab.ok("user add ann --project vision --out ann.creds").await;
    stack.lab.ok("--creds ann.creds jobs").await;
    stack.lab.ok("user revoke ann --project vision").await;
    for node in ["nats", "nats-2", "nats-3"] {
        let address = stack.ok(&format!("port {node} 4222")).await;
        let jobs = format!("--server nats://{} --creds ann.creds jobs", address.trim());
        stack.lab.cli(&jobs).await.failed(1, "refused the credential");
    }
}

async fn leader_and_standby(copies: &[String]) -> [&str; 2] {
    let [first, second] = copies else { panic!("there are not two copies: {copies:?}") };
    let role = async |copy| docker(&["exec", copy, "healthy"]).await.stdout;
    eventually("one copy leads and the other stands by", async || {
        match (role(first).await.trim(), role(second).await.trim()) {
            ("leader", "standby") => Some([first.as_str(), second]),
            ("standby", "leader") => Some([second.as_str(), first]),
            _ => None,
        }
    })
    .await
}

struct Flow {
    admin: Client,
    /// Each job, and when its submitter learned that it was complete.
    done: RefCell<Vec<(u64, Instant)>>,
    is_over: Cell<bool>,
}

impl Flow {
    async fn submit_one_after_another(&self) {
        while !self.is_over.get() {
            let job = json!({
                "command": ["sh", "-c", format!("{RECORD}; sleep 0.2")],
                "resources": {"gpu": "1"},
                "request_id": Uuid::new_v4(),
            });
            let id = self.ask("tracker.submit", job).await["id"].as_u64().unwrap();
            until(&format!("job {id} is complete"), async || {
                let wait = json!({"id": id, "timeout_ms": 500});
                self.ask("tracker.wait", wait).await["timed_out"] == false
            })
            .await;
            self.done.borrow_mut().push((id, Instant::now()));
        }
    }

    /// Gives the number of durable submits.
    async fn publish_one_after_another(&self) -> usize {
        let job = json!({"command": ["sh", "-c", RECORD], "tags": {"durable": ""}});
        let mut count = 0;
        while !self.is_over.get() {
            let id = format!("durable-{count}");
            until("the submit is acknowledged", async || {
                self.admin.enqueue(&id, &job).await.is_ok()
            })
            .await;
            count += 1;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        count
    }

    /// Asks again after a second, so that the pause is the deployment's and not the client's.
    async fn ask(&self, operation: &str, body: Value) -> Value {
        eventually(operation, async || {
            let request =
                self.admin.nats.request(self.admin.subject(operation), body.to_string().into());
            let reply = timeout(Duration::from_secs(1), request).await.ok()?.ok()?;
            let reply: Value = serde_json::from_slice(&reply.payload).unwrap();
            assert!(reply["error"].is_null() || reply["error"]["code"] == "unavailable", "{reply}");
            reply["error"].is_null().then_some(reply)
        })
        .await
    }

    /// Kills the container, and starts it again only once jobs flow without it. The pause is the
    /// longest time in which no job completed.
    async fn survives(&self, what: &str, container: &str) {
        let first = self.completes(6).await - 1;
        docker(&["kill", container]).await.succeeded();
        // More than can have been under way, so most were submitted after the kill.
        self.completes(24).await;
        let times: Vec<_> = self.done.borrow()[first..].iter().map(|(_, time)| *time).collect();
        let pause = times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        println!("killing {what} paused work for {:.1} s", pause.as_secs_f64());
        assert!(pause < LONGEST_PAUSE);
        docker(&["start", container]).await.succeeded();
    }

    /// Waits for this many more jobs, and gives the number of all so far.
    async fn completes(&self, more: usize) -> usize {
        let goal = self.done.borrow().len() + more;
        until("jobs flow", async || self.done.borrow().len() >= goal).await;
        self.done.borrow().len()
    }
}
