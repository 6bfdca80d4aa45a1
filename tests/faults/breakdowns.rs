//! Faults within one host. Only here does the design let a job end `lost`, or fail for its host's fault.

use std::{fs, time::Duration};

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    evidence::{Excuse, Start, Time},
    host::own_pid,
    kind::Kind,
    part::{Part, children},
    rig::Rig,
};
use crate::lab::{is_alive, signal, until};

impl Rig {
    /// From `since` until now.
    pub fn excuse(&self, end_cause: &'static str, host: usize, job: Option<u64>, since: Time) {
        let (host, during) = (self.hosts[host].name.clone(), since..=self.now());
        self.evidence.borrow_mut().excuses.push(Excuse { end_cause, host, job, during });
    }

    /// As the tracker has it.
    pub async fn availability(&self, host: usize) -> Value {
        self.call("tracker.availability.list", json!({})).await["hosts"][host].take()
    }

    pub fn kill_keeper_of(&self, host: usize, start: &Start) {
        let mut keepers = self.hosts[host].keepers(&self.lab).into_iter();
        signal(keepers.find(|&pid| own_pid(pid) == Some(start.keeper)).unwrap(), Signal::KILL);
    }

    /// The job is lost, and keeps its card from the flow until it ends, or is cancelled. On the first host
    /// it is in a container.
    pub async fn kill_keepers(&self, host: usize, all: bool, cancels: bool) {
        let contain = |request: &mut Value| (host == 0).then(|| self.contain(request));
        let witness = self.submit_to(host, Kind::Witness, |it| _ = contain(it)).await;
        let start = self.has_started(witness, 0).await;

        let since = self.now();
        // A container does not know its keeper.
        let all = all || (host == 0 && self.image.is_some());
        match all {
            true => {
                self.hosts[host].keepers(&self.lab).iter().for_each(|&it| signal(it, Signal::KILL))
            }
            false => self.kill_keeper_of(host, &start),
        }

        assert_eq!(self.completion(witness).await.job.outcome, "lost");
        self.excuse("lost", host, (!all).then_some(witness), since);
        self.serves(host, 1).await;
        let is_withheld = async || {
            let withheld = self.availability(host).await["withheld"].take();
            withheld.as_array().unwrap().iter().any(|it| it["attempt"]["job"] == witness)
        };
        assert!(self.has_a_process(witness) && is_withheld().await);
        match cancels {
            true => self.cancel(witness).await,
            false => self.dismiss(witness),
        }
        until("its card is free", async || {
            sleep(Duration::from_millis(200)).await;
            !is_withheld().await
        })
        .await;
        assert!(!self.has_a_process(witness));
    }

    /// Afterwards strangers have the ids of all its keepers and of a job, and must be left alone. With
    /// `tears`, what keepers wrote and did not sync is gone too.
    pub async fn reboot(&self, index: usize, tears: bool) {
        let host = &self.hosts[index];
        let plain = self.submit_to(index, Kind::Witness, |_| {}).await;
        // The tracker waits a lease out, since a copy of a machine looks like a reboot of it.
        let short = |request: &mut Value| request["lost_after_ms"] = json!(20_000);
        let leased = self.submit_to(index, Kind::LeasedWitness, short).await;
        let start = self.has_started(plain, 0).await;
        self.has_started(leased, 0).await;
        let keepers = host.keepers(&self.lab).into_iter().filter_map(own_pid);
        let mut taken: Vec<_> = keepers.chain([start.pid]).collect();
        taken.sort();
        assert!(taken.contains(&start.keeper));

        let since = self.now();
        let agent = self.running.borrow_mut().remove(&Part::Agent(index)).unwrap();
        host.cut_the_power().await;
        agent.ended().await.failed(137, "");
        assert!(!self.has_a_process(plain));
        for file in fs::read_dir(host.keepers_folder()).unwrap().map(|file| file.unwrap().path()) {
            if tears && file.extension().is_some_and(|it| it == "json") {
                fs::write(file, "").unwrap();
            }
        }
        host.boot(&self.lab, &taken).await;
        let mut strangers = children(host.init().unwrap());
        strangers.retain(|&pid| own_pid(pid).is_some_and(|own| taken.contains(&own)));
        assert_eq!(strangers.len(), taken.len());
        self.start(Part::Agent(index)).await;
        self.excuse("lost", index, None, since);

        let lost = self.completion(plain).await.job;
        assert!(lost.last.message.contains("the machine restarted under it"), "{lost:?}");
        self.cancel(plain).await;
        self.has_started(leased, 1).await;
        self.see_out([leased]).await;
        assert!(strangers.into_iter().all(is_alive), "a stranger was taken for a job");
    }

    /// The host gives jobs back and says why, and a job that ends meanwhile is still reported.
    pub async fn fill_agents_disk(&self, host: usize, inodes_too: bool) {
        let disk = &self.hosts[host].disk;
        let witness = self.submit_to(host, Kind::Witness, |_| {}).await;
        self.has_started(witness, 0).await;

        let since = self.now();
        let mut probe = None;
        until("the host is sick", async || {
            disk.fill(inodes_too);
            if probe.is_none_or(|id| self.is_complete(id)) {
                probe = Some(self.submit_to(host, Kind::Array, |_| {}).await);
            }
            sleep(Duration::from_millis(100)).await;
            self.availability(host).await["sick"].to_string().contains("No space left")
        })
        .await;
        self.see_out([witness]).await;
        disk.make_room();

        self.serves(host, 1).await;
        self.excuse("host_fault", host, None, since);
    }

    /// The host runs jobs until the probe times out, and again once that answers.
    pub async fn hang_smi(&self, host: usize) {
        let (agent, complaint) = (Part::Agent(host), "it gave no answer");
        let (hung, before) =
            (self.hosts[host].folder.join("hung"), self.times_said(agent, complaint));
        fs::write(&hung, "").unwrap();
        self.serves(host, 1).await;
        self.says(agent, complaint, before).await;
        fs::remove_file(hung).unwrap();
        self.serves(host, 1).await;
    }
}
