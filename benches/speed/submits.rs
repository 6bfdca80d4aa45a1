//! Many clients that each wait for one submit's answer before they send the next.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    figures::{Rounds, at_least, timed},
    lab::{Client, Lab},
    rate::{EIGHT_CARDS, named_program},
    syncs::Syncs,
};

/// Names the `accelbus` binary of release 0.1.0.
const RELEASED_VARIABLE: &str = "ACCELBUS_RELEASED";
const CLIENTS: usize = 64;
const JOBS: usize = 32_000;
const ROUNDS: usize = 5;

pub async fn run() -> bool {
    println!("submits: {JOBS} from {CLIENTS} connections, to the whole of `up`; {ROUNDS} rounds");
    let released = named_program(RELEASED_VARIABLE);
    let [mut rate, mut group, mut rate_before] = <[Rounds; 3]>::default();
    for _ in 0..ROUNDS {
        let (per_second, per_sync) = round(Lab::new()).await;
        rate.0.push(per_second);
        group.0.push(per_sync);
        if let Some(binary) = &released {
            let mut lab = Lab::new();
            lab.binary.clone_from(binary);
            rate_before.0.push(round(lab).await.0);
        }
    }
    println!("  submits a second: {rate}");
    let is_met = at_least("submits to a sync", &group, 20.0);
    if released.is_none() {
        println!(
            "  over release 0.1.0: SKIPPED; set {RELEASED_VARIABLE} to the path of its binary"
        );
        return is_met;
    }
    println!("  release 0.1.0: {rate_before}");
    is_met & at_least("over release 0.1.0", &rate.over(&rate_before), 1.3)
}

/// Returns submits per second, and submits per sync.
async fn round(lab: Lab) -> (f64, f64) {
    let syncs = Syncs::of_up(&lab, EIGHT_CARDS, 0).await;
    let clients = clients(&lab).await;
    let before = syncs.count();
    let took = timed(flood(&clients, JOBS, &waiting_job())).await;
    (JOBS as f64 / took.as_secs_f64(), JOBS as f64 / (syncs.count() - before) as f64)
}

/// The first few take the cards, and the rest wait.
pub fn waiting_job() -> Value {
    json!({"command": ["sleep", "1000"], "resources": {"gpu_count": 1}})
}

pub async fn clients(lab: &Lab) -> Vec<Client> {
    join_all((0..CLIENTS).map(|_| lab.admin())).await
}

/// Each job has its number in place of `{n}`. No reply is read but for its status, since the clients
/// share the broker's cores.
pub async fn flood(clients: &[Client], jobs: usize, job: &Value) {
    let body = job.to_string();
    let each = async |(number, client): (usize, &Client)| {
        let subject = async_nats::Subject::from(client.subject("tracker.submit"));
        for n in (number..jobs).step_by(clients.len()) {
            let body = body.replace("{n}", &n.to_string());
            let reply = client.nats.request(subject.clone(), body.into()).await.unwrap();
            assert!(reply.payload.starts_with(b"{\"id\":"), "{reply:?}");
        }
    };
    join_all(clients.iter().enumerate().map(each)).await;
}
