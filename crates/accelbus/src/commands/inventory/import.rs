//! `accelbus accelerator import`

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
    time::Duration,
};

use accelbus_protocol::{
    Error,
    api::inventory::{AcceleratorFields, Fault, ImportAccelerators, ImportRequest, Imported},
    limits::{self, ROWS_PER_IMPORT},
    phrase::{counted, listed, quoted},
    sheet::{Column, Row, Sheet},
};
use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::fields;
use crate::{
    broker::Broker,
    exit::{DONE, Status},
    print::{self, Format, note, plain},
    spreadsheet::unescape,
};

const LARGEST_FILE_MIB: u64 = 128;
/// For the inventory to check and commit the most rows there can be.
const PATIENCE: Duration = Duration::from_secs(300);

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

#[derive(Default)]
struct Table {
    rows: Vec<Map<String, Value>>,
    /// For CSV, each row's number as a spreadsheet or an editor shows it.
    lines: Vec<u64>,
    /// Those that keep a cell from being sent at all.
    faults: Vec<Fault>,
}

pub async fn run(args: Args, broker: &Broker) -> Status {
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
    Ok(DONE)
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
            return broker.call_within::<ImportAccelerators>(&part, PATIENCE).await;
        }
        broker.call::<ImportAccelerators>(&part).await?;
    }
}

fn read(args: &Args) -> anyhow::Result<Table> {
    let source: Box<dyn Read> = match args.file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(&args.file)?),
    };
    let (mut bytes, most) = (Vec::new(), LARGEST_FILE_MIB << 20);
    source.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most, "it is larger than the limit of {LARGEST_FILE_MIB} MiB");

    ensure!(!bytes.starts_with(b"PK\x03\x04"), "it is a workbook; save its sheet as CSV UTF-8");
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
    let table = match text.trim_start().starts_with(['[', '{']) && !is_garbled {
        true => read_json(&text)?,
        false => read_csv(&bytes, args.ignore_unknown_columns)?,
    };
    ensure!(
        table.rows.len() <= ROWS_PER_IMPORT,
        "it has more than the limit of {ROWS_PER_IMPORT} rows"
    );
    Ok(table)
}

/// An array of records, a page of a list, or one record after another.
fn read_json(text: &str) -> anyhow::Result<Table> {
    let mut rows = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
        let mut value = value.context("it is not valid JSON")?;
        let records = match value.get_mut("accelerators").map(Value::take).unwrap_or(value) {
            Value::Array(records) => records,
            record => vec![record],
        };
        for record in records {
            let Value::Object(row) = record else { bail!("row {} is no object", rows.len() + 1) };
            rows.push(row);
        }
    }
    Ok(Table { rows, ..Default::default() })
}

fn read_csv(bytes: &[u8], ignore_unknown: bool) -> anyhow::Result<Table> {
    // A sheet that only updates records needs no more than what identifies them.
    let mut sheet = Sheet::open(bytes, &AcceleratorFields::REQUIRED).or_else(|error| {
        let keys: [&[&str]; 3] = [&["uuid"], &["host", "device_uuid"], &["host", "name"]];
        keys.into_iter().find_map(|key| Sheet::open(bytes, key).ok()).ok_or_else(|| {
            match error.message.contains("header") {
                true => {
                    anyhow!("{error}. To update records, `uuid`, or `host` and `name`, would do")
                }
                false => error.into(),
            }
        })
    })?;
    let mut columns = Vec::new();
    let settable = AcceleratorFields::NAMES.iter().filter(|field| **field != "request_id");
    for &field in settable.chain(&AcceleratorFields::DERIVED) {
        columns.extend(Some((field, sheet.column(field)?)).filter(|(_, column)| column.is_there()));
    }
    let unknown: Vec<_> =
        sheet.columns().filter(|(_, at)| columns.iter().all(|(_, known)| known != at)).collect();
    let unknown: Vec<_> = unknown.into_iter().map(|(name, at)| (name.to_owned(), at)).collect();
    columns.retain(|(field, _)| !AcceleratorFields::DERIVED.contains(field));

    let (mut table, mut unused) = (Table::default(), std::collections::BTreeSet::new());
    while let Some(row) = sheet.next_row()?
        && table.rows.len() <= ROWS_PER_IMPORT
    {
        unused.extend(
            unknown.iter().filter(|(_, at)| !row.text(*at).is_empty()).map(|(name, _)| name),
        );
        table.add(&row, &columns);
    }
    let name =
        |name: &&String| if name.is_empty() { "one without a name".into() } else { quoted(name) };
    ensure!(
        ignore_unknown || unused.is_empty(),
        "these columns name no field: {}. Rename them, or add --ignore-unknown-columns",
        listed(unused.iter().map(name), "and")
    );
    Ok(table)
}

/// A whole number may have the column's own unit after it.
fn amount(row: &Row, column: Column, units: &[&str]) -> Result<Value, Error> {
    let text = row.text(column).to_lowercase();
    let bare = units.iter().find_map(|unit| text.strip_suffix(unit)?.trim().parse::<u32>().ok());
    bare.map_or_else(|| row.number(column).map(Value::from), |whole| Ok(whole.into()))
}

impl Table {
    fn add(&mut self, row: &Row, columns: &[(&str, Column)]) {
        let (mut cells, number) = (Map::new(), self.rows.len() + 1);
        let mut fault = |column: &str, message| {
            self.faults.push(Fault { row: number, column: column.into(), message })
        };
        for &(field, column) in columns {
            let read = match field {
                "memory_mib" => amount(row, column, &["mib"]),
                "gpu_memory_gb" => amount(row, column, &["gib", "gb", "g"]),
                "compute_capability" => fields::value(field, &row.text(column).replace(',', ".")),
                _ => fields::value(field, unescape(row.text(column))),
            };
            match read {
                Ok(value) => drop(cells.insert(field.into(), value)),
                Err(error) => fault(field, error.message),
            }
        }
        if let Some(cell) = row.surplus() {
            let message = format!(
                "{} has no column; put text that holds the separator in quotes",
                quoted(cell)
            );
            fault("after the last", message);
        }
        self.rows.push(cells);
        self.lines.push(row.line);
    }
}
