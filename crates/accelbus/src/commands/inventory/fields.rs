//! An accelerator's fields as people type them, in a flag or in a spreadsheet's cell.

use accelbus_input::import::value;
use accelbus_protocol::{
    Error,
    api::inventory::AcceleratorFields,
    decode,
    phrase::{listed, quoted},
};
use serde::Serialize;
use serde_json::{Map, json};

use crate::exit::{Exit, usage};

#[derive(clap::Args, Serialize)]
pub struct FieldFlags {
    /// A name to show in lists
    #[arg(long)]
    name: Option<String>,
    /// GPU, FPGA, ...
    #[arg(long, value_name = "TYPE")]
    device_type: Option<String>,
    /// Its use: Compute, Crypto, ...
    #[arg(long, value_name = "USE")]
    acc_type: Option<String>,
    /// CUDA, AES, ...
    #[arg(long, value_name = "CAPABILITY")]
    acc_capability: Option<String>,
    /// NVIDIA, XILINX, ...
    #[arg(long, value_name = "VENDOR")]
    vendor_id: Option<String>,
    /// The model, such as P100
    #[arg(long, value_name = "MODEL")]
    product_id: Option<String>,
    /// Whether it can serve a job on another host
    #[arg(long, value_name = "0|1", num_args = 0..=1, default_missing_value = "1")]
    remotable: Option<String>,
    /// A few words about it, for lists
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    description: Option<String>,
    /// The host that it is in
    #[arg(long)]
    host: Option<String>,
    /// Its identity on that host, by which discovery adopts the record
    #[arg(long, value_name = "ID")]
    device_uuid: Option<String>,
    /// Such as 0000:3b:00.0
    #[arg(long, value_name = "ADDRESS")]
    pci_address: Option<String>,
    /// The project that owns it, or `shared`
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// The one user of that project whom it serves
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// As --project, by its UUID
    #[arg(long, value_name = "UUID")]
    project_id: Option<String>,
    /// As --user, by their UUID
    #[arg(long, value_name = "UUID")]
    user_id: Option<String>,
    /// All of its labels, such as room=b12,nvlink
    #[arg(long, value_name = "LABELS")]
    labels: Option<String>,
    /// As its driver reports it
    #[arg(long, value_name = "N")]
    memory_mib: Option<String>,
    /// As advertised
    #[arg(long, value_name = "N")]
    gpu_memory_gb: Option<String>,
    /// CUDA's, such as 8.6
    #[arg(long, value_name = "VERSION")]
    compute_capability: Option<String>,
    /// SXM, PCIe or NVL
    #[arg(long, value_name = "FORM")]
    form_factor: Option<String>,
}

impl FieldFlags {
    /// `more` are further fields, as if they had been flags. An empty text clears its field.
    pub fn into_fields(self, more: &[(&str, String)]) -> Result<AcceleratorFields, Exit> {
        let flags = json!(self);
        let flags = flags.as_object().into_iter().flatten();
        let typed = flags.filter_map(|(field, text)| Some((field.as_str(), text.as_str()?)));
        let typed = typed.chain(more.iter().map(|(field, text)| (*field, text.as_str())));
        let read = || {
            let fields = typed.map(|(field, text)| Ok((field.into(), value(field, text)?)));
            decode::strictly(fields.collect::<Result<Map<_, _>, Error>>()?.into())
        };
        read().map_err(|error| usage(error.message))
    }
}

pub fn check_required(fields: &AcceleratorFields) -> Result<(), Exit> {
    let given = json!(fields);
    let missing = AcceleratorFields::REQUIRED.into_iter().filter(|field| given[field].is_null());
    match listed(missing.map(|field| format!("--{}", field.replace('_', "-"))), "and") {
        none if none.is_empty() => Ok(()),
        missing => Err(usage(format!("a new record needs {missing}"))),
    }
}

/// A field's name in any spelling, such as `device-uuid`.
pub fn field_name(typed: &str) -> Result<&'static str, Error> {
    let name = typed.trim().to_lowercase().replace('-', "_");
    let found = AcceleratorFields::NAMES.iter().find(|known| **known == name);
    found.copied().ok_or_else(|| Error::invalid(format!("{} is no field", quoted(typed))))
}
