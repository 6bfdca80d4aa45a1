//! Finds what a machine has.

mod nvidia;
mod offer;
mod simulated;
mod smi;

use std::{io, path::PathBuf, sync::Arc};

use accelbus_protocol::{HostName, hardware::Device};
pub use offer::Offer;
pub use simulated::Simulation;

#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("cannot read {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("{0} is not the output of `nvidia-smi -q -x`: {1}")]
    Content(PathBuf, String),
    #[error("nvidia-smi failed: {0}")]
    Probe(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// The cards that can be given to jobs, in PCI order.
    pub devices: Arc<[Device]>,
    /// The `device_uuid` of each card on which a process computes.
    pub in_use: Vec<String>,
    /// Why a card was left out.
    pub notes: Vec<String>,
}

pub struct Discovery(Source);

enum Source {
    Smi(smi::Smi),
    File(PathBuf),
    Simulated(Found),
}

impl Discovery {
    /// Asks `nvidia-smi`. A machine without it has no cards.
    pub fn of_this_machine() -> Self {
        Self(Source::Smi(smi::Smi::default()))
    }

    /// Reads saved output of `nvidia-smi -q -x`.
    pub fn from_file(path: PathBuf) -> Self {
        Self(Source::File(path))
    }

    pub fn simulated(simulation: &Simulation, host: &HostName) -> Self {
        Self(Source::Simulated(Found {
            devices: simulation.devices(host).into(),
            ..Found::default()
        }))
    }

    /// An error is not "no GPUs": what was known before still stands.
    pub async fn search(&mut self) -> Result<Found, DiscoveryError> {
        let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        let parse = |xml: &[u8]| nvidia::parse(&String::from_utf8_lossy(xml), visible.as_deref());
        match &mut self.0 {
            Source::Simulated(found) => Ok(found.clone()),
            Source::Smi(smi) => match smi.query().await.map_err(DiscoveryError::Probe)? {
                Some(xml) => parse(&xml).map_err(DiscoveryError::Probe),
                None => Ok(Found::default()),
            },
            Source::File(path) => {
                let xml = tokio::fs::read(&path)
                    .await
                    .map_err(|error| DiscoveryError::File(path.clone(), error))?;
                let found =
                    parse(&xml).map_err(|cause| DiscoveryError::Content(path.clone(), cause))?;
                // The processes in a saved file ended long ago.
                Ok(Found { in_use: Vec::new(), ..found })
            }
        }
    }
}
