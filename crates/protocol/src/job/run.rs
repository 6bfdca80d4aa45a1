//! What is recorded of a job's running.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::EndCause;
use crate::{HostName, Timestamp, contract::Time, limits};

/// An attempt after which the job went back to the queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EarlierAttempt {
    pub attempt: u32,
    pub host: HostName,
    #[schemars(with = "Option<Time>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Time")]
    pub ended_at: Timestamp,
    pub end_cause: EndCause,
    pub message: String,
}

/// The output folder of the last attempt that left results. `tracker.results.list` says where they are now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OutputFolder {
    pub host: HostName,
    pub path: String,
}

/// The value of the property `progress`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Steps {
    pub done: u64,
    pub total: u64,
    /// The job's own words. In a job's record this is empty for a caller who may not read the job's
    /// properties, and it is always empty in events, which the whole project receives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

impl Steps {
    pub const PROPERTY: &str = "progress";

    /// The text, unless there is none or it was withheld from the caller.
    pub fn visible_text(&self) -> Option<&str> {
        self.text.as_deref().filter(|text| !text.is_empty())
    }

    /// The named numbers in the text, as in `loss 0.21 lr=3e-4 accuracy: 93%`.
    pub fn numbers(&self) -> Vec<(&str, f32)> {
        let is_separator = |c: char| c.is_whitespace() || "=:,;|()[]{}'\"".contains(c);
        let text = self.text.as_deref().unwrap_or_default();
        let words = Vec::from_iter(text.split(is_separator).filter(|word| !word.is_empty()));
        // `nan` and `inf` are values too, though no plot can show them.
        let number = |word: &str| word.trim_end_matches(['%', '.']).parse::<f32>().ok();
        let is_name = |word: &str| {
            word.starts_with(char::is_alphabetic)
                && word.len() <= limits::NUMBER_NAME_BYTES
                && !word.contains(char::is_control)
                && number(word).is_none()
        };
        let pairs = words.windows(2).filter(|pair| is_name(pair[0]));
        let numbers = pairs.filter_map(|pair| Some((pair[0], number(pair[1])?)));
        numbers.filter(|(_, value)| value.is_finite()).collect()
    }
}

/// How far the running attempt has come, by its last report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobProgress {
    #[serde(flatten)]
    pub steps: Steps,
    /// At its pace so far.
    #[schemars(with = "Option<Time>")]
    pub expected_end: Option<Timestamp>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn steps(text: &str) -> Steps {
        Steps { done: 1, total: 2, text: Some(text.into()) }
    }

    #[test]
    fn the_numbers_of_a_report_are_found_however_it_is_punctuated() {
        for (text, numbers) in [
            ("loss 0.21", &[("loss", 0.21)][..]),
            ("loss=0.5, lr=3e-4; val/acc: 93%", &[("loss", 0.5), ("lr", 3e-4), ("val/acc", 93.0)]),
            ("{'loss': -1.5, 'epoch': 2}", &[("loss", -1.5), ("epoch", 2.0)]),
            ("loss nan 7 lr 0.1.", &[("lr", 0.1)]),
            ("shard 3/10 of v2", &[]),
            ("", &[]),
        ] {
            assert_eq!(steps(text).numbers(), numbers, "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_number_reads_back_after_any_text(
            before in ".{0,40}",
            value in prop::num::f32::NORMAL,
            separator in "( |=|: )",
        ) {
            let steps = steps(&format!("{before} loss{separator}{value:e}"));
            prop_assert_eq!(steps.numbers().pop(), Some(("loss", value)));
        }
    }
}
