//! A request for accelerators of any kind.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, hardware::Device, phrase::quoted};

/// Each text that it gives must equal the record's, in any letter case.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Wanted {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acc_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acc_capability: Option<String>,
    /// 1 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
}

impl Wanted {
    pub fn count(&self) -> usize {
        self.count.unwrap_or(1) as usize
    }

    pub fn accepts(&self, device: &Device) -> bool {
        let is = |wanted: &Option<String>, actual: &str| {
            wanted.as_ref().is_none_or(|wanted| wanted.trim().eq_ignore_ascii_case(actual.trim()))
        };
        is(&self.device_type, &device.device_type)
            && is(&self.acc_type, &device.acc_type)
            && is(&self.acc_capability, &device.acc_capability)
    }
}

/// `FPGA`, `FPGA:AES`, `FPGA:2` or `FPGA:AES:2`.
impl FromStr for Wanted {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut parts: Vec<_> = text.split(':').map(str::trim).collect();
        let count = parts.last().and_then(|last| last.parse().ok());
        parts.truncate(parts.len() - usize::from(count.is_some()));
        if !(1..=2).contains(&parts.len())
            || parts.iter().any(|part| part.is_empty() || part.starts_with('-'))
        {
            let hint = "write it as TYPE[:CAPABILITY][:COUNT], such as FPGA:AES";
            return Err(Error::invalid(format!("{} names no accelerator: {hint}", quoted(text))));
        }
        let part = |at: usize| parts.get(at).map(ToString::to_string);
        Ok(Self { device_type: part(0), acc_type: None, acc_capability: part(1), count })
    }
}

/// "2 x FPGA for Crypto with AES"
impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {}", self.count(), self.device_type.as_deref().unwrap_or("accelerator"))?;
        self.acc_type.iter().try_for_each(|purpose| write!(f, " for {purpose}"))?;
        self.acc_capability.iter().try_for_each(|capability| write!(f, " with {capability}"))
    }
}
