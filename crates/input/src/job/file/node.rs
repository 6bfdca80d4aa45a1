//! YAML as a tree of texts, each with its line.
//!
//! YAML would make numbers of `1.10` and `007`, and a boolean of `no`. A job needs them as they were
//! typed, so such a value is taken again from the file's text.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Error, MessageFormatter, NonFiniteFloatPolicy, Spanned, UserMessageFormatter};

use crate::job::source::Source;

pub struct Node {
    pub line: u64,
    pub value: Value,
}

pub enum Value {
    /// As it was typed: `null`, `~` or nothing.
    Null(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

pub struct Entry {
    pub line: u64,
    pub key: String,
    pub node: Node,
}

pub fn read(source: &Source) -> Result<Node, String> {
    // These count what aliases expand to, and are far beyond any job.
    let budget = serde_saphyr::budget! {
        max_depth: 16,
        max_nodes: 50_000,
        max_total_scalar_bytes: 1 << 20,
    };
    let options = serde_saphyr::options! {
        budget: budget,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 10_000 },
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        reject_unsupported_tags: true,
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options(&source.text, options) {
        Ok(root) => Ok(node(root, &source.text)),
        Err(error) => {
            let line = error.location().map_or(1, |location| location.line());
            Err(match error.original_error() {
                Error::MultipleDocuments { .. } => {
                    source.fault(line, "a second document starts; a file holds one job")
                }
                error => {
                    let cause = UserMessageFormatter.format_message(error);
                    let mut so_far = source.lines().take(line as usize);
                    let foreign = so_far.find_map(|(line, text)| Some((line, not_yaml(text)?)));
                    let (line, cause) = foreign.unwrap_or((line, &cause));
                    source.fault(line, cause)
                }
            })
        }
    }
}

/// For the lines on which the parser's own message would not name the cause.
fn not_yaml(line: &str) -> Option<&'static str> {
    match line.trim_start() {
        text if text.starts_with("//") => Some("a comment starts with `#`, not `//`"),
        text if text.starts_with("```") => Some("remove the ``` lines around the job"),
        text if text.contains(": %") => Some("put a value that starts with `%` in quotes"),
        _ => None,
    }
}

fn node(raw: Spanned<Raw>, text: &str) -> Node {
    let span = raw.defined.span();
    let typed = || {
        let (start, length) = span.byte_offset().zip(span.byte_len()).unwrap_or_default();
        text.get(start as usize..(start + length) as usize).unwrap_or_default().to_owned()
    };
    let value = match raw.value {
        Raw::Null => Value::Null(Some(typed()).filter(|typed| is_null(typed)).unwrap_or_default()),
        Raw::Inferred => Value::Text(typed()),
        Raw::Text(text) => Value::Text(text),
        Raw::List(items) => Value::List(items.into_iter().map(|item| node(item, text)).collect()),
        Raw::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, _)| Entry {
                line: key.referenced.line(),
                key: key.value,
                node: node(value, text),
            };
            Value::Map(entries.into_iter().map(entry).collect())
        }
    };
    Node { line: raw.referenced.line(), value }
}

/// The place of a value that is left out is that of whatever is near it.
fn is_null(typed: &str) -> bool {
    typed == "~" || typed.eq_ignore_ascii_case("null")
}

enum Raw {
    Null,
    /// A number or a boolean.
    Inferred,
    Text(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! inferred {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, _: $type) -> Result<Raw, E> {
            Ok(Raw::Inferred)
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a text, a list or a mapping")
    }

    inferred!(visit_bool: bool, visit_f64: f64);
    inferred!(visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Raw, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        let entries = std::iter::from_fn(|| map.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Raw::Map)
    }
}
