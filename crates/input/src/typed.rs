//! Values as people type them on the command line.

use std::{ops::RangeInclusive, str::FromStr, time::Duration};

use accelbus_protocol::{Error, Timestamp, amount::Mebibytes, job::JobId, limits::UNFINISHED_JOBS};
use jiff::{
    Span, SpanRelativeTo,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};

const LARGEST_MIB: f64 = 1e6 * 1024.0 * 1024.0;

/// `90s`, `2h30m`, `1d`. A bare number has no unit, so only 0 is taken.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parse = || {
        let span: Span = text.trim().to_lowercase().parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    match text.trim() {
        "0" => Ok(Duration::ZERO),
        _ => parse()
            .ok_or_else(|| "write a duration with its units, such as 90s, 2h30m or 1d".into()),
    }
}

/// `now`, `+2h`, `2027-03-01 09:00` in local time or with an offset, or `2027-03-01` for its start.
pub fn start(text: &str) -> Result<Timestamp, String> {
    time(text, Time::midnight(), Timestamp::now(), &TimeZone::system())
}

/// Likewise, but a day alone means its end.
pub fn end(text: &str) -> Result<Timestamp, String> {
    time(text, Time::constant(23, 59, 59, 0), Timestamp::now(), &TimeZone::system())
}

/// Like [`start`]. It also takes `today` and `yesterday`, and `7d` means seven days ago.
pub fn past_start(text: &str) -> Result<Timestamp, String> {
    past(text, start)
}

/// Likewise, but a day alone means its end.
pub fn past_end(text: &str) -> Result<Timestamp, String> {
    past(text, end)
}

fn past(text: &str, read_time: fn(&str) -> Result<Timestamp, String>) -> Result<Timestamp, String> {
    let ago = || Timestamp::now().checked_sub(duration(text).ok()?).ok();
    let today = TimeZone::system().to_datetime(Timestamp::now()).date();
    let day = match &*text.trim().to_lowercase() {
        "today" => Some(today),
        "yesterday" => today.yesterday().ok(),
        _ => None,
    };
    let time = read_time(&day.map_or(text.into(), |day| day.to_string())).ok().or_else(ago);
    time.ok_or_else(|| {
        "write a time as '2027-03-01 09:00', as 2027-03-01, as yesterday, or as 7d for seven days ago".into()
    })
}

fn time(text: &str, of_day: Time, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, String> {
    let text = text.trim();
    let local = || {
        let time: DateTime = text.parse().ok()?;
        let time = if text.contains(':') { time } else { time.date().to_datetime(of_day) };
        zone.to_timestamp(time).ok()
    };
    let read = match text.strip_prefix('+') {
        Some(span) => now.checked_add(duration(span)?).ok(),
        None if text.eq_ignore_ascii_case("now") => Some(now),
        None => text.parse().ok().or_else(local),
    };
    read.ok_or_else(|| {
        "write a time as '2027-03-01 09:00', as 2027-03-01, or as +2h from now".into()
    })
}

/// In UTC: `2027-03-01`, `today`, `yesterday`, or `7d` for seven days ago.
pub fn day(text: &str) -> Result<Date, String> {
    let ago = match &*text.trim().to_lowercase() {
        "today" => Ok(Duration::ZERO),
        "yesterday" => duration("1d"),
        other => duration(other),
    };
    let then = ago.ok().and_then(|ago| Timestamp::now().checked_sub(ago).ok());
    let day = text.trim().parse().ok().or(then.map(|then| TimeZone::UTC.to_datetime(then).date()));
    day.ok_or_else(|| "write a day as 2027-03-01, as today, or as 7d for seven days ago".into())
}

/// `512M`, `16G`, `1.5TB`, all in powers of 1024.
pub fn size(text: &str) -> Result<Mebibytes, String> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    match unit {
        "m" | "mb" | "mib" => size_in(number, 1.0),
        "g" | "gb" | "gib" => size_in(number, 1024.0),
        "t" | "tb" | "tib" => size_in(number, 1024.0 * 1024.0),
        "" if number == "0" => Ok(Mebibytes(0)),
        _ => Err("write a size with its unit, such as 512M or 16G".into()),
    }
}

/// The bound is on the size, whatever its unit. Only 0 gives 0, which often means that there is no limit.
fn size_in(number: &str, mib_per_unit: f64) -> Result<Mebibytes, String> {
    match number.trim().parse().map(|number: f64| number * mib_per_unit) {
        Ok(0.0) => Ok(Mebibytes(0)),
        Ok(mib @ 0.0..=LARGEST_MIB) => Ok(Mebibytes((mib.round() as u64).max(1))),
        Ok(..0.0) => Err("it cannot be negative".into()),
        _ => Err("write a size up to a million TB, such as 512M or 1.5G".into()),
    }
}

/// A number that JSON can carry, and that is not negative.
pub fn amount(text: &str) -> Result<f64, String> {
    match text.trim().parse::<f64>() {
        Ok(amount @ 0.0..=1e6) => Ok(amount),
        Ok(..0.0) => Err("it cannot be negative".into()),
        _ => Err("write a number up to a million, such as 4 or 0.5".into()),
    }
}

/// `12.50` or `$12.50`.
pub fn dollars(text: &str) -> Result<f64, String> {
    amount(text.trim().trim_start_matches('$'))
}

/// The longest wait before renting: `never`, `now` or a duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rent(pub Option<Duration>);

impl FromStr for Rent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "never" => Ok(Self(None)),
            "now" => Ok(Self(Some(Duration::ZERO))),
            wait => duration(wait)
                .map(|wait| Self(Some(wait)))
                .map_err(|_| "write never, now, or the longest wait, such as 30m".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Id {
    /// Inside a job, `self` and 1 are read as its id.
    Number(JobId),
    /// `7_3` is the job with the index 3 in array 7.
    Member { array: JobId, index: u32 },
    /// The caller's newest job.
    Last,
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().eq_ignore_ascii_case("last") {
            return Ok(Self::Last);
        }
        if ["self", "1"].contains(&text.trim().to_lowercase().as_str()) {
            return JobId::own(std::env::var(JobId::VARIABLE).ok()).map(Self::Number);
        }
        let bad = |_| Error::invalid("write a job's number, a job of an array as 7_3, or `last`");
        let id = |text: &str| JobId::try_from(text.parse::<u64>().map_err(bad)?);
        match text.trim().split_once('_') {
            Some((array, index)) => {
                Ok(Self::Member { array: id(array)?, index: index.parse().map_err(bad)? })
            }
            None => id(text.trim()).map(Self::Number),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ids {
    One(Id),
    Range(RangeInclusive<u64>),
}

impl FromStr for Ids {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let Some((first, last)) = text.split_once('-') else { return text.parse().map(Self::One) };
        match (first.parse()?, last.parse()?) {
            (Id::Number(first), Id::Number(last)) if first <= last => {
                match last.get() - first.get() {
                    more if more < UNFINISHED_JOBS as u64 => {
                        Ok(Self::Range(first.get()..=last.get()))
                    }
                    _ => {
                        Err(Error::invalid(format!("a range holds at most {UNFINISHED_JOBS} jobs")))
                    }
                }
            }
            _ => Err(Error::invalid("write a range as two numbers, the lower first: 7-106")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_their_units() {
        for (text, ms) in [
            ("90s", 90_000),
            ("2h30m", 9_000_000),
            ("1D", 86_400_000),
            ("1.5s", 1500),
            ("200ms", 200),
            ("0", 0),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        for text in ["90", "-5s", "soon", "", "1 month"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_is_local_unless_it_has_an_offset() {
        let (now, zone) =
            ("2027-01-01T00:00Z".parse().unwrap(), TimeZone::fixed(jiff::tz::offset(2)));
        let read =
            |text| time(text, Time::constant(23, 59, 59, 0), now, &zone).map(|it| it.to_string());
        for (text, meant) in [
            ("2027-03-01 09:00", "2027-03-01T07:00:00Z"),
            ("2027-03-01T09:00:00-01:00", "2027-03-01T10:00:00Z"),
            ("2027-03-01", "2027-03-01T21:59:59Z"),
            ("+1d2h", "2027-01-02T02:00:00Z"),
            ("Now", "2027-01-01T00:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(meant), "{text}");
        }
        assert!(["03/01/2027", "2027-02-30", "2h", ""].into_iter().all(|text| read(text).is_err()));
    }

    #[test]
    fn sizes_need_their_units() {
        for (text, mib) in [
            ("512M", 512),
            ("16g", 16384),
            ("1.5 GiB", 1536),
            ("1TB", 1 << 20),
            ("0", 0),
            ("2000000M", 2_000_000),
            ("0.0001G", 1),
        ] {
            assert_eq!(size(text), Ok(Mebibytes(mib)), "{text}");
        }
        for text in ["16", "-1G", "G", "nanG", "1,5G", "16K"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn ids_are_numbers_ranges_or_last() {
        assert_eq!("7-106".parse(), Ok(Ids::Range(7..=106)));
        assert_eq!("LAST".parse(), Ok(Ids::One(Id::Last)));
        for text in ["0", "1", "9-7", "2-last", "2-99999999999", "-3", "x"] {
            assert!(text.parse::<Ids>().is_err(), "{text}");
        }
    }
}
