//! TensorDock, by its API v2. The request sizes the machine, and a failure can come as HTTP 200.

use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Created, Fault, Machine, Order, Provider, Status, first_boot,
    http::{Answer, Api},
    read, unusable_ssh_key,
};
use crate::{
    market::{Growth, LEAST_DISK_GB, Listing, RawOffer},
    platform::{Platform, Processor},
};

const IMAGE: &str = "ubuntu2404";
/// Blackwell cards work only with the open kernel modules, and cards before Turing only with the closed ones.
const OPEN_DRIVER: &str = "nvidia-driver-570-server-open";
const CLOSED_DRIVER: &str = "nvidia-driver-570-server";
const GENERATIONS_BEFORE_TURING: [&str; 3] = ["Maxwell", "Pascal", "Volta"];
/// It refuses an Ubuntu machine that cannot be reached by SSH.
const OUTSIDE_SSH_PORT: u16 = 20022;
/// For each card, unless the job names more.
const CORES: f64 = 4.0;
const MEMORY_GB: f64 = 16.0;

pub struct TensorDock(pub Api);

#[derive(Deserialize)]
struct Location {
    id: String,
    city: Option<String>,
    country: Option<String>,
    gpus: Vec<Gpu>,
}

#[derive(Deserialize)]
struct Gpu {
    /// `geforcertx4090-pcie-24gb`
    #[serde(rename = "v0Name")]
    name: String,
    max_count: u32,
    price_per_hr: f64,
    resources: Most,
    pricing: Rates,
    #[serde(default)]
    network_features: Network,
}

#[derive(Default, Deserialize)]
struct Network {
    port_forwarding_available: Option<bool>,
}

#[derive(Deserialize)]
struct Most {
    max_vcpus: f64,
    max_ram_gb: f64,
    max_storage_gb: f64,
}

#[derive(Deserialize)]
struct Rates {
    per_vcpu_hr: f64,
    per_gb_ram_hr: f64,
    per_gb_storage_hr: f64,
}

impl TensorDock {
    async fn send(
        &self,
        method: Method,
        path: &[&str],
        body: Option<&Value>,
    ) -> Result<Answer, Fault> {
        let mut answer = self.0.send(method, self.0.url(path), body).await?;
        if answer.status.is_success() && has_failed(&answer.body) {
            let named = [&answer.body["status"], &answer.body["errors"][0]["status"]];
            let code =
                named.iter().find_map(|it| it.as_u64().or_else(|| it.as_str()?.parse().ok()));
            let code = code.and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
            answer.status =
                code.filter(|code| !code.is_success()).unwrap_or(StatusCode::BAD_REQUEST);
        }
        Ok(answer)
    }

    fn image(&self) -> &str {
        self.0.account.settings.image.as_deref().unwrap_or(IMAGE)
    }

    /// What is under `data`, or else all of it.
    fn data(&self, mut answer: Answer) -> Result<Value, Fault> {
        if answer.status.is_success() {
            return Ok(answer.body.get_mut("data").map(Value::take).unwrap_or(answer.body));
        }
        let said = answer.said(&[
            "/error",
            "/error/message",
            "/errors/0/detail",
            "/errors/0/title",
            "/message",
        ]);
        let is_broke = ["balance", "funds"].iter().any(|word| said.to_lowercase().contains(word));
        let status = if is_broke && answer.status.is_client_error() {
            StatusCode::PAYMENT_REQUIRED
        } else {
            answer.status
        };
        Err(self.0.refusal(status, &said))
    }

    fn listing(&self, location: &Location, gpu: &Gpu, count: u32) -> Option<Listing> {
        let (Gpu { resources: most, pricing: rates, .. }, cards) = (gpu, f64::from(count));
        let cpu = (CORES * cards).min(most.max_vcpus).floor();
        let memory_gb = (MEMORY_GB * cards).min(most.max_ram_gb).floor();
        let place: Vec<_> =
            [&location.city, &location.country].into_iter().flatten().cloned().collect();
        let model = gpu.name.trim_start_matches("geforce").replace("ada", "-ada");
        let raw = RawOffer {
            instance_type: &format!("{count}x {}", gpu.name),
            region: &if place.is_empty() { location.id.clone() } else { place.join(", ") },
            gpu_model: Some(&model),
            gpu_count: count,
            gpu_memory_gb: None,
            cpu,
            memory_gb,
            spot: false,
            hourly_cost: gpu.price_per_hr * cards
                + cpu * rates.per_vcpu_hr
                + memory_gb * rates.per_gb_ram_hr
                + LEAST_DISK_GB * rates.per_gb_storage_hr,
        };
        let handle = json!({"location": location.id, "gpu": gpu.name,
            "needs_own_address": gpu.network_features.port_forwarding_available == Some(false)});
        let mut listing = Listing::new(&self.0.account, raw, handle, accelbus_bus::now()).ok()?;
        listing.disk_gb = Some(most.max_storage_gb);
        listing.platform = Platform::of_image(Processor::X86_64, self.image());
        // The usual image has no container engine.
        listing.runs_containers = self.0.account.settings.image.is_some();
        listing.growth = Some(Growth {
            most_cpu: most.max_vcpus.floor(),
            most_memory_gb: most.max_ram_gb.floor(),
            per_core: rates.per_vcpu_hr,
            per_gb_of_memory: rates.per_gb_ram_hr,
            per_gb_of_disk: rates.per_gb_storage_hr,
        });
        Some(listing).filter(|_| most.max_storage_gb >= LEAST_DISK_GB)
    }

    fn machine(&self, instance: &Value) -> Result<Machine, Fault> {
        let text = |name| {
            instance["attributes"][name].as_str().or(instance[name].as_str()).unwrap_or_default()
        };
        let status = match text("status").to_lowercase().as_str() {
            "deleted" | "terminated" => Status::Gone,
            // The second means that its host has taken the cards back.
            "stopped" | "stoppeddisassociated" | "error" => Status::Stopped,
            _ => Status::Up,
        };
        Ok(Machine {
            id: read(&self.0.account, &instance["id"])?,
            name: text("name").into(),
            status,
        })
    }
}

fn has_failed(body: &Value) -> bool {
    !matches!(&body["error"], Value::Null | Value::Bool(false)) || !body["errors"][0].is_null()
}

#[async_trait]
impl Provider for TensorDock {
    async fn offers(&self) -> Result<Vec<Listing>, Fault> {
        let data = self.data(self.send(Method::GET, &["locations"], None).await?)?;
        let locations: Vec<Location> = read(&self.0.account, &data["locations"])?;
        let mut listings = Vec::new();
        for location in &locations {
            for gpu in &location.gpus {
                let counts = 1..=gpu.max_count.min(16);
                listings.extend(counts.filter_map(|count| self.listing(location, gpu, count)));
            }
        }
        Ok(listings)
    }

    async fn create(
        &self,
        Order { name, offer, shape, bootstrap }: &Order,
    ) -> Result<Created, Fault> {
        let settings = &self.0.account.settings;
        let is_old =
            GENERATIONS_BEFORE_TURING.iter().any(|it| offer.gpu_generation.as_deref() == Some(it));
        let driver = if is_old { CLOSED_DRIVER } else { OPEN_DRIVER };
        let mut attributes = json!({
            "name": name,
            "type": "virtualmachine",
            "image": self.image(),
            "location_id": shape.handle["location"],
            "ssh_key": settings.ssh_key.clone().unwrap_or_else(unusable_ssh_key),
            "cloud_init": {"runcmd": first_boot(bootstrap, Some(driver))},
            "resources": {
                "vcpu_count": offer.cpu as u64,
                "ram_gb": offer.memory_gb as u64,
                "storage_gb": shape.disk_gb.unwrap_or(LEAST_DISK_GB) as u64,
                "gpus": {shape.handle["gpu"].as_str().unwrap_or_default(): {"count": offer.gpu_count}},
            },
        });
        match shape.handle["needs_own_address"] == true {
            true => attributes["useDedicatedIp"] = true.into(),
            false => {
                attributes["port_forwards"] =
                    json!([{"internal_port": 22, "external_port": OUTSIDE_SSH_PORT}])
            }
        }
        let request = json!({"data": {"type": "virtualmachine", "attributes": attributes}});
        let instance = self.data(self.send(Method::POST, &["instances"], Some(&request)).await?)?;
        let rate =
            instance["attributes"]["rateHourly"].as_f64().or(instance["rateHourly"].as_f64());
        let hourly_cost = rate.filter(|rate| *rate > 0.0).and_then(|rate| rate.try_into().ok());
        Ok(Created { id: self.machine(&instance)?.id, hourly_cost })
    }

    async fn list(&self) -> Result<Vec<Machine>, Fault> {
        let data = self.data(self.send(Method::GET, &["instances"], None).await?)?;
        let unreadable =
            || Fault::unsure(format!("{} gave no list of instances", self.0.account.name));
        let instances = data["instances"].as_array().or(data.as_array()).ok_or_else(unreadable)?;
        instances.iter().map(|instance| self.machine(instance)).collect()
    }

    async fn delete(&self, id: &str) -> Result<(), Fault> {
        match self.send(Method::DELETE, &["instances", id], None).await? {
            Answer { status: StatusCode::NOT_FOUND, .. } => Ok(()),
            answer => self.data(answer).map(drop),
        }
    }
}
