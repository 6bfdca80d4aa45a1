//! A short real computation, which shows that a card works and that a process sees exactly that card.
//!
//! It loads the driver's own library, so it needs neither Python nor a toolkit. A driver in trouble can hang or
//! crash its caller, so the test always runs as a process of its own: `accelbus test-card`. That is the job of
//! `doctor --cards`, and an agent runs it on a card that it rests.

mod cuda;
mod hip;

use std::{process::ExitCode, time::Duration};

use accelbus_protocol::{job::GivenAccelerator, phrase::shortened};
use tokio::{process::Command, time};

/// The first argument that makes the binary run the test. A second one keeps the card's memory for that many
/// seconds afterwards.
pub const COMMAND: &str = "test-card";
/// The test's exit status if there is no driver library to load, which says nothing about the card.
pub const NO_LIBRARY: u8 = 3;
/// Its exit status if the card has computed wrongly, which can only be the card's fault.
pub const WRONG_RESULT: u8 = 4;
pub const TIMEOUT: Duration = Duration::from_secs(120);
/// The test fills this many words of the card's memory, which is 64 MiB.
const WORDS: usize = 1 << 24;

enum Failure {
    NoLibrary(libloading::Error),
    /// This many numbers are wrong.
    WrongResult(usize),
    Fault(String),
}

impl From<libloading::Error> for Failure {
    fn from(error: libloading::Error) -> Self {
        Self::NoLibrary(error)
    }
}

/// Runs the test if this process was started for it. The binary calls it before it parses its arguments.
pub fn main_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|argument| argument == COMMAND)?;
    let seconds = arguments.next().and_then(|text| text.to_str()?.parse().ok());
    Some(match run() {
        Ok(name) => {
            println!(
                "{name} has computed {WORDS} numbers correctly, and is the only card in sight"
            );
            std::thread::sleep(Duration::from_secs(seconds.unwrap_or(0)));
            ExitCode::SUCCESS
        }
        Err(Failure::NoLibrary(error)) => {
            eprintln!("cannot load the driver's library: {error}");
            NO_LIBRARY.into()
        }
        Err(Failure::WrongResult(count)) => {
            eprintln!("{count} of the {WORDS} numbers that it computed are wrong");
            WRONG_RESULT.into()
        }
        Err(Failure::Fault(cause)) => {
            eprintln!("{cause}");
            ExitCode::FAILURE
        }
    })
}

/// Gives the name of the card. In a job, that must be the card which the job was given.
fn run() -> Result<String, Failure> {
    let given = std::env::var("ACCELBUS_ACCELERATORS_JSON").unwrap_or_default();
    let given: Vec<GivenAccelerator> = serde_json::from_str(&given).unwrap_or_default();
    let card = given.first();
    let (seen, expected) = match card.filter(|card| card.name.starts_with("AMD")) {
        Some(card) => (hip::compute()?, card.pci_address.clone()),
        None => (cuda::compute()?, card.and_then(|card| card.device_uuid.clone())),
    };
    // A card's UUID begins with GPU- and an instance's with MIG-, and a partition has its card's address.
    let is_seen = |expected: &str| expected.to_lowercase().contains(&seen);
    match expected.filter(|expected| !expected.contains('/') && !expected.starts_with("PCI-")) {
        Some(expected) if !is_seen(&expected) => {
            Err(Failure::Fault(format!("the job was given {expected}, and sees {seen}")))
        }
        _ => Ok(card.map_or(seen, |card| card.name.clone())),
    }
}

fn check_count(count: i32) -> Result<(), Failure> {
    match count {
        1 => Ok(()),
        _ => Err(Failure::Fault(format!("{count} cards are in sight, and there should be one"))),
    }
}

fn check_words(words: &[u32], expected: impl Fn(u32) -> u32) -> Result<(), Failure> {
    match (0..).zip(words).filter(|(index, word)| **word != expected(*index)).count() {
        0 => Ok(()),
        wrong => Err(Failure::WrongResult(wrong)),
    }
}

/// Tests the NVIDIA card with this UUID, and says why it has failed. A test that cannot be made is no failure.
pub(crate) async fn failure_of(device_uuid: &str) -> Option<String> {
    // AMD's UUIDs have no further dash.
    device_uuid.split('-').nth(2)?;
    let mut command = Command::new("/proc/self/exe");
    command.arg(COMMAND).env("CUDA_VISIBLE_DEVICES", device_uuid);
    command.env_remove("ACCELBUS_ACCELERATORS_JSON").kill_on_drop(true);
    let Ok(output) = time::timeout(TIMEOUT, command.output()).await else {
        return Some("it gives no result".into());
    };
    let output = output.ok()?;
    if output.status.success() || output.status.code() == Some(NO_LIBRARY.into()) {
        return None;
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Some(said.lines().last().map_or(output.status.to_string(), |line| shortened(line, 200)))
}
