//! Reads the hosts and the jobs of a trace, in the columns of Alibaba's GPU trace of 2023.

use std::collections::HashSet;

use accelbus_input::sheet::{Column, Row, Sheet};
use accelbus_protocol::{
    Error, HostName, Timestamp,
    amount::Mebibytes,
    api::tracker::{Availability, Work},
    gpu::Model,
    hardware::{Abilities, Accelerator, Device, Host, HostFacts},
    item::{Change, Item},
    limits::{ACCELERATORS_PER_HOST, UNFINISHED_JOBS},
    phrase::quoted,
    resources::Resources,
};
use uuid::Uuid;

const MOST_HOSTS: usize = 20_000;
/// How many of a file's columns must be there, counted from the first.
const REQUIRED_COLUMNS: usize = 5;
const LARGEST_AMOUNT: u64 = 1 << 36;

/// A host of a trace.
#[derive(Clone, Debug)]
pub struct TraceHost {
    pub name: String,
    pub cpu_milli: u64,
    pub memory_mib: u64,
    pub gpu_count: u64,
    pub model: String,
}

/// A job of a trace.
#[derive(Clone, Debug)]
pub struct TraceJob {
    pub name: String,
    /// The job's GPU demand over all its cards, in thousandths of a card.
    pub gpu_milli: u64,
    pub resources: Resources,
}

impl TraceHost {
    /// The feed records for this host. Its card `n` gets the UUID that is made of the pair `(number,
    /// n)`. A trace gives no memory sizes, so its cards have none.
    pub fn records(&self, number: usize) -> (Vec<Change>, Work) {
        let name: HostName = format!("{number:05}").parse().expect("digits make a name");
        let card = |index: u64| {
            let device = Device {
                device_type: "GPU".into(),
                product_id: self.model.clone(),
                index: Some(index as u32),
                ..Device::default()
            };
            let (uuid, host) = (Uuid::from_u64_pair(number as u64, index), Some(name.clone()));
            Item::Accelerator(Box::new(Accelerator {
                uuid,
                host,
                device,
                discovered: true,
                ..Default::default()
            }))
        };
        let facts = HostFacts {
            cpu: self.cpu_milli as f64 / 1000.0,
            memory_mib: Mebibytes(self.memory_mib),
            abilities: Some(Abilities::default()),
            ..HostFacts::default()
        };
        let host = Host { facts, joined: true, ..Host::new(name.clone(), Timestamp::UNIX_EPOCH) };
        let items =
            (0..self.gpu_count).map(card).chain([Item::Host(host)]).map(Change::Put).collect();
        (items, Work::Availability(Availability { online: true, ..Availability::offline(name) }))
    }
}

pub fn read_hosts(bytes: &[u8]) -> Result<Vec<TraceHost>, Error> {
    const COLUMNS: [&str; 5] = ["sn", "cpu_milli", "memory_mib", "gpu", "model"];
    let mut names = HashSet::new();
    read(bytes, COLUMNS, ("hosts", MOST_HOSTS), |row, [sn, cpu, memory, gpu, model]| {
        let (name, gpu_count) = (name(row, sn)?, whole(row, gpu, ACCELERATORS_PER_HOST as u64)?);
        if !names.insert(name.clone()) {
            return Err(Error::invalid(format!("host {} is there twice", quoted(&name))));
        }
        let model = if gpu_count == 0 {
            String::new()
        } else {
            self::name(row, model)?.parse::<Model>()?.to_string()
        };
        let (cpu_milli, memory_mib) =
            (whole(row, cpu, LARGEST_AMOUNT)?, whole(row, memory, LARGEST_AMOUNT)?);
        Ok(TraceHost { name, cpu_milli, memory_mib, gpu_count, model })
    })
}

pub fn read_jobs(bytes: &[u8]) -> Result<Vec<TraceJob>, Error> {
    const COLUMNS: [&str; 6] =
        ["name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec"];
    read(bytes, COLUMNS, ("jobs", UNFINISHED_JOBS), |row, [job, cpu, memory, count, part, spec]| {
        let count = whole(row, count, ACCELERATORS_PER_HOST as u64)?;
        let each = match (count, row.text(part.1)) {
            (0, "") => 0,
            (_, "") => 1000,
            _ => whole(row, part, 1000)?,
        };
        if (count == 0) != (each == 0) || (count > 1 && each < 1000) {
            return Err(Error::invalid(format!(
                "`num_gpu` is {count} and `gpu_milli` is {each}; a job has whole cards, or 1 to 1000 thousandths of one"
            )));
        }
        let models = row
            .text(spec.1)
            .split(['|', ','])
            .map(str::trim)
            .filter(|name| !name.is_empty() && count > 0);
        let resources = Resources {
            cpu: Some(whole(row, cpu, LARGEST_AMOUNT)? as f64 / 1000.0),
            memory_gb: Some(Mebibytes(whole(row, memory, LARGEST_AMOUNT)?).as_gb()),
            gpu_count: Some(count as u32),
            gpu_fraction: (1..1000).contains(&each).then(|| each as f64 / 1000.0),
            gpu_models: models.map(str::parse).collect::<Result<_, _>>()?,
            ..Resources::default()
        };
        Ok(TraceJob { name: name(row, job)?, gpu_milli: count * each, resources })
    })
}

type Named = (&'static str, Column);

fn read<T, const N: usize>(
    bytes: &[u8],
    names: [&'static str; N],
    (kind, most): (&str, usize),
    mut record: impl FnMut(&Row, [Named; N]) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let mut sheet = Sheet::open(bytes, &names[..REQUIRED_COLUMNS])?;
    let columns: Vec<_> = names.iter().map(|name| sheet.column(name)).collect::<Result<_, _>>()?;
    let (columns, mut records) = (std::array::from_fn(|at| (names[at], columns[at])), Vec::new());
    while let Some(row) = sheet.next_row()? {
        let read = match row.surplus() {
            Some(cell) => {
                Err(Error::invalid(format!("{} is beyond the last column", quoted(cell))))
            }
            None => record(&row, columns),
        };
        records.push(read.map_err(|error| Error::invalid(format!("line {}: {error}", row.line)))?);
        if records.len() > most {
            return Err(Error::invalid(format!("a trace has at most {most} {kind}")));
        }
    }
    match records.is_empty() {
        true => Err(Error::invalid(format!("it has a header, and no {kind}"))),
        false => Ok(records),
    }
}

fn name(row: &Row, (column_name, column): Named) -> Result<String, Error> {
    match row.text(column) {
        "" => Err(Error::invalid(format!("`{column_name}` is empty"))),
        text => Ok(text.into()),
    }
}

fn whole(row: &Row, (name, column): Named, most: u64) -> Result<u64, Error> {
    let text = row.text(column);
    if text
        .split_once(['.', ','])
        .is_some_and(|(before, after)| before.len() <= 3 && after.len() == 3)
    {
        let message = format!(
            "`{name}` is {}, which has two readings; write it with no point or comma",
            quoted(text)
        );
        return Err(Error::invalid(message));
    }
    match row.number(column)? {
        Some(number) if number.fract() == 0.0 && (0.0..=most as f64).contains(&number) => {
            Ok(number as u64)
        }
        Some(number) => Err(Error::invalid(format!(
            "`{name}` is {number}, and must be a whole number from 0 to {most}"
        ))),
        None => Err(Error::invalid(format!("`{name}` is empty"))),
    }
}
