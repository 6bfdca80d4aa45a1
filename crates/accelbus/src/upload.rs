//! Sends a job's folder to the broker, and tells the user what is left out.

use std::path::{Path, PathBuf};

use accelbus_bus::user::{Progress, Upload};
use accelbus_deployment::note;
use accelbus_files::upload::{Secret, Selection};
use accelbus_protocol::{
    digest::Digest,
    phrase::{bytes, listed},
};

use crate::{
    broker::Broker,
    print::{plain, warn},
    transfer_bar,
};

/// Also gives how many bytes of the files had to be sent.
pub async fn send(folder: &Path, broker: &Broker) -> anyhow::Result<(Digest, u64)> {
    let (upload, progress) = (select(folder)?, Progress::default());
    let digest =
        transfer_bar::show("uploading", &progress, broker.send_upload(upload, &progress)).await?;
    if progress.moved() > 0 {
        note!("uploaded {}", bytes(progress.moved()));
    }
    Ok((digest, progress.moved()))
}

/// Chooses the files to send.
pub fn select(folder: &Path) -> anyhow::Result<Upload> {
    let upload = Upload::of(folder)?;
    summarise(&upload.selection);
    upload.check()?;
    Ok(upload)
}

fn summarise(selection: &Selection) {
    let names = |paths: &[PathBuf]| plain(&listed(paths.iter().map(|path| path.display()), "and"));
    if let Some(top) = &selection.ignoring_repository {
        note!(
            "the Git repository at {} ignores this whole folder, so only the folder's own .gitignore files apply",
            plain(&top.to_string_lossy())
        );
    }
    if !selection.ignored.is_empty() {
        note!("the upload leaves out what Git ignores: {}", names(&selection.ignored));
    }
    for (path, secret) in &selection.secrets {
        let advice = match secret {
            Secret::Variables => ". To give them to the job, use --env-file",
            _ => "",
        };
        warn(&[format!("the upload leaves out {}, which holds {secret}{advice}", path.display())]);
    }
    if !selection.outward_links.is_empty() {
        note!(
            "warning: links that lead out of the folder are sent without their targets: {}",
            names(&selection.outward_links)
        );
    }
}
