//! Faults of the file store and of transfers, and the check that every result is still there.

use std::{fs, time::Duration};

use serde_json::json;

use super::{kind::Kind, part::Part, rig::Rig};
use crate::lab::until;

impl Rig {
    /// A large result appears while the store has no room, so its host has the only copy.
    pub async fn fill_store(&self, length: Duration) {
        let id = self.submit_to(0, Kind::Large, |_| {}).await;
        self.has_started(id, 0).await;
        until("the store is seen to be full", async || {
            // The records go on, but no large result fits.
            self.sqlite_disk.leave_free(1 << 20);
            self.call("tracker.storage", json!({})).await["disks"]
                .to_string()
                .contains(r#""host":null"#)
        })
        .await;
        self.dismiss(id);
        self.completion(id).await;
        tokio::time::sleep(length).await;
        self.sqlite_disk.make_room();
    }

    pub async fn crash_in_save(&self, part: Part) {
        let (id, wire) = (self.submit_to(0, Kind::Large, |_| {}).await, &self.hosts[0].wire);
        self.has_started(id, 0).await;
        wire.cut_after(10_000_000);
        self.dismiss(id);
        wire.is_cut().await;

        self.kill(part).await;
        wire.set_cut(false);
        self.start(part).await;

        until("the store has the result", async || {
            let page = self.call("tracker.results.list", json!({"ids": [id]})).await;
            let best = &page["results"][0]["copies"][0];
            best["host"].is_null() && best["whole"] == true
        })
        .await;
    }

    /// Downloads each result that has not been downloaded yet, and compares it with what its job wrote.
    pub async fn download_results(&self) {
        let due: Vec<_> = {
            let evidence = self.evidence.borrow();
            let has_result = |id| {
                evidence
                    .asked
                    .get(id)
                    .is_some_and(|it| it.kind.has_result() && it.restored.is_none())
            };
            let jobs = evidence.completions.iter().map(|event| &event.job);
            jobs.filter(|job| {
                job.outcome == "succeeded"
                    && has_result(&job.id)
                    && !evidence.downloads.contains_key(&job.id)
            })
            .map(|job| job.id)
            .collect()
        };
        for id in due {
            let ran = self.lab.cli(&format!("download {id} --out downloaded")).await;
            let read = |path: &str| {
                fs::read(self.lab.path(path)).map_err(|error| format!("{error}: {ran:?}"))
            };
            let nodes = self.evidence.borrow().asked[&id].kind.nodes() as usize;
            let outcome =
                [("", ""), (".1", "_node-1/")][..nodes].iter().try_for_each(|(node, folder)| {
                    let truth = read(&format!("ground/locks/{id}{node}.result")).unwrap();
                    let got = read(&format!("downloaded/{folder}result"))?;
                    (got == truth && ran.status == 0)
                        .then_some(())
                        .ok_or(format!("it differs: {ran:?}"))
                });
            let _ = fs::remove_dir_all(self.lab.path("downloaded"));
            self.evidence.borrow_mut().downloads.insert(id, outcome);
        }
    }
}
