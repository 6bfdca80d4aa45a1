//! All that a caller can bring about on any deployment, which may be in use and have no GPU.
//!
//! Whatever the tour makes has its unique name, and is removed even if it fails, but for what no
//! operation removes: its project, its revoked user, its completed jobs and one small upload.
//! It takes one step at a time, so that a recording of it can be replayed.

mod inventory;
mod jobs;
mod pipelines;
mod prices;
mod rules;
mod sessions;
mod web;

use std::{
    env,
    panic::{AssertUnwindSafe, resume_unwind},
};

use futures_util::FutureExt;
pub use jobs::upload;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    deployment::Deployment,
    witness::{Caller, Live, Seen},
};

pub struct Tour {
    /// Of its project, its user, its host, its profile and its provider.
    name: String,
    admin: Caller,
    member: Caller,
    live: Live,
}

pub async fn take(deployment: &Deployment) -> Seen {
    let name = format!("contract-{}", &Uuid::new_v4().simple().to_string()[..12]);
    let admin = deployment.admin().await;
    let live = admin.listen(&name).await;
    let mut cursors = Vec::new();
    for feed in ["tracker.events", "inventory.events"] {
        let mut now = admin.call(feed, json!({"after": "now", "timeout_ms": 0})).await;
        cursors.push((feed, now["next"].take()));
    }

    let project = json!({"name": name, "description": "Contract tests", "request_id": name});
    admin.call("inventory.project.create", project).await;
    // It matters only where an agent runs jobs as their submitters.
    let account = env::var("ACCELBUS_CONTRACT_ACCOUNT").unwrap_or("nobody".into());
    let user = json!({"project": name, "name": name, "account": account});
    let user = admin.call("inventory.user.add", user).await;
    let mut member = deployment.connect(user["creds"].as_str().unwrap(), &name, &name).await;
    member.seen = admin.seen.clone();

    let mut tour = Tour { name, admin, member, live };
    let outcome = AssertUnwindSafe(tour.walk(&cursors)).catch_unwind().await;
    if let Err(panic) = outcome {
        tour.clear_up().await;
        resume_unwind(panic);
    }
    tour.admin.seen.take()
}

impl Tour {
    async fn walk(&mut self, cursors: &[(&str, Value)]) {
        self.people().await;
        self.hosts().await;
        self.profiles().await;
        let card = self.accelerators().await;
        self.catalogs().await;
        self.tiers().await;
        self.rentals().await;
        self.a_jobs_life(&card).await;
        self.files().await;
        self.retries().await;
        self.release().await;
        self.delete_accelerator(&card).await;
        self.web().await;
        self.refusals().await;
        self.nulls_and_repeats().await;
        for (feed, after) in cursors {
            self.feed(feed, after).await;
        }
        self.pipelines().await;
        self.sessions().await;
        self.audit().await;
        self.revocation().await;
    }

    /// After a failure. What the tour had not made yet, or has removed, is refused without harm.
    async fn clear_up(&self) {
        let (admin, name) = (&self.admin, &self.name);
        let jobs = admin.ask("tracker.list", &json!({"project": name, "unfinished": true})).await;
        for job in jobs["jobs"].as_array().into_iter().flatten() {
            admin.ask("tracker.cancel", &json!({"id": job["id"]})).await;
            admin.ask("tracker.wait", &json!({"id": job["id"]})).await;
        }
        let query = json!({"filters": {"acc_capability": name}});
        let cards = admin.ask("inventory.accelerator.list", &query).await;
        for card in cards["accelerators"].as_array().into_iter().flatten() {
            admin.ask("inventory.accelerator.delete", &json!({"uuid": card["uuid"]})).await;
        }
        for (operation, request) in [
            ("inventory.host.remove", json!({"name": name})),
            ("inventory.profile.delete", json!({"name": name})),
            ("inventory.user.revoke", json!({"project": name, "name": name})),
            ("mapper.catalog.delete", json!({"provider": name, "origin": "imported"})),
            ("mapper.catalog.delete", json!({"provider": name, "origin": "synced"})),
            ("tracker.subscription.delete", json!({"name": name, "project": name})),
            ("web.webhook.delete", json!({"name": name})),
            ("mapper.tiers.delete", json!({"provider": name})),
        ] {
            admin.ask(operation, &request).await;
        }
    }
}

/// One field of each record in a list.
fn each(records: &Value, field: &str) -> Value {
    records.as_array().unwrap().iter().map(|record| record[field].clone()).collect()
}
