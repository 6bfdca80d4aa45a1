//! A deployment in which every part is a process of its own, with three hosts. Its full disks and
//! reboots need root.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    fs,
    os::unix::fs::{MetadataExt, chown},
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    disk::Disk,
    evidence::{Evidence, Time},
    flow::Flow,
    host::Host,
    part::{AGENTS, Part, SERVICES},
};
use crate::lab::{
    Client, Image, Lab, Postgres, Process, Relay, assert_root, eventually, psql, signal,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Database {
    Sqlite,
    Postgres,
}

pub struct Rig {
    pub hosts: [Host; 3],
    pub running: RefCell<BTreeMap<Part, Process>>,
    pub database: Cell<Database>,
    pub postgres: OnceCell<Postgres>,
    /// What lies under the tracker: all its files on SQLite, and its events on PostgreSQL.
    pub sqlite_disk: Disk,
    pub postgres_disk: Disk,
    pub image: Option<Image>,
    /// That of a subscriber to the live events.
    pub subscribers_wire: Relay,
    pub flow: Flow,
    pub evidence: RefCell<Evidence>,
    admin: OnceCell<Client>,
    began: Instant,
    /// Last, since it removes the folder.
    pub lab: Lab,
}

impl Rig {
    pub async fn new(database: Database, with_containers: bool) -> Self {
        assert_root();
        let lab = Lab::on_sqlite();
        lab.write("ground/job.sh", include_str!("job.sh"));
        lab.write("ground/record", "");
        fs::create_dir(lab.path("logs")).unwrap();
        let rig = Self {
            hosts: [Host::new(&lab, 0).await, Host::new(&lab, 1).await, Host::new(&lab, 2).await],
            running: Default::default(),
            database: database.into(),
            postgres: OnceCell::new(),
            sqlite_disk: Disk::mount(lab.path("state/tracker")),
            postgres_disk: Disk::mount(lab.path("tablespace")),
            image: if with_containers { Some(Image::import(&lab).await) } else { None },
            subscribers_wire: Relay::to(lab.port).await,
            flow: Flow::default(),
            evidence: Default::default(),
            admin: OnceCell::new(),
            began: Instant::now(),
            lab,
        };
        tokio::select! {
            () = rig.deploy() => {}
            () = rig.mind_the_parts() => {}
        }
        rig
    }

    async fn deploy(&self) {
        let lab = &self.lab;
        let trust = lab.ok(&format!("nats-setup {} --accounts accounts", lab.url())).await;
        let settings = "jetstream: {store_dir: \".\"}\nping_interval: \"4s\"\nping_max: 2";
        lab.write("nats.conf", format!("listen: \"127.0.0.1:{}\"\n{settings}\n{trust}", lab.port));
        self.start(Part::Nats).await;
        if self.database.get() == Database::Postgres {
            lab.write("state/database-url", self.postgres_url().await);
        }
        self.start_all(&SERVICES).await;
        self.move_events_to_their_disk();
        let _ = self.admin.set(lab.admin().await);
        for Host { name, wire, .. } in &self.hosts {
            lab.ok(&format!("host add {name} --out {name}/host.creds --address {}", wire.url))
                .await;
        }
        self.start_all(&AGENTS).await;
        self.start(Part::Subscriber).await;
    }

    /// Of the rig's own server, which is started when it is first needed.
    pub async fn postgres_url(&self) -> String {
        if self.postgres.get().is_none() {
            let _ = self.postgres.set(Postgres::new(&self.lab).await);
            self.start(Part::Postgres).await;
            let Disk(path) = &self.postgres_disk;
            let owner = fs::metadata(self.lab.path("postgres")).unwrap().uid();
            chown(path, Some(owner), None).unwrap();
            let create = format!("CREATE TABLESPACE small LOCATION '{}'", path.display());
            psql(&self.postgres.get().unwrap().url(), &create);
        }
        self.postgres.get().unwrap().url()
    }

    /// Unvacuumed, that table only grows, so it soon notices a full disk.
    pub fn move_events_to_their_disk(&self) {
        if self.database.get() == Database::Postgres {
            let change =
                "ALTER TABLE tracker.event SET TABLESPACE small, SET (autovacuum_enabled = off)";
            psql(&self.postgres.get().unwrap().url(), change);
        }
    }

    /// Those of the deployment as it stands.
    pub fn parts(&self) -> Vec<Part> {
        let postgres = (self.database.get() == Database::Postgres).then_some(Part::Postgres);
        [Part::Nats].into_iter().chain(postgres).chain(SERVICES).chain(AGENTS).collect()
    }

    pub fn now(&self) -> Time {
        self.began.elapsed()
    }

    /// The reply, or its error. `None` if the broker is away, or says that it is.
    pub async fn try_ask(
        &self,
        operation: &str,
        body: &Value,
        patience: Duration,
    ) -> Option<Result<Value, Value>> {
        let admin = self.admin.get().unwrap();
        let request = admin.nats.request(admin.subject(operation), body.to_string().into());
        let reply = timeout(patience, request).await.ok()?.ok()?;
        let mut reply: Value = serde_json::from_slice(&reply.payload).unwrap();
        match reply["error"]["code"].as_str() {
            None => Some(Ok(reply)),
            Some("unavailable" | "busy") => None,
            Some(_) => Some(Err(reply["error"].take())),
        }
    }

    /// Asks again until it has an answer.
    pub async fn ask(&self, operation: &str, body: Value) -> Result<Value, Value> {
        eventually(&format!("{operation} is answered"), async || {
            let again = tokio::time::sleep(Duration::from_millis(100));
            let answer = self.try_ask(operation, &body, Duration::from_secs(2)).await;
            if answer.is_none() {
                again.await;
            }
            answer
        })
        .await
    }

    pub async fn call(&self, operation: &str, body: Value) -> Value {
        self.ask(operation, body).await.unwrap_or_else(|error| panic!("{operation}: {error}"))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (part, process) in self.running.borrow().iter() {
                let [_, log] = process.printed();
                let last: Vec<_> = log.lines().rev().take(12).collect();
                last.iter().rev().for_each(|line| eprintln!("{part:?}: {line}"));
            }
        }
        // While their folders are still mounted, by which the lab knows them.
        self.lab.processes().into_iter().for_each(|(pid, _)| signal(pid, Signal::KILL));
    }
}
