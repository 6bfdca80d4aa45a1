//! Reads the end of a failed command's output and says why it failed.
//!
//! A log often mentions errors that did not end the job, and the error that did is seldom its last line. So a known
//! phrase is not enough: the log is first cut into reports of errors, and what follows each report decides whether the
//! job survived it. In doubt there is no diagnosis, as a wrong one costs more than none.
//!
//! The crate does no I/O and reads no clock. The modules run in this order:
//!
//! | Module | Its job |
//! |---|---|
//! | `log_end` | Keeps the last bytes of output, with their streams and times |
//! | `lines` | Turns those bytes into lines of plain text |
//! | `prefix` | Removes what launchers and loggers put before a line, and tells which process wrote it |
//! | `reports` | Groups lines into reports of errors, by the forms in `forms` |
//! | `rules` | The table of messages that have a code |
//! | `survival` | Decides whether the job went on after a report |
//! | `verdict` | Chooses the root cause among the reports that are left |
//!
//! `phrases` holds the other tables: wrappers, noise at exit, and signs of further work.

#[cfg(any(test, feature = "checks"))]
pub mod checks;
mod forms;
mod lines;
mod log_end;
mod phrases;
mod prefix;
mod reports;
mod rules;
mod survival;
mod verdict;

pub use log_end::LogEnd;
pub use rules::is_a_failed_write;
