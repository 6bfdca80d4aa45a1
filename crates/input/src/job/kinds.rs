//! The kinds of value that the options in the protocol's table take.

use std::{convert::identity, path::Path, str::FromStr, time::Duration};

use accelbus_protocol::{
    Timestamp,
    container::{Image, Mount},
    indices::Indices,
    limits::{CONTINUATIONS, JOBS_PER_ARRAY, NODES_PER_JOB, RETRIES},
    phrase::quoted,
    port::PortName,
    signal::WarningSignal,
    tags::Tags,
};

use super::{form::Form, parsed, paths};
use crate::typed::{self, Rent};

/// How typed text becomes the value of a field of the submit.
pub trait Kind {
    /// The value from one source, such as the flags. Its default means "not given", so a lower source
    /// decides.
    type Given: Default + PartialEq;
    /// The type of the submit's field.
    type Field;
    const FORM: Form;
    /// What stands for the value in `--help`.
    const VALUE_NAME: &'static str;

    /// Takes one text. A path in it is relative to `folder`.
    fn read(given: &mut Self::Given, text: &str, folder: &Path) -> Result<(), String>;
    fn into_field(given: Self::Given) -> Self::Field;
}

macro_rules! kinds {
    ($(
        $kind:ident: Option<$value:ty> => $field:ty, $form:expr, $value_name:literal, $read:expr, $into_field:expr;
    )*) => {$(
        pub struct $kind;

        impl Kind for $kind {
            type Given = Option<$value>;
            type Field = $field;
            const FORM: Form = $form;
            const VALUE_NAME: &'static str = $value_name;

            fn read(given: &mut Self::Given, text: &str, _: &Path) -> Result<(), String> {
                $read(text).map(|value| *given = Some(value))
            }

            fn into_field(given: Self::Given) -> $field {
                $into_field(given)
            }
        }
    )*};
}

kinds! {
    Name: Option<String> => Option<String>, Form::Text, "NAME", parsed, identity;
    FilePattern: Option<String> => Option<String>, Form::Text, "FILE", paths::with_home, identity;
    ImageName: Option<Image> => Option<Image>, Form::Text, "IMAGE", parsed, identity;
    ArrayIndices: Option<Indices> => Option<Indices>, Form::Text, "INDICES", parsed, identity;
    Switch: Option<bool> => bool, Form::Switch, "", switch, Option::unwrap_or_default;
    Priority: Option<u8> => Option<u8>, Form::Whole(u8::MAX as u32), "N", priority, identity;
    Retries: Option<u32> => u32, Form::Whole(RETRIES), "N", up_to::<RETRIES>, Option::unwrap_or_default;
    Continuations: Option<u32> => u32, Form::Whole(CONTINUATIONS), "N", up_to::<CONTINUATIONS>, Option::unwrap_or_default;
    Warning: Option<WarningSignal> => Option<WarningSignal>, Form::Text, "NAME@TIME", parsed, identity;
    Nodes: Option<u32> => Option<u32>, Form::Whole(NODES_PER_JOB), "N", nodes, identity;
    Failures: Option<u32> => Option<u32>, Form::Whole(JOBS_PER_ARRAY as u32), "N", failures, identity;
    Span: Option<Duration> => Option<u64>, Form::Duration, "DURATION", typed::duration, milliseconds;
    StartTime: Option<Timestamp> => Option<Timestamp>, Form::Text, "TIME", typed::start, identity;
    RentWhen: Option<Rent> => Option<u64>, Form::When, "WHEN", parsed, longest_wait;
}

pub struct Mounts;

impl Kind for Mounts {
    type Given = Vec<Mount>;
    type Field = Vec<Mount>;
    const FORM: Form = Form::List;
    const VALUE_NAME: &'static str = "SOURCE[:TARGET][:ro]";

    fn read(given: &mut Vec<Mount>, text: &str, folder: &Path) -> Result<(), String> {
        paths::mount(text, folder).map(|mount| given.push(mount))
    }

    fn into_field(given: Vec<Mount>) -> Vec<Mount> {
        given
    }
}

pub struct PortNames;

impl Kind for PortNames {
    type Given = Vec<PortName>;
    type Field = Vec<PortName>;
    const FORM: Form = Form::Joined;
    const VALUE_NAME: &'static str = "NAME";

    fn read(given: &mut Vec<PortName>, text: &str, _: &Path) -> Result<(), String> {
        parsed(text).map(|name| given.push(name))
    }

    fn into_field(given: Vec<PortName>) -> Vec<PortName> {
        given
    }
}

pub struct TagPairs;

impl Kind for TagPairs {
    type Given = Tags;
    type Field = Tags;
    const FORM: Form = Form::Pairs;
    const VALUE_NAME: &'static str = "NAME[=VALUE]";

    fn read(given: &mut Tags, text: &str, _: &Path) -> Result<(), String> {
        given.add(text).map_err(|error| error.message)
    }

    fn into_field(given: Tags) -> Tags {
        given
    }
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(format!("write true or false, not {}", quoted(text))),
    }
}

/// Programs that write JSON may give a whole number as `2.0`.
pub fn whole<T: FromStr>(text: &str) -> Option<T> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

fn priority(text: &str) -> Result<u8, String> {
    whole(text).ok_or_else(|| "write a whole number from 0 to 255".into())
}

fn up_to<const MOST: u32>(text: &str) -> Result<u32, String> {
    let count = whole(text).filter(|count| *count <= MOST);
    count.ok_or_else(|| format!("write a whole number from 0 to {MOST}"))
}

fn nodes(text: &str) -> Result<u32, String> {
    let nodes = whole(text).filter(|nodes| (1..=NODES_PER_JOB).contains(nodes));
    nodes.ok_or_else(|| format!("write a whole number from 1 to {NODES_PER_JOB}"))
}

fn failures(text: &str) -> Result<u32, String> {
    let count = whole(text).filter(|count| (1..=JOBS_PER_ARRAY as u32).contains(count));
    count.ok_or_else(|| format!("write a whole number from 1 to {JOBS_PER_ARRAY}"))
}

fn milliseconds(span: Option<Duration>) -> Option<u64> {
    span.map(|span| span.as_millis() as u64)
}

fn longest_wait(rent: Option<Rent>) -> Option<u64> {
    milliseconds(rent?.0)
}
