//! The format strings of `squeue`, `sinfo` and `sacct`, and the lines that they make.

use accelbus_protocol::{
    Error,
    phrase::{plain, quoted},
};

/// No column is wider, so that a format cannot use up the memory.
const WIDEST: usize = 4096;
/// The width of a column that `--Format` names without one.
const DEFAULT_WIDTH: usize = 20;

/// The columns of a listing. `F` says what one of them shows.
pub struct Layout<F> {
    prefix: String,
    columns: Vec<Column<F>>,
    /// A value that is cut to its column's width ends in `+`.
    marks_cuts: bool,
}

struct Column<F> {
    field: F,
    title: &'static str,
    /// With 0, it is as wide as its value.
    width: usize,
    is_right_aligned: bool,
    suffix: String,
}

/// How `sacct` and `sacctmgr` set their columns apart.
#[derive(Clone, Default)]
pub struct Separation {
    /// Without it, the columns are aligned.
    pub is_parsable: bool,
    pub has_last_delimiter: bool,
    pub delimiter: Option<String>,
}

impl<F: Copy> Layout<F> {
    /// Reads a format such as `%.18i %j`. `find` gives the field and the title of a letter.
    pub fn of_letters(
        format: &str,
        find: impl Fn(char) -> Option<(F, &'static str)>,
    ) -> Result<Self, Error> {
        let mut parts = format.split('%');
        let mut layout = Self {
            prefix: parts.next().unwrap_or_default().into(),
            columns: Vec::new(),
            marks_cuts: false,
        };
        while let Some(part) = parts.next() {
            if part.is_empty() {
                let text = layout
                    .columns
                    .last_mut()
                    .map_or(&mut layout.prefix, |column| &mut column.suffix);
                *text += &format!("%{}", parts.next().unwrap_or_default());
                continue;
            }
            let (is_right_aligned, width, rest) = read_size(part);
            let mut rest = rest.chars();
            let (field, title) =
                rest.next().and_then(&find).ok_or_else(|| unknown(&format!("%{part}")))?;
            let suffix = rest.as_str().into();
            layout.columns.push(Column {
                field,
                title,
                width: width.unwrap_or(0),
                is_right_aligned,
                suffix,
            });
        }
        Ok(layout)
    }

    /// Reads a format such as `JobID:10,State:|`. `find` gives the field and the title of a name in lower case.
    pub fn of_names(
        format: &str,
        find: impl Fn(&str) -> Option<(F, &'static str)>,
    ) -> Result<Self, Error> {
        let column = |part: &str| {
            let (name, size) =
                part.split_once(':').map_or((part, None), |(name, size)| (name, Some(size)));
            let (field, title) = find(&name.trim().to_lowercase()).ok_or_else(|| unknown(name))?;
            let (is_right_aligned, width, suffix) =
                size.map_or((false, Some(DEFAULT_WIDTH), ""), read_size);
            Ok(Column {
                field,
                title,
                width: width.unwrap_or(0),
                is_right_aligned,
                suffix: suffix.into(),
            })
        };
        Ok(Self {
            prefix: String::new(),
            columns: format.split(',').map(column).collect::<Result<_, Error>>()?,
            marks_cuts: false,
        })
    }

    /// Reads a format such as `JobID,State%20,NodeList%-50`. `known` has each title with its field and its width, which
    /// is negative for a column that is aligned left. A name may be cut short, and is then the first that begins so.
    pub fn of_accounting(
        format: &str,
        known: &[(&'static str, F, i32)],
        separation: &Separation,
    ) -> Result<Self, Error> {
        let mut columns = Vec::new();
        for part in format.split([',', ' ']).filter(|part| !part.is_empty()) {
            let (name, size) =
                part.split_once('%').map_or((part, None), |(name, size)| (name, Some(size)));
            let begins_so = |title: &str| {
                title.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
            };
            let exact = known.iter().find(|(title, ..)| title.eq_ignore_ascii_case(name));
            let &(title, field, width) =
                exact.or(known.iter().find(|(title, ..)| begins_so(title))).ok_or_else(|| {
                    let titles = Vec::from_iter(known.iter().map(|(title, ..)| *title)).join(", ");
                    Error::invalid(format!("{}; these are known: {titles}", unknown(name).message))
                })?;
            let width = size.map_or(Ok(width), str::parse).map_err(|_| unknown(part))?;
            let (width, is_right_aligned) =
                ((width.unsigned_abs() as usize).min(WIDEST), width > 0);
            columns.push(match separation.is_parsable {
                true => Column {
                    field,
                    title,
                    width: 0,
                    is_right_aligned,
                    suffix: separation.delimiter.clone().unwrap_or("|".into()),
                },
                false => Column { field, title, width, is_right_aligned, suffix: " ".into() },
            });
        }
        if let Some(last) =
            columns.last_mut().filter(|_| separation.is_parsable && !separation.has_last_delimiter)
        {
            last.suffix.clear();
        }
        Ok(Self { prefix: String::new(), columns, marks_cuts: true })
    }

    pub fn fields(&self) -> impl Iterator<Item = F> {
        self.columns.iter().map(|column| column.field)
    }

    /// The titles, and under those of an aligned accounting table a line of dashes.
    pub fn header(&self) -> Vec<String> {
        let titles = self.write(|column| column.title.into(), false);
        let is_ruled = self.marks_cuts && self.columns.iter().any(|column| column.width > 0);
        [titles]
            .into_iter()
            .chain(is_ruled.then(|| self.write(|column| "-".repeat(column.width), false)))
            .collect()
    }

    /// A value is another user's text, and so cannot start a line or move the cursor.
    pub fn line(&self, value: impl Fn(F) -> String) -> String {
        self.write(|column| plain(&value(column.field)), self.marks_cuts)
    }

    fn write(&self, text_of: impl Fn(&Column<F>) -> String, marks_cuts: bool) -> String {
        let mut line = self.prefix.clone();
        for column in &self.columns {
            let (text, width) = (text_of(column), column.width);
            line += &match (width, column.is_right_aligned) {
                (0, _) => text,
                _ if marks_cuts && text.chars().count() > width => {
                    format!("{text:.kept$}+", kept = width - 1)
                }
                (_, true) => format!("{text:>width$.width$}"),
                (_, false) => format!("{text:<width$.width$}"),
            };
            line += &column.suffix;
        }
        line
    }
}

/// Takes `.18` off the start of a text: whether the column is aligned right, its width, and the rest.
fn read_size(text: &str) -> (bool, Option<usize>, &str) {
    let (is_right_aligned, text) =
        text.strip_prefix('.').map_or((false, text.trim_start_matches('-')), |rest| (true, rest));
    let (digits, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    (is_right_aligned, digits.parse().ok().map(|width: usize| width.min(WIDEST)), rest)
}

fn unknown(field: &str) -> Error {
    Error::invalid(format!("Invalid field requested: {}", quoted(field)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: [(&str, &str, i32); 3] =
        [("JobID", "7_3", -8), ("JobIDRaw", "10", -8), ("State", "CANCELLED", 6)];

    #[test]
    fn letters_are_cut_padded_and_aligned() {
        let find = |letter| {
            KNOWN.iter().find(|it| it.0.ends_with(letter)).map(|&(title, value, _)| (value, title))
        };
        let layout = Layout::of_letters("[%.5D|%4e|%4w] 100%% %e", find).unwrap();

        assert_eq!(layout.header(), ["[JobID|Stat|JobI] 100% State"]);
        assert_eq!(layout.line(String::from), "[  7_3|CANC|10  ] 100% CANCELLED");
        assert!(Layout::of_letters("%?", find).is_err());
    }

    #[test]
    fn an_accounting_table_is_aligned_or_parsable() {
        let lines = |format, separation| {
            let layout = Layout::of_accounting(format, &KNOWN, &separation).unwrap();
            [layout.header(), vec![layout.line(String::from)]].concat()
        };
        let parsable = |has_last_delimiter| Separation {
            is_parsable: true,
            has_last_delimiter,
            delimiter: None,
        };

        assert_eq!(
            lines("jobid,st", Separation::default()),
            ["JobID     State ", "-------- ------ ", "7_3      CANCE+ "]
        );
        assert_eq!(lines("State%-10", Separation::default())[2], "CANCELLED  ");
        assert_eq!(lines("JobIdRaw,State%2", parsable(false)), ["JobIDRaw|State", "10|CANCELLED"]);
        assert_eq!(lines("job", parsable(true)), ["JobID|", "7_3|"]);
    }
}
