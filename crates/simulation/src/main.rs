//! Runs seeds of the simulation, and shows the story of a single or a failing one.

use std::{num::ParseIntError, ops::RangeInclusive, process::ExitCode};

use accelbus_simulation::{run, sweep};
use clap::Parser;

/// Runs Accelbus under seeded faults on a pretend clock, and checks its promises.
#[derive(Parser)]
#[command(name = "simulation")]
struct Arguments {
    /// One seed, such as 17, or a range, such as 1-100000
    #[arg(value_parser = seeds)]
    seeds: RangeInclusive<u64>,
}

fn seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let number = |text: &str| text.parse().map_err(|error: ParseIntError| error.to_string());
    let seeds = number(first)?..=number(last)?;
    if seeds.is_empty() {
        Err("the first seed must not be above the last".into())
    } else {
        Ok(seeds)
    }
}

fn main() -> ExitCode {
    let Arguments { seeds } = Arguments::parse();
    let single = Some(*seeds.start()).filter(|first| first == seeds.end());
    let (counts, failure) = sweep(seeds);
    if let Some(seed) = failure.as_ref().map(|(seed, _)| *seed).or(single) {
        println!("{}\n", run(seed, true).trace.join("\n"));
    }
    println!("{counts}");
    match failure {
        Some((seed, failure)) => {
            println!("seed {seed} {failure}");
            ExitCode::FAILURE
        }
        None => {
            println!("every promise held");
            ExitCode::SUCCESS
        }
    }
}
