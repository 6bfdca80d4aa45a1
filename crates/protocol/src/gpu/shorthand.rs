//! The `--gpu` shorthand: tokens joined by `:`, in any order and any letter case.
//!
//! | Token | Means |
//! |---|---|
//! | `2` | A count. A bare integer above 64 is a model, such as `4090`. |
//! | `0.5` | A fraction of one card |
//! | `A100,H100` | Any of these models |
//! | `nvidia` | A vendor |
//! | `sm80` | The least compute capability |
//! | `24GB`, `24GB+`, `24GB..` | The least memory of each card |
//! | `24GB..48GB`, `..48GB` | A range of memory |

use crate::{Error, phrase::quoted, resources::Resources};

const LARGEST_COUNT: f64 = 64.0;

/// Gives the fields that `text` names, and no others.
pub fn parse(text: &str) -> Result<Resources, Error> {
    let mut found = Resources::default();
    for token in text.split(':').map(str::trim) {
        read(token, &mut found)
            .map_err(|error| Error::invalid(format!("in GPU request {}: {error}", quoted(text))))?;
    }
    if found.gpu_count.is_some() && found.gpu_fraction.is_some() {
        return Err(Error::invalid(format!("{} has both a count and a fraction", quoted(text))));
    }
    Ok(found)
}

fn read(token: &str, found: &mut Resources) -> Result<(), Error> {
    let lower = token.to_ascii_lowercase();
    if token.is_empty() {
        Err(Error::invalid("a part is empty; write it as 2, A100:2 or 24GB"))
    } else if token.starts_with('-') {
        Err(Error::invalid(format!("{} cannot be negative", quoted(token))))
    } else if token.starts_with("0,")
        || token.ends_with('%')
        || token.split('/').filter_map(number).count() == 2
    {
        Err(Error::invalid("write part of a card with a decimal point, as 0.5"))
    } else if let Some((least, most)) = lower.split_once("..") {
        read_range(least, most, found)
    } else if let Some(least) = gigabytes(lower.trim_end_matches('+')) {
        set(&mut found.gpu_memory_gb, least, "size")
    } else if let Some(amount) = number(token).filter(|&n| n <= LARGEST_COUNT || n.fract() > 0.0) {
        match amount {
            _ if amount.fract() == 0.0 => set(&mut found.gpu_count, amount as u32, "count"),
            ..1.0 => set(&mut found.gpu_fraction, amount, "fraction"),
            _ => Err(Error::invalid(format!("{token} is neither whole cards nor part of one"))),
        }
    } else if let Ok(vendor) = token.parse() {
        set(&mut found.gpu_vendor, vendor, "vendor")
    } else if lower.starts_with("sm") {
        set(&mut found.gpu_min_capability, token.trim_end_matches('+').parse()?, "capability")
    } else if found.gpu_models.is_empty() {
        found.gpu_models = token.split(',').map(str::parse).collect::<Result<_, _>>()?;
        Ok(())
    } else {
        Err(Error::invalid(format!(
            "{} is a second model; join models with commas, and write a size as 80GB",
            quoted(token)
        )))
    }
}

fn read_range(least: &str, most: &str, found: &mut Resources) -> Result<(), Error> {
    let bad = || Error::invalid("write a range of memory as 24GB..48GB");
    if !least.is_empty() || most.is_empty() {
        // In `24..48GB` one unit serves both ends.
        let bare = || number(least).filter(|_| !most.is_empty());
        set(&mut found.gpu_memory_gb, gigabytes(least).or_else(bare).ok_or_else(bad)?, "size")?;
    }
    if !most.is_empty() {
        set(&mut found.gpu_memory_max_gb, gigabytes(most).ok_or_else(bad)?, "size")?;
    }
    Ok(())
}

fn set<T>(slot: &mut Option<T>, value: T, what: &str) -> Result<(), Error> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!("it has more than one {what}"))),
    }
}

/// Digits and a point only: `inf`, `nan` and `1e3` are not amounts.
fn number(text: &str) -> Option<f64> {
    let text = text.trim();
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|number: &f64| is_plain && number.is_finite())
}

fn gigabytes(lower: &str) -> Option<f64> {
    ["gib", "gb", "g"].into_iter().find_map(|unit| number(lower.trim().strip_suffix(unit)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_token_sets_its_field() {
        for (text, fields) in [
            ("2", json!({"gpu_count": 2})),
            ("64", json!({"gpu_count": 64})),
            ("0.5", json!({"gpu_fraction": 0.5})),
            ("4090", json!({"gpu_models": ["RTX4090"]})),
            ("a100, h100:4", json!({"gpu_count": 4, "gpu_models": ["A100", "H100"]})),
            ("A100-80GB", json!({"gpu_models": ["A100-80GB"]})),
            ("A10G", json!({"gpu_models": ["A10G"]})),
            ("Amd", json!({"gpu_vendor": "AMD"})),
            ("SM80", json!({"gpu_min_capability": "8.0"})),
            ("sm_120", json!({"gpu_min_capability": "12.0"})),
            ("24GB", json!({"gpu_memory_gb": 24.0})),
            ("24g+", json!({"gpu_memory_gb": 24.0})),
            ("24 GiB..", json!({"gpu_memory_gb": 24.0})),
            ("..48GB", json!({"gpu_memory_max_gb": 48.0})),
            ("24GB..48GB", json!({"gpu_memory_gb": 24.0, "gpu_memory_max_gb": 48.0})),
            ("24..48GB", json!({"gpu_memory_gb": 24.0, "gpu_memory_max_gb": 48.0})),
        ] {
            assert_eq!(serde_json::to_value(parse(text).unwrap()).unwrap(), fields, "{text}");
        }
    }

    #[test]
    fn a_bad_token_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "a part is empty"),
            ("A100:", "a part is empty"),
            ("-1", "cannot be negative"),
            ("1.5", "neither whole cards nor part of one"),
            ("1/2", "as 0.5"),
            ("50%", "as 0.5"),
            ("0,5", "as 0.5"),
            ("1:2", "more than one count"),
            ("2:0.5", "both a count and a fraction"),
            ("A100:80", "write a size as 80GB"),
            ("2..4", "24GB..48GB"),
            ("..", "24GB..48GB"),
            ("sm", "no compute capability"),
            ("A100,", "names no GPU model"),
            ("S-XM", "names no GPU model"),
            (&format!("{}-1G", "X".repeat(97)), "names no GPU model"),
            (&format!("{}GB", "9".repeat(400)), "names no GPU model"),
        ] {
            let message = parse(text).unwrap_err().message;
            assert!(message.contains(cause), "{text}: {message}");
        }
    }

    proptest! {
        #[test]
        fn order_and_letter_case_do_not_matter(
            tokens in Just(vec!["2", "A100,H100", "nvidia", "sm80", "24GB..80GB"]).prop_shuffle(),
            upper: bool,
        ) {
            let text = tokens.join(":");
            let text = if upper { text.to_uppercase() } else { text.to_lowercase() };
            prop_assert_eq!(parse(&text), parse("2:A100,H100:nvidia:sm80:24GB..80GB"));
        }

        /// What is accepted is stored as JSON, and must read back the same.
        #[test]
        fn any_accepted_text_survives_the_wire(text in "(A100|sm|GB|g|SXM|amd|[-0-9:.,+ aé]){0,8}") {
            if let Ok(resources) = parse(&text) {
                let json = serde_json::to_string(&resources).unwrap();
                prop_assert_eq!(serde_json::from_str::<Resources>(&json).unwrap(), resources);
            }
        }
    }
}
