//! What holds for each reader, whatever it is given. Each of these panics if it does not.
//!
//! The property tests call them with seeded input, and the targets in `fuzz/` with the fuzzer's.

use std::{collections::HashSet, fmt::Debug, time::Duration};

use accelbus_protocol::{
    amount::Mebibytes,
    api::tracker::SubmitRequest,
    gpu,
    indices::Indices,
    limits::{JOBS_PER_ARRAY, UNFINISHED_JOBS},
    phrase::{self, quoted},
    port::Port,
    resources::Resources,
    signal::WarningSignal,
    tags::Tags,
    trace::Trace,
};
use serde_json::{Value, json};

use crate::{
    forward::PortPair,
    import,
    job::{Spec, env_file, file, slurm, source::Source},
    spreadsheet,
    typed::{self, Ids},
};

/// Neither letter case nor space around it changes a value, or whether it is one.
#[track_caller]
fn reads_in_any_spelling<T: Debug + PartialEq, E>(text: &str, read: fn(&str) -> Result<T, E>) {
    for other in [text.to_ascii_uppercase(), text.to_ascii_lowercase(), format!(" {text}\t")] {
        assert_eq!(read(&other).ok(), read(text).ok(), "{text:?} as {other:?}");
    }
}

#[track_caller]
fn survives_the_wire(resources: &Resources) {
    let sent = json!(resources).to_string();
    assert_eq!(serde_json::from_str(&sent).as_ref().ok(), Some(resources), "{sent}");
}

pub fn shorthand(text: &str) {
    reads_in_any_spelling(text, gpu::shorthand::parse);
    let read = gpu::shorthand::parse(text);
    let reversed = text.rsplit(':').collect::<Vec<_>>().join(":");
    assert_eq!(gpu::shorthand::parse(&reversed).ok(), read.clone().ok(), "{text:?} reversed");
    match read {
        Err(error) => assert!(error.message.contains(&quoted(text)), "{text:?}: {error}"),
        Ok(resources) => {
            assert_ne!(resources, Resources::default(), "{text:?} asks for nothing");
            survives_the_wire(&resources);
            // A request is checked again wherever it arrives.
            if let Ok(checked) = resources.for_job() {
                assert_eq!(checked.clone().for_job(), Ok(checked));
            }
        }
    }
}

pub fn signals(text: &str) {
    reads_in_any_spelling(text, str::parse::<WarningSignal>);
    if let Ok(warning) = text.parse::<WarningSignal>() {
        assert_eq!(warning.to_string().parse(), Ok(warning), "{text:?} on the wire");
        let limit = Duration::from_secs(60);
        assert!(
            !warning.due_after(limit).is_zero() && warning.due_after(limit) <= limit,
            "{text:?}"
        );
    }
}

pub fn sizes(text: &str) {
    reads_in_any_spelling(text, typed::size);
    if let Ok(size @ Mebibytes(mib)) = typed::size(text) {
        for other in [format!("{mib}M"), format!("{} GiB", size.as_gb())] {
            assert_eq!(typed::size(&other), Ok(size), "{text:?} as {other:?}");
        }
        assert_eq!(Mebibytes::from_gb(size.as_gb()), size, "{text:?} on the wire");
        // Past some 300 zeros, a float has no room for what follows.
        let is_something = text.len() < 300 && text.contains(|c| ('1'..='9').contains(&c));
        assert!(mib > 0 || !is_something, "{text:?} is read as nothing");
    }
    if let Ok(amount) = typed::dollars(text) {
        assert_eq!(json!(amount).as_f64(), Some(amount), "{text:?} on the wire");
        assert_eq!(typed::dollars(&format!("${amount}")), Ok(amount), "{text:?}");
    }
}

pub fn durations(text: &str) {
    reads_in_any_spelling(text, typed::duration);
    if let Ok(duration) = typed::duration(text) {
        assert!(u64::try_from(duration.as_millis()).is_ok(), "{text:?} overflows on the wire");
        assert_eq!(text.parse(), Ok(typed::Rent(Some(duration))));
        // Messages show two units of it, which can be typed again.
        let shown = phrase::span(duration);
        if let Ok(again) = typed::duration(&shown) {
            assert!(again <= duration, "{text:?} as {shown}");
            assert_eq!(phrase::span(again), shown, "{text:?}");
        } else {
            assert!(duration.as_secs() > 10_000 * 365 * 86_400, "{shown} cannot be typed");
        }
    }
    for read in [typed::start, typed::end] {
        if let Ok(time) = read(text) {
            assert_eq!(read(&time.to_string()), Ok(time), "{text:?}");
        }
    }
    if let Ok(day) = typed::day(text) {
        assert_eq!(typed::day(&day.to_string()), Ok(day), "{text:?}");
    }
}

/// An array's indices, and jobs' ids.
pub fn ranges(text: &str) {
    match text.parse::<Indices>() {
        Err(error) => assert!(error.message.contains(&quoted(text)), "{text:?}: {error}"),
        Ok(indices) => {
            assert_eq!(indices.to_string().parse().as_ref(), Ok(&indices), "{text:?}");
            let count = u64::from(indices.count());
            assert!((1..=JOBS_PER_ARRAY).contains(&count) && indices.at(count).is_none());
            let offsets: HashSet<_> = (0..count.min(100)).chain([count - 1]).collect();
            let all: HashSet<_> = offsets.iter().flat_map(|&offset| indices.at(offset)).collect();
            assert_eq!(all.len(), offsets.len(), "{text:?} has an index twice");
            let bounds = indices.least()..=indices.greatest();
            assert!(all.iter().all(|index| bounds.contains(index)), "{text:?}");
        }
    }
    reads_in_any_spelling(text, str::parse::<Ids>);
    if let Ok(Ids::Range(ids)) = text.parse() {
        let (first, last) = (*ids.start(), *ids.end());
        assert!(2 <= first && first <= last && last - first < UNFINISHED_JOBS as u64, "{text:?}");
        assert_eq!(format!("{first}-{last}").parse(), Ok(Ids::Range(ids)));
    }
}

/// A tag, and the two headers of a trace.
pub fn context(text: &str) {
    let mut tags = Tags::default();
    if tags.add(text).is_ok() {
        assert_eq!(
            serde_json::from_value(json!(tags)).as_ref().ok(),
            Some(&tags),
            "{text:?} on the wire"
        );
        let mut again = Tags::default();
        assert_eq!(
            (again.add(&tags.to_string()), &again),
            (Ok(()), &tags),
            "{text:?} as it is shown"
        );
        assert!(again.add(text).is_err(), "{text:?} is taken twice");
    }
    let (parent, state) = text.split_once('\t').unwrap_or((text, text));
    let trace = Trace::from_texts(Some(parent), Some(state));
    let sent: Vec<_> = trace.headers().map(|(_, value)| value).collect();
    assert!(
        sent.iter().all(|value| value.is_ascii() && !value.contains(char::is_control)),
        "{text:?}"
    );
    assert_eq!(Trace::from_texts(sent.first().copied(), sent.get(1).copied()), trace, "{text:?}");
}

pub fn sbatch(script: &str) {
    let (spec, findings) = slurm::interpret(script);
    let lines: Vec<_> = script.lines().collect();
    for (line, cause) in &findings.refusals {
        let text = lines[*line as usize - 1];
        assert!(text.starts_with("#SBATCH") || text.contains("/srun"), "line {line}: {cause}");
    }
    assert!(findings.warnings.iter().all(|(line, _)| (1..=lines.len() as u64).contains(line)));

    // A comment, wherever it stands, only moves the lines.
    let spaced: String = lines.iter().map(|line| format!("# a note\n{line}\r\n")).collect();
    let (same, moved) = slurm::interpret(&spaced);
    // A time to begin may count from now.
    let timeless = |spec: Option<Spec>| spec.map(|spec| Spec { begin: None, ..spec });
    let spec = timeless(spec);
    assert_eq!(timeless(same), spec);
    let lines_of = |causes: &[(u64, String)], times: u64| {
        causes.iter().map(|(line, _)| line * times).collect::<Vec<_>>()
    };
    assert_eq!(lines_of(&moved.refusals, 1), lines_of(&findings.refusals, 2));
    assert_eq!(lines_of(&moved.warnings, 1), lines_of(&findings.warnings, 2));

    if let Some(spec) = spec.filter(|_| findings.refusals.is_empty()) {
        survives_the_wire(&spec.resources());
        assert!(spec.time_limit.is_none_or(|limit| u64::try_from(limit.as_millis()).is_ok()));
        if let Some(cards) = &spec.gpu {
            let count = gpu::shorthand::parse(cards).map(|read| read.gpu_count);
            assert_eq!(count, Ok(cards.rsplit(':').next().and_then(|it| it.parse().ok())));
        }
    }
}

fn source(text: &str) -> Source {
    Source { path: "given".into(), text: text.into() }
}

pub fn job_files(text: &str) {
    // That key would have it read whatever file the input names.
    if text.to_lowercase().replace(['_', '-', ' '], "").contains("envfile") {
        return;
    }
    match file::read_source(&source(text)) {
        Err(error) => assert!(error.starts_with("given, line "), "{text:?}: {error}"),
        Ok(mut spec) => {
            let request = SubmitRequest { resources: spec.resources(), ..spec.take_declared() };
            let sent = json!(request).to_string();
            assert_eq!(serde_json::from_str(&sent).as_ref().ok(), Some(&request), "{sent}");
        }
    }
}

pub fn env_files(text: &str) {
    let parse = |text: &str| env_file::parse(&source(text), &mut Vec::new());
    match parse(text) {
        Err(error) => assert!(error.starts_with("given, line "), "{text:?}: {error}"),
        // The command line makes every line end an LF before it parses a file.
        Ok(_) if text.contains('\r') => {}
        // Whatever it has read comes through being written in quotes.
        Ok(variables) => {
            let line = |(name, value): (&String, &String)| {
                format!("{name}='{}'\n", value.replace('\'', r"'\''"))
            };
            assert_eq!(parse(&variables.iter().map(line).collect::<String>()), Ok(variables));
        }
    }
}

pub fn imports(bytes: &[u8]) {
    let Ok(table) = import::read(bytes, true) else {
        return assert!(import::read(bytes, false).is_err());
    };
    assert!(table.faults.iter().all(|fault| (1..=table.rows.len()).contains(&fault.row)));
    let as_json = import::read(json!(table.rows).to_string().as_bytes(), false);
    // The array around a record may take it past the depth that is read.
    assert!(as_json.as_ref().map_or(table.lines.is_empty(), |again| again.rows == table.rows));
    if table.lines.is_empty() {
        return;
    }
    assert!(table.lines.len() == table.rows.len() && table.lines.is_sorted_by(|a, b| a < b));

    // Each text that it has read comes through an export and another import.
    let texts = table.rows.iter().flat_map(|row| row.values().flat_map(Value::as_str));
    let texts: Vec<_> = texts.filter(|text| !text.is_empty()).collect();
    let rows = texts.iter().map(|&text| vec!["1".into(), text.into()]);
    let exported = spreadsheet::csv(&["uuid", "description"], rows).unwrap();
    let again = import::read(&exported, false).unwrap();
    assert_eq!(
        again.rows.iter().flat_map(|row| row["description"].as_str()).collect::<Vec<_>>(),
        texts
    );
}

pub fn ports(text: &str) {
    let Ok(pair) = text.parse::<PortPair>() else { return };
    let local = pair.local.map_or(String::new(), |local| format!("{local}:"));
    assert_eq!(format!("{local}{}", pair.port).parse().as_ref(), Ok(&pair), "{text:?}");
    assert_eq!(
        serde_json::from_value(json!(pair.port)).ok().as_ref(),
        Some(&pair.port),
        "{text:?}"
    );
    if let Port::Name(name) = &pair.port {
        let is_of_a_variable = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        assert!(name.variable().chars().all(is_of_a_variable), "{text:?}");
    }
}
