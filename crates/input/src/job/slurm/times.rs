//! Points in time, as Slurm's `--begin` and `--starttime` take them.

use accelbus_protocol::Timestamp;
use jiff::{
    SignedDuration, ZonedDateTime,
    civil::{Date, Time},
};

use super::values::number;

/// Which day is meant by a time of day that stands alone.
#[derive(Clone, Copy, PartialEq)]
pub enum Day {
    Today,
    /// Today or, if the time has passed, tomorrow.
    Next,
}

pub fn read(text: &str, day: Day) -> Result<Timestamp, String> {
    let time = read_at(text, day, &ZonedDateTime::now());
    time.ok_or("write now+1hour, 16:00, tomorrow, 2027-03-01 or 2027-03-01T09:00".into())
}

pub(crate) fn read_at(text: &str, day: Day, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.trim().to_lowercase();
    if let Some(offset) = text.strip_prefix("now") {
        return now
            .timestamp()
            .checked_add(if offset.is_empty() {
                SignedDuration::ZERO
            } else {
                read_offset(offset)?
            })
            .ok();
    }
    let date_and_time = |(date, time)| Some((read_date(date, now.date())?, read_time(time)?));
    let (date, time) = if let Some(time) = read_time(&text) {
        let has_passed = day == Day::Next && time < now.time();
        (if has_passed { now.date().tomorrow().ok()? } else { now.date() }, time)
    } else if let Some(date) = read_date(&text, now.date()) {
        (date, Time::midnight())
    } else {
        ['t', ' ', '-']
            .into_iter()
            .find_map(|separator| text.rsplit_once(separator).and_then(date_and_time))?
    };
    now.time_zone().to_timestamp(date.to_datetime(time)).ok()
}

/// `+90`, which is in seconds, or `-2days`.
fn read_offset(text: &str) -> Option<SignedDuration> {
    let (amount, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units =
        [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
    let (_, seconds) = units.into_iter().find(|(name, _)| name.starts_with(unit))?;
    let amount = amount.trim().parse::<i32>().ok().filter(|_| text.starts_with(['+', '-']))?;
    Some(SignedDuration::from_secs(i64::from(amount) * seconds))
}

fn read_date(text: &str, today: Date) -> Option<Date> {
    match (text, &text.split('/').collect::<Vec<_>>()[..]) {
        ("today", _) => Some(today),
        ("tomorrow", _) => today.tomorrow().ok(),
        (_, [month, day]) => Date::new(today.year(), number(month)?, number(day)?).ok(),
        (_, [month, day, year]) => {
            Date::new(2000 + number::<i16>(year)? % 100, number(month)?, number(day)?).ok()
        }
        _ => Date::strptime("%Y-%m-%d", text).ok(),
    }
}

fn read_time(text: &str) -> Option<Time> {
    let names = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = names.into_iter().find(|(name, _)| *name == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let (clock, half) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (hour, minute, second) =
        match clock.trim().split(':').map(number).collect::<Option<Vec<i8>>>()?[..] {
            [hour, minute] => (hour, minute, 0),
            [hour, minute, second] => (hour, minute, second),
            _ => return None,
        };
    let hour = match half {
        "" => hour,
        "am" if hour <= 12 => hour % 12,
        "pm" if hour <= 12 => hour % 12 + 12,
        _ => return None,
    };
    Time::new(hour, minute, second, 0).ok()
}
