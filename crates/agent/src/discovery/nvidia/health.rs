//! What the output of `nvidia-smi -q -x` says of a card's health.
//!
//! Drivers write `N/A` or a sentence for what they do not know, so only a clear sign counts as a fault.

use accelbus_protocol::phrase::{counted, listed};
use serde::Deserialize;

use crate::discovery::CardFault;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResetStatus {
    reset_required: String,
}

/// Only the volatile counts matter, since the aggregate ones outlive a repair.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct EccErrors {
    volatile: EccCounts,
}

/// Each driver has some of these.
#[derive(Default, Deserialize)]
#[serde(default)]
struct EccCounts {
    dram_uncorrectable: String,
    sram_uncorrectable: String,
    sram_uncorrectable_parity: String,
    sram_uncorrectable_secded: String,
    double_bit: DoubleBit,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DoubleBit {
    total: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RemappedRows {
    remapped_row_pending: String,
    remapped_row_failure: String,
}

/// Cards before Ampere retire pages instead of remapping rows.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RetiredPages {
    pending_retirement: String,
}

/// The elements of one card that bear on its health.
pub struct Health<'a> {
    pub recovery_action: &'a str,
    pub reset: &'a ResetStatus,
    pub ecc: &'a EccErrors,
    pub rows: &'a RemappedRows,
    pub pages: &'a RetiredPages,
}

impl Health<'_> {
    pub fn fault(&self, is_in_mig_mode: bool) -> Option<CardFault> {
        let is_yes = |text: &str| text.trim().eq_ignore_ascii_case("yes");
        let ecc = &self.ecc.volatile;
        let counts = [
            &ecc.dram_uncorrectable,
            &ecc.sram_uncorrectable,
            &ecc.sram_uncorrectable_parity,
            &ecc.sram_uncorrectable_secded,
            &ecc.double_bit.total,
        ];
        let errors: u64 =
            counts.iter().filter_map(|count| count.trim().parse::<u32>().ok()).map(u64::from).sum();
        let action = self.recovery_action.trim().to_lowercase();
        let needs_reset = is_yes(&self.reset.reset_required) || action == "reset";
        let is_pending =
            is_yes(&self.rows.remapped_row_pending) || is_yes(&self.pages.pending_retirement);

        // Each sign is whether it is there, its words, and whether it spoils running jobs.
        let signs = [
            (
                is_yes(&self.rows.remapped_row_failure),
                "it has failed to remap bad memory".into(),
                true,
            ),
            // In MIG mode the driver ends the one job that the error has reached.
            (
                errors > 0,
                format!("it has had {}", counted(errors, "uncorrectable memory error")),
                !is_in_mig_mode,
            ),
            (needs_reset, "it needs a reset".into(), true),
            (action == "reboot", "its host needs a reboot".into(), true),
            (action.starts_with("drain"), "it needs a reset once its jobs are done".into(), false),
            (is_pending, "a remap of bad memory waits for a reset".into(), false),
        ];
        let signs: Vec<(bool, String, bool)> = signs.into_iter().filter(|sign| sign.0).collect();
        (!signs.is_empty()).then(|| CardFault {
            reason: listed(signs.iter().map(|sign| &sign.1), "and"),
            spoils_jobs: signs.iter().any(|sign| sign.2),
        })
    }
}
