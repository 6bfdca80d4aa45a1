//! A keeper: a small process that runs one job at a time and outlives the agent.
//!
//! It is a child subreaper, so every process of its job stays its descendant, and "none is left" is
//! simply `wait` failing. It has a session of its own, and a cgroup where it may make one. It holds a
//! lock on its file for as long as it lives, and writes each step there before it tells the agent. When
//! the agent goes, an idle keeper exits, and a busy one finishes its job and listens for the next agent.

mod attached;
pub(crate) mod container;
mod deadline;
pub(crate) mod files;
mod history;
mod input;
mod job;
pub(crate) mod lease;
mod limits;
mod meter;
pub(crate) mod mounts;
mod nodes;
mod output;
mod private_folder;
pub(crate) mod results;
mod reusable_folders;
mod session_listener;
mod sessions;
mod shells;
mod signals;
mod silence;
mod slurm;
mod socket;
mod spawn;
mod transcript;
pub(crate) mod wire;

use std::{
    ffi::CString,
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::FileExt},
    process::ExitCode,
    time::Duration,
};

use accelbus_protocol::api::agent::{Ending, Progress, SessionStart};
use accelbus_service::clock::{Clock, moved};
use files::Files;
use job::Job;
use reusable_folders::{REUSE_TIMEOUT, ReusableFolders};
use session_listener::SessionListener;
use tokio::{
    net::{UnixListener, UnixStream},
    signal::unix::{Signal, SignalKind, signal},
    time::{self, Instant},
};
use wire::{Channel, KeeperId, Launch, Request, Status};

use crate::system::{cgroup::Cgroups, shortage::bad_host};

pub(crate) const PROCESS_NAME: &str = "job-keeper";

/// A job that ends sooner has its start and its end told together, which saves the tracker a commit.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(8);

/// Runs as a keeper if the agent started this process as one. The binary calls it before all else.
pub fn main_if_keeper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|name| name == PROCESS_NAME)?;
    let id = arguments.next()?.to_str()?.parse().ok()?;
    // The process beside whose cgroups it is to make its own. Without one it makes none.
    let neighbour = arguments.next().and_then(|pid| pid.to_str()?.parse().ok());
    close_inherited_descriptors();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let kept = runtime
        .and_then(|runtime| runtime.block_on(async { Keeper::start(id, neighbour)?.run().await }));
    Some(if kept.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whatever started the agent may have left it open files, such as a secret or a terminal. No job may get them.
fn close_inherited_descriptors() {
    let names = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        let _ = nix::unistd::close(descriptor);
    }
}

struct Keeper {
    id: KeeperId,
    record: File,
    status: Status,
    listener: UnixListener,
    session_listener: SessionListener,
    agent: Option<Channel>,
    children: Signal,
    cgroups: Cgroups,
    reusable: ReusableFolders,
    /// A fence could not be set up, so it takes no other job. The agent starts a new keeper.
    is_spent: bool,
}

impl Keeper {
    /// The working folder is the agent's folder of keepers, and standard input a socket to the agent.
    fn start(id: KeeperId, neighbour: Option<i32>) -> io::Result<Self> {
        rustix::process::setsid()?;
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        rustix::thread::set_name(&CString::new(PROCESS_NAME)?)?;
        // Caught rather than ignored, since a job would inherit their being ignored.
        for kind in [
            SignalKind::hangup(),
            SignalKind::interrupt(),
            SignalKind::quit(),
            SignalKind::terminate(),
        ] {
            drop(signal(kind)?);
        }
        let record = File::create_new(wire::record_name(id))?;
        record.lock()?;
        let stream =
            std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        stream.set_nonblocking(true)?;
        let listener = UnixListener::bind(wire::socket_name(id))?;
        let cgroups =
            neighbour.map(|pid| Cgroups::enter_new(&id.to_string(), pid)).unwrap_or_default();
        Ok(Self {
            id,
            record,
            listener,
            session_listener: SessionListener::open(id)?,
            agent: Some(Channel::new(UnixStream::from_std(stream)?)),
            children: signal(SignalKind::child())?,
            status: Status {
                version: wire::VERSION,
                pid: std::process::id() as i32,
                cgroup: cgroups.own.clone(),
                more_cgroups: cgroups.others(),
                attempt: None,
                is_attended: false,
            },
            cgroups,
            reusable: ReusableFolders::default(),
            is_spent: false,
        })
    }

    async fn run(mut self) -> io::Result<()> {
        let started = self.write();
        if started.is_ok() {
            self.tell().await;
            while let Some(agent) = self.agent.as_mut().filter(|_| !self.is_spent) {
                tokio::select! {
                    request = agent.receive() => match request {
                        Some(Request::Run(launch)) => self.keep(*launch).await,
                        Some(_) => {}
                        None => break,
                    },
                    Some((_, connection)) = self.session_listener.next() => connection.answer(&Ok(SessionStart::NotRunning)),
                    () = time::sleep(REUSE_TIMEOUT), if !self.reusable.is_empty() => self.reusable.clear(),
                }
            }
        }
        // No agent has the result, and none may come before the machine goes down.
        let synced = self.record.sync_data();
        let _ = fs::remove_file(wire::socket_name(self.id));
        let _ = fs::remove_file(wire::sessions_socket_name(self.id));
        self.cgroups.leave();
        started.and(synced)
    }

    async fn keep(&mut self, launch: Launch) {
        let mut progress = Progress::new(launch.id);
        let socket = launch.socket.to_string_lossy().into_owned();
        self.status.attempt = Some(progress.clone());
        let job = match self.write() {
            Ok(()) => self.start_job(launch).await,
            Err(error) => Err(bad_host("write a keeper's file")(error)),
        };
        progress.ending = Some(match job {
            Ok(job) => {
                let clock = Clock::default();
                progress.started_at = Some(clock.steady_now());
                progress.changed_code = job.changed_code().into();
                self.status.attempt = Some(Progress { socket: Some(socket), ..progress.clone() });
                let ending = self.attend(job).await;
                // So that the run time, and what is charged for it, are right after a step of the clock.
                if let (_, Some(step)) = clock.read() {
                    progress.started_at = progress.started_at.map(|at| moved(at, step));
                }
                ending
            }
            Err(ending) => ending,
        });
        self.status.attempt = Some(progress);
        self.status.is_attended = false;
        self.publish().await;
    }

    async fn start_job(&mut self, mut launch: Launch) -> Result<Job, Ending> {
        let fenced = self.cgroups.fence(&launch.denied_devices);
        self.is_spent = fenced.is_err();
        fenced.map_err(bad_host("fence the job's cards"))?;
        if launch.node.is_some() {
            nodes::remove_old_links(&launch);
        }
        let files = Files::make(&launch, &mut self.reusable)?;
        let mut early =
            Vec::from_iter(launch.notice.take().map(|text| Request::Tell(launch.id, text)));
        let node = match launch.node.clone() {
            Some(plan) => Some(self.gather(&mut launch, plan, &mut early).await?),
            None => None,
        };
        // Unpacking may have taken long, and the lease have been renewed meanwhile.
        while let Some(agent) = self.agent.as_mut().filter(|_| launch.upload.is_some())
            && let Ok(Some(request)) =
                time::timeout(Duration::from_millis(2), agent.receive()).await
        {
            match (request, &mut launch.lease) {
                (Request::Renew(id, sent), Some(lease)) if id == launch.id => lease.renew(sent),
                (other, _) => early.push(other),
            }
        }
        let mut job =
            Job::start(self.id, launch, files, node, &mut self.cgroups, &mut self.reusable)?;
        for request in early {
            job.on_request(request);
        }
        Ok(job)
    }

    async fn attend(&mut self, mut job: Job) -> Ending {
        let mut announce_at = Some(Instant::now() + ANNOUNCE_AFTER);
        loop {
            let has_agent = self.agent.is_some();
            tokio::select! {
                _ = self.children.recv() => if job.reap() {
                    return job.finish(&mut self.reusable).await;
                },
                may_be_over = job.tend() => if may_be_over && job.reap() {
                    return job.finish(&mut self.reusable).await;
                },
                () = time::sleep_until(announce_at.unwrap_or_else(Instant::now)), if announce_at.is_some() => {
                    announce_at = None;
                    self.publish().await;
                }
                request = async { self.agent.as_mut()?.receive().await }, if has_agent => match request {
                    Some(request) => job.on_request(request),
                    None => self.agent = None,
                },
                // Only once the last agent's messages are all read.
                accepted = self.listener.accept(), if !has_agent => {
                    self.agent = accepted.ok().map(|(stream, _)| Channel::new(stream));
                    self.tell().await;
                }
                Some((request, connection)) = self.session_listener.next() => job.enter(request, connection),
            }
            let signs = (job.is_quiet(), job.is_failing());
            if let Some(progress) =
                self.status.attempt.as_mut().filter(|it| (it.is_quiet, it.is_failing) != signs)
            {
                (progress.is_quiet, progress.is_failing) = signs;
                self.tell().await;
            }
            if self.status.is_attended != job.is_attended() {
                self.status.is_attended = job.is_attended();
                self.tell().await;
            }
        }
    }

    async fn publish(&mut self) {
        // If this fails the agent still hears. If it does not either, the job counts as lost.
        let _ = self.write();
        self.tell().await;
    }

    /// One write over the start of the file. A reader takes the first line.
    fn write(&self) -> io::Result<()> {
        self.record.write_all_at(&wire::line(&self.status), 0)
    }

    async fn tell(&mut self) {
        if let Some(agent) = &mut self.agent {
            agent.send(&self.status).await;
        }
    }
}
