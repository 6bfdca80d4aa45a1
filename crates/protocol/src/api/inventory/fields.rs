//! The fields that people set. Each is absent (`None`), `null` (`Some(None)`) or given, since in an
//! update the first leaves it alone and the second clears it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::{
    Error, HostName, ProjectName, UserName,
    decode::even_if_null,
    gpu::{Capability, FormFactor},
    labels::Labels,
    phrase::shortened,
    resources::Resources,
};

macro_rules! fields {
    ($($(#[$about:meta])* pub struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(default)]
        pub struct $name {$(
            $(#[$doc])*
            #[serde(deserialize_with = "even_if_null", skip_serializing_if = "Option::is_none")]
            pub $field: Option<Option<$type>>,
        )*}

        impl $name {
            pub const NAMES: &[&str] = &[$(stringify!($field)),*];
        }
    )*};
}

fields! {
    /// The fields of an accelerator that an admin can set.
    pub struct AcceleratorFields {
        uuid: Uuid,
        name: String,
        description: String,
        project_id: Uuid,
        user_id: Uuid,
        /// The owners by name, in place of their UUIDs.
        project: ProjectName,
        user: UserName,
        device_type: String,
        acc_type: String,
        acc_capability: String,
        vendor_id: String,
        product_id: String,
        remotable: Flag,
        host: HostName,
        device_uuid: String,
        pci_address: String,
        labels: Labels,
        memory_mib: Whole,
        gpu_memory_gb: Whole,
        compute_capability: Capability,
        form_factor: FormFactor,
        /// For `create` alone.
        request_id: String,
    }

    /// The fields of a host that an admin can set.
    pub struct HostFields {
        labels: Labels,
        cordoned: bool,
        reason: String,
    }

    /// The fields of a project that an admin can set.
    pub struct ProjectFields {
        description: String,
        quota: u32,
        user_quota: u32,
        core_quota: u32,
        priority: i32,
        weight: u32,
        default_time_limit_ms: u64,
        longest_time_limit_ms: u64,
        idle_after_ms: u64,
        stop_idle: bool,
        share_jobs: bool,
    }

    /// The fields of a profile that an admin can set.
    pub struct ProfileFields {
        description: String,
        resources: Resources,
    }
}

impl AcceleratorFields {
    pub const REQUIRED: [&str; 7] = [
        "name",
        "device_type",
        "acc_type",
        "acc_capability",
        "vendor_id",
        "product_id",
        "remotable",
    ];
    /// A record has these too, but only the inventory sets them. An import passes over them.
    pub const DERIVED: [&str; 14] = [
        "id",
        "status",
        "fault",
        "fault_dismissed",
        "cordoned",
        "reason",
        "discovered",
        "retiring",
        "index",
        "partition",
        "simulated",
        "revision",
        "created_at",
        "updated_at",
    ];
}

/// 0 or 1, or a boolean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Flag(pub u8);

impl TryFrom<Value> for Flag {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self, Error> {
        match (value.as_bool(), value.as_f64()) {
            (Some(false), _) | (_, Some(0.0)) => Ok(Self(0)),
            (Some(true), _) | (_, Some(1.0)) => Ok(Self(1)),
            _ => Err(refuse(&value, "0, 1, true or false")),
        }
    }
}

/// A whole number, which some programs write as `80.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Whole(pub u32);

impl TryFrom<Value> for Whole {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self, Error> {
        match value.as_f64() {
            Some(number @ 0.0..=1e9) if number.fract() == 0.0 => Ok(Self(number as u32)),
            _ => Err(refuse(&value, "a whole number from 0 to a billion")),
        }
    }
}

fn refuse(value: &Value, wanted: &str) -> Error {
    Error::invalid(format!("must be {wanted}, not {}", shortened(&value.to_string(), 60)))
}
