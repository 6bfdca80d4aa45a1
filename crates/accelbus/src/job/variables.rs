//! The variables that a job inherits from the process that submits it.

use std::{collections::BTreeMap, path::Path};

use accelbus_deployment::note;
use accelbus_protocol::{
    job::{NODE_VARIABLES_VARIABLE, SCRATCH_VARIABLE, is_private_variable},
    slurm::{
        BIN, FALLBACK_VARIABLE, FOLDER_VARIABLE, MPI_GUARDS, OPEN_MPI_ON_ONE_NODE,
        OWN_BASH_ENV_VARIABLE,
    },
};

use crate::print::plain;

pub fn inherited() -> BTreeMap<String, String> {
    let of_this_node = std::env::var(NODE_VARIABLES_VARIABLE).unwrap_or_default();
    let is_private =
        |name: &str| is_private_variable(name) || of_this_node.split(',').any(|it| it == name);
    let mut variables = BTreeMap::new();
    for (name, value) in
        std::env::vars_os().filter(|(name, _)| !is_private(&name.to_string_lossy()))
    {
        match (name.to_str(), value.into_string()) {
            (Some(name), Ok(value)) => drop(variables.insert(name.into(), value)),
            _ => note!(
                "warning: {} is not UTF-8, and is not passed on",
                plain(&name.to_string_lossy())
            ),
        }
    }
    // Jobs often point TMPDIR and caches at their scratch folder, which goes when they end. A list of paths keeps its other entries.
    if let Ok(scratch) = std::env::var(SCRATCH_VARIABLE) {
        variables.retain(|_, value| {
            let (gone, kept): (Vec<_>, Vec<_>) =
                value.split(':').partition(|entry| Path::new(entry).starts_with(&scratch));
            let is_needed = gone.is_empty() || !kept.is_empty();
            *value = kept.join(":");
            is_needed
        });
    }
    leave_out_slurm_folder(&mut variables);
    variables
}

/// Takes back what a job that is itself a Slurm script has been given, since its folder goes when it ends.
fn leave_out_slurm_folder(variables: &mut BTreeMap<String, String>) {
    let Ok(folder) = std::env::var(FOLDER_VARIABLE) else { return };
    if let Some(path) = variables.get_mut("PATH") {
        *path = path.replace(&format!("{folder}/{BIN}:"), "");
    }
    variables.retain(|name, value| name != "BASH_ENV" || !value.starts_with(&folder));
    variables.remove(FALLBACK_VARIABLE);
    let for_this_job = [OPEN_MPI_ON_ONE_NODE, MPI_GUARDS].concat();
    variables.retain(|name, value| !for_this_job.contains(&(name, value)));
    if let Ok(own) = std::env::var(OWN_BASH_ENV_VARIABLE) {
        variables.entry("BASH_ENV".into()).or_insert(own);
    }
}
