//! Many clients that each wait for one submit's answer before they send the next.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    figures::{Rounds, at_least, timed},
    lab::{Client, Lab},
    rate::EIGHT_CARDS,
    syncs::Syncs,
};

const CLIENTS: usize = 64;
const JOBS: usize = 32_000;
const ROUNDS: usize = 5;

pub async fn run() -> bool {
    println!("submits: {JOBS} from {CLIENTS} connections, to the whole of `up`; {ROUNDS} rounds");
    let [mut rate, mut group] = <[Rounds; 2]>::default();
    for _ in 0..ROUNDS {
        let lab = Lab::new();
        let syncs = Syncs::of_up(&lab, EIGHT_CARDS, 0).await;
        let clients = clients(&lab).await;
        let before = syncs.count();
        let took = timed(flood(&clients, JOBS, &waiting_job())).await;
        rate.0.push(JOBS as f64 / took.as_secs_f64());
        group.0.push(JOBS as f64 / (syncs.count() - before) as f64);
    }
    at_least("submits a second", &rate, 15_000.0) & at_least("submits to a sync", &group, 20.0)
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
