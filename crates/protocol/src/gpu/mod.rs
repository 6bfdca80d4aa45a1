//! GPU names: the table of models, how a name is matched to it, and the `--gpu` shorthand.

mod generation;
mod model;
pub mod shorthand;
mod table;

use std::{fmt, str::FromStr};

pub use generation::Generation;
pub use model::{FormFactor, Model};
pub use table::{MODELS, Spec};

use crate::{Error, phrase::quoted};

text_on_the_wire!(Vendor, Capability, Model);

/// The maker of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
}

impl Vendor {
    /// As in a record's `vendor_id`.
    pub fn id(self) -> &'static str {
        match self {
            Self::Nvidia => "NVIDIA",
            Self::Amd => "AMD",
            Self::Intel => "INTEL",
        }
    }

    /// As in a record's `acc_capability`.
    pub fn platform(self) -> &'static str {
        match self {
            Self::Nvidia => "CUDA",
            Self::Amd => "ROCm",
            Self::Intel => "oneAPI",
        }
    }
}

impl FromStr for Vendor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Nvidia, Self::Amd, Self::Intel]
            .into_iter()
            .find(|vendor| vendor.id().eq_ignore_ascii_case(text))
            .ok_or_else(|| {
                Error::invalid(format!(
                    "{} is no GPU vendor: use NVIDIA, AMD or Intel",
                    quoted(text)
                ))
            })
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.id())
    }
}

/// CUDA compute capability, in tenths: 8.6 is 86.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capability(u16);

impl Capability {
    /// 0 where `other` is as high or higher.
    pub fn tenths_above(self, other: Self) -> u16 {
        self.0.saturating_sub(other.0)
    }
}

/// Reads `8.6`, `8`, `sm86` and `sm_86`.
impl FromStr for Capability {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        let sm = lower.strip_prefix("sm").map(|rest| rest.trim_start_matches('_'));
        let digits = match (sm, sm.unwrap_or(&lower).split_once('.')) {
            (_, Some((major, minor))) if minor.len() == 1 => format!("{major}{minor}"),
            (Some(digits), _) => digits.into(),
            (None, _) => format!("{lower}0"),
        };
        match digits.parse() {
            Ok(tenths @ 10..300) => Ok(Self(tenths)),
            _ => Err(Error::invalid(format!(
                "{} is no compute capability: write it as 8.0 or sm80",
                quoted(text)
            ))),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 10, self.0 % 10)
    }
}

/// The variables through which a process is told its cards. The agent alone sets them for a job.
pub const VISIBILITY_VARIABLES: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "NVIDIA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
];
