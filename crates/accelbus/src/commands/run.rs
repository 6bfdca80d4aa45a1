//! `accelbus run`

use std::{convert::Infallible, os::unix::fs::MetadataExt, pin::pin};

use accelbus_deployment::note;
use accelbus_protocol::{
    api::tracker::{ById, Cancel, Get, SubmitRequest},
    diagnosis::DiagnosisCode,
    job::{EndCause, Job, JobId, Outcome, StartError, Stdin},
    port::{Port, PortName},
};
use futures_util::future::join_all;
use rustix::process::Signal;
use tokio::sync::Notify;

use super::job_flags::{JobFlags, command_without_dashes, follow_dashes, split_off_arguments};
use crate::{
    broker::{Broker, Target},
    exit::{
        CANNOT_EXECUTE, DONE, Exit, NOT_FOUND, NOT_THE_JOB, REFUSED, SIGNALLED, Status, TIMED_OUT,
        usage,
    },
    job::{Draft, Program, has_directives, prepare, submit},
    log_reader::{LogReader, printing_nodes},
    print::plain,
    session::{forward::Forward, input, stdio, terminal},
    signals::Stop,
    words::diagnosis_lines,
};

const INTERRUPTED: u8 = SIGNALLED + Signal::INT.as_raw() as u8;

#[derive(clap::Args)]
#[command(
    override_usage = "accelbus run [OPTIONS] [--] <COMMAND>...\n       accelbus run [OPTIONS] <SCRIPT> [ARGUMENTS]...\n       accelbus run [OPTIONS] -f <FILE>"
)]
pub struct Args {
    /// Give the job a terminal, for a shell or a debugger; Ctrl-C then goes to the job
    #[arg(short, long)]
    tty: bool,
    /// Do not pass your standard input on to the job
    #[arg(short, long, conflicts_with = "tty")]
    no_stdin: bool,
    #[command(flatten)]
    job: JobFlags,
    /// A command, or a script that may have #SBATCH lines, and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<String>,
}

pub async fn run(args: Args, target: &Target) -> Status {
    let draft = args.job.into_draft(program(args.words)?)?;
    submit_and_follow(
        draft,
        Following { has_terminal: args.tty, has_input: !args.no_stdin },
        target,
    )
    .await
}

/// Without `--`, the first word is a script if it names one here, and otherwise a program.
fn program(words: Vec<String>) -> Result<Program, Exit> {
    if words.is_empty() || follow_dashes(&words) {
        return Ok(Program::Command(words));
    }
    let (name, has_path) = (&words[0], words[0].contains('/'));
    let file = std::fs::metadata(name).ok().filter(|file| file.is_file());
    if file.is_some() && !has_path && which::which(name).is_ok() {
        return Err(usage(format!(
            "{name} is both a file here and a program: write ./{name} for the file, or `-- {name}` for the program"
        )));
    }
    // A shell would run this file in its place, where it finds the modules beside it.
    let is_a_program =
        |file: &std::fs::Metadata| has_path && file.mode() & 0o111 != 0 && !has_directives(name);
    if file.is_some_and(|file| !is_a_program(&file)) {
        let (path, arguments) = split_off_arguments::<Args>(words, true)?;
        return Ok(Program::Script { path: path.into(), arguments });
    }
    command_without_dashes::<Args>(words)
}

/// How a job is joined to this process.
pub struct Following {
    pub has_terminal: bool,
    pub has_input: bool,
}

/// Gives the job's status.
pub async fn submit_and_follow(
    mut draft: Draft,
    Following { has_terminal, has_input }: Following,
    target: &Target,
) -> Status {
    if draft.request.array.is_some() {
        return Err(usage(
            "`run` follows one job; for an array, use `accelbus submit` and `accelbus wait last`",
        )
        .into());
    }
    let request = &mut draft.request;
    request.has_reader = true;
    request.stdin = stdio::stdin_kind().filter(|_| has_input);
    if has_terminal {
        request.stdin.get_or_insert(Stdin::Typed);
        request.terminal = Some(terminal::size());
        request.env.entry("TERM".into()).or_insert(terminal::kind());
        request.keep_env.push("TERM".into());
    }
    let broker = &target.connect().await?;
    let mut request = prepare(broker, draft).await?;
    // Before the submit, so that no Ctrl-C can leave the job behind.
    let mut stop = Stop::listen()?;
    let id = submit(broker, &mut request).await?.id;
    let nodes = match request.nodes {
        // The broker decides whether a command runs on node 0 only.
        Some(2..) => printing_nodes(&broker.persist::<Get>(&ById { id }).await?),
        _ => 0..1,
    };
    let reader = LogReader::of_submitter(broker, id, nodes);
    let status = tokio::select! {
        status = follow(broker, id, &request, &reader, &mut stop) => status,
        never = reader.keep_acknowledging() => match never {},
        never = forward_ports(broker, id, &request.ports) => match never {},
    };
    reader.stop_reading().await;
    status
}

/// A port that cannot be forwarded is no reason to end the job.
async fn forward_ports(broker: &Broker, id: JobId, names: &[PortName]) -> Infallible {
    let forward = async |name: &PortName| {
        let forward = Forward { id, node: 0, port: Port::Name(name.clone()), local: None };
        if let Err(error) = forward.run(broker, |listening| note!("{}", listening.describe())).await
        {
            note!("warning: port {name} is not forwarded: {}", plain(&format!("{error:#}")));
        }
    };
    join_all(names.iter().map(forward)).await;
    std::future::pending().await
}

/// Feeds the job and copies its output until it is complete, and cancels it on Ctrl-C.
async fn follow(
    broker: &Broker,
    id: JobId,
    request: &SubmitRequest,
    reader: &LogReader<'_>,
    stop: &mut Stop,
) -> Status {
    let cancelling = Notify::new();
    let screen = request.terminal.and(Some(reader));
    let feed = async {
        let Some(kind) = request.stdin else { return Ok(()) };
        tokio::select! {
            biased;
            () = cancelling.notified() => Ok(()),
            fed = input::feed(broker, id, kind, screen) => fed,
        }
    };
    let copy = async {
        if screen.is_some() {
            return reader.copy_terminal(feed).await;
        }
        tokio::select! {
            copied = reader.copy_both() => copied,
            Err(error) = feed => Err(error),
        }
    };
    let mut finish = pin!(async {
        let end = async { Ok(broker.wait(id, None).await?.job) };
        let (job, ()) = tokio::try_join!(end, copy)?;
        anyhow::Ok((job, reader.skipped()))
    });
    let finished = tokio::select! {
        // A Ctrl-C also ends the program that writes the input, and the job must not take that for the input's end.
        biased;
        () = stop.requested() => None,
        finished = &mut finish => Some(finished),
        never = broker.explain_wait(id) => match never {},
    };
    cancelling.notify_one();
    match finished {
        Some(Ok((job, skipped))) => return Ok(conclude(&job, skipped)),
        Some(Err(error)) => {
            // Nobody reads its output any more, which would end a local command too.
            let _ = broker.cancel(id).await;
            return Err(error);
        }
        None => note!("cancelling job {id}; press Ctrl-C again to leave without waiting"),
    }
    let cancel = async {
        let request_cancel = async { Ok(broker.persist::<Cancel>(&ById { id }).await?) };
        anyhow::Ok(tokio::try_join!(request_cancel, finish)?.1)
    };
    tokio::select! {
        job = cancel => Ok(match job? {
            (Job { outcome: Some(Outcome::Cancelled), .. }, _) => INTERRUPTED,
            (job, skipped) => conclude(&job, skipped),
        }),
        () = stop.requested() => {
            note!("left job {id}; `accelbus show {id}` tells whether it has stopped");
            Ok(INTERRUPTED)
        }
    }
}

/// Gives the job's status as a shell would, and says what happened unless the status says it all.
/// `skipped` is how many bytes of its output were left out.
fn conclude(job: &Job, skipped: u64) -> u8 {
    // A job also fails if one of its own files cannot be written, and only its message says so.
    let has_files = job.stdout_file.is_some() || job.stderr_file.is_some();
    if skipped > 0
        || job.failed_node.is_some()
        || job.end_cause != Some(EndCause::Exit)
        || ((job.attempt > 1 || has_files) && job.exit_code != Some(0))
    {
        note!("job {}: {}", job.id, plain(job.message.as_deref().unwrap_or_default()));
    }
    for earlier in job.earlier_attempts.iter().filter(|_| job.grow_on_oom) {
        note!("job {}, attempt {}: {}", job.id, earlier.attempt, plain(&earlier.message));
    }
    // The last line of the log, which is all that is known of a mere status, has just been shown.
    let is_explained = job.diagnosis.as_ref().is_some_and(|it| it.code != DiagnosisCode::Exit);
    for line in diagnosis_lines(job).into_iter().filter(|_| is_explained) {
        note!("{}", plain(&line));
    }
    match status_of(job) {
        DONE if skipped > 0 => {
            note!("error: job {} succeeded, but {skipped} bytes of its output are missing", job.id);
            NOT_THE_JOB
        }
        status => status,
    }
}

/// The status of a complete job, as a shell would give it.
pub fn status_of(job: &Job) -> u8 {
    match (job.start_error, job.signal, job.exit_code, job.outcome) {
        (Some(StartError::ProgramNotFound), ..) => NOT_FOUND,
        (Some(_), ..) => CANNOT_EXECUTE,
        (.., Some(Outcome::Skipped)) => REFUSED,
        (.., Some(Outcome::Lost)) => NOT_THE_JOB,
        (_, Some(signal), ..) => SIGNALLED + signal as u8,
        (_, _, Some(0), Some(Outcome::Succeeded)) => DONE,
        // It was stopped, and left in good order. That is still no success.
        (_, _, Some(0), Some(Outcome::TimedOut)) => TIMED_OUT,
        (_, _, Some(0), _) => REFUSED,
        (_, _, Some(code), _) => code as u8,
        (_, _, None, _) => NOT_THE_JOB,
    }
}
