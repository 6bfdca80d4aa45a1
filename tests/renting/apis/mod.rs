//! The three adapters, each against a server on this machine that plays its provider's failures.

pub mod dialects;
pub mod server;

use std::time::Duration;

use dialects::{Dialect, LAMBDA, RUNPOD, TENSORDOCK};
use serde_json::{Value, json};
use server::{Fate, Machine, RETRY_AFTER_SECONDS, Server};

use super::cloud::KEY;
use crate::lab::{Client, Lab, Process, eventually, until};

pub struct Scene {
    pub lab: Lab,
    pub server: Server,
    dialect: &'static Dialect,
    admin: Client,
    upload: Value,
}

impl Scene {
    /// A bad key is refused, no stock is no fault, and then its offers are listed.
    pub async fn set(dialect: &'static Dialect) -> Self {
        let (lab, server, name) = (Lab::with("").await, Server::start(dialect).await, dialect.name);
        let add = format!(
            "provider add {name} --key-file key --url {} --broker-url {} --idle 0",
            server.url,
            lab.url()
        );
        lab.write("key", "wr0ng");
        lab.cli(&add).await.failed(1, "refused the key or the account (401): [key] is no key");
        lab.write("key", format!("\u{feff}{KEY}\r\n"));
        assert_eq!(lab.ok(&add).await, format!("added provider {name}, with 0 offers in stock\n"));
        server.state().has_stock = true;
        lab.ok(&format!("provider add {name} --agent-url {}/agent", server.url)).await;
        lab.ok("budget set 100 --project admin --per day").await;

        let admin = lab.admin().await;
        let found = admin
            .call("mapper.offers", json!({"resources": {"gpu": "H100:80GB", "storage_gb": 200}}))
            .await;
        let offers = found["offers"].as_array().unwrap().iter();
        let prices: Value =
            offers.map(|offer| json!([offer["region"], offer["hourly_cost"]])).collect();
        assert_eq!(
            prices,
            json!(dialect.offers.map(|(region, price)| (region, (price * 1e6).round() / 1e6))),
            "{name}"
        );

        lab.write("work/input", "");
        let upload = admin.wait(lab.submit("--upload --cwd work -- true").await, "completed").await
            ["upload"]
            .take();
        let foreign = Machine {
            id: "theirs".into(),
            name: "notebook".into(),
            bootstrap: None,
            is_taken_back: false,
        };
        server.state().machines.push(foreign);
        Self { lab, server, dialect, admin, upload }
    }

    async fn submit(&self, fates: &[Fate], command: &[&str]) -> u64 {
        self.server.state().fates.extend(fates);
        let job = json!({"command": command, "resources": {"gpu": "H100", "storage_gb": 200},
            "time_limit_ms": 600_000, "rent_after_ms": 0, "upload": self.upload});
        self.admin.submit(job).await
    }

    async fn boot(&self) -> Process {
        let made = async || self.server.state().machines.last_mut()?.bootstrap.take();
        let bootstrap = eventually("a machine is made", made).await;
        assert!(!bootstrap.contains(KEY));
        let mut shell = self.lab.program("sh");
        shell.arg(self.lab.write("bootstrap", bootstrap));
        shell
            .env("ACCELBUS_HOME", self.lab.path("machine"))
            .env("ACCELBUS_SIMULATE_GPUS", "H100:1");
        Process::spawn(shell, &self.lab.path(""))
    }

    fn machines(&self) -> Vec<String> {
        self.server.state().machines.iter().map(|machine| machine.name.clone()).collect()
    }

    /// It waits as it is told, moves on to the next offer, and finds the machine whose reply was lost.
    pub async fn rents_once_through_a_limit_no_capacity_and_a_lost_reply(&self) {
        let id =
            self.submit(&[Fate::TooManyRequests, Fate::NoCapacity, Fate::Lost], &["true"]).await;

        self.boot().await;

        assert_eq!(self.admin.wait(id, "completed").await["outcome"], "succeeded");
        let rentals = self.lab.rentals(&["ended"; 2]).await;
        let ends: Vec<_> = rentals
            .iter()
            .map(|it| json!([it["region"], it["end_cause"], it["machine_id"]]))
            .collect();
        let [(first, _), (second, _)] = self.dialect.offers;
        assert_eq!(ends, [json!([first, "declined", null]), json!([second, "idle", "id1"])]);
        assert!(rentals[0]["message"].as_str().unwrap().ends_with("Sold out"), "{rentals:#?}");
        assert_eq!(self.machines(), ["notebook"]);
        let state = self.server.state();
        let limited = state.exchanges.iter().position(|it| it.status == 429).unwrap();
        let pause = state.exchanges[limited + 1].at - state.exchanges[limited].at;
        assert!(
            (state.made, state.downloads) == (1, 1)
                && pause >= Duration::from_secs(RETRY_AFTER_SECONDS),
            "{pause:?}"
        );
    }

    pub async fn loses_a_machine_that_is_taken_back_and_stops_at_an_empty_balance(&self) {
        let id = self.submit(&[Fate::Made], &["sleep", "1000"]).await;
        self.boot().await;
        self.admin.wait(id, "running").await;

        self.server.state().machines[1].is_taken_back = true;

        assert_eq!(self.admin.wait(id, "completed").await["outcome"], "lost");
        let rental = self.lab.rentals(&["ended"; 3]).await.remove(2);
        assert_eq!(
            json!([rental["end_cause"], rental["hourly_cost"]]),
            json!(["taken_away", self.dialect.paid])
        );
        until("it is deleted", async || self.machines() == ["notebook"]).await;

        let id = self.submit(&[Fate::NoBalance], &["true"]).await;
        self.lab.rentals(&["ended"; 4]).await;
        let why = self.lab.ok(&format!("why {id}")).await;
        assert!(
            why.contains(&format!("nothing is rented from {}", self.dialect.name))
                && why.contains("Add funds"),
            "{why}"
        );
    }
}

#[tokio::test]
async fn each_adapter_rents_once_through_a_limit_no_capacity_and_a_lost_reply() {
    let play = async |dialect| {
        Scene::set(dialect).await.rents_once_through_a_limit_no_capacity_and_a_lost_reply().await
    };
    tokio::join!(play(&LAMBDA), play(&RUNPOD), play(&TENSORDOCK));
}

#[tokio::test]
async fn a_pod_is_offered_under_the_form_factor_that_its_drivers_name_implies() {
    let scene = Scene::set(&RUNPOD).await;

    let offers = scene.lab.json("offers --gpu H100-SXM").await;

    assert!(offers.to_string().contains("H100-80GB-SXM"), "{offers}");
}

#[tokio::test]
async fn nothing_is_offered_whose_processor_or_image_the_agent_cannot_run_on() {
    let Scene { lab, server, .. } = Scene::set(&TENSORDOCK).await;
    let problem = async |flags: &str| {
        lab.ok(&format!("provider add tensordock {flags}")).await;
        lab.json("provider list").await[0]["problem"].to_string()
    };
    let mut for_arm = std::fs::read("/bin/sh").unwrap();
    for_arm[18] = 183;
    server.state().other_agent = Some(for_arm);

    let said = problem("").await;
    assert!(said.contains("the agent is built for Arm, and its machines have x86-64"), "{said}");

    lab.ok("provider remove tensordock").await;
    let flags = format!("--key-file key --url {} --broker-url {}", server.url, lab.url());
    let said = problem(&format!("{flags} --image ubuntu1804")).await;
    assert!(said.contains("no machine of tensordock could join: the agent"), "{said}");
}
