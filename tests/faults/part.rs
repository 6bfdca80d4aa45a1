//! The processes of the rig, and the signals that it sends them.

use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;

use super::rig::Rig;
use crate::lab::{Postgres, Process, is_alive, nats_server, signal, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Nats,
    Postgres,
    Inventory,
    Tracker,
    Mapper,
    Renter,
    Web,
    /// Of the host with this index.
    Agent(usize),
    /// `accelbus events`
    Subscriber,
}

use Part::*;

pub const SERVICES: [Part; 5] = [Inventory, Tracker, Mapper, Renter, Web];
pub const AGENTS: [Part; 3] = [Agent(0), Agent(1), Agent(2)];

pub fn children(parent: i32) -> Vec<i32> {
    let all = procfs::process::all_processes().unwrap().flatten();
    let stats = all.filter_map(|process| process.stat().ok());
    stats.filter(|stat| stat.ppid == parent).map(|stat| stat.pid).collect()
}

impl Rig {
    /// Returns once it says that it is ready.
    pub async fn start(&self, part: Part) {
        let serve = |line| (self.lab.command(&format!("serve {line}")), "is ready");
        let (command, greeting) = match part {
            Nats => {
                let mut server = self.lab.program(nats_server());
                server.args(["-c", "nats.conf"]).env("GOMAXPROCS", "1");
                (server, "Server is ready")
            }
            Part::Postgres => (self.postgres.get().unwrap().server(), Postgres::READY),
            Inventory => serve("inventory"),
            Tracker => serve("tracker --host-timeout 12s --keep-files 48M"),
            Mapper => serve("mapper"),
            Renter => serve("renter"),
            Web => serve("web --web-port 0"),
            Agent(host) => (self.hosts[host].agent(&self.lab, "state"), "is ready"),
            Subscriber => (self.lab.command("events --all --type job.completed --json"), ""),
        };
        self.running.borrow_mut().insert(part, Process::spawn(command, &self.lab.path("logs")));
        self.says(part, greeting, 0).await;
    }

    /// All at once, so that each must wait for those that it needs.
    pub async fn start_all(&self, parts: &[Part]) {
        join_all(parts.iter().map(|&part| self.start(part))).await;
    }

    pub fn printed(&self, part: Part) -> [String; 2] {
        self.running.borrow()[&part].printed()
    }

    pub fn times_said(&self, part: Part, text: &str) -> usize {
        self.printed(part).concat().matches(text).count()
    }

    pub async fn says(&self, part: Part, text: &str, more_than: usize) {
        until(&format!("{part:?} says {text:?}"), async || self.times_said(part, text) > more_than)
            .await
    }

    fn pid(&self, part: Part) -> i32 {
        self.running.borrow()[&part].pid
    }

    /// An agent in a machine is the child of the process that the rig started.
    fn is_wrapped(&self, part: Part) -> bool {
        matches!(part, Agent(host) if self.hosts[host].init().is_some())
    }

    /// Gives the processes, a parent first. Keepers are not among them.
    pub fn pause(&self, part: Part) -> Vec<i32> {
        let mut pids = vec![self.pid(part)];
        signal(pids[0], Signal::STOP);
        if part == Part::Postgres || self.is_wrapped(part) {
            pids.extend(children(pids[0]));
        }
        pids.iter().for_each(|&pid| signal(pid, Signal::STOP));
        pids
    }

    pub async fn kill(&self, part: Part) {
        let pids = self.pause(part);
        let process = self.running.borrow_mut().remove(&part).unwrap();
        pids[1..].iter().for_each(|&pid| signal(pid, Signal::KILL));
        signal(pids[0], if self.is_wrapped(part) { Signal::CONT } else { Signal::KILL });
        process.ended().await.failed(137, "");
        until("its processes are gone", async || !pids.iter().any(|&pid| is_alive(pid))).await;
    }

    /// In good order.
    pub async fn stop(&self, part: Part) {
        let process = self.running.borrow_mut().remove(&part).unwrap();
        let pid = if self.is_wrapped(part) { children(process.pid)[0] } else { process.pid };
        signal(pid, Signal::INT);
        process.ended().await.succeeded();
    }

    /// Whether a request that needs this part gets a proper answer.
    pub async fn answers(&self, part: Part, patience: Duration) -> bool {
        let operation = match part {
            Inventory => "inventory.project.list",
            Nats | Part::Postgres | Tracker => "tracker.list",
            Mapper => "mapper.queue",
            Renter => "renter.rental.list",
            Web => "web.webhook.list",
            Agent(_) | Subscriber => panic!("{part:?} takes no requests from users"),
        };
        matches!(self.try_ask(operation, &json!({"limit": 1}), patience).await, Some(Ok(_)))
    }

    /// Never returns, and panics if a part ends that no fault has ended.
    pub async fn mind_the_parts(&self) {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            for (part, process) in self.running.borrow().iter() {
                assert!(is_alive(process.pid), "{part:?} has ended: {}", process.printed()[1]);
            }
        }
    }
}

pub fn resume(pids: &[i32]) {
    pids.iter().rev().for_each(|&pid| signal(pid, Signal::CONT));
}
