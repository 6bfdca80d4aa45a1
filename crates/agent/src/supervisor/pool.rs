//! The keepers of one agent. They are started ahead and reused, since a process per job costs much
//! of the throughput.

use std::{
    collections::{BTreeSet, HashMap},
    fs::{self, File, TryLockError},
    io,
    os::fd::OwnedFd,
    process::Stdio,
    time::{Duration, Instant},
};

use tokio::{net::UnixStream, process::Command, sync::mpsc};

use crate::{
    attempts::Attempts,
    event::{Event, KeeperEvent},
    folder::Folder,
    keeper::{
        self,
        wire::{self, Channel, KeeperId, Request, Status},
    },
    system::{cgroup, shortage},
};

/// Kept ready beyond those that are needed.
const SPARES: usize = 2;
const DISMISS_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Ready,
    Busy,
    Dismissed,
}

struct Keeper {
    phase: Phase,
    /// Dropping it closes the socket, on which an idle keeper exits.
    requests: Option<mpsc::UnboundedSender<Request>>,
}

pub struct Pool {
    folder: Folder,
    use_cgroups: bool,
    events: mpsc::UnboundedSender<Event>,
    keepers: HashMap<KeeperId, Keeper>,
    /// With the time since when, oldest first.
    ready: Vec<(KeeperId, Instant)>,
    /// Those whose files are still there.
    dead: Vec<KeeperId>,
    /// Starting keepers fails, so only a waiting job or the next tidying is worth another try.
    failing: bool,
}

impl Pool {
    pub fn new(folder: Folder, use_cgroups: bool, events: mpsc::UnboundedSender<Event>) -> Self {
        Self {
            folder,
            use_cgroups,
            events,
            keepers: HashMap::new(),
            ready: Vec::new(),
            dead: Vec::new(),
            failing: false,
        }
    }

    /// Takes up the keepers of an earlier agent, dead or alive: those in the journal, and any others
    /// that left a file.
    pub fn adopt(&mut self, journalled: impl Iterator<Item = KeeperId>) -> io::Result<()> {
        let mut ids: BTreeSet<_> = journalled.collect();
        for file in fs::read_dir(self.folder.keepers())? {
            ids.extend(
                file?.path().file_stem().and_then(|stem| stem.to_str()?.parse::<KeeperId>().ok()),
            );
        }
        ids.into_iter().for_each(|id| self.watch(id, Phase::Busy, None));
        Ok(())
    }

    /// Starts keepers until there is one for each waiting job, and some to spare.
    pub fn provide(&mut self, waiting: usize) -> io::Result<()> {
        let wanted = waiting + if self.failing { 0 } else { SPARES };
        for _ in self.unused()..wanted {
            self.spawn().inspect_err(|_| self.failing = true)?;
        }
        Ok(())
    }

    /// How many are ready for a job, or are about to be.
    pub fn unused(&self) -> usize {
        let coming = self.keepers.values().filter(|keeper| keeper.phase == Phase::Starting).count();
        self.ready.len() + coming
    }

    fn spawn(&mut self) -> io::Result<()> {
        shortage::check_descriptors()?;
        let id = KeeperId::new_v4();
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // This very binary, even if an upgrade has replaced its file. Nothing on the command line
        // says "accelbus", so that `pkill accelbus` leaves the jobs running.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(keeper::PROCESS_NAME)
            .arg(id.to_string())
            .args((!self.use_cgroups).then_some(keeper::NO_CGROUP));
        command.current_dir(self.folder.keepers()).env_clear();
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        tokio::spawn(async move { child.wait().await });
        self.watch(id, Phase::Starting, Some(UnixStream::from_std(ours)?));
        Ok(())
    }

    fn watch(&mut self, id: KeeperId, phase: Phase, stream: Option<UnixStream>) {
        let (requests, inbox) = mpsc::unbounded_channel();
        self.keepers.insert(id, Keeper { phase, requests: Some(requests) });
        tokio::spawn(watch(self.folder.clone(), id, stream, inbox, self.events.clone()));
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The one that was used last, so that the others grow old and are dismissed.
    pub fn take_ready(&mut self) -> KeeperId {
        let (id, _) = self.ready.pop().expect("`has_ready` was checked");
        self.keepers.entry(id).and_modify(|keeper| keeper.phase = Phase::Busy);
        id
    }

    pub fn mark_ready(&mut self, id: KeeperId) {
        if let Some(Keeper { phase: phase @ (Phase::Starting | Phase::Busy), .. }) =
            self.keepers.get_mut(&id)
        {
            *phase = Phase::Ready;
            self.ready.push((id, Instant::now()));
        }
    }

    /// If the keeper is gone, that is already on its way as [`KeeperEvent`].
    pub fn send(&self, id: KeeperId, request: Request) {
        if let Some(Keeper { requests: Some(requests), .. }) = self.keepers.get(&id) {
            let _ = requests.send(request);
        }
    }

    /// Forgets a keeper that is gone, and says whether it died before it was ever ready.
    pub fn remove(&mut self, id: KeeperId) -> bool {
        self.ready.retain(|(ready, _)| *ready != id);
        self.dead.push(id);
        let died_starting =
            self.keepers.remove(&id).is_some_and(|keeper| keeper.phase == Phase::Starting);
        self.failing |= died_starting;
        died_starting
    }

    /// Removes what dead keepers left, once the journal has taken it in and no strays remain.
    pub fn sweep(&mut self, attempts: &Attempts) {
        let folder = self.folder.keepers();
        for id in self.dead.extract_if(.., |id| attempts.kept_by(*id).is_none()) {
            let record = folder.join(wire::record_name(id));
            Status::read(&record).iter().flat_map(Status::cgroups).for_each(cgroup::remove);
            for name in [
                wire::socket_name,
                wire::container_id_name,
                wire::container_env_name,
                wire::record_name,
            ] {
                let _ = fs::remove_file(folder.join(name(id)));
            }
        }
    }

    pub fn tidy(&mut self) {
        self.failing = false;
        // Each idle keeper takes descriptors, so a host that is short of them keeps only the spares.
        let idle_for =
            if shortage::check_descriptors().is_ok() { DISMISS_AFTER } else { Duration::ZERO };
        let old = self.ready.iter().take_while(|(_, since)| since.elapsed() > idle_for).count();
        let surplus = old.min(self.ready.len().saturating_sub(SPARES));
        let old: Vec<_> = self.ready.drain(..surplus).collect();
        old.into_iter().for_each(|(id, _)| self.dismiss(id));
    }

    /// For one that is idle, and not among the ready.
    pub fn dismiss(&mut self, id: KeeperId) {
        self.keepers.insert(id, Keeper { phase: Phase::Dismissed, requests: None });
    }

    pub fn dismiss_idle(&mut self) {
        self.ready.clear();
        for keeper in self.keepers.values_mut().filter(|keeper| keeper.phase != Phase::Busy) {
            *keeper = Keeper { phase: Phase::Dismissed, requests: None };
        }
    }

    pub fn has_idle(&self) -> bool {
        self.keepers.values().any(|keeper| keeper.phase != Phase::Busy)
    }
}

/// Carries one keeper's messages, and tells of its end once the lock on its file shows that.
async fn watch(
    folder: Folder,
    id: KeeperId,
    mut stream: Option<UnixStream>,
    mut requests: mpsc::UnboundedReceiver<Request>,
    events: mpsc::UnboundedSender<Event>,
) {
    let record = folder.keepers().join(wire::record_name(id));
    loop {
        if stream.is_none() && !requests.is_closed() {
            stream = UnixStream::connect(folder.keepers_short_path().join(wire::socket_name(id)))
                .await
                .ok();
        }
        if let Some(mut channel) = stream.take().map(Channel::new) {
            loop {
                tokio::select! {
                    status = channel.receive() => match status {
                        Some(status) => drop(events.send(Event::Keeper(id, KeeperEvent::Status(status)))),
                        None => break,
                    },
                    request = requests.recv() => match request {
                        Some(request) => channel.send(&request).await,
                        None => {
                            // Its last words are read to the end, which is when it exits.
                            channel.hang_up::<Status>().await;
                            break;
                        }
                    },
                }
            }
        }
        match File::open(&record).map(|file| file.try_lock_shared()) {
            Ok(Err(TryLockError::WouldBlock)) => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => {}
            _ => break,
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let _ = events.send(Event::Keeper(id, KeeperEvent::Exited(Status::read(&record))));
}
