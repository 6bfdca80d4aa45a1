//! A deployment in which Ann has one of everything, and each kind of caller is connected.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{actor::Actor, table::Who};
use crate::{
    lab::{Client, Lab, Visitor, answer, free_port, http, until},
    renting::cloud::{Cloud, offer},
};

const CATALOG: &str = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Region
large,H100,2,32,256,9000,north
";

pub struct Scene {
    _lab: Lab,
    pub admin: Client,
    /// By column, like `cookies`.
    pub actors: Vec<Actor>,
    pub cookies: Vec<String>,
    pub site: String,
    pub metrics: String,
    /// What stands for each `$name` in a row.
    values: Vec<(&'static str, Value)>,
}

impl Scene {
    pub async fn set() -> Self {
        let metrics = format!("127.0.0.1:{}", free_port());
        let lab = Lab::with(&format!("--simulate-gpus T4 --metrics-listen {metrics}")).await;
        let (admin, ann) = (lab.admin().await, lab.member("vision", "ann").await);
        let mut values = anns_records(&lab, &admin, &ann).await;

        let add = async |kind: &str, who: Value| {
            let added = admin.call(&format!("inventory.{kind}.add"), who).await;
            added["creds"].as_str().map(String::from)
        };
        let user =
            async |project, name| add("user", json!({"project": project, "name": name})).await;
        let callers = [
            (None, "_INBOX"),
            (user("vision", "ann").await, "_INBOX.vision.ann"),
            (user("speech", "bob").await, "_INBOX.speech.bob"),
            (add("host", json!({"name": "gpu-1"})).await, "_INBOX._host.gpu-1"),
            (add("host", json!({"name": "gpu-2"})).await, "_INBOX._host.gpu-2"),
            (user("vision", "eve").await, "_INBOX.vision.eve"),
            (fs::read_to_string(lab.path("state/admin.creds")).ok(), "_INBOX.admin.admin"),
        ];
        let Visitor { site, cookie, .. } = lab.visitor("").await;
        let mut cookies = Vec::new();
        for (who, (creds, _)) in Who::ALL.into_iter().zip(&callers) {
            cookies.push(match (who, creds) {
                (_, None) => String::new(),
                // An agent can get no link, so it shows what it has: its JWT.
                (Who::Agent | Who::OtherAgent, Some(creds)) => {
                    format!(
                        "{}={}",
                        cookie.split('=').next().unwrap(),
                        creds.lines().nth(1).unwrap()
                    )
                }
                (_, Some(creds)) => {
                    lab.write("visitor.creds", creds);
                    let visitor =
                        lab.visitor(&format!("--creds visitor.creds --server {}", lab.url())).await;
                    visitor.cookie.split(';').next().unwrap().into()
                }
            });
        }
        admin.call("inventory.user.revoke", json!({"project": "vision", "name": "eve"})).await;
        until("the dashboard has heard of it", async || {
            answer(http().get(&site).header("cookie", &cookies[Who::Revoked as usize])).await.0
                == 401
        })
        .await;

        let mut actors = Vec::new();
        for (creds, inbox) in &callers {
            actors.push(Actor::connect(&lab.url(), creds.as_deref(), inbox).await);
        }
        let claim = r#"{"lineage": "a", "boot": "b", "description": "c"}"#;
        let claiming = actors[Who::OtherAgent as usize].ask(
            "accelbus.v1.agent.gpu-2.tracker.claim",
            "_INBOX._host.gpu-2",
            claim,
        );
        let grant: Value = serde_json::from_str(&claiming.await.1).unwrap();
        values.push(("$token", grant["token"].clone()));
        Self {
            _lab: lab,
            admin,
            actors,
            cookies,
            site,
            metrics: format!("http://{metrics}"),
            values,
        }
    }

    pub fn fill(&self, text: &str) -> String {
        self.values
            .iter()
            .fold(text.into(), |text, (name, value)| text.replace(name, &value.to_string()))
    }

    /// All of Ann's that an outsider must not be able to change.
    pub async fn anns_state(&self) -> Vec<Value> {
        let mut state = Vec::new();
        for (operation, body, field) in [
            ("tracker.list", r#"{"project": "vision"}"#, "/jobs"),
            ("tracker.array.get", r#"{"id": $array}"#, ""),
            ("tracker.property.list", r#"{"id": $running}"#, ""),
            ("inventory.accelerator.get", r#"{"uuid": $card}"#, ""),
            ("inventory.project.get", r#"{"name": "vision"}"#, ""),
            ("inventory.booking.list", "{}", ""),
            ("renter.rental.list", "{}", "/rentals/0/state"),
        ] {
            let reply = self.admin.ask(operation, self.fill(body)).await.unwrap();
            state.push(reply.pointer(field).unwrap().clone());
        }
        state
    }
}

async fn anns_records(lab: &Lab, admin: &Client, ann: &Client) -> Vec<(&'static str, Value)> {
    // Its machine never boots.
    Cloud::added(lab, &[offer("one", json!({}))], "").await.hold("boot");
    admin
        .call("renter.budget.set", json!({"project": "vision", "amount": 100, "per": "day"}))
        .await;

    let script = "echo secret | tee $ACCELBUS_OUTPUT/result; exec sleep 1000";
    let running =
        format!("--creds ann.creds --name secret --gpu 1 --upload --cwd work -- sh -c '{script}'");
    let running = lab.submit(&running).await;
    let job = ann.wait(running, "running").await;
    ann.call("tracker.logs", json!({"id": running})).await;
    ann.call("tracker.property.set", json!({"id": running, "name": "word", "value": "secret"}))
        .await;
    let behind = |array: Value| json!({"command": ["true"], "name": "secret", "after": [running], "array": array});
    let (queued, array) =
        (ann.submit(behind(Value::Null)).await, ann.submit(behind(json!("1-2"))).await);
    let (spare, sweep) =
        (ann.submit(behind(Value::Null)).await, ann.submit(behind(json!("1-2"))).await);
    let renting = json!({"command": ["true"], "resources": {"gpu": "H100"}, "upload": job["upload"],
        "rent_after_ms": 0, "time_limit_ms": 600_000});
    ann.submit(renting).await;
    let rental = lab.rentals(&["booting"]).await[0]["name"].take();

    let card = json!({"name": "secret", "project": "vision", "device_type": "FPGA", "acc_type": "Crypto",
        "acc_capability": "AES", "vendor_id": "XILINX", "product_id": "U250", "remotable": 0});
    let card = admin.call("inventory.accelerator.create", card).await["uuid"].take();
    let booking = json!({"name": "secret", "project": "vision", "resources": {"gpu": 1},
        "starts_at": "2900-01-01T00:00:00Z", "ends_at": "2901-01-01T00:00:00Z"});
    admin.call("inventory.booking.create", booking).await;
    // Nothing can listen on port 0.
    let webhook = json!({"name": "secret", "project": "vision", "url": "http://127.0.0.1:0"});
    admin.call("web.webhook.create", webhook).await;
    admin.call("tracker.subscription.create", json!({"name": "secret", "project": "vision"})).await;
    admin.call("inventory.profile.create", json!({"name": "usual", "resources": {}})).await;
    let catalog = json!(BASE64_STANDARD.encode(CATALOG));
    admin.call("mapper.catalog.import", json!({"provider": "ours", "data": catalog})).await;
    vec![
        ("$running", json!(running)),
        ("$queued", json!(queued)),
        ("$array", json!(array)),
        ("$spare", json!(spare)),
        ("$doomed", json!(ann.submit(behind(Value::Null)).await)),
        ("$catalog", catalog),
        ("$sweep", json!(sweep)),
        ("$upload", job["upload"].clone()),
        ("$rental", rental),
        ("$card", card),
        ("$cloud", json!(lab.path("cloud/cloud.py"))),
        ("$broker", json!(lab.url())),
    ]
}
