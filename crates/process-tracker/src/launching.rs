//! What only the tracker can tell a job about itself: its place in an array, its share of a card, and
//! the names of its files.

use std::collections::BTreeMap;

use accelbus_protocol::{indices::Indices, job::Job, phrase::quoted};

use crate::slurm;

/// Ours, and JAX's.
const FRACTION_VARIABLES: [&str; 2] = ["ACCELBUS_GPU_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"];

/// `indices` are those of its array.
pub fn variables(job: &Job, indices: Option<&Indices>) -> BTreeMap<String, String> {
    let mut all = Vec::new();
    if let Some(array) = job.array {
        all.push(("ACCELBUS_ARRAY_ID", array.id.to_string()));
        all.push(("ACCELBUS_ARRAY_INDEX", array.index.to_string()));
        all.push(("ACCELBUS_ARRAY_COUNT", array.count.to_string()));
    }
    if let Some(card) = job.accelerators.first()
        && let Some(share) = card.share
    {
        let fraction = f64::from(share).to_string();
        all.extend(FRACTION_VARIABLES.map(|name| (name, fraction.clone())));
        all.extend(card.memory_mib.map(|size| ("ACCELBUS_GPU_MEMORY_MIB", size.0.to_string())));
        // TensorFlow reads no fraction, but with this it takes only what it needs.
        all.push(("TF_FORCE_GPU_ALLOW_GROWTH", "true".into()));
    }
    if job.slurm {
        all.extend(slurm::variables(job, indices));
    }
    all.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// A name may hold a NUL, which no variable or path can.
pub fn name(job: &Job) -> String {
    let program = job.command.first().and_then(|program| program.rsplit('/').next());
    job.name.as_deref().or(program).unwrap_or_default().replace('\0', "")
}

/// Fills in a pattern as `sbatch --output` takes it, or says what is wrong with it.
pub fn file_name(pattern: &str, job: &Job) -> Result<String, String> {
    /// Slurm's `%a` for a job of no array.
    const NO_INDEX: u32 = u32::MAX - 1;
    if pattern.is_empty() || pattern.contains('\0') {
        return Err("must be a file's path".into());
    }
    let (mut filled, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        let mut letters = after.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
        let width =
            after[..after.len() - letters.as_str().len()].parse().unwrap_or(0_usize).min(10);
        let padded = |number: u64| format!("{number:0width$}");
        filled += before;
        filled += &match letters.next() {
            Some('%') => "%".into(),
            Some('j' | 'J') => padded(job.id.get()),
            Some('A') => padded(job.array.map_or(job.id, |array| array.id).get()),
            Some('a') => padded(job.array.map_or(NO_INDEX, |array| array.index).into()),
            Some('n' | 't') => padded(0),
            Some('s') => "batch".into(),
            Some('x') => name(job),
            Some('u') => job.user.to_string(),
            Some('N') => job.host.as_ref().map(ToString::to_string).unwrap_or_default(),
            other => {
                let found = quoted(&format!("%{}", other.map(String::from).unwrap_or_default()));
                return Err(format!(
                    "has {found}; after `%` comes one of j, J, A, a, x, u, N, n, t, s and %"
                ));
            }
        };
        rest = letters.as_str();
        if filled.len() > accelbus_protocol::limits::TEXT_BYTES {
            return Err("is too long once it is filled in".into());
        }
    }
    Ok(filled + rest)
}
