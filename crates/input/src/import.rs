//! A file of accelerators: CSV with a header, or JSON.

use accelbus_protocol::{
    Error,
    api::inventory::{AcceleratorFields, Fault},
    labels::Labels,
    limits::ROWS_PER_IMPORT,
    phrase::{listed, quoted},
};
use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use crate::{
    sheet::{Column, OpenError, Row, Sheet},
    spreadsheet::unescape,
};

#[derive(Debug, Default)]
pub struct Table {
    pub rows: Vec<Map<String, Value>>,
    /// For CSV, each row's number as a spreadsheet or an editor shows it.
    pub lines: Vec<u64>,
    /// Those that keep a cell from being sent at all.
    pub faults: Vec<Fault>,
}

pub fn read(bytes: &[u8], ignore_unknown_columns: bool) -> anyhow::Result<Table> {
    ensure!(!bytes.starts_with(b"PK\x03\x04"), "it is a workbook; save its sheet as CSV UTF-8");
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
    let table = match text.trim_start().starts_with(['[', '{']) && !is_garbled {
        true => read_json(&text)?,
        false => read_csv(bytes, ignore_unknown_columns)?,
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
        keys.into_iter().find_map(|key| Sheet::open(bytes, key).ok()).ok_or_else(|| match error {
            OpenError::NoHeader(error) => {
                anyhow!("{error}. To update records, `uuid`, or `host` and `name`, would do")
            }
            OpenError::NotATable(error) => error.into(),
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
                "compute_capability" => value(field, &row.text(column).replace(',', ".")),
                _ => value(field, unescape(row.text(column))),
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

/// What `text` means for `field`. What is still wrong with it, the inventory says.
pub fn value(field: &str, text: &str) -> Result<Value, Error> {
    let lower = text.trim().to_lowercase();
    Ok(match (field, lower.as_str()) {
        _ if text.is_empty() => Value::Null,
        ("remotable", "1" | "true" | "yes" | "y") => 1.into(),
        ("remotable", "0" | "false" | "no" | "n") => 0.into(),
        ("host" | "project" | "user", name) => name.into(),
        ("form_factor", "pcie") => "PCIe".into(),
        ("form_factor", form) => form.to_uppercase().into(),
        ("labels", _) => json!(text.parse::<Labels>()?),
        ("memory_mib" | "gpu_memory_gb" | "remotable", number) => {
            number.parse::<serde_json::Number>().map_or(text.into(), Value::Number)
        }
        _ => text.into(),
    })
}
