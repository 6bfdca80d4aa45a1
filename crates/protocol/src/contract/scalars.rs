//! The schemas of types that read and write themselves, and of those that other crates own.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{
    BookingName, HostName, ProfileName, ProjectName, UserName,
    api::inventory::{Flag, Whole},
    container::{Image, Mount},
    digest::Digest,
    gpu::{Capability, Model, Vendor},
    indices::Indices,
    job::JobId,
    labels::Labels,
    money::MicroDollars,
    name::{SubscriptionName, WebhookName},
    offer::{Cards, ProviderName},
    port::{Port, PortName},
    share::Share,
    signal::{SignalName, WarningSignal},
    tags::Tags,
    trace::{TraceParent, TraceState},
};

/// For `#[schemars(with)]` on a [`crate::Timestamp`].
pub(crate) struct Time;
/// For `#[schemars(with)]` on a [`jiff::civil::Date`].
pub(crate) struct Day;
/// For `#[schemars(with)]` on a field that goes through [`crate::bytes`].
pub(crate) struct Bytes;
/// For `#[schemars(with)]` on `resources.gpu`.
pub(crate) struct Shorthand;

const NAME: &str = "^[a-z0-9][a-z0-9_-]{0,62}$";

/// `Type as "its name": "what it is", {its schema};`
macro_rules! scalars {
    ($($type:ty as $name:literal: $about:literal, {$($schema:tt)*};)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"description": $about, $($schema)*})
            }
        }
    )*};
}

scalars! {
    Time as "Time": "RFC 3339. Replies and events give it in UTC.",
        {"type": "string", "format": "date-time"};
    Day as "Day": "A day in UTC, as `2026-03-01`.", {"type": "string", "format": "date"};
    Bytes as "Bytes": "In base64, with padding.", {"type": "string", "contentEncoding": "base64"};
    Shorthand as "GpuShorthand": "Parts joined by `:`, in any order: a count, models, a vendor, a capability, memory.",
        {"type": ["string", "number"]};
    JobId as "JobId": "Ids start at 2 and are never reused.", {"type": "integer", "minimum": 2};
    HostName as "HostName": "A machine that runs an agent.", {"type": "string", "pattern": NAME};
    ProjectName as "ProjectName": "A group of users who see each other's jobs.",
        {"type": "string", "pattern": NAME};
    UserName as "UserName": "A person or a program, within a project.",
        {"type": "string", "pattern": NAME};
    WebhookName as "WebhookName": "A destination for a project's events.", {"type": "string", "pattern": NAME};
    SubscriptionName as "SubscriptionName": "A durable consumer of a project's events.",
        {"type": "string", "pattern": NAME};
    Tags as "Tags": "Up to 32 names of letters, digits and `-_./`, each with a text. A name or a text has up to 256 bytes.",
        {"type": "object", "additionalProperties": {"type": "string"}};
    TraceParent as "TraceParent": "The `traceparent` of W3C trace context.", {"type": "string"};
    TraceState as "TraceState": "The `tracestate` of W3C trace context.", {"type": "string"};
    ProfileName as "ProfileName": "A named resource spec.", {"type": "string", "pattern": NAME};
    BookingName as "BookingName": "Cards that are kept for someone between two times.",
        {"type": "string", "pattern": NAME};
    PortName as "PortName": "A name for a port whose number the host chooses. Replies give it in lower case, with `_` for `-`.",
        {"type": "string", "pattern": r"^\s*[A-Za-z][A-Za-z0-9_-]{0,31}\s*$"};
    Port as "Port": "A port inside a job: its number, or one of the names in the job's `ports`.",
        {"type": ["integer", "string"], "minimum": 1, "maximum": 65535};
    SignalName as "SignalName": "A signal's name, as `USR1` or `SIGUSR1`, or its number on Linux.", {"type": "string"};
    WarningSignal as "WarningSignal": "A signal, and how long before the time limit it is sent, as `USR1@90s`. With `B:` in front, it goes to the command itself.",
        {"type": "string"};
    Share as "Share": "Part of a card, where 1 is all of it.", {"type": "number", "minimum": 0};
    ProviderName as "ProviderName": "In any letter case. Replies give it in lower case.",
        {"type": "string", "pattern": r"^\s*[A-Za-z0-9][A-Za-z0-9_-]{0,62}\s*$"};
    Digest as "Digest": "A SHA-256, in hex.", {"type": "string", "pattern": "^[0-9A-Fa-f]{64}$"};
    Image as "Image": "A container image's name.", {"type": "string"};
    Mount as "Mount": "`SOURCE[:TARGET][:ro]` with absolute paths, as in `/data:/in:ro`.",
        {"type": "string", "pattern": "^/"};
    Indices as "Indices": "An array's indices, as in `1-100`, `1,3,5-7` or `0-15:4`. With `%8`, eight run at once.",
        {"type": "string"};
    Model as "GpuModel": "A family such as `A100`, or one variant: `A100-80GB`, `H100-SXM`.",
        {"type": "string"};
    Vendor as "GpuVendor": "`NVIDIA`, `AMD` or `INTEL`, in any letter case.", {"type": "string"};
    Capability as "Capability": "CUDA compute capability, as `8.0` or `sm80`.", {"type": "string"};
    Labels as "Labels": "Names of letters, digits and `-_./`, each with a text.",
        {"type": "object", "additionalProperties": {"type": "string"}};
    MicroDollars as "Dollars": "US dollars.", {"type": "number", "minimum": 0};
    Cards as "Cards": "A number of cards. Some machines have part of one.",
        {"type": "number", "minimum": 0};
    Flag as "Flag": "0 or 1, or a boolean.",
        {"type": ["integer", "boolean"], "minimum": 0, "maximum": 1};
    Whole as "Whole": "A whole number, which may be written as `80.0`.",
        {"type": "integer", "minimum": 0, "maximum": 1_000_000_000};
}
