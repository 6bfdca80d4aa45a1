//! Numbers as spreadsheets write them. `1,234` has two readings, and the file's other numbers choose.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
}

const NO_NUMBER: &str = "is not a number";

pub fn read(
    text: &str,
    separator: u8,
    files_mark: impl FnOnce() -> Option<Mark>,
) -> Result<f64, &'static str> {
    // Where commas part the cells, a point is always a decimal point.
    if separator == b','
        && let Some(number) = finite(text)
    {
        return Ok(number);
    }
    let digits = bare(text);
    let mark = match (has_two_readings(&digits), last_mark(&digits)) {
        (false, mark) => mark.unwrap_or(Mark::Point),
        (true, Some(Mark::Point)) if separator == b',' => Mark::Point,
        (true, Some(Mark::Point)) => files_mark().unwrap_or(Mark::Point),
        (true, _) => files_mark().ok_or("may mean thousands or decimals; write 1234 or 1.234")?,
    };
    with_mark(&digits, mark).ok_or(NO_NUMBER)
}

/// The decimal mark of a cell that is a number and has only one reading.
pub fn evident_mark(text: &str) -> Option<Mark> {
    let digits = bare(text);
    last_mark(&digits)
        .filter(|&mark| !has_two_readings(&digits) && with_mark(&digits, mark).is_some())
}

/// Without a dollar sign, and without the spaces or apostrophes that some put between thousands.
fn bare(text: &str) -> String {
    let text = text.trim();
    let text = text.strip_prefix("USD").or(text.strip_suffix("USD")).unwrap_or(text);
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '$');
    let groups = || text.split(|c: char| c.is_whitespace() || matches!(c, '\'' | '’'));
    let is_group = |group: &str| group.split(['.', ',']).next().is_some_and(is_thousands);
    if groups().skip(1).all(is_group) { groups().collect() } else { text.into() }
}

fn last_mark(digits: &str) -> Option<Mark> {
    let mark = digits.chars().rfind(|c| matches!(c, '.' | ','))?;
    Some(if mark == '.' { Mark::Point } else { Mark::Comma })
}

fn has_two_readings(digits: &str) -> bool {
    digits.split_once(['.', ',']).is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len()) && !whole.starts_with('0') && is_thousands(rest)
    })
}

fn is_thousands(group: &str) -> bool {
    group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit())
}

fn with_mark(digits: &str, mark: Mark) -> Option<f64> {
    let (decimal, thousands) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = digits.split_once(decimal).unwrap_or((digits, "0"));
    let is_grouped = whole.split(thousands).skip(1).all(is_thousands);
    let whole = whole.replace(thousands, "");
    match digits.contains(decimal) {
        _ if !is_grouped => None,
        true => finite(&format!("{whole}.{fraction}")),
        false => finite(&whole),
    }
}

fn finite(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite())
}
