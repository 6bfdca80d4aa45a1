//! One job under a keeper: starting it, stopping it, and seeing its last process end.

use std::{
    collections::VecDeque,
    io::ErrorKind,
    os::unix::{fs::fchown, process::ExitStatusExt},
    process::ExitStatus,
    rc::Rc,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use accelbus_protocol::{
    Error, Timestamp,
    api::{
        agent::{Ending, Exit, Purpose, SessionStart, SignalOrder, StopCause, Tails},
        tracker::Destination,
    },
    diagnosis::LogClue,
    job::{Stream, UsageHistory},
    signal::WarningSignal,
};
use accelbus_session::recipients::{ProcessTree, named};
use accelbus_session::server::Permit;
use procfs::process::Stat;
use rustix::process::{Pid, Signal};
use tokio::time::{self, Instant};

use super::{
    attached::Attached,
    container,
    deadline::Deadline,
    files::{self, Files},
    history::History,
    input::Input,
    lease::{Lease, since_boot},
    meter::Meter,
    nodes::Node,
    output::Output,
    private_folder::PrivateFolder,
    reusable_folders::ReusableFolders,
    session_listener::SessionConnection,
    sessions::{self, Sessions},
    shells::{self, TmuxFolder},
    signals::{self, ContainerProcesses},
    silence::Silence,
    slurm::SlurmFolder,
    socket::Socket,
    spawn::{Streams, find_program, spawn},
    transcript::Transcript,
    wire::{KeeperId, Launch, Request, SessionRequest},
};
use crate::system::{
    cgroup::{Cgroups, Confinement},
    processes,
    shortage::bad_host,
};

/// How often a job that is being stopped is looked at, and sent KILL again for what it forked meanwhile.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The timers stand still while the machine sleeps, and a lease does not.
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often a job that is being stopped is searched for shells that have come back to their prompt.
const SHELL_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A job that is aborted is doing harm, so it gets no more than this to end by itself.
const ABORT_GRACE: Duration = Duration::from_secs(1);
/// How many requests for a signal are remembered, so that their repeats are recognised.
const REMEMBERED_SIGNALS: usize = 32;

/// The running attempt of a keeper.
pub struct Job {
    /// It is kept so that sessions start with the job's settings.
    launch: Launch,
    /// The command's own process, and the leader of the job's process group.
    main: Pid,
    exit: Option<ExitStatus>,
    command_ended_at: Option<(Timestamp, Instant)>,
    has_children: bool,
    input: Option<Input>,
    stdout: Output,
    stderr: Output,
    transcript: Rc<Transcript>,
    socket: Socket,
    attached: Attached,
    sessions: Sessions,
    tmux_folder: Option<TmuxFolder>,
    container: Option<container::Running>,
    confinement: Confinement,
    files: Files,
    scratch: Option<PrivateFolder>,
    slurm: Option<SlurmFolder>,
    node: Option<Node>,
    silence: Silence,
    meter: Meter,
    /// The job's socket adds the numbers that it reports.
    history: Arc<Mutex<History>>,
    changed_code: Vec<String>,
    deadline: Deadline,
    /// The ids of the last requests for a signal, so that a repeat sends none.
    signal_requests: VecDeque<String>,
    lease: Option<Lease>,
    /// Set once it is being stopped.
    kill_at: Option<Instant>,
    /// The command of a hold's container gets its TERM only once the work in the sessions has ended.
    is_term_deferred: bool,
    cause: Option<StopCause>,
    /// Why the agent has aborted it, if it has.
    failure: Option<String>,
    /// When to act on the time next.
    look_at: Instant,
}

impl Job {
    pub fn start(
        keeper: KeeperId,
        mut launch: Launch,
        files: Files,
        node: Option<Node>,
        cgroups: &mut Cgroups,
        reusable: &mut ReusableFolders,
    ) -> Result<Self, Ending> {
        let scratch =
            launch.scratch.clone().map(|path| PrivateFolder::make(path, &launch, reusable));
        let scratch = scratch.transpose().map_err(bad_host("make the job's scratch folder"))?;
        let slurm = SlurmFolder::make(&mut launch)?;
        let deadline = Deadline::start(&mut launch);
        let needs_tmux_folder = launch.process.terminal.is_some() && launch.container.is_none();
        let tmux_folder = needs_tmux_folder.then(|| TmuxFolder::add_to(&mut launch)).transpose();
        let tmux_folder = tmux_folder.map_err(bad_host("make a folder in /tmp"))?;
        let silence = Silence::new(launch.process.stall_timeout_ms);
        let neighbours = node.as_ref().map(|node| node.neighbours.clone());
        let history = Arc::new(Mutex::new(History::start()));
        let socket = Socket::open(&launch, neighbours, silence.progress.clone(), history.clone())
            .map_err(bad_host("make the job's socket"))?;
        let transcript = Transcript::start(&launch);
        let output = |stream, plan| {
            Output::new(stream, plan, transcript.clone()).map_err(bad_host("make a pipe"))
        };
        let (mut stdout, stdout_end) = output(Stream::Stdout, &launch.stdout)?;
        let (mut stderr, stderr_end) = output(Stream::Stderr, &launch.stderr)?;
        let (stdout_file, stderr_file) = (&launch.stdout.copy, &launch.stderr.copy);
        if stdout_file.is_some() || stderr_file.is_some() {
            // A job that cannot start must neither empty these files nor make its missing folder for them.
            if launch.container.is_none() {
                launch.as_the_job(|| find_program(&launch))?;
            }
            let files = launch.as_the_job(|| files::open_copies(&launch))?;
            for (output, file) in [&mut stdout, &mut stderr].into_iter().zip(files) {
                if let Some(file) = file {
                    let is_shared = stdout_file == stderr_file || launch.process.append_to_files;
                    output.copy_to(file, is_shared).map_err(bad_host("start a thread"))?;
                }
            }
        }
        if let Some(notice) = files.describe_borrowed() {
            stderr.tell(notice);
        }
        let changed_code = match std::mem::take(&mut launch.process.code_files) {
            files if files.is_empty() => Vec::new(),
            files => {
                launch.as_the_job(|| Ok(accelbus_files::code::changed(&launch.cwd, &files)))?
            }
        };
        if !changed_code.is_empty() {
            stderr.tell(&format!(
                "warning: the code has changed since job {} was submitted, and it runs as it is now: {}",
                launch.id.job,
                changed_code.join(", ")
            ));
        }
        // A container's limits are its engine's to keep.
        let (cpu, memory) =
            if launch.container.is_some() { (None, None) } else { (launch.cpu, launch.memory) };
        let confinement =
            cgroups.confine(cpu, memory).map_err(bad_host("limit the job's memory"))?;
        if launch.lease.is_some_and(|lease| lease.until_kill(since_boot()).is_zero()) {
            return Err(Ending::bad_host("its lease ran out while it was being set up"));
        }

        if let Some(account) = launch.account.as_ref().filter(|_| launch.container.is_none()) {
            // Without the pipes, it could not open /dev/stdout.
            let give = |end| fchown(end, Some(account.uid), Some(account.gid));
            give(&stdout_end).and(give(&stderr_end)).map_err(bad_host("hand over a pipe"))?;
        }
        let (input, stdin) =
            Input::open(&launch).map_err(bad_host("make the job's input"))?.unzip();
        let streams = match (input.as_ref().and_then(Input::terminal), stdin) {
            (Some(terminal), Some(commands_side)) => {
                stdout.read_from(terminal.output().map_err(bad_host("read the job's terminal"))?);
                Streams::Terminal(commands_side)
            }
            (_, stdin) => Streams::Pipes { stdin, stdout: stdout_end, stderr: stderr_end },
        };

        let (container, child) = match &launch.container {
            Some(container) => {
                let (running, client) =
                    container::Running::start(keeper, &launch, container, streams)?;
                (Some(running), client)
            }
            None => {
                let procs_file =
                    confinement.procs_file().map_err(bad_host("limit the job's memory"))?;
                (None, launch.as_the_job(|| spawn(&launch, procs_file, streams))?)
            }
        };
        let mut job = Self {
            main: Pid::from_child(&child),
            exit: None,
            command_ended_at: None,
            has_children: true,
            input,
            stdout,
            stderr,
            transcript,
            history,
            changed_code,
            socket,
            attached: Attached::default(),
            sessions: Sessions::default(),
            tmux_folder,
            meter: Meter::start(container.is_some()),
            container,
            confinement,
            files,
            scratch,
            slurm,
            node,
            silence,
            deadline,
            signal_requests: VecDeque::new(),
            lease: launch.lease,
            kill_at: None,
            is_term_deferred: false,
            cause: None,
            failure: None,
            look_at: Instant::now(),
            launch,
        };
        job.look();
        Ok(job)
    }

    /// Copies some output, serves the socket, or acts on the time. Says whether the job may be over.
    /// Safe to cancel.
    pub async fn tend(&mut self) -> bool {
        tokio::select! {
            () = self.stdout.readable() => self.drain().await,
            () = self.stderr.readable() => self.drain().await,
            () = self.silence.change() => {}
            Some((request, connection)) = Node::next_session(self.node.as_mut()) => self.enter(request, connection),
            Some(notice) = Input::close_when_abandoned(self.input.as_mut()) => self.stderr.tell(&notice),
            attachment = self.socket.serve() => if let Some(attachment) = attachment.filter(|_| self.kill_at.is_none()) {
                self.attached.admit(attachment, &self.confinement);
            },
            () = time::sleep_until(self.look_at) => {
                self.look();
                return !self.has_children;
            }
        }
        false
    }

    /// If both pipes have data, nothing tells which came first. An error usually follows the output that led to it.
    async fn drain(&mut self) {
        self.stdout.drain();
        self.stderr.drain();
        self.silence.end();
        if let Some(input) = &self.input {
            input.on_output();
        }
        // A job that prints without pause must not keep the keeper from hearing a cancel.
        tokio::task::yield_now().await;
    }

    /// The first few files of code that differed from the submit's when it started.
    pub fn changed_code(&self) -> &[String] {
        &self.changed_code
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers a session, and starts it if the job is running.
    pub fn enter(
        &mut self,
        SessionRequest { attempt, purpose }: SessionRequest,
        connection: SessionConnection,
    ) {
        let is_running = attempt == self.launch.id
            && self.kill_at.is_none()
            && self.container.as_ref().is_none_or(container::Running::has_started);
        let answer = match (purpose, &mut self.input) {
            // A job that is being stopped can still be sent one.
            (Purpose::Signal(order), _) if attempt == self.launch.id => Ok(self.send_signal(order)),
            (Purpose::History {}, _) if attempt == self.launch.id => {
                Ok(SessionStart::History(self.history().points().into()))
            }
            (Purpose::Signal(_) | Purpose::History {}, _) => Ok(SessionStart::NotRunning),
            _ if !is_running => Ok(SessionStart::NotRunning),
            (Purpose::Input { output_offset }, Some(input)) => {
                connection.answer(&Ok(SessionStart::Open { destination: None }));
                return input.feed_from(connection, output_offset);
            }
            (Purpose::Input { .. }, None) => {
                Err(Error::invalid(format!("job {} was submitted without `stdin`", attempt.job)))
            }
            (Purpose::Exec(command), _) => {
                self.serve(sessions::exec_permit(command), None, &connection)
            }
            (Purpose::Ssh {}, _) => self.serve(Permit::Anything, None, &connection),
            (Purpose::Forward(port), _) => sessions::destination(&self.launch, &port)
                .and_then(|to| self.serve(Permit::Forward(to.port), Some(to), &connection)),
        };
        connection.answer(&answer);
    }

    fn serve(
        &mut self,
        permit: Permit,
        destination: Option<Destination>,
        connection: &SessionConnection,
    ) -> Result<SessionStart, Error> {
        if self.tmux_folder.is_none() && self.container.is_none() {
            // A full /tmp is no reason to keep out someone who has come to empty it.
            self.tmux_folder = TmuxFolder::add_to(&mut self.launch).ok();
        }
        self.sessions.start(
            &self.launch,
            self.container.as_ref(),
            &self.confinement,
            permit,
            connection,
        )?;
        Ok(SessionStart::Open { destination })
    }

    /// Whether someone has a session in it, or has attached a command to it.
    pub fn is_attended(&self) -> bool {
        self.sessions.is_any_open() || !self.attached.connected().is_empty()
    }

    pub fn is_quiet(&self) -> bool {
        self.silence.is_too_long()
    }

    /// Whether it is one of several nodes, and its command has failed without being told to stop.
    pub fn is_failing(&self) -> bool {
        self.launch.has_several_nodes()
            && self.cause.is_none()
            && self.exit.is_some_and(|it| !it.success())
    }

    pub fn on_request(&mut self, request: Request) {
        match request {
            Request::Stop(id) if id == self.launch.id => self.stop(Some(StopCause::Ordered)),
            Request::Tell(id, text) if id == self.launch.id => self.stderr.tell(&text),
            Request::Abort(id, cause) if id == self.launch.id && self.failure.is_none() => {
                self.stderr.tell(&cause);
                self.failure = Some(cause);
                self.stop(None);
                self.kill_at = self.kill_at.min(Some(Instant::now() + ABORT_GRACE));
            }
            Request::Limit(id, ms) if id == self.launch.id => {
                self.deadline.set_limit(ms.map(Duration::from_millis))
            }
            Request::Sample(id, sample) if id == self.launch.id => {
                self.history().add_sample(sample)
            }
            Request::Renew(id, sent) if id == self.launch.id => {
                self.lease.iter_mut().for_each(|lease| lease.renew(sent))
            }
            _ => {}
        }
        self.look();
    }

    /// Does all that is due, and notes when to look again.
    fn look(&mut self) {
        let now = Instant::now();
        if self.deadline.has_passed() {
            self.stop(Some(StopCause::TimeLimit));
        }
        if let Some(warning) = self.deadline.due_warning().filter(|_| self.kill_at.is_none()) {
            self.warn(warning);
        }
        let mut lease_at = None;
        if let Some(lease) = self.lease {
            let (until_term, until_kill) =
                (lease.until_term(self.launch.grace, since_boot()), lease.until_kill(since_boot()));
            if until_term.is_zero() {
                self.stop(Some(StopCause::Lease));
                self.kill_at = self.kill_at.min(Some(now + until_kill));
            }
            lease_at = Some(now + until_term.min(LEASE_POLL_INTERVAL));
        }
        if self.meter.next_sample <= now {
            self.meter.sample(&self.processes());
        }
        let may_have_shells = self.sessions.has_had_any() || self.launch.process.terminal.is_some();
        if self.kill_at.is_some() && may_have_shells {
            shells::hang_up_idle_ones(&self.processes());
        }
        if self.is_term_deferred && ContainerProcesses::sort(self.processes()).others.is_empty() {
            self.is_term_deferred = false;
            signals::send_through_the_client(self.main, Signal::TERM);
        }
        self.look_at = match self.kill_at {
            Some(at) if at <= now => {
                self.kill();
                now + POLL_INTERVAL
            }
            // Only a child's end is announced by a signal.
            Some(_) if !self.has_children => now + POLL_INTERVAL,
            Some(at) if may_have_shells => at.min(now + SHELL_POLL_INTERVAL),
            Some(at) if self.lease.is_some() => at.min(now + LEASE_POLL_INTERVAL),
            Some(at) => at,
            None => self
                .deadline
                .next()
                .into_iter()
                .chain(lease_at)
                .fold(self.meter.next_sample, Instant::min),
        };
    }

    /// `None` unless the command is running.
    fn process_tree(&self) -> Option<ProcessTree> {
        let processes = self.processes();
        let command = match self.container {
            Some(_) => ContainerProcesses::sort(processes.clone()).command?,
            None => self.main.as_raw_pid(),
        };
        let is_slurm_script = self.launch.process.slurm;
        self.exit.is_none().then_some(ProcessTree { command, processes, is_slurm_script })
    }

    /// A warning must not kill a job that has yet to set up its handler, so it waits for one.
    fn warn(&mut self, WarningSignal { name, to_command, .. }: WarningSignal) {
        let recipients = self
            .process_tree()
            .map(|tree| if to_command { vec![tree.command] } else { tree.ready_for_warning(name) });
        if let Some(recipients) = recipients.filter(|pids| !pids.is_empty()) {
            self.deadline.note_warned();
            if let Some(slurm) = &self.slurm {
                slurm.announce_warning(name);
            }
            self.stderr.tell(&format!("sending {name}, as the time limit is near"));
            processes::signal(&recipients, named(name));
        } else if self.deadline.note_no_handler() {
            self.stderr.tell(&format!(
                "the time limit is near, but no process handles {name}; it is sent once one does"
            ));
        }
    }

    fn send_signal(
        &mut self,
        SignalOrder { signal, to_command, to_steps, request_id }: SignalOrder,
    ) -> SessionStart {
        if request_id.as_ref().is_some_and(|id| self.signal_requests.contains(id)) {
            return SessionStart::Signalled;
        }
        let Some(tree) = self.process_tree() else { return SessionStart::NotRunning };
        if let Some(slurm) = &self.slurm {
            slurm.end_warning();
        }
        self.signal_requests.truncate(REMEMBERED_SIGNALS);
        if let Some(id) = request_id {
            self.signal_requests.push_front(id);
        }
        let mut recipients = match (to_steps, to_command) {
            (true, _) => tree.steps(signal),
            (false, true) => Vec::new(),
            (false, false) => tree.recipients(signal),
        };
        if to_command && !recipients.contains(&tree.command) {
            recipients.push(tree.command);
        }
        processes::signal(&recipients, named(signal));
        SessionStart::Signalled
    }

    /// TERM goes out once: sent again, it would also hit what a handler starts to clean up.
    fn stop(&mut self, cause: Option<StopCause>) {
        if self.kill_at.is_none() {
            (self.cause, self.kill_at) = (cause, Some(Instant::now() + self.launch.grace));
            self.socket.announce_stop();
            if let Some(slurm) = &self.slurm {
                slurm.announce_stop();
            }
            self.is_term_deferred =
                self.launch.is_hold && self.container.is_some() && self.sessions.has_had_any();
            // A stopped process acts on no other signal than CONT.
            for signal in [Signal::TERM, Signal::CONT] {
                match self.container {
                    Some(_) => self.signal_container(signal),
                    None => signals::send_on_the_host(self.main, self.attached_processes(), signal),
                }
            }
        }
    }

    /// The engine's client reaches only the command's group. On a terminal it reaches nothing, and would itself end.
    fn signal_container(&self, signal: Signal) {
        let has_terminal = self.launch.process.terminal.is_some();
        if has_terminal || self.sessions.has_had_any() {
            let ContainerProcesses { of_the_command, others, .. } =
                ContainerProcesses::sort(self.processes());
            processes::signal(&others, signal);
            if has_terminal {
                return processes::signal(&of_the_command, signal);
            }
        }
        if !self.is_term_deferred {
            signals::send_through_the_client(self.main, signal);
        }
    }

    fn kill(&self) {
        signals::send_on_the_host(self.main, self.attached_processes(), Signal::KILL);
        // An `attach` leaves by itself once its command is gone, unless it is stopped.
        processes::signal(&self.attached.connected(), Signal::CONT);
        let contained = self.container.iter().flat_map(container::Running::processes);
        processes::signal(&Vec::from_iter(contained.map(|stat| stat.pid)), Signal::KILL);
    }

    /// Those in its container if it has one, and otherwise the keeper's descendants.
    fn processes(&self) -> Vec<Stat> {
        self.container
            .as_ref()
            .map_or_else(processes::own_descendants, container::Running::processes)
    }

    fn attached_processes(&self) -> Vec<i32> {
        self.attached.processes(&self.confinement, self.files.output(), self.launch.id.attempt)
    }

    /// Collects the children that have ended. Says whether no process of the job is left.
    pub fn reap(&mut self) -> bool {
        while self.has_children {
            match self.meter.reap() {
                Ok(Some((pid, status))) if pid == self.main.as_raw_pid() => {
                    self.exit.get_or_insert(status);
                    if self.kill_at.is_none()
                        && self.deadline.has_warned()
                        && self.launch.process.r#continue > 0
                    {
                        self.stop(Some(StopCause::Warning));
                    }
                    self.command_ended_at
                        .get_or_insert_with(|| (accelbus_bus::now(), Instant::now()));
                }
                Ok(Some((pid, _))) => self.sessions.on_child_exit(pid),
                Ok(None) => break,
                Err(error) => self.has_children = error.kind() == ErrorKind::Interrupted,
            }
        }
        if !self.has_children && self.attached_processes().is_empty() {
            let is_late =
                self.kill_at.is_some_and(|at| at + Duration::from_secs(1) <= Instant::now());
            if self.attached.connected().is_empty() || is_late {
                return true;
            }
        }
        if self.exit.is_some() {
            // What the command left behind does not get to keep the cards.
            self.stop(None);
            self.look();
        }
        false
    }

    pub async fn finish(mut self, reusable: &mut ReusableFolders) -> Ending {
        // Other nodes must find its port closed from now on, and not wait for it to answer.
        self.node = None;
        let tails =
            Tails { stdout: self.stdout.finish().await, stderr: self.stderr.finish().await };
        let has_failed = self.cause.is_none()
            && self.failure.is_none()
            && self.exit.is_some_and(|status| !status.success());
        let failed_at = self.command_ended_at.filter(|_| has_failed).map(|(_, instant)| instant);
        let (usage, history) = {
            let history = self.history();
            (history.complete(self.meter.usage()), history.points())
        };
        let exit = Exit {
            at: accelbus_bus::now(),
            command_ended_at: self
                .command_ended_at
                .filter(|_| self.launch.has_several_nodes())
                .map(|(at, _)| at),
            code: self.exit.and_then(|status| status.code()),
            signal: self.exit.and_then(|status| status.signal()),
            stopped: self.cause,
            tails,
            log_error: self.stdout.error().or(self.stderr.error()),
            out_of_memory: self.confinement.ran_out_of_memory(),
            usage: Some(usage),
            output: None,
            results: None,
            failure: None,
            card_fault: None,
            clue: failed_at
                .and_then(|at| self.transcript.diagnose(&self.launch, at, self.exit?.code())),
            history: Some(history).filter(|history| *history != UsageHistory::default()),
            had_input: self.input.as_ref().is_some_and(Input::has_had_data),
        };
        let mut ending = match self.container.take() {
            Some(container) => container.finish(exit).await,
            None => Ending::Exited(exit.into()),
        };
        reusable.take_from(&self.launch, self.scratch.take(), self.meter.start.elapsed());
        let results = self.files.finish();
        if let Ending::Exited(exit) = &mut ending {
            exit.output = results.is_some().then(|| self.files.output().to_string_lossy().into());
            exit.results = results.flatten();
            if let Some(text) = self.files.describe_deleted_caches() {
                self.stderr.tell(&text);
                exit.tails.stderr = self.stderr.finish().await;
            }
            if let Some(cause) = self.failure {
                exit.fail(cause);
            }
            if let Some(cause) = self.input.as_ref().and_then(Input::failure) {
                self.stderr.tell(&cause);
                exit.tails.stderr = self.stderr.finish().await;
                exit.fail(cause);
            }
            if let Some(slurm) = &self.slurm {
                slurm.fail_if_refused(exit);
            }
            // The command would have met this error itself, if it had been writing to the file directly.
            for (name, output) in [("output", &self.stdout), ("error", &self.stderr)] {
                if let Some(error) = &output.copy_error {
                    let cause = format!("cannot write the file for its standard {name}: {error}");
                    if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
                        exit.clue.take_if(|clue| clue.is_secondary);
                        exit.clue.get_or_insert(LogClue::of_a_full_disk(&cause));
                    }
                    exit.fail(cause);
                }
            }
        }
        ending
    }
}
