//! RunPod's secure cloud, by its API v2.
//!
//! A pod is a container, so it cannot run a job's image. The catalog says nothing of its cores and RAM,
//! so its offers promise none.

use accelbus_protocol::{
    gpu::{Model, Vendor},
    money::MicroDollars,
};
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
use crate::{
    market::{Growth, Listing, RawOffer},
    platform::{Platform, Processor},
};

const CUDA_IMAGE: &str = "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404";
const ROCM_IMAGE: &str = "rocm/pytorch:rocm6.4.1_ubuntu24.04_py3.12_pytorch_release_2.7.0";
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
    manufacturer: String,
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

    /// The image for this vendor's cards. An admin's own is for AMD's if its name says so, and else for NVIDIA's.
    fn image(&self, vendor: Vendor) -> Option<&str> {
        let is_amd = vendor == Vendor::Amd;
        match self.0.account.settings.image.as_deref() {
            Some(own) => (own.to_lowercase().contains("rocm") == is_amd).then_some(own),
            None => Some(if is_amd { ROCM_IMAGE } else { CUDA_IMAGE }),
        }
    }

    /// The cards of this vendor, with their stock on the hosts that can run `image`.
    async fn catalog(&self, vendor: Vendor, image: &str, count: u32) -> Result<Vec<Gpu>, Fault> {
        let cuda = cuda_version_of(image).map(|version| format!("&minCudaVersion={version}"));
        let cuda = cuda.unwrap_or_default();
        let mut url = self.0.url(&["catalog", "gpus"]);
        url.set_query(Some(&format!(
            "include=AVAILABILITY&product=POD&cloud=SECURE{cuda}&count={count}"
        )));
        let Catalog { mut gpus } = self.data(self.0.send(Method::GET, url, None).await?)?;
        gpus.retain(|gpu| (gpu.manufacturer == "AMD") == (vendor == Vendor::Amd));
        Ok(gpus)
    }

    fn listings(&self, gpu: &Gpu, image: &str, count: u32) -> impl Iterator<Item = Listing> {
        let model = Some(Model::as_reported(&gpu.id)).filter(Model::is_known);
        let model = model.map_or(gpu.id.clone(), |model| model.to_string());
        let is_sold = gpu.secure && f64::from(count) <= gpu.max_count.secure;
        let stocked =
            gpu.data_centers.iter().filter(move |it| is_sold && it.availability != "NONE");
        stocked.filter_map(move |center| {
            let raw = RawOffer {
                instance_type: &format!("{count}x {}", gpu.id),
                region: &center.id,
                gpu_model: Some(&model),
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
            listing.platform = Platform::of_image(Processor::X86_64, image);
            // Only its disk grows, for which the catalog has no price.
            listing.growth = Some(Growth::default());
            Some(listing)
        })
    }
}

/// The version of CUDA that an image's name gives, as `cu1281` or `cuda:12.8.1`. Such an image does not start
/// on a host whose driver is older.
fn cuda_version_of(image: &str) -> Option<String> {
    image.split("cu").skip(1).find_map(|rest| {
        let rest = rest.trim_start_matches("da").trim_start_matches([':', '-']);
        let digits = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.replace('.', "");
        Some(format!("{}.{}", digits.get(..2)?, digits.get(2..3)?))
    })
}

#[async_trait]
impl Provider for RunPod {
    async fn offers(&self) -> Result<Vec<Listing>, Fault> {
        let mut listings = Vec::new();
        for vendor in [Vendor::Nvidia, Vendor::Amd] {
            let Some(image) = self.image(vendor) else { continue };
            for count in COUNTS {
                let gpus = self.catalog(vendor, image, count).await?;
                listings.extend(gpus.iter().flat_map(|gpu| self.listings(gpu, image, count)));
                if gpus.is_empty() {
                    break;
                }
            }
        }
        Ok(listings)
    }

    async fn create(
        &self,
        Order { name, offer, shape, bootstrap }: &Order,
    ) -> Result<Created, Fault> {
        let image = self.image(offer.gpu_vendor.unwrap_or(Vendor::Nvidia));
        let image =
            image.ok_or_else(|| Fault::declined("the provider's image is for other cards"))?;
        let mut pod = json!({
            "name": name,
            "cloud": "SECURE",
            "dataCenterIds": [offer.region],
            "gpu": {"id": shape.handle, "count": offer.gpu_count},
            "disk": shape.disk_gb.unwrap_or_default() as u64,
            "image": image,
            "env": {"ACCELBUS_BOOTSTRAP": BASE64_STANDARD.encode(bootstrap)},
            "args": "sh -c 'echo $ACCELBUS_BOOTSTRAP | base64 -d > /root/accelbus-bootstrap && exec sh /root/accelbus-bootstrap'",
        });
        if let Some(version) = cuda_version_of(image) {
            pod["gpu"]["minCudaVersion"] = version.into();
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_name_tells_its_version_of_cuda() {
        let images = [
            CUDA_IMAGE,
            "nvidia/cuda:12.4.1-devel",
            "pytorch/pytorch:2.5.1-cuda11.8-cudnn9",
            ROCM_IMAGE,
        ];

        assert_eq!(
            images.map(|it| cuda_version_of(it).unwrap_or_default()),
            ["12.8", "12.4", "11.8", ""]
        );
    }
}
