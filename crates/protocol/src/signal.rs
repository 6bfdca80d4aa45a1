//! The signals that a job can be sent, by name, since their numbers differ between systems.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{Span, SpanRelativeTo};

use crate::{
    Error, limits,
    phrase::{listed, quoted},
};

/// Each name, with its number on Linux for x86 and Arm.
const SIGNALS: [(&str, u8); 15] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("ABRT", 6),
    ("KILL", 9),
    ("USR1", 10),
    ("USR2", 12),
    ("ALRM", 14),
    ("TERM", 15),
    ("CONT", 18),
    ("STOP", 19),
    ("TSTP", 20),
    ("URG", 23),
    ("XCPU", 24),
    ("WINCH", 28),
];
/// How long before the time limit a warning comes, unless it says otherwise. This is Slurm's default too.
const DEFAULT_LEAD: Duration = Duration::from_secs(60);

/// A signal, which is written as `USR1`, `SIGUSR1` or `10`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignalName(&'static str, u8);

impl SignalName {
    /// `None` for a signal that a job cannot be sent.
    pub fn numbered(number: i32) -> Option<Self> {
        SIGNALS.iter().map(|&(name, own)| Self(name, own)).find(|it| it.number() == number)
    }

    /// Its number on the hosts.
    pub fn number(self) -> i32 {
        self.1.into()
    }
}

impl FromStr for SignalName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let upper = text.trim().to_ascii_uppercase();
        let typed = upper.strip_prefix("SIG").unwrap_or(&upper);
        let found =
            SIGNALS.iter().find(|(name, number)| *name == typed || upper == number.to_string());
        found.map(|&(name, number)| Self(name, number)).ok_or_else(|| {
            let names = SIGNALS.map(|(name, _)| name).join(", ");
            Error::invalid(format!(
                "{} is no signal that a job can be sent; write one of {names}",
                quoted(text)
            ))
        })
    }
}

impl fmt::Display for SignalName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

/// The signal that warns a job of its time limit. It is written as `USR1@90s`, or as `B:USR1@90s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WarningSignal {
    pub name: SignalName,
    /// How long before the limit it is sent.
    pub lead: Duration,
    /// It goes to the job's command itself, and not to the processes that handle it. Slurm writes that as `B:`.
    pub to_command: bool,
}

impl WarningSignal {
    /// How long after an attempt's start the warning is due. An attempt that was warned at its very start would
    /// never get anything done, so a lead that is too long becomes half of the limit.
    pub fn due_after(self, time_limit: Duration) -> Duration {
        if self.lead < time_limit { time_limit - self.lead } else { time_limit / 2 }
    }
}

impl FromStr for WarningSignal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_ascii_lowercase();
        let (to_command, rest) =
            lower.strip_prefix("b:").map_or((false, &*lower), |rest| (true, rest));
        let (name, lead) = match rest.split_once('@') {
            Some((name, lead)) => (name, read_lead(lead)),
            None => (rest, Some(DEFAULT_LEAD)),
        };
        let name: SignalName = name.parse()?;
        let uncatchable = ["KILL", "STOP"];
        if uncatchable.contains(&name.0) {
            let names = listed(uncatchable, "or");
            return Err(Error::invalid(format!(
                "no program can handle {names}; warn it with USR1 or TERM"
            )));
        }
        let lead = lead.ok_or_else(|| {
            Error::invalid(format!(
                "{} needs the time before the limit after its `@`, as in USR1@90s or USR1@5m",
                quoted(text)
            ))
        })?;
        Ok(Self { name, lead, to_command })
    }
}

/// A bare number is in seconds, as for Slurm.
fn read_lead(text: &str) -> Option<Duration> {
    let lead = match text.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let span: Span = text.trim().parse().ok()?;
            span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()?
        }
    };
    let ms = u64::try_from(lead.as_millis()).ok().filter(|&ms| ms <= limits::SPAN_MS)?;
    Some(Duration::from_millis(ms))
}

impl fmt::Display for WarningSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}@", if self.to_command { "B:" } else { "" }, self.name)?;
        match self.lead.subsec_millis() {
            0 => write!(f, "{}s", self.lead.as_secs()),
            _ => write!(f, "{}ms", self.lead.as_millis()),
        }
    }
}

text_on_the_wire!(SignalName, WarningSignal);
