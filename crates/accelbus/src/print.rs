//! Results go to standard output, and all else to standard error.

use std::io::{self, Write};

use accelbus_deployment::note;
use accelbus_protocol::Timestamp;
pub use accelbus_protocol::phrase::{command, plain};
use anyhow::Result;
use comfy_table::{Table, presets};
use serde::Serialize;

#[derive(clap::Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// The record as JSON, or else a line about it.
    pub fn one(&self, record: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.json { json(record) } else { line(&text()) }
    }

    /// The records as JSON, or else as a table. `none` is said in place of an empty table.
    pub fn list<R: Serialize, const COLUMNS: usize>(
        &self,
        records: &[R],
        none: &str,
        header: [&str; COLUMNS],
        row: impl Fn(&R) -> [String; COLUMNS],
    ) -> Result<()> {
        match (self.json, records) {
            (true, _) => json(&records)?,
            (false, []) => note!("{none}"),
            (false, _) => headed(header, records.iter().map(row))?,
        }
        Ok(())
    }
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note!("warning: {}", plain(warning)));
}

pub fn line(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", plain(text))?)
}

pub fn lines(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    texts.into_iter().try_for_each(|text| line(text.as_ref()))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?)
}

/// Aligned columns, with no frame.
pub fn table(rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    Ok(writeln!(io::stdout(), "{}", table.trim_fmt())?)
}

/// A table under the names of its columns.
pub fn headed<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Result<()> {
    table([header.map(String::from)].into_iter().chain(rows))
}

/// A field a line, leaving out those that have no value.
pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Result<()> {
    table(fields.into_iter().filter_map(|(field, value)| Some([field.into(), value?])))
}

pub fn local_time(time: Timestamp) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
