//! The test's side of `cloud.py`.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::lab::{Lab, Ran, eventually};

pub const KEY: &str = "k3y-of-the-cloud";

/// One H100 at a cent a second.
pub fn offer(name: &str, more: Value) -> Value {
    let mut offer = json!({"instance_type": name, "gpu_model": "H100", "gpu_count": 1, "cpu": 4,
        "memory_gb": 16, "hourly_cost": 36.0});
    offer.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    offer
}

pub struct Cloud<'a>(pub &'a Lab);

impl<'a> Cloud<'a> {
    /// It is not added yet.
    pub fn new(lab: &'a Lab, offers: &[Value]) -> Self {
        let script = lab.write("cloud/cloud.py", include_str!("cloud.py"));
        fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
        lab.write("cloud/offers.json", json!({"offers": offers}).to_string());
        lab.write("key", format!("{KEY}\n"));
        lab.write("work/input", "from the upload\n");
        Self(lab)
    }

    /// As the provider `sky`, with a budget of $100 a day for the admin.
    pub async fn added(lab: &'a Lab, offers: &[Value], flags: &str) -> Self {
        let cloud = Self::new(lab, offers);
        cloud.add(&format!("--broker-url {} {flags}", lab.url())).await.succeeded();
        lab.ok("budget set 100 --project admin --per day").await;
        cloud
    }

    pub async fn add(&self, flags: &str) -> Ran {
        self.0
            .cli(&format!("provider add sky --command cloud/cloud.py --key-file key {flags}"))
            .await
    }

    pub fn hold(&self, point: &str) {
        self.0.write(&format!("cloud/hold-{point}"), "");
    }

    /// Gives the process that is held there.
    pub async fn reaches(&self, point: &str) -> i32 {
        let pid = self.0.pid_in(&format!("cloud/at-{point}")).await;
        fs::remove_file(self.0.path(&format!("cloud/at-{point}"))).unwrap();
        pid
    }

    pub fn release(&self, point: &str) {
        fs::remove_file(self.0.path(&format!("cloud/hold-{point}"))).unwrap();
    }

    /// `asked`, `made` or `deleted`.
    pub fn log(&self, name: &str) -> Vec<Value> {
        let lines = self.0.lines(&format!("cloud/{name}"));
        lines.iter().flat_map(|line| serde_json::from_str(line)).collect()
    }

    /// The names of those that exist.
    pub fn machines(&self) -> Vec<String> {
        let all = fs::read_dir(self.0.path("cloud/machines")).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            all.flat_map(|it| fs::read_to_string(it.path().join("name"))).collect();
        names.sort();
        names
    }

    /// Behind the renter's back.
    pub async fn take_away(&self, id: &Value) {
        let mut delete = self.0.program("sh");
        delete.arg("-c").arg(format!(
            "echo '{}' | {} delete",
            json!({"id": id}),
            self.0.path("cloud/cloud.py").display()
        ));
        Ran::of(delete).await.succeeded();
    }
}

impl Lab {
    /// Submits `sh -c SCRIPT` on a card, from the folder `work`, to be rented for at once.
    pub async fn rent(&self, flags: &str, script: &str) -> u64 {
        let usual = "--gpu 1 --rent now --time-limit 10m --upload --cwd work";
        self.submit(&format!("{usual} {flags} -- sh -c {}", shlex::try_quote(script).unwrap()))
            .await
    }

    /// A line of shell that returns, in any folder, once the lab has this file.
    pub fn until_there_is(&self, file: &str) -> String {
        format!("until [ -e {} ]; do sleep 0.05; done", self.path(file).display())
    }

    /// All of them, once their states are these.
    pub async fn rentals(&self, states: &[&str]) -> Vec<Value> {
        let admin = self.admin().await;
        eventually(&format!("the rentals are {states:?}"), async || {
            let all = admin.persist("renter.rental.list", json!({})).await["rentals"].take();
            let all: Vec<Value> = serde_json::from_value(all).unwrap();
            all.iter().map(|it| &it["state"]).eq(states).then_some(all)
        })
        .await
    }
}
