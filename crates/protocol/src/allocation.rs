//! The cores, RAM and accelerators that an attempt holds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{amount::Amounts, share::Share};

/// What one attempt holds of its host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Booking")]
pub struct Allocation {
    pub amounts: Amounts,
    pub accelerators: Vec<Uuid>,
    /// Of the first accelerator, if that is not held whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<Share>,
}

impl Allocation {
    /// Each accelerator, with how much of it is held.
    pub fn shares(&self) -> impl Iterator<Item = (Uuid, Share)> {
        let shares = self.share.into_iter().chain(std::iter::repeat(Share::WHOLE));
        self.accelerators.iter().copied().zip(shares)
    }
}
