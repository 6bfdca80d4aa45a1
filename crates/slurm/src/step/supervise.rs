//! Runs all tasks of a step, and passes signals and input on to them.

use std::{
    fs,
    io::{self, Read},
    time::Duration,
};

use accelbus_input::job::slurm::{Step, StepInput};
use accelbus_protocol::{Error, slurm::STOPPING_FILE};
use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use rustix::process::Signal;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{broadcast, mpsc},
    time::{self, Instant},
};

use super::{
    JobFolder,
    output::Writer,
    plan::Plan,
    task::{SIGNALLED, Task},
};

const PASSED_ON: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::URG,
    Signal::XCPU,
];
/// The time between TERM and KILL for the tasks that the step itself stops.
const GRACE: Duration = Duration::from_secs(10);
/// A task that does not read its input holds up the others' once it is this many chunks behind.
const QUEUED_INPUT: usize = 1024;
const QUEUED_OUTPUT: usize = 64;

/// Gives the highest status of the tasks. `number` is the step's.
pub async fn run(step: &Step, plans: Vec<Plan>, number: u32, job: &JobFolder) -> Result<u8, Error> {
    let writer = Writer::open(step, &plans, number, &job.allocation)?;
    let (output, chunks) = mpsc::channel(QUEUED_OUTPUT);
    let mut writing = tokio::task::spawn_blocking(move || writer.write_all(chunks));
    let mut received = stream::select_all(listen().map_err(Error::internal)?);
    let mut stopper = Stopper {
        signals: broadcast::Sender::new(64),
        next: step.time_limit.map(|limit| (Instant::now() + limit, Signal::TERM)),
        has_stopped: false,
    };

    let (mut running, mut inputs) = (FuturesUnordered::new(), Vec::new());
    for plan in plans {
        let (sender, input) = mpsc::channel(QUEUED_INPUT);
        if step.input == StepInput::All || step.input == StepInput::Task(plan.task) {
            inputs.push(sender);
        }
        let (task, host) = (plan.task, &job.allocation.nodes[plan.rank as usize].host);
        let work =
            Task { plan, input, output: output.clone(), signals: stopper.signals.subscribe() }
                .run(job);
        running.push(async move { (task, host, work.await) });
    }
    drop(output);
    if !inputs.is_empty() && may_read_input() {
        std::thread::Builder::new()
            .spawn(move || pass_on_input(inputs))
            .map_err(Error::internal)?;
    } else {
        drop(inputs);
    }

    let (mut worst, mut failure, mut written) = (0, None, None);
    loop {
        tokio::select! {
            biased;
            Some(signal) = received.next() => {
                // The keepers send their TERM to every process of the job.
                let is_job_stopping = fs::metadata(job.path.join(STOPPING_FILE)).is_ok_and(|file| file.len() > 0);
                if !(signal == Signal::TERM && is_job_stopping) {
                    stopper.send(signal);
                }
            }
            ended = running.next() => match ended {
                None => break,
                Some((task, host, Ok(status))) => {
                    worst = worst.max(status);
                    if status > 0 && matches!(written, None | Some(Ok(Ok(())))) {
                        eprintln!("srun: error: {host}: task {task}: Exited with exit code {status}");
                    }
                    if let Some(delay) = if status > 0 && step.kills_on_failure { Some(Duration::ZERO) } else { step.wait } {
                        stopper.stop_after(delay);
                    }
                }
                Some((.., Err(error))) => {
                    failure.get_or_insert(error);
                    stopper.stop_after(Duration::ZERO);
                }
            },
            () = stopper.act_when_due() => {}
            result = &mut writing, if written.is_none() => {
                if !matches!(result, Ok(Ok(()))) {
                    stopper.send(Signal::KILL);
                }
                written = Some(result);
            }
        }
    }
    let written = match written {
        Some(written) => written,
        None => writing.await,
    };
    match (failure, written.map_err(Error::internal)?) {
        (Some(error), _) => Err(error),
        // The reader has had enough, as `head` does.
        (_, Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            Ok(SIGNALLED + Signal::PIPE.as_raw() as u8)
        }
        (_, Err(error)) => Err(Error::internal(format!("cannot write the tasks' output: {error}"))),
        // Tasks that were stopped may have left in good order. That is still no success.
        (None, Ok(())) => Ok(worst.max(stopper.has_stopped.into())),
    }
}

/// Signals all tasks, and stops them at a set time.
struct Stopper {
    signals: broadcast::Sender<Signal>,
    next: Option<(Instant, Signal)>,
    has_stopped: bool,
}

impl Stopper {
    fn send(&self, signal: Signal) {
        // All tasks may have ended.
        let _ = self.signals.send(signal);
    }

    /// An earlier stop still holds.
    fn stop_after(&mut self, delay: Duration) {
        let at = Instant::now() + delay;
        if !self.has_stopped && self.next.is_none_or(|(earlier, _)| at < earlier) {
            self.next = Some((at, Signal::TERM));
        }
    }

    /// Safe to cancel.
    async fn act_when_due(&mut self) {
        let Some((at, signal)) = self.next else { return std::future::pending().await };
        time::sleep_until(at).await;
        if !std::mem::replace(&mut self.has_stopped, true) {
            eprintln!("srun: stopping the remaining tasks");
        }
        self.next = (signal == Signal::TERM).then(|| (at + GRACE, Signal::KILL));
        self.send(signal);
    }
}

fn listen() -> io::Result<Vec<impl futures_util::Stream<Item = Signal> + Unpin>> {
    let listen = |name: Signal| {
        let mut received = signal(SignalKind::from_raw(name.as_raw()))?;
        Ok(stream::poll_fn(move |context| {
            received.poll_recv(context).map(|got| got.map(|()| name))
        }))
    };
    PASSED_ON.into_iter().map(listen).collect()
}

/// A process in the background is stopped if it reads from its terminal.
fn may_read_input() -> bool {
    rustix::termios::tcgetpgrp(io::stdin())
        .ok()
        .is_none_or(|foreground| foreground == rustix::process::getpgrp())
}

/// It blocks.
fn pass_on_input(mut tasks: Vec<mpsc::Sender<Bytes>>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
        let data = Bytes::copy_from_slice(&buffer[..count]);
        tasks.retain(|task| task.blocking_send(data.clone()).is_ok());
        if tasks.is_empty() {
            return;
        }
    }
}
