//! The flags that say what a job, or a profile, asks for.

use accelbus_protocol::{
    HostName, amount::Mebibytes, gpu::Model, labels::Labels, resources::Resources, wanted::Wanted,
};

use crate::{
    exit::{Exit, usage},
    typed,
};

#[derive(clap::Args)]
pub struct ResourceFlags {
    /// The cards: 2, 0.25, A100, H100:4, 24GB, 24GB..48GB, sm80, A100,H100:80GB:2
    #[arg(long, value_name = "SPEC", allow_negative_numbers = true)]
    gpu: Option<String>,
    /// Part of one card, in memory, such as 10G; it is booked and watched, not fenced
    #[arg(long, value_name = "SIZE", value_parser = typed::size, allow_hyphen_values = true)]
    gpu_slice: Option<Mebibytes>,
    /// An accelerator of any kind, such as FPGA:AES or QAT:2; may be repeated
    #[arg(long, value_name = "TYPE[:CAPABILITY][:COUNT]")]
    accelerator: Vec<Wanted>,
    /// Cores to reserve [default: 1 for a job without cards]
    #[arg(long, value_name = "N", value_parser = typed::amount, allow_negative_numbers = true)]
    cpus: Option<f64>,
    /// RAM to reserve, such as 16G
    #[arg(long, value_name = "SIZE", value_parser = typed::size, allow_hyphen_values = true)]
    memory: Option<Mebibytes>,
    /// The only hosts on which it may run
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    host: Vec<HostName>,
    /// Labels that its host, or each of its cards, must have
    #[arg(long, value_name = "NAME[=VALUE]", value_delimiter = ',')]
    label: Vec<String>,
    /// GPU models to try first, best first
    #[arg(long, value_name = "MODELS", value_delimiter = ',')]
    prefer: Vec<Model>,
}

impl ResourceFlags {
    pub fn into_resources(self) -> Result<Resources, Exit> {
        let labels = Labels::from_pairs(self.label.iter().map(String::as_str));
        Ok(Resources {
            gpu: self.gpu,
            gpu_slice_gb: self.gpu_slice.map(Mebibytes::as_gb),
            accelerators: self.accelerator,
            cpu: self.cpus,
            memory_gb: self.memory.map(Mebibytes::as_gb),
            hosts: self.host,
            labels: labels.map_err(|error| usage(format!("--label: {error}")))?,
            prefer: self.prefer,
            ..Default::default()
        })
    }
}
