//! Records what passes between the hosts and the services.

use std::collections::{HashMap, HashSet};

use async_nats::Subscriber;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};

use super::likeness::fields;
use crate::lab::Client;

pub struct Traffic(Subscriber);

impl Traffic {
    pub async fn overhear(admin: &Client) -> Self {
        let everything = admin.nats.subscribe(">").await.unwrap();
        admin.nats.flush().await.unwrap();
        Self(everything)
    }

    /// Of the exchanges so far, the first with each set of fields.
    pub fn exchanges(mut self) -> Vec<Value> {
        let (mut all, mut open) = (Vec::<Value>::new(), HashMap::<_, usize>::new());
        while let Some(Some(message)) = tokio::task::unconstrained(self.0.next()).now_or_never() {
            let Ok(body) = serde_json::from_slice::<Value>(&message.payload) else { continue };
            let mut tokens: Vec<_> = message.subject.split('.').collect();
            if let ["accelbus", "v1", "agent" | "host" | "join", host, ..] = &mut tokens[..] {
                *host = "*";
                open.extend(message.reply.as_ref().map(|inbox| (inbox.to_string(), all.len())));
                all.push(json!({"subject": tokens.join("."), "request": body}));
            } else if let Some(at) = open.remove(message.subject.as_str()) {
                all[at]["reply"] = body;
            }
        }
        let mut seen = HashSet::new();
        all.retain(|exchange| seen.insert((exchange["subject"].clone(), fields(exchange))));
        all
    }
}
