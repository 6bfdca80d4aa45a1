//! Checks the diagnosis of every log in `corpus/`.
//!
//! `corpus/recorded` holds the output of real programs, which `programs/record.py` makes again. `corpus/written` holds
//! logs that a model wrote around the frameworks' own messages, mostly of failures that need a GPU.
//!
//! A file holds one or more cases:
//!
//! ```text
//! === name
//! expect: missing_module    the code, or `none`
//! subject: apex             left out if there is none
//! trap: A sentence.         what could mislead, if anything
//! @ 0.250 stderr            a chunk of output follows, with its time in seconds and its stream
//! ...
//! @ 0.300 end
//! ```
//!
//! In a chunk, `\xNN` is a byte, `\\` is a backslash, and `\c` at the end of a line stands for no newline.

use std::fs;
use std::path::Path;
use std::time::Duration;

use accelbus_diagnosis::LogEnd;
use accelbus_protocol::diagnosis::{DiagnosisCode, LogClue};
use accelbus_protocol::job::Stream;

#[derive(Default)]
struct Case {
    name: String,
    code: String,
    subject: Option<String>,
    is_trap: bool,
    chunks: Vec<(Stream, Duration, Vec<u8>)>,
    ended_at: Option<Duration>,
}

impl Case {
    fn read_line(&mut self, line: &str) {
        if let Some((seconds, what)) = line.strip_prefix("@ ").and_then(|it| it.split_once(' ')) {
            let at = Duration::from_secs_f64(seconds.parse().unwrap());
            match what {
                "stdout" => self.chunks.push((Stream::Stdout, at, Vec::new())),
                "stderr" => self.chunks.push((Stream::Stderr, at, Vec::new())),
                "end" => self.ended_at = Some(at),
                _ => panic!("{}: there is no stream {what}", self.name),
            }
        } else if self.ended_at.is_some() {
            assert_eq!(line, "", "{}: there is text after the end", self.name);
        } else if let Some((_, _, data)) = self.chunks.last_mut() {
            data.extend(unescape(line));
        } else {
            match line.split_once(": ") {
                Some(("expect", code)) => self.code = code.into(),
                Some(("subject", subject)) => self.subject = Some(subject.into()),
                Some(("trap", _)) => self.is_trap = true,
                _ => panic!("{}: cannot read the line {line}", self.name),
            }
        }
    }

    /// Adds the case's output to `log`, in chunks of at most `chunk_len` bytes.
    fn diagnose(&self, mut log: LogEnd, chunk_len: usize) -> Option<LogClue> {
        for (stream, at, data) in &self.chunks {
            for chunk in data.chunks(chunk_len) {
                log.push(*stream, *at, chunk);
            }
        }
        log.diagnose(self.ended_at.expect("every case has an end"))
    }
}

fn unescape(line: &str) -> Vec<u8> {
    let mut data = Vec::new();
    let mut rest = line;
    while let Some((text, escape)) = rest.split_once('\\') {
        data.extend(text.bytes());
        if escape == "c" {
            return data;
        }
        if let Some(after) = escape.strip_prefix('\\') {
            data.push(b'\\');
            rest = after;
        } else {
            data.push(u8::from_str_radix(&escape[1..3], 16).unwrap());
            rest = &escape[3..];
        }
    }
    data.extend(rest.bytes());
    data.push(b'\n');
    data
}

fn cases_in(folder: &str) -> Vec<Case> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/corpus").join(folder);
    let mut cases = Vec::new();
    for file in fs::read_dir(folder).unwrap() {
        for line in fs::read_to_string(file.unwrap().path()).unwrap().lines() {
            match line.strip_prefix("=== ") {
                Some(name) => cases.push(Case { name: name.into(), ..Case::default() }),
                None => cases.last_mut().unwrap().read_line(line),
            }
        }
    }
    cases
}

fn all_cases() -> Vec<Case> {
    ["recorded", "written"].into_iter().flat_map(cases_in).collect()
}

fn assert_all_are_right(diagnose: impl Fn(&Case) -> Option<LogClue>) {
    let mut wrong = Vec::new();
    for case in all_cases() {
        let clue = diagnose(&case);
        let code = clue.as_ref().map_or("none".into(), |clue| clue.code.to_string());
        let subject = clue.as_ref().and_then(|clue| clue.subject.as_ref());
        if code != case.code || subject != case.subject.as_ref() {
            wrong.push(format!(
                "{}: expected {} {:?}, got {clue:?}",
                case.name, case.code, case.subject
            ));
        }
    }
    assert!(wrong.is_empty(), "{} cases are wrong:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
fn the_corpus_has_recorded_cases_written_cases_and_traps() {
    assert!(cases_in("recorded").len() >= 70);
    assert!(cases_in("written").len() >= 40);
    assert!(all_cases().iter().filter(|case| case.is_trap).count() >= 15);
}

#[test]
fn every_case_gets_its_code_and_subject() {
    assert_all_are_right(|case| case.diagnose(LogEnd::default(), usize::MAX));
}

#[test]
fn every_case_gets_the_same_when_it_arrives_byte_by_byte() {
    assert_all_are_right(|case| case.diagnose(LogEnd::default(), 1));
}

fn diagnose(output: &str) -> Option<LogClue> {
    let mut log = LogEnd::default();
    log.push(Stream::Stderr, Duration::ZERO, output.as_bytes());
    log.diagnose(Duration::ZERO)
}

const TRACEBACK: &str =
    "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\n";

#[test]
fn the_line_is_shown_without_its_prefix_and_colours() {
    let output =
        format!("{TRACEBACK}\x1b[1;35mOSError\x1b[0m: [Errno 28] No space left on device\r\n");
    let output: String =
        output.split_inclusive('\n').flat_map(|line| ["[rank1]: ", line]).collect();
    let line = "OSError: [Errno 28] No space left on device".into();
    assert_eq!(
        diagnose(&output),
        Some(LogClue { code: DiagnosisCode::DiskFull, line, subject: None, is_secondary: false })
    );
}

#[test]
fn an_error_is_found_after_more_output_than_is_kept() {
    for earlier in ["step 1 loss 0.5\n", "."] {
        let output = format!("{}\n{TRACEBACK}MemoryError\n", earlier.repeat(1 << 20));
        assert_eq!(diagnose(&output).unwrap().code, DiagnosisCode::OutOfMemory);
    }
}

#[test]
fn a_huge_message_is_shortened() {
    let clue = diagnose(&format!("{TRACEBACK}ValueError: {}\n", "é".repeat(100_000))).unwrap();
    assert_eq!(clue.line, format!("ValueError: {}...", "é".repeat(285)));
    assert_eq!(clue.subject, Some(format!("ValueError: {}...", "é".repeat(145))));
}

#[test]
fn a_line_that_has_lost_its_start_is_not_read() {
    let output = format!("WARNING: {} error: CUDA out of memory\n", "x".repeat(1 << 20));
    assert_eq!(diagnose(&output), None);
}
