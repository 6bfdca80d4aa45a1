//! A file's modification time in an archive.
//!
//! A tar header holds whole seconds, but `make` compares nanoseconds: a source that was saved in the
//! same second as its product must still look newer. The exact time therefore travels in a PAX record.

use std::{
    fs::Metadata,
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

const PAX_KEY: &str = "mtime";

/// Since 1970. An earlier time counts as the start of that year.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Modified {
    seconds: i64,
    nanoseconds: u32,
}

impl Modified {
    pub fn of(about: &Metadata) -> Self {
        Self { seconds: about.mtime().max(0), nanoseconds: about.mtime_nsec() as u32 }
    }

    /// Call this just before the entry of `header` is appended.
    pub fn write(
        self,
        to: &mut tar::Builder<impl Write>,
        header: &mut tar::Header,
    ) -> io::Result<()> {
        header.set_mtime(self.seconds as u64);
        to.append_pax_extensions([(PAX_KEY, self.text().as_bytes())])
    }

    /// `None` if the entry states no usable time.
    pub fn read(entry: &mut tar::Entry<impl Read>) -> Option<Self> {
        let seconds = entry.header().mtime().ok()?.try_into().ok()?;
        let rounded = Self { seconds, nanoseconds: 0 };
        // Asking a PAX header for its own records would read it into memory, however large it is.
        if entry.header().entry_type().is_pax_global_extensions()
            || entry.header().entry_type().is_pax_local_extensions()
        {
            return None;
        }
        let mut records = entry.pax_extensions().ok().flatten().into_iter().flatten().flatten();
        let exact = records.find(|record| record.key() == Ok(PAX_KEY));
        Some(exact.and_then(|record| Self::parse(record.value().ok()?)).unwrap_or(rounded))
    }

    /// A link is given the time itself, and is not followed.
    pub fn set(self, path: &Path) -> io::Result<()> {
        let time = Timespec { tv_sec: self.seconds, tv_nsec: self.nanoseconds.into() };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn text(self) -> String {
        format!("{}.{:09}", self.seconds, self.nanoseconds)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        let seconds = seconds.parse::<u64>().ok()?.try_into().ok()?;
        Some(Self { seconds, nanoseconds: format!("{fraction:0<9.9}").parse().ok()? })
    }
}
