//! Starts keepers' processes, carries their messages, and notices their exits.

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io,
    os::fd::OwnedFd,
    process::Stdio,
    time::Duration,
};

use tokio::{net::UnixStream, process::Command, sync::mpsc};

use super::Live;
use crate::{
    event::Event,
    folder::Folder,
    keeper::{
        self,
        wire::{self, Channel, KeeperId, Request, Status},
    },
    system::{cgroup, scope::JobScope, shortage},
};

impl Live {
    /// Takes up the keepers of an earlier agent, dead or alive: those in the journal, and any others
    /// that left a file.
    pub fn adopt_keepers(
        &mut self,
        journalled: impl Iterator<Item = KeeperId>,
    ) -> io::Result<BTreeSet<KeeperId>> {
        let mut ids: BTreeSet<_> = journalled.collect();
        for file in fs::read_dir(self.folder.keepers())? {
            ids.extend(
                file?.path().file_stem().and_then(|stem| stem.to_str()?.parse::<KeeperId>().ok()),
            );
        }
        for id in &ids {
            self.watch_keeper(*id, None);
        }
        Ok(ids)
    }

    pub(super) fn spawn_keeper(&mut self) -> io::Result<KeeperId> {
        shortage::check_descriptors()?;
        let neighbour = self.scope.as_mut().map(JobScope::neighbour).transpose()?;
        let id = KeeperId::new_v4();
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // The keeper is this very binary, even if an upgrade has replaced its file. Nothing on the command line
        // says "accelbus", so that `pkill accelbus` leaves the jobs running.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(keeper::PROCESS_NAME)
            .arg(id.to_string())
            .args(neighbour.map(|pid| pid.to_string()));
        command.current_dir(self.folder.keepers()).env_clear();
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let mut child = command.spawn()?;
        tokio::spawn(async move { child.wait().await });
        self.watch_keeper(id, Some(UnixStream::from_std(ours)?));
        Ok(id)
    }

    fn watch_keeper(&mut self, id: KeeperId, stream: Option<UnixStream>) {
        let (requests, inbox) = mpsc::unbounded_channel();
        self.keepers.insert(id, requests);
        tokio::spawn(watch(self.folder.clone(), id, stream, inbox, self.events.clone()));
    }

    pub(super) fn tell(&self, id: KeeperId, request: Request) {
        if let Some(requests) = self.keepers.get(&id) {
            let _ = requests.send(request);
        }
    }

    /// Removes the cgroups and files that a dead keeper has left.
    pub(super) fn remove_keeper(&mut self, id: KeeperId) {
        self.keepers.remove(&id);
        let folder = self.folder.keepers();
        let record = folder.join(wire::record_name(id));
        Status::read(&record).iter().flat_map(Status::cgroups).for_each(cgroup::remove);
        for name in [
            wire::socket_name,
            wire::sessions_socket_name,
            wire::container_id_name,
            wire::container_env_name,
            wire::record_name,
        ] {
            let _ = fs::remove_file(folder.join(name(id)));
        }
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
                        Some(status) => drop(events.send(Event::KeeperStatus(id, status))),
                        None => break,
                    },
                    request = requests.recv() => match request {
                        Some(request) => channel.send(&request).await,
                        None => {
                            // This returns when the keeper exits, and so closes its end.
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
    let _ = events.send(Event::KeeperExited(id, Status::read(&record)));
}
