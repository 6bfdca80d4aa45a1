//! Puts the cause of a job's end into words, with what to do about it.
//!
//! What needs the fleet or other jobs is worked out once, when the job completes, and stored as its [`Findings`]. The
//! words are not stored, so a job that release 0.1.0 has completed has a diagnosis too.

use accelbus_protocol::{
    diagnosis::{Diagnosis, DiagnosisCode, LogClue},
    job::{EndCause, Outcome, ProcessSpec, StartError},
};
use serde::{Deserialize, Serialize};

use super::{JobRecord, ProcessEnd};

const MOST_NAMED_PREDECESSORS: usize = 20;

/// What was found out about a command that did not succeed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub code: DiagnosisCode,
    /// Set if the log shows that cause.
    pub clue: Option<LogClue>,
    /// What the job had, or what happened around it. It holds no text from the log.
    pub circumstances: Option<String>,
    /// The flags with which a rerun is likely to work.
    pub flags: Option<String>,
    /// Others had taken GPU memory that was meant for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_crowded_out: bool,
}

/// The code of a job's end, as far as that follows from its cause alone.
pub fn code_of(cause: EndCause) -> DiagnosisCode {
    match cause {
        EndCause::Exit => DiagnosisCode::Exit,
        EndCause::Signal => DiagnosisCode::Signal,
        EndCause::OutOfMemory => DiagnosisCode::OutOfMemory,
        EndCause::TimeLimit => DiagnosisCode::TimeLimit,
        EndCause::Cancel | EndCause::Preempted | EndCause::Requeued => DiagnosisCode::Cancelled,
        EndCause::CouldNotStart => DiagnosisCode::CouldNotStart,
        EndCause::HostFault => DiagnosisCode::HostFault,
        EndCause::NeverPlaced => DiagnosisCode::NeverPlaced,
        EndCause::Dependency => DiagnosisCode::Dependency,
        EndCause::Lost => DiagnosisCode::Lost,
        EndCause::Idle => DiagnosisCode::Idle,
        EndCause::ResultsLost => DiagnosisCode::ResultsLost,
        EndCause::CardFault => DiagnosisCode::CardFault,
        EndCause::Network => DiagnosisCode::Network,
        EndCause::Stalled => DiagnosisCode::Stalled,
        EndCause::Unknown => DiagnosisCode::Unknown,
    }
}

/// What to do about a cause. `has_flags` says whether the rerun's command changes something that should help.
fn remedy(code: DiagnosisCode, has_flags: bool) -> &'static str {
    use DiagnosisCode::*;
    match (code, has_flags) {
        (GpuOutOfMemory, true) => "Give it more GPU memory, or use a smaller batch",
        (GpuOutOfMemory, false) => {
            "Use a smaller batch, a lower precision or gradient checkpointing"
        }
        (OutOfMemory, true) => "Give it more RAM",
        (OutOfMemory, false) => "Have it keep less in RAM",
        (SharedMemory, true) => "A container's /dev/shm is as large as its RAM, so give it more",
        (SharedMemory, false) => {
            "Use fewer data loader workers, or make room in its host's /dev/shm"
        }
        (DiskFull, _) => "Make room on that disk, or write to another",
        (MissingModule, _) => "Install it, or activate the environment that has it",
        (MissingLibrary, _) => "Install it, or add its folder to LD_LIBRARY_PATH",
        (MissingProgram, _) => "Check its name, and that it is on the job's PATH on that host",
        (MissingFile, _) => "Check its path, and that the job's host has it",
        (DriverTooOld, true) => "Use a build for an older CUDA or ROCm, or try another host",
        (DriverTooOld, false) => {
            "Use a build for an older CUDA or ROCm, or have the host's driver upgraded"
        }
        (UnsupportedCard, _) => "Use a build for this card, or name another model with --gpu",
        (NoGpu, true) => "Ask for a card",
        (NoGpu, false) => "Check that its build is one for this vendor's GPUs",
        (CollectiveTimeout, _) => {
            "Look for a rank that hung, or that skipped a step which the others took"
        }
        (CardFault, _) => "The fault is the hardware's, and another card should work",
        (TimeLimit, true) => "Give it more time",
        (TimeLimit, false) => "If it saves checkpoints, --continue lets it run past its limit",
        (Exception, _) => "Its log has the details",
        (Exit | Signal | Unknown, _) => "The cause is not a known one, so read its log",
        (Stalled, _) => {
            "Its log shows where it hung. If it is only quiet, raise its --stall-timeout"
        }
        (CouldNotStart, _) => "Fix what the message names, or give the rerun other flags",
        (HostFault | Network, _) => "An admin can check the hosts with `accelbus doctor`",
        (ResultsLost, _) => "`accelbus download` fetches what is left of them",
        (Lost, _) => "It may have finished unseen, so check its results first",
        (NeverPlaced, _) => "Ask for less, or raise its --queue-timeout",
        (Dependency, _) => {
            "It needs the jobs that it came after. If those were skipped too, also name the one that failed"
        }
        (Idle, _) => "Do the work that needs no GPU in a job without cards",
        (Cancelled, _) => "It was stopped before it finished",
    }
}

impl JobRecord {
    /// `None` unless the job is complete and has not succeeded. `selection` names the jobs in the command for the next try.
    pub fn diagnosis(&self, process: &ProcessSpec, selection: &str) -> Option<Diagnosis> {
        let completion = self.completion().filter(|it| it.verdict.outcome != Outcome::Succeeded)?;
        let (verdict, findings) = (&completion.verdict, completion.findings.as_ref());
        let code = match (findings, completion.last_attempt.as_ref().map(|last| last.end)) {
            (Some(findings), _) => findings.code,
            (_, Some(ProcessEnd::CouldNotStart(StartError::ProgramNotFound))) => {
                DiagnosisCode::MissingProgram
            }
            _ => code_of(verdict.cause),
        };
        let clue = findings.and_then(|it| it.clue.as_ref());
        let circumstances = findings.and_then(|it| it.circumstances.as_deref());
        let message = match (clue, circumstances) {
            (None, None) => verdict.message.clone(),
            _ if matches!(code, DiagnosisCode::Exit | DiagnosisCode::Signal) => {
                verdict.message.clone()
                    + &circumstances.map_or(String::new(), |it| format!(" ({it})"))
            }
            _ => {
                let subject =
                    clue.and_then(|it| it.subject.as_ref()).filter(|_| code.quotes_the_log());
                let subject = subject.map_or(String::new(), |subject| format!(": {subject}"));
                let circumstances = circumstances.map_or(String::new(), |it| format!(" ({it})"));
                format!("{}{subject}{circumstances}", code.summary())
            }
        };

        let flags = findings.and_then(|it| it.flags.as_deref());
        let scheduling = &self.spec.scheduling;
        // What has succeeded will not fail in a rerun either.
        let awaited_a_failure =
            code == DiagnosisCode::Dependency && !scheduling.after_failure.is_empty();
        let can_be_rerun =
            !scheduling.is_hold && !self.needs_its_input(process) && !awaited_a_failure;
        let command = can_be_rerun.then(|| match (code, flags) {
            (DiagnosisCode::Dependency, _) => {
                let before = scheduling
                    .after
                    .iter()
                    .take(MOST_NAMED_PREDECESSORS)
                    .map(|id| format!("{id} "));
                format!("accelbus rerun {}{selection} --failed", String::from_iter(before))
            }
            (_, Some(flags)) => format!("accelbus rerun {selection} {flags}"),
            (_, None) => format!("accelbus rerun {selection}"),
        });
        let remedy = match findings {
            Some(Findings { is_crowded_out: true, .. }) => "It should fit once that memory is free",
            _ if awaited_a_failure => "It was to run only after a failure",
            _ => remedy(code, flags.is_some()),
        };
        let advice = match (&command, flags) {
            (Some(command), Some(_)) => format!("{remedy}: `{command}`."),
            (Some(command), None) => format!("{remedy}. To run it again: `{command}`."),
            (None, Some(flags)) => format!("{remedy}: add {flags}."),
            (None, None) => format!("{remedy}."),
        };
        let mut caveats = String::new();
        if command.is_some() && flags.is_none() && clue.is_some() {
            if process.upload.is_some() {
                caveats +=
                    " A rerun uses the same upload; add --upload to send your folder as it is now.";
            }
            if self.spec.attachments.script.is_some() {
                caveats += " If you edit its script, submit that again instead.";
            }
        }
        if command.is_some() && code == DiagnosisCode::TimeLimit && self.history.output.is_some() {
            caveats +=
                " A rerun starts with an empty output folder, so download its checkpoints first.";
        }
        Some(Diagnosis {
            code,
            message,
            advice: advice + &caveats,
            remedy: command.is_some().then(|| format!("{remedy}.{caveats}")),
            command,
            line: clue.map(|it| it.line.clone()),
        })
    }
}
