//! RunPod's secure cloud, by its API v2.
//!
//! A pod is a container, so it cannot run a job's image. The catalog says nothing of its cores and RAM,
//! so its offers promise none.

use accelbus_protocol::money::MicroDollars;
use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Created, Fault, Machine, Order, Provider, Status,
    http::{Answer, Api},
    read,
};
use crate::market::{Growth, Listing, RawOffer};

const IMAGE: &str = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404";
/// Stock is asked for by the number of cards.
const COUNTS: [u32; 4] = [1, 2, 4, 8];

pub struct RunPod(pub Api);

#[derive(Deserialize)]
struct Catalog {
    gpus: Vec<Gpu>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Gpu {
    /// As its driver names it.
    id: String,
    memory: u32,
    secure: bool,
    price: ByCloud,
    max_count: ByCloud,
    #[serde(default)]
    data_centers: Vec<DataCenter>,
}

#[derive(Deserialize)]
struct ByCloud {
    secure: f64,
}

#[derive(Deserialize)]
struct DataCenter {
    id: String,
    availability: String,
}

#[derive(Deserialize)]
struct Pods {
    pods: Vec<Pod>,
}

#[derive(Deserialize)]
struct Pod {
    id: String,
    name: String,
    status: String,
    cost: Option<f64>,
}

impl RunPod {
    fn data<T: DeserializeOwned>(&self, answer: Answer) -> Result<T, Fault> {
        match answer.status.is_success() {
            true => read(&self.0.account, &answer.body),
            false => Err(self.0.refusal(answer.status, &answer.said(&["/errors/0", "/detail"]))),
        }
    }

    fn listings(&self, gpu: &Gpu, count: u32) -> impl Iterator<Item = Listing> {
        let is_sold = gpu.secure && f64::from(count) <= gpu.max_count.secure;
        let stocked =
            gpu.data_centers.iter().filter(move |it| is_sold && it.availability != "NONE");
        stocked.filter_map(move |center| {
            let raw = RawOffer {
                instance_type: &format!("{count}x {}", gpu.id),
                region: &center.id,
                gpu_model: Some(&gpu.id),
                gpu_count: count,
                gpu_memory_gb: Some(gpu.memory),
                cpu: 0.0,
                memory_gb: 0.0,
                spot: false,
                hourly_cost: gpu.price.secure * f64::from(count),
            };
            let mut listing =
                Listing::new(&self.0.account, raw, json!(gpu.id), accelbus_bus::now()).ok()?;
            listing.runs_containers = false;
            // Only its disk grows, for which the catalog has no price.
            listing.growth = Some(Growth::default());
            Some(listing)
        })
    }
}

#[async_trait]
impl Provider for RunPod {
    async fn offers(&self) -> Result<Vec<Listing>, Fault> {
        let mut listings = Vec::new();
        for count in COUNTS {
            let mut url = self.0.url(&["catalog", "gpus"]);
            url.set_query(Some(&format!(
                "include=AVAILABILITY&product=POD&cloud=SECURE&count={count}"
            )));
            let Catalog { gpus } = self.data(self.0.send(Method::GET, url, None).await?)?;
            listings.extend(gpus.iter().flat_map(|gpu| self.listings(gpu, count)));
        }
        Ok(listings)
    }

    async fn create(
        &self,
        Order { name, offer, shape, bootstrap }: &Order,
    ) -> Result<Created, Fault> {
        let pod = json!({
            "name": name,
            "cloud": "SECURE",
            "dataCenterIds": [offer.region],
            "gpu": {"id": shape.handle, "count": offer.gpu_count},
            "disk": shape.disk_gb.unwrap_or_default() as u64,
            "image": self.0.account.settings.image.as_deref().unwrap_or(IMAGE),
            "env": {"ACCELBUS_BOOTSTRAP": BASE64_STANDARD.encode(bootstrap)},
            "args": "sh -c 'echo $ACCELBUS_BOOTSTRAP | base64 -d > /root/accelbus-bootstrap && exec sh /root/accelbus-bootstrap'",
        });
        let answer = self.0.send(Method::POST, self.0.url(&["pods"]), Some(&pod)).await?;
        // Here it means that the account may not use this one pool.
        if answer.status == StatusCode::FORBIDDEN {
            let message =
                format!("{} declined (403): {}", self.0.account.name, answer.said(&["/detail"]));
            return Err(Fault::declined(message));
        }
        let Pod { id, cost, .. } = self.data(answer)?;
        let cost = cost.and_then(|cost| MicroDollars::try_from(cost).ok());
        Ok(Created { id, hourly_cost: cost.filter(|cost| cost.0 > 0) })
    }

    async fn list(&self) -> Result<Vec<Machine>, Fault> {
        let Pods { pods } =
            self.data(self.0.send(Method::GET, self.0.url(&["pods"]), None).await?)?;
        let machine = |Pod { id, name, status, .. }| {
            let status = match status.as_str() {
                "TERMINATED" => Status::Gone,
                "EXITED" | "ERROR" => Status::Stopped,
                _ => Status::Up,
            };
            Machine { id, name, status }
        };
        Ok(pods.into_iter().map(machine).collect())
    }

    async fn delete(&self, id: &str) -> Result<(), Fault> {
        match self.0.send(Method::DELETE, self.0.url(&["pods", id]), None).await? {
            Answer { status: StatusCode::NOT_FOUND, .. } => Ok(()),
            answer => self.data::<Value>(answer).map(drop),
        }
    }
}
