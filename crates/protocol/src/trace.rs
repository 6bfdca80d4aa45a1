//! W3C trace context, which ties a job and its events to the caller's trace.

use std::{fmt, str::FromStr};

use crate::{Error, phrase::quoted};

/// The names of the two headers, which are also those of the submit's fields and the events' attributes.
pub const TRACEPARENT: &str = "traceparent";
pub const TRACESTATE: &str = "tracestate";
const LONGEST: usize = 512;

/// A `traceparent`: a version, a trace id, a parent id and flags, in hex and joined by dashes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceParent(String);

/// A `tracestate`. Only its vendors can read it, so it is checked just for being fit for a header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TraceState(String);

/// The trace context of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub parent: Option<TraceParent>,
    pub state: Option<TraceState>,
}

impl Trace {
    /// Reads headers or variables. As the standard asks, a malformed one counts as absent, and a state
    /// counts only beside a parent.
    pub fn from_texts(parent: Option<&str>, state: Option<&str>) -> Self {
        let parent: Option<TraceParent> = parent.and_then(|text| text.parse().ok());
        let state = state.filter(|_| parent.is_some()).and_then(|text| text.parse().ok());
        Self { parent, state }
    }

    /// The headers that carry it, each with its value.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let parent = self.parent.iter().map(|parent| (TRACEPARENT, &*parent.0));
        parent.chain(self.state.iter().map(|state| (TRACESTATE, &*state.0)))
    }
}

fn is_fit_for_a_header(text: &str) -> bool {
    (1..=LONGEST).contains(&text.len()) && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

impl FromStr for TraceParent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let is_hex = |part: &str, length| {
            part.len() == length
                && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let is_id = |part, length| is_hex(part, length) && part.bytes().any(|byte| byte != b'0');
        match text.split('-').collect::<Vec<_>>()[..] {
            // A later version may add parts.
            [version, trace, parent, flags, ref more @ ..]
                if is_fit_for_a_header(text)
                    && is_hex(version, 2)
                    && version != "ff"
                    && is_id(trace, 32)
                    && is_id(parent, 16)
                    && is_hex(flags, 2)
                    && (more.is_empty() || version != "00") =>
            {
                Ok(Self(text.into()))
            }
            _ => Err(Error::invalid(format!(
                "{} is no W3C traceparent: write 00, a trace id of 32 hex digits, a parent id of 16 and 2 for flags, joined by `-`",
                quoted(text)
            ))),
        }
    }
}

impl FromStr for TraceState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unfit =
            || Error::invalid(format!("a tracestate is 1 to {LONGEST} printable ASCII characters"));
        Some(text.trim())
            .filter(|text| is_fit_for_a_header(text))
            .map(|text| Self(text.into()))
            .ok_or_else(unfit)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for TraceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

text_on_the_wire!(TraceParent, TraceState);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_taken_and_its_state_goes_with_it() {
        let (trace, parent) = ("1234567890abcdef".repeat(2), "fedcba0987654321");
        let is_taken =
            |text: String| Trace::from_texts(Some(&text), Some("a=b")).headers().count() == 2;

        assert!(is_taken(format!("00-{trace}-{parent}-01")));
        assert!(is_taken(format!("01-{trace}-{parent}-00-later")));
        for wrong in [
            format!("00-{trace}-{parent}-01-later"),
            format!("ff-{trace}-{parent}-01"),
            format!("00-{}-{parent}-01", "0".repeat(32)),
            format!("00-{trace}-{}-01", "0".repeat(16)),
            format!("00-{}-{parent}-01", trace.to_uppercase()),
            format!("01-{trace}-{parent}-01-x\r\nInjected: 1"),
            String::new(),
        ] {
            assert_eq!(Trace::from_texts(Some(&wrong), Some("a=b")), Trace::default(), "{wrong}");
        }
    }
}
