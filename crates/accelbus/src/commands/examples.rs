//! Every example in the help and in the manual goes through the real parser. `tests/manual` runs those
//! of the manual that can run.

use std::{fs, path::Path};

use clap::{Arg, Command, error::ErrorKind};

use super::Cli;

/// The words of each call of `accelbus` in a piece of shell. Most variables stand for their names.
fn calls(shell: &str) -> Vec<Vec<String>> {
    let shell = format!("\n{shell}\n")
        .replace("\\\n", "")
        .replace("\"$ACCELBUS_BIN\"", "accelbus")
        .replace("${ACCELBUS_PORT:-4222}", "4222")
        .replace("$busy", "2")
        // It is an id only inside a job.
        .replace(" self ", " 2 ")
        .replace('$', "");
    let call = |(start, _): (usize, &str)| {
        let (before, rest) = shell.split_at(start);
        if !before.ends_with([' ', '\n', '(']) || before.rsplit('\n').next()?.contains("# ") {
            return None;
        }
        // An end within quotes leaves them open, and that does not split.
        let mut ends = rest.match_indices([';', '&', '|', '<', '>', ')', '\n']);
        ends.find_map(|(end, _)| shlex::split(&rest[..end])).filter(|words| words.len() > 1)
    };
    shell.match_indices("accelbus ").filter_map(call).collect()
}

fn fault(words: &[String]) -> Option<clap::Error> {
    Cli::try_read(words.iter().map(Into::into).collect())
        .err()
        .filter(|error| error.kind() != ErrorKind::DisplayHelp)
}

/// `path` is how the command is called.
fn check_help(command: &Command, path: &[String], faults: &mut Vec<String>) {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let examples = calls(help.split_once("Example").map_or("", |(_, examples)| examples));
    if !examples.iter().any(|words| words.starts_with(path)) {
        faults.push(format!("{path:?} has no example of itself"));
    }
    faults.extend(examples.iter().filter_map(|it| Some(format!("{it:?}: {}", fault(it)?))));
    let is_unexplained = |flag: &&Arg| !flag.is_hide_set() && flag.get_help().is_none();
    let unexplained = command.get_arguments().filter(is_unexplained);
    faults.extend(unexplained.map(|flag| format!("{path:?} does not explain {}", flag.get_id())));
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        check_help(inner, &[path, &[inner.get_name().into()]].concat(), faults);
    }
}

#[test]
fn every_command_explains_its_arguments_and_has_an_example_that_parses() {
    let mut faults = Vec::new();
    check_help(&Cli::command(), &["accelbus".into()], &mut faults);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_call_in_the_manual_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folders = ["docs", "docs/reference"].map(|it| fs::read_dir(root.join(it)).unwrap());
    let pages = folders.into_iter().flatten().map(|file| file.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md"));
    let (mut faults, mut count) = (Vec::new(), 0);
    for page in pages.chain([root.join("README.md")]) {
        for (number, part) in fs::read_to_string(&page).unwrap().split("```").enumerate() {
            let is_prose = number % 2 == 0;
            let shell: Vec<_> = match part.split_whitespace().next() {
                _ if is_prose => part.split('`').skip(1).step_by(2).collect(),
                Some("sh") => vec![part],
                Some("console") => part.lines().filter(|line| line.starts_with("$ ")).collect(),
                _ => continue,
            };
            for words in shell.into_iter().flat_map(calls) {
                count += 1;
                // Prose has names such as ID for values, and leaves arguments out.
                let is_unknown = |error: &clap::Error| match error.kind() {
                    ErrorKind::InvalidSubcommand => !words.contains(&"COMMAND".into()),
                    kind => kind == ErrorKind::UnknownArgument,
                };
                let fault = fault(&words).filter(|error| !is_prose || is_unknown(error));
                faults.extend(fault.map(|it| format!("{}: {words:?}: {it}", page.display())));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(count > 100, "only {count} calls were found");
}

#[test]
fn calls_are_found_wherever_a_shell_would_make_them() {
    let shell = "until accelbus hosts; do :; done  # accelbus no\n\
        x=$(accelbus run \\\n -- sh -c 'a; b') >accelbus.log\nsystemctl restart accelbus  # again";
    let found: Vec<_> = calls(shell).iter().map(|words| words.join(",")).collect();
    assert_eq!(found, ["accelbus,hosts", "accelbus,run,--,sh,-c,a; b"]);
}
