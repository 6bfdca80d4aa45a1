//! Finds the one cause of a command's failure, from its exit, its log, its cards, its neighbours and its other nodes.

use std::time::Duration;

use accelbus_placement::UnschedulableReason;
use accelbus_protocol::{
    amount::Mebibytes,
    api::agent::Exit,
    diagnosis::{DiagnosisCode, LogClue},
    job::{EndCause, Needs},
    phrase::span,
    resources::Resources,
};

use super::{Tracker, verdict::meaning_of};
use crate::job::{Findings, JobRecord, Placement, Verdict, code_of};

const SIGNALLED: i32 = 128;
const KILL: i32 = 9;
/// The status of a shell whose command was killed.
const KILLED_STATUS: i32 = SIGNALLED + KILL;

/// A cause, and the node that shows it.
pub struct Cause<'a> {
    pub code: DiagnosisCode,
    pub clue: Option<&'a LogClue>,
    pub placement: &'a Placement,
    pub exit: &'a Exit,
}

impl<'a> Cause<'a> {
    /// What one node's command has failed of.
    fn of_node(placement: &'a Placement, exit: &'a Exit, cause: EndCause) -> Self {
        // Nothing that a process has printed can explain a KILL, unless Accelbus itself has sent that.
        let was_killed = exit.signal == Some(KILL) || exit.code == Some(KILLED_STATUS);
        let clue = exit.clue.as_ref().filter(|_| !was_killed || exit.failure.is_some());
        // When the kernel kills a worker, its parent fails with an error that says no more than that.
        let clue = clue.filter(|clue| !(exit.out_of_memory && clue.is_secondary));
        let unexplained = code_of(if exit.out_of_memory { EndCause::OutOfMemory } else { cause });
        let code = clue.map(|clue| clue.code).filter(|code| *code != DiagnosisCode::Exit);
        Self { code: code.unwrap_or(unexplained), clue, placement, exit }
    }

    /// Whether it may only follow from the failure of another node.
    fn is_secondary(&self) -> bool {
        self.clue.map_or(!self.exit.out_of_memory, |clue| clue.is_secondary)
    }

    /// `exit` is that of the job's only node, or of the one that failed first.
    pub fn of(job: &'a JobRecord, verdict: &Verdict, exit: &'a Exit) -> Option<Self> {
        let placement = job.attempt()?.decisive();
        if !matches!(verdict.cause, EndCause::Exit | EndCause::Signal | EndCause::OutOfMemory) {
            return Some(Self { code: code_of(verdict.cause), clue: None, placement, exit });
        }
        let first = Self::of_node(placement, exit, verdict.cause);
        // A rank may be slow to exit, and the others then fail first, of having lost it.
        let others = job.placements().filter_map(|other| {
            let exit = other.end()?.exit().filter(|exit| exit.is_failure())?;
            Some(Self::of_node(other, exit, EndCause::Exit))
        });
        let better = others.filter(|_| first.is_secondary()).find(|other| !other.is_secondary());
        Some(better.unwrap_or(first))
    }
}

/// A shell exits with 128 plus the number of the signal that has killed its last command.
fn signal_behind(status: Option<i32>) -> Option<String> {
    let signal = status? - SIGNALLED;
    let meaning = meaning_of(signal)?;
    Some(format!("a shell gives that after signal {signal}, {meaning}"))
}

impl Tracker {
    /// For a placed job that is about to complete without success.
    pub(super) fn findings(&self, job: &JobRecord, cause: &Cause) -> Findings {
        let (mut circumstances, mut flags, mut is_crowded_out) = (Vec::new(), None, false);
        let Placement { rank, host, gpus, .. } = cause.placement;
        let resources = &*job.spec.resources;
        let mut try_to_grow = |circumstances: &mut Vec<String>| match self.grown(job, cause) {
            Ok(growth) => flags = Some(growth.flags),
            Err(limit) => circumstances.push(limit),
        };
        match cause.code {
            DiagnosisCode::GpuOutOfMemory => {
                circumstances.extend(self.gpu_memory_in_words(cause.placement));
                match self.crowding(job, cause.placement) {
                    Some(crowding) => {
                        is_crowded_out = true;
                        circumstances.push(crowding);
                    }
                    None => try_to_grow(&mut circumstances),
                }
            }
            // A limit is kept by killing. So an allocation that was merely refused would fail under any limit.
            DiagnosisCode::OutOfMemory if cause.exit.out_of_memory => {
                circumstances.push(match resources.memory_gb.map(Mebibytes::from_gb) {
                    Some(limit) => format!("it asked for {limit}"),
                    None => "it named no --memory, so it had what other jobs left".into(),
                });
                try_to_grow(&mut circumstances);
            }
            DiagnosisCode::SharedMemory
                if job.spec.scheduling.needs == Needs::Containers
                    && resources.memory_gb.is_some() =>
            {
                try_to_grow(&mut circumstances);
            }
            DiagnosisCode::NoGpu if gpus.is_empty() => {
                circumstances.push("it asked for none".into());
                flags = Some("--gpu 1".into());
            }
            // A fault that the agent has found has already taken its card out of use.
            DiagnosisCode::DriverTooOld | DiagnosisCode::CardFault if cause.clue.is_some() => {
                let exclude = [&resources.exclude, std::slice::from_ref(host)].concat();
                let names = Vec::from_iter(exclude.iter().map(ToString::to_string)).join(",");
                let fits = self.fits(job, &Resources { exclude, ..resources.clone() });
                flags = fits.then(|| format!("--exclude {names}"));
                circumstances.extend((!job.is_on_several_hosts()).then(|| format!("on {host}")));
            }
            DiagnosisCode::TimeLimit => flags = self.longer_time_limit(job),
            DiagnosisCode::Exit => circumstances.extend(signal_behind(cause.exit.code)),
            _ if cause.exit.out_of_memory && cause.clue.is_some() => {
                circumstances
                    .push("the kernel has also killed one of its processes for want of RAM".into());
            }
            _ => {}
        }
        // The verdict's own message, which the other codes keep, names the node.
        let has_own_message = !matches!(cause.code, DiagnosisCode::Exit | DiagnosisCode::Signal)
            && (cause.clue.is_some() || !circumstances.is_empty());
        if job.is_on_several_hosts() && has_own_message {
            circumstances.insert(0, format!("on node {rank}, {host}"));
        }
        Findings {
            code: cause.code,
            clue: cause.clue.cloned(),
            circumstances: Some(circumstances.join("; ")).filter(|text| !text.is_empty()),
            flags,
            is_crowded_out,
        }
    }

    /// Whether some host could hold the job if it asked for `resources`.
    pub(super) fn fits(&self, job: &JobRecord, resources: &Resources) -> bool {
        let mut job = job.clone();
        job.spec.resources = resources.clone().into();
        UnschedulableReason::find(&self.fleet, &job.demand()).is_none()
    }

    fn gpu_memory_in_words(&self, placement: &Placement) -> Option<String> {
        let card = placement.gpus.first()?;
        let model = &card.product_id;
        Some(match card.memory_mib {
            Some(share) => format!("its share of the {model} was {share}"),
            None => format!(
                "its {model} has {}",
                self.fleet.accelerator(card.uuid)?.device.advertised_memory()?
            ),
        })
    }

    /// Names whoever else has taken memory that was meant for the job.
    fn crowding(&self, job: &JobRecord, placement: &Placement) -> Option<String> {
        let host = self.hosts.get(&placement.host)?;
        let others =
            host.allocations.keys().filter(|id| **id != job.id).filter_map(|id| self.jobs.get(id));
        for other in others {
            let Some(theirs) = other.placement_on(&placement.host) else { continue };
            let shared = theirs
                .gpus
                .first()
                .filter(|it| placement.gpus.iter().any(|own| own.uuid == it.uuid));
            if let Some((used, share)) = theirs.overrun.zip(shared.and_then(|card| card.memory_mib))
                && used > share
            {
                let who = match other.owner.project == job.owner.project {
                    true => format!("job {}", other.id),
                    false => "another project's job".into(),
                };
                return Some(format!(
                    "{who} took {used} of the same card, with a share of {share}"
                ));
            }
        }
        let cards = placement.gpus.iter().filter_map(|card| self.fleet.accelerator(card.uuid));
        let mut outsiders =
            cards.filter_map(|card| host.record.availability.outsider_on(&card.device));
        outsiders.next().map(|_| "a process that belongs to no job was using the same card".into())
    }

    /// Twice the job's limit, as far as its project allows.
    fn longer_time_limit(&self, job: &JobRecord) -> Option<String> {
        let limit = job.spec.scheduling.time_limit?;
        let longest = self.fleet.policy(&job.owner.project).longest_time_limit_ms;
        let longest = longest.map_or(Duration::MAX, Duration::from_millis);
        let longer = Some(limit.saturating_mul(2).min(longest)).filter(|longer| *longer > limit)?;
        Some(format!("--time-limit {}", span(longer).replace(' ', "")))
    }
}
