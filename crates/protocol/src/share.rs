//! Amounts of cards. They are a JSON number on the wire and an integer inside, so that three thirds
//! fill a card, and booking and releasing them never drifts.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::amount::{Mebibytes, Millicores};

/// In billionths of a card.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(from = "f64", into = "f64")]
pub struct Share(u64);

impl Share {
    pub const NONE: Self = Self(0);
    pub const WHOLE: Self = Self(1_000_000_000);

    pub const fn cards(count: usize) -> Self {
        Self(Self::WHOLE.0 * count as u64)
    }

    /// Cores as a quota counts them.
    pub const fn cores(cpu: Millicores) -> Self {
        Self(cpu.0.saturating_mul(Self::WHOLE.0 / 1000))
    }

    /// What `part` is of `whole`, which is not 0.
    pub fn of(part: Mebibytes, whole: Mebibytes) -> Self {
        let exact = u128::from(part.0) * u128::from(Self::WHOLE.0) / u128::from(whole.0);
        Self(exact.try_into().unwrap_or(u64::MAX))
    }

    /// This share of `whole`. It undoes [`Self::of`].
    pub fn take_of(self, whole: Mebibytes) -> Mebibytes {
        Mebibytes(self.0.saturating_add(1).saturating_mul(whole.0) / Self::WHOLE.0)
    }

    /// The nearest number of thousandths.
    pub fn thousandths(self) -> u64 {
        self.0.saturating_add(500_000) / 1_000_000
    }
}

/// Rounds down, but for the error of a decimal in binary.
impl From<f64> for Share {
    fn from(cards: f64) -> Self {
        Self((cards * Self::WHOLE.0 as f64 + 1e-3) as u64)
    }
}

impl From<Share> for f64 {
    fn from(share: Share) -> Self {
        share.0 as f64 / Share::WHOLE.0 as f64
    }
}

saturating_arithmetic!(Share);

/// `0.25`, `0.333`, `8`
impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.thousandths() as f64 / 1000.0).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn equal_parts_fill_a_card_and_one_more_does_not_fit(parts in 1..200_usize) {
            let total = |count| (0..count).map(|_| Share::from(1.0 / parts as f64)).sum::<Share>();
            prop_assert!(total(parts) <= Share::WHOLE && total(parts + 1) > Share::WHOLE);
        }

        #[test]
        fn a_slice_keeps_its_size_over_the_wire(part in 1..300_000_u64, more in 0..300_000_u64) {
            let (part, whole) = (Mebibytes(part), Mebibytes(part + more));
            let sent = serde_json::to_string(&Share::of(part, whole)).unwrap();
            prop_assert_eq!(serde_json::from_str::<Share>(&sent).unwrap().take_of(whole), part);
        }
    }
}
