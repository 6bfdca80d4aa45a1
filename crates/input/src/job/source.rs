//! A text file that a person wrote, and messages that point into it.

use std::{
    fmt::Display,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use accelbus_protocol::{limits::SCRIPT_BYTES, phrase};

/// For a job file and a file of variables too, neither of which could send more than a script.
const MOST_BYTES: u64 = SCRIPT_BYTES as u64;

/// The text of a file, with its path.
pub struct Source {
    pub path: PathBuf,
    /// With no byte-order mark, and with LF line ends.
    pub text: String,
}

impl Source {
    /// `way_out` is added to the error for a file that is too large, or is binary.
    pub fn read(path: &Path, way_out: &str) -> Result<Self, String> {
        let file =
            File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Self::from_reader(path, file, way_out)
    }

    /// The same for a stream, which `path` only names.
    pub fn from_reader(path: &Path, reader: impl Read, way_out: &str) -> Result<Self, String> {
        let name = path.display();
        let mut bytes = Vec::new();
        reader
            .take(MOST_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(|error| format!("cannot read {name}: {error}"))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if text.contains('\0') {
            return Err(format!("{name} is binary, not UTF-8 text{way_out}"));
        }
        if bytes.len() as u64 > MOST_BYTES {
            let most = phrase::bytes(MOST_BYTES);
            return Err(format!("{name} is larger than the limit of {most}{way_out}"));
        }
        // Among LFs, a CR on its own is there on purpose, as in a script's `tr -d`.
        let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
        let source = Self { path: path.into(), text: text.replace(line_end, "\n") };
        let bad = source.lines().find(|(_, line)| line.contains(char::REPLACEMENT_CHARACTER));
        match bad.filter(|_| is_malformed) {
            Some((line, _)) => Err(source.fault(line, "it is not UTF-8; save the file as UTF-8")),
            None => Ok(source),
        }
    }

    /// Counted from 1, as an editor does.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &str)> {
        (1..).zip(self.text.lines())
    }

    pub fn fault(&self, line: u64, cause: impl Display) -> String {
        // Text from a web page has these, and they cannot be seen. YAML may trip a line later.
        let mut near = self.lines().filter(|(at, _)| *at == line || at + 1 == line);
        let hint = near.find(|(_, text)| text.contains('\u{a0}')).map(|(at, _)| {
            format!("; line {at} has a no-break space, where a plain one may be meant")
        });
        self.at(line, cause) + &hint.unwrap_or_default()
    }

    /// Prefixes the cause with its file and line.
    pub fn at(&self, line: u64, cause: impl Display) -> String {
        format!("{}, line {line}: {cause}", self.path.display())
    }
}
