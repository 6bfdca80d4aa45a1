//! `accelbus accelerator export`

use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

use accelbus_protocol::{api::inventory::AcceleratorQuery, hardware::Accelerator};
use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::accelerators;
use crate::{broker::Broker, print::Format, spreadsheet};

const COLUMNS: [&str; 29] = [
    "id",
    "uuid",
    "name",
    "description",
    "host",
    "device_type",
    "acc_type",
    "acc_capability",
    "vendor_id",
    "product_id",
    "remotable",
    "project_id",
    "user_id",
    "labels",
    "device_uuid",
    "pci_address",
    "memory_mib",
    "gpu_memory_gb",
    "compute_capability",
    "form_factor",
    "index",
    "partition",
    "status",
    "discovered",
    "simulated",
    "retiring",
    "revision",
    "created_at",
    "updated_at",
];

#[derive(clap::Args)]
pub struct Args {
    /// Write a new file, as JSON if its name ends in .json [default: standard output]
    #[arg(value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let records = accelerators(broker, &AcceleratorQuery::default()).await?;
    let extension = args.out.as_ref().and_then(|path| path.extension());
    let is = |kind: &str| extension.is_some_and(|it| it.eq_ignore_ascii_case(kind));
    ensure!(!["xlsx", "xls", "ods"].into_iter().any(is), "an export is CSV or JSON; name it .csv");
    if let Some(path) = args.out.as_ref().filter(|path| path.exists()) {
        bail!("{} exists already; give another name, or remove it", path.display());
    }
    let content = match args.format.json || is("json") {
        true => format!("{}\n", serde_json::to_string(&records)?).into_bytes(),
        false => csv(&records)?,
    };
    match &args.out {
        None => io::stdout().write_all(&content)?,
        Some(path) => File::create_new(path)
            .and_then(|mut file| file.write_all(&content))
            .with_context(|| format!("cannot write {}", path.display()))?,
    }
    Ok(())
}

fn csv(records: &[Accelerator]) -> anyhow::Result<Vec<u8>> {
    let row = |record| cells(record).into_iter().map(|(_, text)| text).collect();
    spreadsheet::csv(&COLUMNS, records.iter().map(row))
}

/// Every field, as text. A null is empty.
pub fn cells(record: &Accelerator) -> Vec<(&'static str, String)> {
    let mut fields = json!(record);
    fields["labels"] = record.labels.to_string().into();
    let text = |value| match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    };
    COLUMNS.into_iter().map(|field| (field, text(fields[field].take()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_of_a_record_has_a_column() {
        let record = json!(Accelerator::default());
        let (mut columns, fields) = (COLUMNS, record.as_object().unwrap().keys());
        columns.sort();
        assert_eq!(fields.collect::<Vec<_>>(), columns);
    }
}
