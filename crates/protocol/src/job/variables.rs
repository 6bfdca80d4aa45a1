//! Which variables a job inherits from the process that submits it.

use crate::gpu::VISIBILITY_VARIABLES;

const PRIVATE_PREFIXES: [&str; 6] = ["SSH_", "NATS_", "ACCELBUS_", "SLURM_", "SLURMD_", "SRUN_"];
const PRIVATE_NAMES: [&str; 8] = [
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "HOME",
    "USER",
    "LOGNAME",
    "MASTER_PORT",
    "PET_MASTER_PORT",
];

/// Whether a variable is passed on only if it is named. Those belong to the login, to the broker, or to one job alone.
pub fn is_private_variable(name: &str) -> bool {
    PRIVATE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || PRIVATE_NAMES.contains(&name)
        || VISIBILITY_VARIABLES.contains(&name)
}
