//! Reads the durable submits that wait in the files of a private server which is not running.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use accelbus_bus::{Bus, credentials::Role};
use accelbus_process_tracker::{QueuedSubmit, read_queues};
use accelbus_protocol::{Caller, jetstream::QUEUE_STREAM_PREFIX};
use walkdir::WalkDir;

use crate::{
    bundle::private_folder_in,
    home::Home,
    nats::{self, JETSTREAM, NatsServer},
    services::keys_in,
};

/// The folder of each stream in JetStream's `store`, as `<account>/streams/<name>`.
pub(crate) fn stream_folders(store: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(store).min_depth(3).max_depth(3).into_iter().flatten();
    entries.filter_map(|entry| Some(entry.path().strip_prefix(store).ok()?.into())).collect()
}

/// Whether the stream in this folder is a user's queue of durable submits.
pub(crate) fn is_queue(stream: &Path) -> bool {
    stream.file_name().unwrap_or_default().to_string_lossy().starts_with(QUEUE_STREAM_PREFIX)
}

/// Whether `up` has run a server in this home.
pub fn has_private_server(home: &Home) -> bool {
    store_of(home).exists()
}

fn store_of(home: &Home) -> PathBuf {
    home.path().join("nats").join(JETSTREAM)
}

/// Starts a server on a copy of the queues, in a private folder in `place`, and so changes nothing in `home`.
pub async fn read_at_rest(home: &Home, place: &Path) -> anyhow::Result<Vec<QueuedSubmit>> {
    let (store, folder) = (store_of(home), private_folder_in(place)?);
    for stream in stream_folders(&store) {
        if is_queue(&stream) {
            copy_folder(&store.join(&stream), &folder.path().join(JETSTREAM).join(&stream))?;
        }
    }
    let mut server =
        NatsServer::start(nats::find_binary()?, folder.path().into(), 0, keys_in(home), None)
            .await?;
    let role = Role::User(Caller::admin());
    let access = server.access(server.authority()?.issue_for_key_holder(&role)?);
    let submits = read_queues(&Bus::connect(&access, &role).await?).await;
    server.stop().await;
    Ok(submits?)
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)?;
        } else {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
