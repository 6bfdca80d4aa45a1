//! The deployment goes back to an older backup, while its hosts run on.

use futures_util::future::join_all;
use serde_json::json;

use super::{
    evidence::{Restored, Time},
    kind::Kind,
    part::SERVICES,
    rig::{Database, Rig},
};
use crate::lab::until;

impl Rig {
    pub async fn restore(&self, database: Database) {
        let target = match database {
            Database::Sqlite => "sqlite".into(),
            Database::Postgres => self.postgres_url().await,
        };
        // The backup does not know where results were copied after it.
        self.download_results().await;
        let older = self.submit_to(0, Kind::Witness, |_| {}).await;
        let ended = self.submit_to(2, Kind::Witness, |_| {}).await;
        self.has_started(older, 0).await;
        self.has_started(ended, 0).await;
        let backed_up = self.now();
        self.lab.ok("backup older.tgz --force").await;
        let newer = self.submit_to(1, Kind::Witness, |_| {}).await;
        self.has_started(newer, 0).await;
        self.see_out([ended]).await;
        self.flows().await;

        // A submit without its answer could not be told from a job that nobody asked for.
        let no_submits = self.flow.submitting.write().await;
        join_all(SERVICES.map(|service| self.kill(service))).await;
        self.lab.ok(&format!("restore older.tgz --force --database {target}")).await;
        self.database.set(database);
        self.move_events_to_their_disk();
        self.start_all(&SERVICES).await;
        let rewound = self.take_stock(backed_up).await;
        self.flow.previous.set(None);
        drop(no_submits);

        // The tracker counts the forgotten job's card as free, while that is still using its grace.
        tokio::join!(self.serves(0, 1), self.serves(1, 4), self.serves(2, 1));
        assert!(!self.has_a_process(newer));
        assert_eq!(self.evidence.borrow().asked[&newer].restored, Some(Restored::Forgotten));
        until("the job that ended since the backup is lost", async || {
            self.completion(ended).await.job.outcome == "lost"
        })
        .await;
        self.see_out([older]).await;
        self.release(rewound).await;
    }

    /// Marks each job that the backup may not have as complete, and gives those that it has.
    async fn take_stock(&self, backed_up: Time) -> Vec<u64> {
        let doubtful: Vec<_> = {
            let evidence = self.evidence.borrow();
            let is_settled = |id| evidence.completed_at.get(id).is_some_and(|at| *at < backed_up);
            let asked = evidence.asked.iter();
            let asked = asked.filter(|(id, asked)| asked.restored.is_none() && !is_settled(id));
            asked.map(|(id, asked)| (*id, *asked.at.end())).collect()
        };
        let mut rewound = Vec::new();
        for (id, acknowledged) in doubtful {
            let restored = match self.ask("tracker.get", json!({"id": id})).await {
                Ok(_) => {
                    rewound.push(id);
                    Restored::Rewound
                }
                Err(error) => {
                    assert!(acknowledged > backed_up, "job {id} is not in the backup: {error}");
                    self.flow.open.borrow_mut().remove(&id);
                    Restored::Forgotten
                }
            };
            self.evidence.borrow_mut().asked.get_mut(&id).unwrap().restored = Some(restored);
        }
        rewound
    }

    /// As the admin is told to: cancels the held jobs that have run since, and releases the others.
    async fn release(&self, rewound: Vec<u64>) {
        for &id in &rewound {
            let is_held = self.call("tracker.get", json!({"id": id})).await["state"] == "queued";
            let is_unwanted = self.evidence.borrow().asked[&id].kind == Kind::Cancelled;
            if is_unwanted || (is_held && !self.starts(id).is_empty()) {
                self.cancel(id).await;
            }
        }
        self.call("tracker.release", json!({})).await;
        let all = json!({"ids": rewound, "timeout_ms": 1000});
        until("the restored jobs are complete", async || {
            self.call("tracker.wait_many", all.clone()).await["timed_out"] == false
        })
        .await;
    }
}
