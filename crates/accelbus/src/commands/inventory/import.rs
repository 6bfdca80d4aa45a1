//! `accelbus accelerator import`

use std::{path::PathBuf, time::Duration};

use accelbus_deployment::{files, note};
use accelbus_input::import::{self, Table};
use accelbus_protocol::{
    Error,
    api::inventory::{Fault, ImportAccelerators, ImportRequest, Imported},
    limits,
    phrase::counted,
};
use anyhow::{Context, ensure};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::{
    broker::Broker,
    print::{self, Format, plain},
};

const LARGEST_FILE: u64 = 128 << 20;
/// For the inventory to check and commit the most rows there can be.
const IMPORT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct Args {
    /// CSV with a header, or JSON as `export` writes it; `-` is standard input
    file: PathBuf,
    /// Check it and count, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Pass over the CSV columns that name no field
    #[arg(long)]
    ignore_unknown_columns: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let table = read(&args).with_context(|| format!("cannot import {}", args.file.display()))?;
    let mut imported = send(broker, table.rows, args.dry_run || !table.faults.is_empty()).await?;
    imported.fault_count += table.faults.len();
    imported.faults.extend(table.faults);
    imported.faults.sort_by_key(|fault| fault.row);
    for fault in &mut imported.faults {
        fault.row = table.lines.get(fault.row - 1).map_or(fault.row, |&line| line as usize);
    }

    let Imported { created, updated, unchanged, faults, fault_count, .. } = &imported;
    if args.format.json {
        print::json(&imported)?;
    } else if faults.is_empty() {
        let dry = if args.dry_run { "dry run, nothing was changed: " } else { "" };
        print::line(&format!("{dry}{created} created, {updated} updated, {unchanged} unchanged"))?;
    }
    for Fault { row, column, message } in faults {
        let cause =
            message.trim_start_matches(&format!("`{column}`")).trim_start_matches([':', ' ']);
        note!("{}", plain(&format!("row {row}, column {column}: {cause}")));
    }
    let shown = if faults.len() < *fault_count { ", of which the first are above" } else { "" };
    ensure!(
        faults.is_empty(),
        "nothing was imported: the file has {}{shown}",
        counted(fault_count, "fault")
    );
    Ok(())
}

async fn send(
    broker: &Broker,
    rows: Vec<Map<String, Value>>,
    dry_run: bool,
) -> Result<Imported, Error> {
    let mut part = ImportRequest { dry_run, batch: Some(Uuid::new_v4()), ..Default::default() };
    loop {
        part.offset += part.rows.len();
        (part.rows, part.more) = limits::fill_page(rows[part.offset..].iter().cloned(), usize::MAX);
        if !part.more {
            return broker.call_within::<ImportAccelerators>(&part, IMPORT_TIMEOUT).await;
        }
        broker.call::<ImportAccelerators>(&part).await?;
    }
}

fn read(args: &Args) -> anyhow::Result<Table> {
    let bytes = files::read_at_most(&args.file, LARGEST_FILE)?;
    import::read(&bytes, args.ignore_unknown_columns)
}
