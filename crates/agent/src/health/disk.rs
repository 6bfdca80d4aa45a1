//! Notices that this host's disk is full before a job has to fail on it.

use std::time::Duration;

use crate::folder::Folder;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Why the host should take no jobs, if the disk under its own folder or its outputs is full.
pub fn fault(folder: &Folder) -> Option<String> {
    [folder.path().into()].into_iter().chain(folder.places()).find_map(|path| {
        let space = accelbus_files::disk_space(&path)?;
        space.is_full().then(|| format!("its disk is full, with {space} under {}", path.display()))
    })
}

/// Resolves once there is a [`fault`].
pub async fn fills(folder: Folder) {
    loop {
        // The outputs may be on a network, where the question can hang.
        let folder = folder.clone();
        if let Ok(Some(_)) = tokio::task::spawn_blocking(move || fault(&folder)).await {
            return;
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
