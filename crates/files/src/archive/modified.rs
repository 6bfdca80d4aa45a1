//! A file's modification time in an archive.
//!
//! A tar header holds whole seconds, but `make` compares nanoseconds: a source that was saved in the
//! same second as its product must still look newer. The exact time therefore travels in a PAX record.

use std::io::{self, Read, Write};

use crate::listing::Modified;

const PAX_KEY: &str = "mtime";

impl Modified {
    /// Call this just before the entry of `header` is appended.
    pub(crate) fn write(
        self,
        to: &mut tar::Builder<impl Write>,
        header: &mut tar::Header,
    ) -> io::Result<()> {
        header.set_mtime(self.0.max(0) as u64);
        to.append_pax_extensions([(PAX_KEY, self.text().as_bytes())])
    }

    /// `None` if the entry states no usable time.
    pub(crate) fn read(entry: &mut tar::Entry<impl Read>) -> Option<Self> {
        let seconds = entry.header().mtime().ok()?.try_into().ok()?;
        let rounded = Self(seconds, 0);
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

    pub(crate) fn text(self) -> String {
        format!("{}.{:09}", self.0, self.1)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        let seconds = seconds.parse::<u64>().ok()?.try_into().ok()?;
        Some(Self(seconds, format!("{fraction:0<9.9}").parse().ok()?))
    }
}
