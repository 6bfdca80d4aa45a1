//! `accelbus replay`

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use accelbus_deployment::files;
use accelbus_mapper::offline::{Replay, read_hosts, read_jobs, replay};
use accelbus_protocol::{Error, phrase::counted};
use anyhow::Context;

use crate::print::{self, Format};

const LARGEST_FILE: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A table with the columns sn, cpu_milli, memory_mib, gpu and model
    #[arg(long, value_name = "FILE")]
    hosts: PathBuf,
    /// A table with name, cpu_milli, memory_mib, num_gpu, gpu_milli and perhaps gpu_spec
    #[arg(long, value_name = "FILE")]
    jobs: PathBuf,
    /// Shuffle the jobs, and draw from them again until they ask for all the cards
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    format: Format,
}

pub fn run(Args { hosts, jobs, seed, format }: Args) -> anyhow::Result<()> {
    let (hosts, jobs) = (read(&hosts, read_hosts)?, read(&jobs, read_jobs)?);
    let Replay { outcomes, capacity, demand, allocated, stranded } = replay(&hosts, &jobs, seed);
    if format.json {
        let mut out = BufWriter::new(io::stdout().lock());
        for outcome in &outcomes {
            writeln!(out, "{}", serde_json::to_string(outcome)?)?;
        }
        out.flush()?;
        return Ok(());
    }
    let cards = |milli: u64| counted(milli as f64 / 1000.0, "card");
    let share = |milli: u64| {
        format!("{} ({:.2}%)", cards(milli), 100.0 * milli as f64 / capacity.max(1) as f64)
    };
    let placed = outcomes.iter().filter(|outcome| outcome.host.is_some()).count();
    // What is free is stranded only if some job could have done with it.
    let rest = if demand > allocated { "stranded" } else { "free" };
    let (whole, parts) = (stranded.on_whole_cards, stranded.on_shared_cards);
    let rows = [
        ("hosts", format!("{}, with {}", hosts.len(), cards(capacity))),
        ("jobs", format!("{}, asking for {}", outcomes.len(), share(demand))),
        ("placed", format!("{placed}, and {} fitted nowhere", outcomes.len() - placed)),
        ("allocated", share(allocated)),
        (
            rest,
            format!(
                "{}: {} whole, and {} in remainders of shared ones",
                share(whole + parts),
                whole / 1000,
                parts as f64 / 1000.0
            ),
        ),
    ];
    print::record(rows.map(|(name, value)| (name, Some(value))))
}

fn read<T>(path: &Path, parse: fn(&[u8]) -> Result<T, Error>) -> anyhow::Result<T> {
    let cannot = || format!("cannot read {}", path.display());
    parse(&files::read_at_most(path, LARGEST_FILE).with_context(cannot)?).with_context(cannot)
}
