//! What holds for the readers of this crate, whatever they are given. The property tests and a fuzz target call it.

use accelbus_input::job::slurm::{CommandLine, hostlist, times};

use crate::{JobRef, layout::Layout};

/// Panics if a reader does, or if it reads `text` in a way that cannot be right.
pub fn arguments(text: &str) {
    if let Ok(ids) = JobRef::read_list(text) {
        assert!(ids.len() <= text.len(), "{text:?}");
    }
    if let Ok(names) = hostlist::expand(text) {
        let is_plain = |name: &String| {
            !name.is_empty() && !name.contains([']', ',']) && !name.contains(char::is_whitespace)
        };
        if names.iter().all(is_plain) && text.len() < 200 {
            assert_eq!(hostlist::expand(&hostlist::compress(&names)), Ok(names), "{text:?}");
        }
    }
    let _ = times::read(text, times::Day::Next);
    let field_of = |letter: char| letter.is_alphabetic().then_some((letter, "TITLE"));
    if let Ok(layout) = Layout::of_letters(text, field_of) {
        let line = layout.line(|_| "a\nb".into());
        assert_eq!(line.matches('\n').count(), text.matches('\n').count(), "{text:?}");
    }
    let words = || text.split(' ').map(String::from).collect::<Vec<_>>();
    if let Ok(line) = CommandLine::of_srun(words()) {
        assert!(words().ends_with(&line.operands), "{text:?}");
        let again = CommandLine::of_srun(line.words_without("")).expect("it reads what it spells");
        assert_eq!((again.step(|_| None), &again.operands), (line.step(|_| None), &line.operands));
        let _ = line.job("");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn any_argument_passes_its_check(
            text in "([0-9]{1,2}|4294967296|now|gpu|%\\.?[0-9]{0,2}[iTé]|-[nNcGwK]|--(gres|gpus-per-task|gpu-bind)=|[-+_,.:/%\\[\\] é]){0,8}",
        ) {
            super::arguments(&text);
        }
    }
}
