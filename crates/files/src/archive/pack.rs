//! Writes a gzipped tar.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

use accelbus_protocol::Error;
use flate2::{Compression, write::GzEncoder};
use tar::EntryType;

use crate::{
    Hash, Listing, at,
    folder::{Roots, Scan, Wanted},
    listing::{Entry, Kind, Missing},
    transfer::{Content, Need, Sink},
};

/// A tar is made of records of this size.
const RECORD_BYTES: u64 = 512;

/// A gzipped tar that is being written.
pub struct Packer<W: Write>(tar::Builder<GzEncoder<W>>);

impl<W: Write> Packer<W> {
    pub fn new(to: W) -> Self {
        Self(tar::Builder::new(GzEncoder::new(to, Compression::fast())))
    }

    /// Adds all that is in a folder, in the order of the paths.
    pub fn add_folder(&mut self, folder: &Path) -> io::Result<()> {
        let listing = Scan::of(folder).into_listing()?;
        if !listing.missing.is_empty() {
            return Err(io::Error::other(format!("cannot read {}", listing.missing.describe())));
        }
        for entry in listing.entries() {
            let path = folder.join(&entry.path);
            match entry.kind {
                Kind::File(_) => {
                    self.add_file(File::open(&path).map_err(at(&path))?, &entry.path)?
                }
                _ => self.begin_entry(entry)?,
            }
        }
        Ok(())
    }

    pub fn add_file(&mut self, file: File, name: &Path) -> io::Result<()> {
        let about = file.metadata()?;
        let entry = Entry::new(name.into(), Kind::File(about.len()), &about);
        self.begin_entry(&entry)?;
        if io::copy(&mut file.take(about.len()), self.0.get_mut())? < about.len() {
            return Err(at(name)(io::Error::other("it shrank while it was read")));
        }
        self.end_file(&entry)
    }

    /// Writes an entry's header. A file's content must follow.
    fn begin_entry(&mut self, entry: &Entry) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_mode(entry.mode & 0o777);
        header.set_size(entry.size());
        // This machine's accounts mean nothing on another.
        header.set_uid(0);
        header.set_gid(0);
        entry.modified.write(&mut self.0, &mut header)?;
        let (kind, target) = match &entry.kind {
            Kind::Folder => (EntryType::Directory, None),
            Kind::File(_) => (EntryType::Regular, None),
            Kind::Link(target) => (EntryType::Symlink, Some(target.clone())),
            Kind::InnerLink(inner) => {
                (EntryType::Symlink, Some(Roots::default().target_for(&entry.path, inner)))
            }
        };
        header.set_entry_type(kind);
        match target {
            Some(target) => self.0.append_link(&mut header, &entry.path, target),
            None => self.0.append_data(&mut header, &entry.path, io::empty()),
        }
    }

    fn end_file(&mut self, file: &Entry) -> io::Result<()> {
        let padding = file.size().next_multiple_of(RECORD_BYTES) - file.size();
        self.0.get_mut().write_all(&vec![0; padding as usize])
    }

    pub fn finish(&mut self) -> io::Result<()> {
        self.0.finish()?;
        self.0.get_mut().try_finish()?;
        self.0.get_mut().get_mut().flush()
    }
}

/// A [`Sink`] that writes the wanted files into a gzipped tar. It can take several sets in turn.
pub struct TarSink<W: Write> {
    packer: Packer<Gate<W>>,
    pub wanted: Wanted,
    /// The wanted files that the sets so far have lacked.
    pub missing: Missing,
}

impl<W: Write> TarSink<W> {
    pub fn new(to: W) -> Self {
        Self {
            packer: Packer::new(Gate(Some(to))),
            wanted: Wanted::default(),
            missing: Missing::default(),
        }
    }

    /// Ends the tar. It fails if any file is missing.
    pub fn close(mut self) -> Result<(), Error> {
        if !self.missing.is_empty() {
            return Err(Error::not_found(format!("cannot give {}", self.missing.describe())));
        }
        self.packer.finish().map_err(Error::internal)
    }
}

/// A packer that is dropped writes the end of its tar. An unfinished tar must not look whole, and the write could
/// block a thread that may not wait.
impl<W: Write> Drop for TarSink<W> {
    fn drop(&mut self) {
        self.packer.0.get_mut().get_mut().0 = None;
    }
}

/// A writer that fails once it has been closed.
struct Gate<W>(Option<W>);

impl<W: Write> Write for Gate<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), Write::flush)
    }
}

impl<W: Write> Sink for TarSink<W> {
    fn begin(&mut self, listing: &Listing) -> Result<Vec<Need>, Error> {
        let wanted = listing.entries().iter().filter(|entry| self.wanted.covers(&entry.path));
        for entry in wanted.filter(|entry| !matches!(entry.kind, Kind::File(_))) {
            self.packer.begin_entry(entry).map_err(Error::internal)?;
        }
        let need = |block| match listing.pieces(block).any(|it| self.wanted.covers(&it.file.path)) {
            true => Need::Yes,
            false => Need::No,
        };
        Ok((0..listing.block_count()).map(need).collect())
    }

    fn has(&mut self, _: &Listing, offer: &[(usize, Hash)]) -> Result<Vec<bool>, Error> {
        Ok(vec![false; offer.len()])
    }

    fn write(&mut self, listing: &Listing, block: usize, content: Content) -> Result<(), Error> {
        let mut rest = content.bytes.as_slice();
        for piece in listing.pieces(block) {
            let bytes;
            (bytes, rest) = rest.split_at(piece.length);
            if listing.missing.contains(&piece.file.path) || !self.wanted.covers(&piece.file.path) {
                continue;
            }
            if piece.offset == 0 {
                self.packer.begin_entry(piece.file).map_err(Error::internal)?;
            }
            self.packer.0.get_mut().write_all(bytes).map_err(Error::internal)?;
            if piece.offset + piece.length as u64 == piece.file.size() {
                self.packer.end_file(piece.file).map_err(Error::internal)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, listing: &Listing) -> Result<(), Error> {
        self.missing.0.extend(self.wanted.missing_in(listing).0);
        Ok(())
    }
}
