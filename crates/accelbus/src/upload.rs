//! Sends a job's folder to the broker, unless it has those very files already.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use accelbus_archive::{Kind, Listing};
use accelbus_protocol::{
    api::tracker::{Upload, UploadRequest},
    digest::{Digest, Hasher},
    limits::{FILE_BYTES, LOG_CHUNK_BYTES},
    phrase::bytes,
};
use anyhow::{Context, bail};

use crate::{broker::Broker, home::Home, print::note};

pub async fn send(folder: &Path, broker: &Broker) -> anyhow::Result<Digest> {
    let (archive, digest) =
        pack(folder).with_context(|| format!("cannot upload {}", folder.display()))?;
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

fn pack(folder: &Path) -> anyhow::Result<(File, Digest)> {
    // It holds credentials, and perhaps a deployment's keys.
    let home = Home::find().ok().and_then(|home| home.path().canonicalize().ok());
    let listing = Listing::of(&folder.canonicalize()?, Kind::Upload, home)?;
    if let Some((name, size)) = listing.largest().filter(|_| listing.bytes() > FILE_BYTES) {
        bail!(
            "it holds {}, and the limit is {}. The largest file is {} ({}); list what the job does not need in .gitignore",
            bytes(listing.bytes()),
            bytes(FILE_BYTES),
            name.display(),
            bytes(*size),
        );
    }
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
