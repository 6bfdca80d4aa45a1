//! What a person says about a job, in any of the places where they can say it.

pub mod env_file;
pub mod file;
pub mod form;
mod kinds;
pub mod options;
pub mod paths;
pub mod slurm;
pub mod source;
mod spec;
pub mod variable;

pub use spec::{Cores, Memory, Spec};

pub fn parsed<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

/// Of `names`, the one that `typed` is most like.
pub fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> &'a str {
    let typed = accelbus_protocol::phrase::shortened(typed, 100);
    let likeness = |name: &str| {
        strsim::jaro_winkler(&typed, name) + strsim::normalized_damerau_levenshtein(&typed, name)
    };
    names.max_by(|one, other| likeness(one).total_cmp(&likeness(other))).unwrap_or_default()
}
