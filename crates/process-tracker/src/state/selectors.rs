//! Turns the partitions and features that a Slurm script names into the labels of this fleet.

use std::sync::Arc;

use accelbus_protocol::{Error, labels::Labels};

use super::Tracker;
use crate::job::{JobRecord, Warning};

impl Tracker {
    /// Has the job require the label of each selector that names one, and gives a warning for each other one.
    pub(super) fn apply_selectors(
        &self,
        selectors: &[String],
        job: &mut JobRecord,
    ) -> Result<Vec<Warning>, Error> {
        let mut warnings = Vec::new();
        for selector in selectors {
            let labels = self.fleet.hosts().flat_map(|host| host.labels.iter());
            // A partition is the best match, then a bare label, and then the value of any other.
            let named = labels.filter_map(|(name, value)| {
                if value.is_empty() {
                    return name.eq_ignore_ascii_case(selector).then(|| (1, name.clone()));
                }
                let rank = if name == "partition" { 0 } else { 2 };
                value.eq_ignore_ascii_case(selector).then(|| (rank, format!("{name}={value}")))
            });
            let Some((_, label)) = named.min() else {
                warnings.push(Warning::SelectorIgnored { name: selector.clone() });
                continue;
            };
            let resources = Arc::make_mut(&mut job.spec.resources);
            let mut all = (*Labels::from_pairs([label.as_str()])?).clone();
            // A label that was asked for by name takes precedence.
            all.extend((*resources.labels).clone());
            resources.labels = all.try_into()?;
        }
        Ok(warnings)
    }
}
