//! The hosts that a job on several hosts keeps off, since it could not start with them.

use accelbus_protocol::{HostName, api::agent::Ending};
use serde::{Deserialize, Serialize};

use super::phase::Attempt;

/// It grows by at most one host for each attempt that could not start, and those are few.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExcludedHosts {
    /// The latest is last.
    pub hosts: Vec<HostName>,
    /// The other end of the broken network path for which the latest is excluded. It may be the one at fault.
    other_suspect: Option<HostName>,
}

impl ExcludedHosts {
    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty()
    }

    /// The hosts to keep off after an attempt that could not start. `None` if no node is to blame for that.
    pub fn after(&self, attempt: &Attempt) -> Option<Self> {
        let host_of = |rank: u32| attempt.placements.get(rank as usize).map(|it| &it.host);
        let failed = host_of(attempt.failed_node?)?;
        Some(match attempt.decisive().end()?.ending {
            Ending::Unreachable { suspect, .. } => self.after_path(failed, host_of(suspect)?),
            _ => self.after_path(failed, failed),
        })
    }

    /// `reporter` blames `suspect`, which may be itself.
    fn after_path(&self, reporter: &HostName, suspect: &HostName) -> Self {
        let mut next = Self { hosts: self.hosts.clone(), other_suspect: None };
        match &self.other_suspect {
            _ if reporter == suspect => next.hosts.push(suspect.clone()),
            // A host that is on two broken paths in a row is the likelier cause of both.
            Some(host) if host == reporter || host == suspect => {
                next.hosts.pop();
                next.hosts.push(host.clone());
            }
            _ => {
                next.hosts.push(suspect.clone());
                next.other_suspect = Some(reporter.clone());
            }
        }
        next
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn the_host_on_two_broken_paths_takes_the_place_of_the_first_suspect() {
        for (paths, expected) in [
            ("a>b", "b"),
            ("a>a", "a"),
            ("a>b a>c", "a"),
            ("a>b c>a", "a"),
            ("a>b c>d", "b d"),
            ("a>b c>c", "b c"),
            ("a>b a>c b>c", "a c"),
        ] {
            let excluded = paths.split(' ').fold(ExcludedHosts::default(), |so_far, path| {
                let (reporter, suspect) = path.split_once('>').unwrap();
                so_far.after_path(&reporter.parse().unwrap(), &suspect.parse().unwrap())
            });
            let hosts: Vec<_> = excluded.hosts.iter().map(HostName::as_str).collect();
            assert_eq!(hosts.join(" "), expected, "{paths}");
        }
    }
}
