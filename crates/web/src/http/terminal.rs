//! Turns a part of a log into steps that the page's script draws.
//!
//! Text, colours, and the movements that progress bars use become steps. Every other sequence is dropped,
//! such as one that sets a link or a title, or that clears the screen. The service keeps nothing between
//! two parts: the browser holds the screen, and sends back the bytes of whatever was cut in two.

use serde::Serialize;
use vte::{Params, Parser, Perform};

const ESCAPE: u8 = 0x1b;
/// A longer sequence is not carried over to the next part, in which its rest shows as text.
pub const LONGEST_SEQUENCE: usize = 2048;
/// The final letters of the sequences that move the cursor or erase. The script knows each of them.
const MOVEMENTS: &str = "ABCDEFGJK";

/// One thing to do on the screen.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Step {
    /// Its only control characters are newlines, carriage returns, tabs and backspaces.
    Text(String),
    /// The final letter of a sequence, and its number.
    Movement(char, u16),
    /// The parameters of an SGR sequence, each with its subparameters.
    Style { style: Vec<Vec<u16>> },
}

#[derive(Default)]
struct Steps {
    steps: Vec<Step>,
    has_ended_a_sequence: bool,
}

impl Perform for Steps {
    fn print(&mut self, character: char) {
        match self.steps.last_mut() {
            _ if character == '\x7f' => {}
            Some(Step::Text(text)) => text.push(character),
            _ => self.steps.push(Step::Text(character.into())),
        }
    }

    fn execute(&mut self, byte: u8) {
        if b"\r\t\x08".contains(&byte) {
            self.print(byte.into());
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_cut: bool, letter: char) {
        self.has_ended_a_sequence = true;
        if is_cut || !intermediates.is_empty() {
            return;
        }
        if letter == 'm' {
            self.steps.push(Step::Style { style: params.iter().map(<[u16]>::to_vec).collect() });
        } else if MOVEMENTS.contains(letter) {
            let number = params.iter().flatten().next().copied().unwrap_or(0);
            self.steps.push(Step::Movement(letter, number));
        }
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, _: u8) {
        self.has_ended_a_sequence = true;
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], _: bool) {
        self.has_ended_a_sequence = true;
    }
}

/// A newline ends any sequence, so that one which is never closed cannot hide the rest of the log.
pub fn steps(bytes: &[u8]) -> Vec<Step> {
    let mut steps = Steps::default();
    // The parser takes quadratic time over bytes that are no UTF-8, so they are replaced first.
    for (index, line) in String::from_utf8_lossy(bytes).split('\n').enumerate() {
        if index > 0 {
            steps.print('\n');
        }
        Parser::new().advance(&mut steps, line.as_bytes());
    }
    steps.steps
}

/// Splits off a sequence or a character of which only the start has come.
pub fn split_unfinished(bytes: &[u8]) -> (&[u8], &[u8]) {
    let end = &bytes[bytes.len().saturating_sub(LONGEST_SEQUENCE)..];
    let last_line = end.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    if let Some(start) = last_line.iter().rposition(|byte| *byte == ESCAPE) {
        let (sequence, mut seen) = (&last_line[start..], Steps::default());
        Parser::new().advance(&mut seen, sequence);
        if !seen.has_ended_a_sequence && seen.steps.is_empty() {
            return bytes.split_at(bytes.len() - sequence.len());
        }
    }
    let invalid = last_line.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut = str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
    bytes.split_at(bytes.len() - if is_cut { invalid.len() } else { 0 })
}

/// Leaves out the first line of a part from the middle of a log, as it may start inside a sequence.
pub fn from_a_line_start(bytes: &[u8]) -> &[u8] {
    let first = bytes.iter().take(LONGEST_SEQUENCE).position(|byte| b"\r\n".contains(byte));
    &bytes[first.map_or(0, |end| end + 1)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Text as it is, and every other step in JSON.
    fn spelt(bytes: &[u8]) -> String {
        let spell = |step| match step {
            Step::Text(text) => text,
            other => serde_json::to_string(&other).unwrap(),
        };
        steps(bytes).into_iter().map(spell).collect()
    }

    #[test]
    fn a_log_gives_the_same_steps_wherever_it_is_cut() {
        let log = "\x1b[1;38:5:208mé━🙂\x1b[m\r\x1b[2K\x1b]8;;http://a\x1b\\b\x1b]0;é\x07\x1b[?25l\x1b[A\0\n";
        let expected = "{\"style\":[[1],[38,5,208]]}é━🙂{\"style\":[[0]]}\r[\"K\",2]b[\"A\",0]\n";
        for cut in 0..=log.len() {
            let (first, second) = log.as_bytes().split_at(cut);
            let (finished, rest) = split_unfinished(first);
            assert_eq!(spelt(finished) + &spelt(&[rest, second].concat()), expected, "at {cut}");
        }
    }

    #[test]
    fn a_sequence_that_never_ends_hides_only_its_own_line_and_is_not_carried_for_ever() {
        assert_eq!(spelt(b"a\x1b]0;title\nb\xff\nc"), "a\nb\u{fffd}\nc");
        let endless = [b"\x1b]0;", &[b'x'; 100_000][..]].concat();
        assert_eq!((spelt(&endless).len(), split_unfinished(&endless).1.len()), (0, 0));
    }
}
