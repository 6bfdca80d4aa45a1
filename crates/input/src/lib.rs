//! Reads what people give the command line: values, job files, `.env` files, a script's `#SBATCH`
//! lines, and spreadsheets.
//!
//! Nothing here prints or asks a broker, so tests and fuzzers can call it millions of times.

#[cfg(any(test, feature = "checks"))]
pub mod checks;
pub mod forward;
pub mod import;
pub mod job;
#[cfg(test)]
mod properties;
pub mod sheet;
pub mod spreadsheet;
pub mod typed;
