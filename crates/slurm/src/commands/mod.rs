//! The commands that ask about jobs and hosts, or change jobs.

pub mod sacct;
pub mod sacctmgr;
pub mod scancel;
pub mod scontrol;
pub mod sinfo;
pub mod squeue;

use accelbus_input::job::slurm::getopt::{Operands, Table};
use accelbus_protocol::Error;

/// What becomes of an option.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    /// It is passed over. It is about what Accelbus lacks, such as other clusters, accounts and steps, or about details of the output.
    Unneeded,
}

/// The options to act on, each as its name and its value.
type Options = Vec<(&'static str, String)>;

/// Gives the options and the other words.
fn read(table: &Table<Use>, words: Vec<String>) -> Result<(Options, Vec<String>), Error> {
    let (given, operands) = table.read(words, Operands::Anywhere).map_err(Error::invalid)?;
    let read = given.into_iter().filter(|it| it.option.treatment == Use::Read);
    Ok((read.map(|it| (it.option.name, it.value)).collect(), operands))
}
