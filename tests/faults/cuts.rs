//! A host is cut off from the broker, and another agent asks for its name.

use std::time::Duration;

use serde_json::json;

use super::{kind::Kind, part::Part, rig::Rig};
use crate::lab::{Process, until};

const LEASE_MS: u64 = 5000;

impl Rig {
    /// Until the agent has noticed.
    pub async fn cut_within_lease(&self, host: usize) {
        let (agent, wire) = (Part::Agent(host), &self.hosts[host].wire);
        let [lost, back] = ["has lost the broker", "has the broker back"];
        let cut = async {
            wire.set_cut(true);
            until("the agent says that it has lost the broker", async || {
                self.times_said(agent, lost) > self.times_said(agent, back)
            })
            .await;
            self.times_said(agent, back)
        };
        let mend = async |before| {
            wire.set_cut(false);
            self.says(agent, back, before).await
        };
        self.outage(&[agent], Duration::ZERO, cut, mend).await
    }

    /// The job with the lease is stopped, and runs again when its host is back. One without goes on.
    pub async fn cut_past_lease(&self, host: usize, kills_the_keeper: bool) {
        let plain = self.submit_to(host, Kind::Witness, |_| {}).await;
        let leased = self
            .submit_to(host, Kind::LeasedWitness, |it| it["lost_after_ms"] = json!(LEASE_MS))
            .await;
        self.has_started(plain, 0).await;
        self.has_started(leased, 0).await;

        self.hosts[host].wire.set_cut(true);
        if kills_the_keeper {
            let since = self.now();
            // Another fault may have cost it a lease already, and its keeper have another job by now.
            self.kill_keeper_of(host, self.starts(leased).last().unwrap());
            self.excuse("lost", host, None, since);
        }
        until("the job is stopped at its lease", async || !self.has_a_process(leased)).await;
        let runs = self.starts(leased).len();
        assert!(self.has_a_process(plain));
        self.hosts[host].wire.set_cut(false);

        self.has_started(leased, runs).await;
        self.see_out([plain, leased]).await;
    }

    /// The job with the lease runs again elsewhere. One without is unreachable, and goes on.
    pub async fn cut_until_rerun(&self, host: usize) {
        let label = json!({"takes": uuid::Uuid::new_v4()});
        let admit = async |host: usize| {
            let change = json!({"name": self.hosts[host].name, "changes": {"labels": label}});
            self.call("inventory.host.update", change).await
        };
        admit(host).await;
        let plain = self.submit_to(host, Kind::Witness, |_| {}).await;
        let leased = self.submit(Kind::LeasedWitness, |request| {
            request["resources"]["labels"] = label.clone();
            request["lost_after_ms"] = json!(LEASE_MS);
        });
        let leased = leased.await;
        self.has_started(plain, 0).await;
        self.has_started(leased, 0).await;

        self.hosts[host].wire.set_cut(true);
        // The first, since it is never rebooted.
        admit(0).await;
        until("the job runs on another host", async || {
            tokio::time::sleep(Duration::from_millis(200)).await;
            self.starts(leased).last().unwrap().host() == self.hosts[0].name
        })
        .await;
        self.see_out([leased]).await;
        assert_eq!(self.call("tracker.get", json!({"id": plain})).await["unreachable"], true);
        assert!(self.has_a_process(plain));
        self.hosts[host].wire.set_cut(false);

        self.see_out([plain]).await;
    }

    /// It has the host's credential and a folder of its own. While the first is silent it must wait, since
    /// that has a job, and when the first speaks again it is refused.
    pub async fn start_a_second_agent(&self, host: usize) {
        let witness = self.submit_to(host, Kind::Witness, |_| {}).await;
        self.has_started(witness, 0).await;
        let mut second = self.hosts[host].agent(&self.lab, "second");
        second.args(["--server", &self.lab.url()]);

        self.hosts[host].wire.set_cut(true);
        let mut second = Process::spawn(second, &self.lab.path("logs"));
        second.says("has jobs under another agent").await;
        self.hosts[host].wire.set_cut(false);

        second.ended().await.failed(1, "has another agent");
        self.see_out([witness]).await;
    }

    /// Ends witnesses, and waits for their completions.
    pub async fn see_out<const N: usize>(&self, witnesses: [u64; N]) {
        witnesses.iter().for_each(|&id| self.dismiss(id));
        for id in witnesses {
            self.completion(id).await;
        }
    }
}
