use std::time::Duration;

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::json;

use super::in_any_case;
use crate::{
    checks,
    job::{env_file, file, options, source::Source},
};

fn source(text: String) -> Source {
    Source { path: "job".into(), text }
}

proptest! {
    #[test]
    fn a_job_file_gives_the_job_that_was_meant(
        name in "[a-c0-9é][ -~]{0,8}[a-c0-9]",
        seconds in 1..900_000_u64,
        (retries, appends) in (0..=100_u32, any::<bool>()),
        (is_json, case) in any::<(bool, u64)>(),
    ) {
        let limit = match case % 2 {
            0 => ("time-limit", json!(format!("{seconds}s"))),
            _ => ("time_limit_ms", json!(seconds * 1000)),
        };
        let entries =
            [limit, ("stdout_file", json!(name)), ("retries", json!(retries)), ("append-to-files", json!(appends))];
        let lines = entries.map(|(key, value)| format!("\"{}\": {value}", in_any_case(key, case)));
        let text = if is_json { format!("{{{}}}", lines.join(",")) } else { lines.join("\n") };

        let spec = file::read_source(&source(text)).unwrap();

        prop_assert_eq!(spec.time_limit, Some(Duration::from_secs(seconds)));
        prop_assert_eq!(spec.stdout_file, Some(name));
        prop_assert_eq!((spec.retries, spec.append_to_files), (Some(retries), Some(appends)));
    }

    #[test]
    fn any_value_under_any_key_is_read_or_refused_with_its_line(
        entries in vec(
            (
                select(options::ALL.iter().flat_map(|it| it.names.clone()).collect::<Vec<_>>()),
                r"[-0-9.]{0,4}[a-cGms]{0,2}|[\[\]{}:,'~&*a1= \n-]{0,8}|true|1e400",
            ),
            0..4,
        ),
    ) {
        checks::job_files(&entries.iter().map(|(key, value)| format!("{key}: {value}\n")).collect::<String>());
    }

    #[test]
    fn a_quoted_value_of_an_env_file_is_kept_exactly(value in "[ -&(-~é\n]{0,12}", export: bool) {
        let text = format!("# a note\n{}A_1='{value}' # more\n", if export { "export " } else { "" });

        let read = env_file::parse(&source(text), &mut Vec::new());

        prop_assert_eq!(read, Ok([("A_1".into(), value)].into()));
    }

    #[test]
    fn any_env_file_is_read_or_refused_with_its_line(text in r#"((export )?[AB]?=?[a$#'"\\ =]{0,6}\n){0,4}"#) {
        checks::env_files(&text);
    }
}
