//! Lambda's cloud, by its API v1.

use std::collections::BTreeMap;

use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Created, Fault, Machine, Order, Provider, Status, first_boot,
    http::{Answer, Api},
    read, unusable_ssh_key,
};
use crate::{
    market::{Listing, RawOffer},
    platform::{Platform, Processor},
};

/// A family of images with NVIDIA's driver and Docker. Lambda's own default changes without notice.
const IMAGE: &str = "lambda-stack-24-04";

pub struct Lambda(pub Api);

#[derive(Deserialize)]
struct Stocked {
    instance_type: InstanceType,
    regions_with_capacity_available: Vec<Named>,
}

#[derive(Deserialize)]
struct InstanceType {
    name: String,
    /// `H100 (80 GB SXM5)`
    gpu_description: String,
    price_cents_per_hour: f64,
    specs: Specs,
}

#[derive(Deserialize)]
struct Specs {
    vcpus: f64,
    memory_gib: f64,
    storage_gib: f64,
    gpus: u32,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Instance {
    id: String,
    name: Option<String>,
    status: String,
}

#[derive(Deserialize)]
struct Launched {
    instance_ids: (String,),
}

impl Lambda {
    async fn send(&self, path: &[&str], body: Option<Value>) -> Result<Answer, Fault> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        self.0.send(method, self.0.url(path), body.as_ref()).await
    }

    fn data<T: DeserializeOwned>(&self, answer: Answer) -> Result<T, Fault> {
        let said = || answer.said(&["/error/message"]);
        match answer.body["error"]["code"].as_str() {
            Some("instance-operations/launch/insufficient-capacity") => {
                Err(Fault::declined(format!("{} has no capacity: {}", self.0.account.name, said())))
            }
            None if answer.status.is_success() => read(&self.0.account, &answer.body["data"]),
            _ => Err(self.0.refusal(answer.status, &said())),
        }
    }

    fn image(&self) -> &str {
        self.0.account.settings.image.as_deref().unwrap_or(IMAGE)
    }

    /// A launch must name exactly one.
    async fn ssh_key(&self) -> Result<String, Fault> {
        if let Some(name) = &self.0.account.settings.ssh_key {
            return Ok(name.clone());
        }
        let keys: Vec<Named> = self.data(self.send(&["ssh-keys"], None).await?)?;
        if let Some(first) = keys.into_iter().next() {
            return Ok(first.name);
        }
        let new = json!({"name": "accelbus", "public_key": unusable_ssh_key()});
        Ok(self.data::<Named>(self.send(&["ssh-keys"], Some(new)).await?)?.name)
    }
}

#[async_trait]
impl Provider for Lambda {
    async fn offers(&self) -> Result<Vec<Listing>, Fault> {
        let types: BTreeMap<String, Stocked> =
            self.data(self.send(&["instance-types"], None).await?)?;
        let (mut listings, now) = (Vec::new(), accelbus_bus::now());
        for Stocked { instance_type: it, regions_with_capacity_available } in types.values() {
            let has_grace_cores =
                ["gh200", "gb200", "gb300"].iter().any(|chip| it.name.contains(chip));
            let processor = if has_grace_cores { Processor::Aarch64 } else { Processor::X86_64 };
            for region in regions_with_capacity_available {
                let raw = RawOffer {
                    instance_type: &it.name,
                    region: &region.name,
                    gpu_model: Some(&it.gpu_description),
                    gpu_count: it.specs.gpus,
                    gpu_memory_gb: None,
                    cpu: it.specs.vcpus,
                    memory_gb: it.specs.memory_gib,
                    spot: false,
                    hourly_cost: it.price_cents_per_hour / 100.0,
                };
                if let Ok(mut listing) = Listing::new(&self.0.account, raw, Value::Null, now) {
                    listing.disk_gb = Some(it.specs.storage_gib);
                    listing.platform = Platform::of_image(processor, self.image());
                    listings.push(listing);
                }
            }
        }
        Ok(listings)
    }

    async fn create(&self, order: &Order) -> Result<Created, Fault> {
        let launch = json!({
            "name": order.name,
            "region_name": order.offer.region,
            "instance_type_name": order.offer.instance_type,
            "ssh_key_names": [self.ssh_key().await.map_err(Fault::before_creating)?],
            "image": {"family": self.image()},
            // JSON is YAML too.
            "user_data": format!("#cloud-config\n{}\n", json!({"runcmd": first_boot(&order.bootstrap, None)})),
        });
        let answer = self.send(&["instance-operations", "launch"], Some(launch)).await?;
        let Launched { instance_ids: (id,) } = self.data(answer)?;
        Ok(Created { id, hourly_cost: None })
    }

    async fn list(&self) -> Result<Vec<Machine>, Fault> {
        let instances: Vec<Instance> = self.data(self.send(&["instances"], None).await?)?;
        let machine = |Instance { id, name, status }| {
            let is_gone = ["terminated", "preempted"].contains(&status.as_str());
            Machine {
                id,
                name: name.unwrap_or_default(),
                status: if is_gone { Status::Gone } else { Status::Up },
            }
        };
        Ok(instances.into_iter().map(machine).collect())
    }

    async fn delete(&self, id: &str) -> Result<(), Fault> {
        let request = json!({"instance_ids": [id]});
        match self.send(&["instance-operations", "terminate"], Some(request)).await? {
            Answer { status: StatusCode::NOT_FOUND, .. } => Ok(()),
            answer => self.data::<Value>(answer).map(drop),
        }
    }
}
