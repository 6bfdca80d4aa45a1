//! `accelbus download`

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use accelbus_deployment::note;
use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::{Download, DownloadRequest},
    job::JobId,
    phrase::counted,
};
use anyhow::{Context, ensure};
use serde_json::json;

use crate::{
    broker::Broker,
    print::{self, Format},
    selection::Selection,
    typed::Ids,
};

#[derive(clap::Args)]
pub struct Args {
    /// Numbers, ranges such as 7-12, or `last`
    #[arg(required = true, value_delimiter = ',')]
    ids: Vec<Ids>,
    /// The folder for one job's files, or for several jobs' folders [default: job-ID]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write into a folder that is not empty, replacing files of the same names
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { ids, out, force, format }: Args, broker: &Broker) -> anyhow::Result<()> {
    let selection = Selection::of(ids, broker).await?;
    let (ids, mut refusals) = (selection.each_job()?, selection.refusals());
    let (is_alone, mut done, mut failed) = (ids.len() == 1, Vec::new(), 0);
    for id in ids {
        // Any other failure of the check is met again by the download, which reports it.
        if let Ok(None) = refusals.skip_if_forbidden(id..=id, broker.check_control(id).await) {
            continue;
        }
        let own = || out.clone().unwrap_or_default().join(format!("job-{id}"));
        let folder = out.clone().filter(|_| is_alone).unwrap_or_else(own);
        match download(id, &folder, force, broker).await {
            Ok(files) if format.json => {
                done.push(json!({"id": id, "folder": folder.to_string_lossy(), "files": files}))
            }
            Ok(files) => print::line(&format!("{}: {}", folder.display(), counted(files, "file")))?,
            Err(error)
                if is_alone
                    || error
                        .downcast_ref()
                        .is_some_and(|it: &Error| it.code == ErrorCode::Forbidden) =>
            {
                return Err(error);
            }
            // One job of a sweep without output is no reason to leave the others'.
            Err(error) => {
                note!("error: {}", print::plain(&format!("{error:#}")));
                failed += 1;
            }
        }
    }
    if format.json {
        print::json(&done)?;
    }
    refusals.report()?;
    ensure!(failed == 0, "{} not downloaded", counted(failed, "job"));
    Ok(())
}

/// Gives the number of files.
async fn download(id: JobId, folder: &Path, force: bool, broker: &Broker) -> anyhow::Result<usize> {
    let is_taken = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    ensure!(
        force || !is_taken,
        "{} is not empty; name another folder with --out, or add --force",
        folder.display()
    );
    let mut part =
        broker.call::<Download>(&DownloadRequest { id, offset: 0, transfer: None }).await?;

    let ((reader, mut writer), into) = (io::pipe()?, folder.to_owned());
    let unpacking =
        tokio::task::spawn_blocking(move || accelbus_archive::unpack(reader, &into, u64::MAX));
    // A write fails only if the unpacking has, and that has the better message.
    while writer.write_all(&part.data).is_ok() && !part.ended {
        let next = DownloadRequest { id, offset: part.next_offset, transfer: part.transfer };
        let incomplete = || format!("{} is incomplete", folder.display());
        part = broker.call::<Download>(&next).await.with_context(incomplete)?;
    }
    drop(writer);
    unpacking
        .await?
        .with_context(|| format!("cannot unpack the output of job {id} into {}", folder.display()))
}
