//! What must hold for any output. The property tests and the fuzz target call the same check.

use std::time::Duration;

use accelbus_protocol::diagnosis::{DiagnosisCode, LogClue};
use accelbus_protocol::job::Stream;

use crate::LogEnd;
use crate::log_end::{MAX_BYTES, MAX_RUNS};

/// In the check's input, this byte separates two writes. The byte after it chooses the next one's stream and delay.
const NEXT_WRITE: u8 = 0;

/// Diagnoses `input` twice, with its writes whole and in small chunks, and checks the results.
///
/// # Panics
///
/// If the results differ, or if one of them or the kept output exceeds its limits.
pub fn logs(input: &[u8]) {
    let clue = diagnose(input, usize::MAX);
    assert_eq!(clue, diagnose(input, 1 + input.len() % 7));

    let Some(LogClue { code, line, subject, .. }) = clue else { return };
    assert!(!line.is_empty());
    assert!(line.chars().count() <= LogClue::LINE_CHARS);
    assert!(!line.contains(char::is_control));
    assert_eq!(subject.is_some(), DiagnosisCode::quotes_the_log(code));
    if let Some(subject) = subject {
        assert!(subject.chars().count() <= LogClue::SUBJECT_CHARS);
        assert!(!subject.contains(char::is_control));
    }
}

fn diagnose(input: &[u8], chunk_len: usize) -> Option<LogClue> {
    let mut log = LogEnd::default();
    let mut at = Duration::ZERO;
    for write in input.split(|&byte| byte == NEXT_WRITE) {
        let Some((&choice, data)) = write.split_first() else { continue };
        let stream = if choice % 2 == 0 { Stream::Stdout } else { Stream::Stderr };
        at += Duration::from_millis(u64::from(choice / 16).pow(4));
        for chunk in data.chunks(chunk_len) {
            log.push(stream, at, chunk);
        }
        assert!(log.bytes.capacity() <= MAX_BYTES);
        assert!(log.runs.capacity() <= MAX_RUNS);
    }
    assert_eq!(log.runs.iter().map(|run| run.len).sum::<usize>(), log.bytes.len());
    log.diagnose(at)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Parts of real messages, which random bytes would never form.
    const PARTS: &[&str] = &[
        "\n",
        "\n",
        "\n",
        "\r",
        " ",
        "  ",
        ": ",
        "'",
        "‘",
        "’",
        "é",
        "[",
        "]",
        "(",
        ")",
        "\u{1b}[31m",
        "\u{1b}]",
        "\u{9b}",
        "\0\u{1}",
        "\0\u{2}",
        "\0a",
        "[rank1]: ",
        "0: ",
        "(Worker pid=3) ",
        "ERROR 01-01 10:00:00 ",
        "WARNING:",
        "Traceback (most recent call last):\n",
        "  File \"a.py\", line 1, in <module>\n",
        "\nValueError: ",
        "\nChildFailedError: ",
        "CUDA out of memory",
        "No module named ",
        ": No such file or directory",
        ": command not found",
        "\nDuring handling of the above exception\n",
        "\nThe above exception was the direct cause\n",
        "\nterminate called after throwing an instance of '",
        "\n  what():",
        "\nthread 'main' panicked at ",
        "\nCaused by: ",
        "a.py:1: UserWarning: ",
        "5%|#| 2it/s]",
        "step 3",
    ];

    /// The same cases in every run, unless `PROPTEST_RNG_SEED` names others.
    fn config(cases: u32) -> ProptestConfig {
        let usual = ProptestConfig::default();
        let rng_seed =
            if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
        ProptestConfig { rng_seed, cases, failure_persistence: None, ..usual }
    }

    fn messages() -> impl Strategy<Value = Vec<u8>> {
        let part = prop_oneof![
            20 => prop::sample::select(PARTS).prop_map(|part| part.as_bytes().to_vec()),
            2 => prop::collection::vec(any::<u8>(), 0..4),
            1 => (1..3000usize).prop_map(|len| "é".repeat(len).into_bytes()),
        ];
        prop::collection::vec(part, 0..40).prop_map(|parts| parts.concat())
    }

    proptest! {
        #![proptest_config(config(1500))]

        #[test]
        fn any_mix_of_messages_passes_the_check(input in messages()) {
            logs(&input);
        }

        #[test]
        fn any_bytes_pass_the_check(input in prop::collection::vec(any::<u8>(), 0..400)) {
            logs(&input);
        }
    }

    proptest! {
        #![proptest_config(config(8))]

        #[test]
        fn more_output_than_is_kept_passes_the_check(input in messages()) {
            logs(&input.repeat(MAX_BYTES * 3 / 2 / (input.len() + 1)));
        }
    }

    #[test]
    fn streams_that_alternate_with_every_byte_pass_the_check() {
        logs(&b"\0\x01a\0\x02b".repeat(MAX_RUNS));
    }

    #[test]
    fn nothing_is_allocated_until_there_is_output() {
        let mut log = LogEnd::default();
        log.push(Stream::Stdout, Duration::ZERO, b"");
        assert_eq!((log.bytes.capacity(), log.runs.capacity()), (0, 0));
    }
}
