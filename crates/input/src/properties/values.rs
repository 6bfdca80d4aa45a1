use std::time::Duration;

use accelbus_protocol::{
    amount::Mebibytes, gpu::shorthand, indices::Indices, resources::Resources,
    signal::WarningSignal,
};
use proptest::{collection::vec, option, prelude::*, sample::select};
use serde_json::json;

use super::in_any_case;
use crate::{checks, typed};

/// Small ones, and those at which a type or a limit ends.
const NUMBER: &str =
    "([0-9]{1,2}|65|250000|1000001|429496729[56]|9223372036854775807|18446744073709551616)";

fn soup(pieces: &str) -> impl Strategy<Value = String> + use<> {
    proptest::string::string_regex(&format!("({NUMBER}|{pieces}){{0,6}}")).unwrap()
}

fn request() -> impl Strategy<Value = (Vec<String>, Resources)> {
    let models = vec(select(&["A100", "H100-SXM", "A100-80GB", "RTX4090", "MI300X"][..]), 0..3);
    let sizes = option::of((1..200_u32, option::of(200..400_u32)));
    let unit = select(&["G", "GB", " GiB"][..]);
    (0..=64_u32, models, sizes, unit, option::of(10..300_u32)).prop_flat_map(
        |(count, models, sizes, unit, capability)| {
            let tokens = [
                Some(count.to_string()),
                Some(models.join(",")).filter(|models| !models.is_empty()),
                sizes.map(|(least, most)| match most {
                    Some(most) => format!("{least}{unit}..{most}{unit}"),
                    None => format!("{least}{unit}"),
                }),
                capability.map(|tenths| format!("sm{tenths}")),
            ];
            let meant = json!({
                "gpu_count": count,
                "gpu_models": models,
                "gpu_memory_gb": sizes.map(|(least, _)| least),
                "gpu_memory_max_gb": sizes.and_then(|(_, most)| most),
                "gpu_min_capability": capability.map(|it| format!("{}.{}", it / 10, it % 10)),
            });
            let tokens = Just(tokens.into_iter().flatten().collect::<Vec<_>>()).prop_shuffle();
            (tokens, Just(serde_json::from_value(meant).unwrap()))
        },
    )
}

proptest! {
    #[test]
    fn the_shorthand_gives_the_fields_that_were_meant((tokens, meant) in request(), case: u64) {
        prop_assert_eq!(shorthand::parse(&in_any_case(&tokens.join(":"), case)), Ok(meant));
    }

    #[test]
    fn any_shorthand_passes_its_check(text in soup("A100|sm|GB|g|S-?XM|a-?md|\\.\\.|[-:.,+/% é]")) {
        checks::shorthand(&text);
    }

    #[test]
    fn a_size_is_the_same_in_every_unit(bits in 0..39_u32, drawn: u64, suffix in "(i?B)?", case: u64) {
        let mib = drawn % (1 << bits);
        for (unit, mib_in_one) in [("M", 1.0), ("G", 1024.0), ("T", 1_048_576.0)] {
            let text = in_any_case(&format!("{}{unit}{suffix}", mib as f64 / mib_in_one), case);
            prop_assert_eq!(typed::size(&text), Ok(Mebibytes(mib)), "{}", text);
        }
    }

    #[test]
    fn any_size_passes_its_check(number in soup("0\\.000|[-+.$ e]"), unit in "([MGTK]i?B?|inf)?") {
        checks::sizes(&(number + &unit));
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts(counts in vec(0..5000_u64, 5), gap in " ?", case: u64) {
        let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
        let parts = counts.iter().zip(units);
        let ms: u64 = parts.clone().map(|(count, (_, ms))| count * ms).sum();
        let parts: Vec<_> = parts.map(|(count, (unit, _))| format!("{count}{unit}")).collect();
        for text in [in_any_case(&parts.join(&gap), case), format!("{ms}ms")] {
            prop_assert_eq!(typed::duration(&text), Ok(Duration::from_millis(ms)), "{}", text);
        }
    }

    #[test]
    fn any_duration_or_time_passes_its_check(
        text in soup("[1-9][dhmswy]|ms|ago|now|2027-03-01|9999-12-31| 09:00|[-+.: TZ]"),
    ) {
        checks::durations(&text);
    }

    #[test]
    fn an_array_has_the_indices_of_its_runs_unless_one_is_there_twice(
        runs in vec((0..60_u32, 0..12_u32, 1..5_usize), 1..5),
    ) {
        let run = |&(first, more, step): &(u32, u32, usize)| (first..=first + more).step_by(step);
        let meant: Vec<_> = runs.iter().flat_map(run).collect();
        let has_one_twice = (1..meant.len()).any(|at| meant[..at].contains(&meant[at]));
        let texts = runs.iter().map(|(first, more, step)| format!("{first}-{}:{step}", first + more));
        let text = texts.collect::<Vec<_>>().join(",");

        let read = text.parse::<Indices>().ok();

        let all = read.map(|indices| (0..).map_while(|at| indices.at(at)).collect::<Vec<_>>());
        prop_assert_eq!(all, Some(meant).filter(|_| !has_one_twice));
        checks::ranges(&text);
    }

    #[test]
    fn any_tag_or_trace_passes_its_check(
        text in soup("0[01]-1{32}-2{16}-01|run|é|[-=,./ \t\r\n]"),
    ) {
        checks::context(&text);
    }

    #[test]
    fn any_port_passes_its_check(text in soup("0|8888|65536|web|Tensor-Board|localhost|é|[:_ +]")) {
        checks::ports(&text);
    }

    #[test]
    fn a_warning_is_the_same_by_name_or_number_and_in_any_unit(
        name in "(SIG)?USR1|10", minutes in 0..5000_u64, batch in "(B:)?", case: u64,
    ) {
        for lead in [format!("{minutes}m"), format!("{}s", minutes * 60), (minutes * 60).to_string()] {
            let read = in_any_case(&format!("{batch}{name}@{lead}"), case).parse::<WarningSignal>();
            prop_assert_eq!(read.map(|it| it.to_string()), Ok(format!("{batch}USR1@{}s", minutes * 60)));
        }
    }

    #[test]
    fn any_warning_passes_its_check(text in soup("(B:)?(SIG)?(USR1|TERM|KILL)@|[dhms]|ms|[-+@:. é]")) {
        checks::signals(&text);
    }

    #[test]
    fn any_range_passes_its_check(text in soup("[2-5]-[5-9]|last|[-,:%+ ]")) {
        checks::ranges(&text);
    }
}
