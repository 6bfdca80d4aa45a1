//! Sends a job's folder to the broker, unless it has those very files already.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use accelbus_archive::{
    Listing,
    upload::{Secret, Selection},
};
use accelbus_deployment::{home::Home, note};
use accelbus_protocol::{
    api::tracker::{Upload, UploadRequest},
    digest::{Digest, Hasher},
    limits::{FILE_BYTES, LOG_CHUNK_BYTES},
    phrase::{bytes, listed},
};
use anyhow::{Context, bail};

use crate::{
    broker::Broker,
    print::{plain, warn},
};

pub async fn send(folder: &Path, broker: &Broker) -> anyhow::Result<Digest> {
    let (archive, digest) = pack(&select(folder)?).with_context(|| cannot_upload(folder))?;
    let size = archive.metadata()?.len();
    let mut part = UploadRequest { digest, size, offset: 0, data: Vec::new() };
    loop {
        let answer = broker.persist::<Upload>(&part).await?;
        if answer.complete {
            return Ok(part.digest);
        }
        if part.data.is_empty() {
            note!("uploading {}", bytes(size));
        }
        part.offset = answer.next_offset;
        part.data.resize(size.saturating_sub(part.offset).min(LOG_CHUNK_BYTES as u64) as usize, 0);
        archive.read_exact_at(&mut part.data, part.offset)?;
    }
}

/// Chooses the files to send, and tells the user what is left out.
pub fn select(folder: &Path) -> anyhow::Result<Listing> {
    let choose = || {
        let home = Home::find().ok().and_then(|home| home.path().canonicalize().ok());
        let selection = Selection::of(&folder.canonicalize()?, home.as_deref())?;
        summarise(&selection);
        check(&selection)?;
        anyhow::Ok(selection.listing)
    };
    choose().with_context(|| cannot_upload(folder))
}

fn cannot_upload(folder: &Path) -> String {
    format!("cannot upload {}", folder.display())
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

fn check(Selection { listing, files, ignored, secrets, .. }: &Selection) -> anyhow::Result<()> {
    if *files == 0 {
        let cause = match (ignored.is_empty(), secrets.is_empty()) {
            (false, _) => {
                "all its files are left out. `git check-ignore -v FILE` shows the rule, and `git add -f FILE` overrides it"
            }
            (true, false) => "all its files are secrets. Name the job's folder with --cwd",
            (true, true) => "it has no files. Name the job's folder with --cwd",
        };
        bail!("the upload would be empty, since {cause}");
    }
    if let Some((name, size)) = listing.largest().filter(|_| listing.bytes() > FILE_BYTES) {
        bail!(
            "it holds {}, and the limit is {}. The largest file is {} ({}); list what the job does not need in .gitignore",
            bytes(listing.bytes()),
            bytes(FILE_BYTES),
            name.display(),
            bytes(*size),
        );
    }
    Ok(())
}

fn pack(listing: &Listing) -> anyhow::Result<(File, Digest)> {
    let mut packed = Hashing(tempfile::tempfile()?, Hasher::default());
    listing.pack(&mut packed)?;
    Ok((packed.0, packed.1.finish()))
}

struct Hashing(File, Hasher);

impl Write for Hashing {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data).inspect(|&written| self.1.add(&data[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
