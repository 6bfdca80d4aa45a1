//! Reads a table as people and spreadsheets save it.
//!
//! The header is the first line that names every required column, so a title may stand above it, and
//! it shows the separator. Names match in any letter case and spacing. Cells are trimmed, a short row
//! ends in empty cells, and empty rows and repeated headers are passed over.

mod number;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, cell::OnceCell, io::Cursor};

use accelbus_protocol::{
    Error,
    phrase::{listed, quoted, shortened},
};
use csv::{Reader, ReaderBuilder, StringRecord};
use number::Mark;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header is looked for.
const HEADER_LINES: usize = 50;

pub struct Sheet<'a> {
    reader: Reader<Cursor<Cow<'a, [u8]>>>,
    separator: u8,
    header: Vec<String>,
    record: StringRecord,
    /// The byte at which the current row starts, and its line.
    start: usize,
    line: u64,
    decimal_mark: OnceCell<Option<Mark>>,
}

/// Why a sheet could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    NotATable(Error),
    /// No line names all the required columns.
    #[error(transparent)]
    NoHeader(Error),
}

impl From<OpenError> for Error {
    fn from((OpenError::NotATable(error) | OpenError::NoHeader(error)): OpenError) -> Self {
        error
    }
}

/// A place in the header. Where the sheet lacks the column, its cells are empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Column(Option<usize>);

impl Column {
    pub fn is_there(self) -> bool {
        self.0.is_some()
    }
}

impl<'a> Sheet<'a> {
    pub fn open(bytes: &'a [u8], required: &[&str]) -> Result<Self, OpenError> {
        let text = decode(bytes).map_err(OpenError::NotATable)?;
        let (start, separator) = find_header(&text, required)?;
        let line = 1 + line_ends(&text.as_bytes()[..start]);
        let mut source = Cursor::new(match text {
            Cow::Borrowed(text) => Cow::Borrowed(&text.as_bytes()[start..]),
            Cow::Owned(text) => Cow::Owned(text.as_bytes()[start..].into()),
        });
        let header = first_record(&mut source, separator);
        source.set_position(0);
        let (reader, record) = (reader(source, separator), StringRecord::new());
        let decimal_mark = OnceCell::new();
        Ok(Self { reader, separator, header, record, start: 0, line, decimal_mark })
    }

    /// All of them, with their names as they are written.
    pub fn columns(&self) -> impl Iterator<Item = (&str, Column)> {
        self.header.iter().enumerate().map(|(at, name)| (name.as_str(), Column(Some(at))))
    }

    pub fn column(&self, name: &str) -> Result<Column, Error> {
        let mut places = (0..self.header.len()).filter(|&at| is_same_name(&self.header[at], name));
        match (places.next(), places.next()) {
            (place, None) => Ok(Column(place)),
            _ => Err(Error::invalid(format!("two columns are named `{name}`; remove one"))),
        }
    }

    /// An error is the whole file's: no row can be trusted after it.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, Error> {
        while self.reader.read_record(&mut self.record).map_err(Error::internal)? {
            // The reader's own count of lines is short after an empty line or a CRLF.
            let text = self.reader.get_ref().get_ref();
            let from = self.record.position().map_or(0, |position| position.byte() as usize);
            let start = from + text[from..].iter().take_while(|byte| is_line_end(byte)).count();
            self.line += line_ends(&text[self.start..start]);
            self.start = start;

            let is_last = self.reader.position().byte() as usize == text.len();
            if is_last && has_open_quote(&text[start..], self.separator) {
                let message = format!("a quote on line {} is never closed", self.line);
                return Err(Error::invalid(message));
            }
            let cells = || self.record.iter().map(trimmed);
            if !cells().all(str::is_empty) && !cells().eq(&self.header) {
                return Ok(Some(Row { line: self.line, sheet: self }));
            }
        }
        Ok(None)
    }

    fn text(&self) -> &[u8] {
        self.reader.get_ref().get_ref()
    }

    /// The decimal mark that every number with a plain reading uses, if they agree.
    fn decimal_mark(&self) -> Option<Mark> {
        *self.decimal_mark.get_or_init(|| {
            let records = reader(self.text(), self.separator).into_records().flatten();
            let mut marks = records.flat_map(|record| {
                record.iter().filter_map(number::evident_mark).collect::<Vec<_>>()
            });
            let first = marks.next()?;
            marks.all(|mark| mark == first).then_some(first)
        })
    }
}

pub struct Row<'a> {
    /// Counted from 1, as an editor does.
    pub line: u64,
    sheet: &'a Sheet<'a>,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn text(&self, Column(place): Column) -> &'a str {
        trimmed(place.and_then(|place| self.sheet.record.get(place)).unwrap_or_default())
    }

    /// Takes `1234.5`, `$1,234.50` and `1.234,5`. An empty cell is `None`.
    pub fn number(&self, column: Column) -> Result<Option<f64>, Error> {
        let text = self.text(column);
        let Some(place) = column.0.filter(|_| !text.is_empty()) else { return Ok(None) };
        let Sheet { header, separator, .. } = self.sheet;
        let is_split = *separator == b','
            && place + 1 == header.len()
            && !text.contains('.')
            && self.surplus().is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        let read = match is_split {
            true => Err("seems to go on after a comma; write decimals with a point"),
            false => number::read(text, *separator, || self.sheet.decimal_mark()),
        };
        read.map(Some).map_err(|fault| {
            let (name, text) = (&header[place], shortened(text, 40));
            Error::invalid(format!("{} `{text}` {fault}", shortened(name, 40)))
        })
    }

    /// The first cell beyond the header that holds anything.
    pub fn surplus(&self) -> Option<&'a str> {
        let Sheet { record, header, .. } = self.sheet;
        (header.len()..record.len()).map(|place| record[place].trim()).find(|cell| !cell.is_empty())
    }

    /// Whether it has more cells than the header, even empty ones.
    pub fn is_long(&self) -> bool {
        self.sheet.record.len() > self.sheet.header.len()
    }

    /// Whether a quoted cell of it goes on over a line end.
    pub fn spans_lines(&self) -> bool {
        memchr::memchr2(b'\n', b'\r', self.sheet.record.as_slice().as_bytes()).is_some()
    }

    /// Whether it has fewer cells than the header.
    pub fn is_short(&self) -> bool {
        self.sheet.record.len() < self.sheet.header.len()
    }

    /// Whether the file stops in this row, with no line end.
    pub fn is_unfinished(&self) -> bool {
        let text = self.sheet.text();
        self.sheet.reader.position().byte() as usize == text.len()
            && !text.last().is_some_and(is_line_end)
    }
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (text, _, true) => {
            let good = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
            let line = 1 + line_ends(&text.as_bytes()[..good]);
            Err(Error::invalid(format!(
                "line {line} is not UTF-8 text; save the file as CSV UTF-8"
            )))
        }
    }
}

/// The byte at which the header starts, and its separator.
fn find_header(text: &str, required: &[&str]) -> Result<(usize, u8), OpenError> {
    let (mut start, mut fewest_missing) = (0, required.to_vec());
    for line in text.split_inclusive(['\n', '\r']).take(2 * HEADER_LINES) {
        for separator in SEPARATORS {
            let cells =
                first_record(line.as_bytes().get(..1 << 16).unwrap_or(line.as_ref()), separator);
            let is_missing = |name: &&str| !cells.iter().any(|cell| is_same_name(cell, name));
            let missing: Vec<_> = required.iter().copied().filter(is_missing).collect();
            if missing.is_empty() {
                return Ok((start, separator));
            }
            if missing.len() < fewest_missing.len() {
                fewest_missing = missing;
            }
        }
        start += line.len();
    }
    let names = listed(fewest_missing.iter().map(|name| quoted(name)), "and");
    let not_a_table = |message| OpenError::NotATable(Error::invalid(message));
    let no_header = |message| OpenError::NoHeader(Error::invalid(message));
    Err(match text.trim_start().chars().next() {
        None => not_a_table("the file is empty"),
        _ if fewest_missing.len() < required.len() => {
            no_header(format!("the header lacks {names}"))
        }
        Some('<') => not_a_table("it is a web page or XML, not CSV"),
        Some(_) => {
            no_header(format!("there is no header: one of the first lines must name {names}"))
        }
    })
}

fn reader<R: std::io::Read>(source: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(source)
}

fn first_record(source: impl std::io::Read, separator: u8) -> Vec<String> {
    let record = reader(source, separator).into_records().flatten().next();
    record.iter().flatten().map(|cell| cell.trim().into()).collect()
}

/// The reader takes all that follows such a quote for one cell, so a further row does not show.
fn has_open_quote(last_row: &[u8], separator: u8) -> bool {
    reader([last_row, b"\n-"].concat().as_slice(), separator).into_byte_records().count() == 1
}

fn is_same_name(written: &str, wanted: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
    }
    letters(written).eq(letters(wanted))
}

/// Most cells need no trimming, and their two ends show that without decoding them.
#[inline]
fn trimmed(cell: &str) -> &str {
    let mut ends = cell.as_bytes().first().into_iter().chain(cell.as_bytes().last());
    if ends.all(u8::is_ascii_graphic) { cell } else { cell.trim() }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

fn line_ends(text: &[u8]) -> u64 {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text);
    ends.filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u64
}
