//! US dollars: a JSON number on the wire, and an integer inside, so that sums and caps are exact.

use std::{fmt, ops, time::Duration};

use serde::{Deserialize, Serialize};

use crate::Error;

const PER_DOLLAR: u64 = 1_000_000;
const MOST_DOLLARS: f64 = 1e9;

/// An amount of money, in millionths of a US dollar.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(try_from = "f64", into = "f64")]
pub struct MicroDollars(pub u64);

impl MicroDollars {
    /// What this price an hour comes to, rounded up.
    pub fn over(self, span: Duration) -> Self {
        let amount = u128::from(self.0).saturating_mul(span.as_millis()).div_ceil(3_600_000);
        Self(amount.try_into().unwrap_or(u64::MAX))
    }

    /// For people: in cents, or below one in hundredths of it, so that no cost shows as none.
    pub fn rounded(self) -> Self {
        match self.0 {
            ..10_000 => Self(self.0.next_multiple_of(100)),
            _ => Self(self.0.saturating_add(5000) / 10_000 * 10_000),
        }
    }
}

impl TryFrom<f64> for MicroDollars {
    type Error = Error;

    fn try_from(dollars: f64) -> Result<Self, Error> {
        match dollars {
            0.0..=MOST_DOLLARS => Ok(Self((dollars * PER_DOLLAR as f64).round() as u64)),
            ..0.0 => Err(Error::invalid(format!("a price cannot be negative, and is {dollars}"))),
            _ => Err(Error::invalid(format!("a price is a number up to {MOST_DOLLARS}"))),
        }
    }
}

impl From<MicroDollars> for f64 {
    fn from(amount: MicroDollars) -> Self {
        amount.0 as f64 / PER_DOLLAR as f64
    }
}

saturating_arithmetic!(MicroDollars);

impl ops::Mul<u32> for MicroDollars {
    type Output = Self;

    fn mul(self, times: u32) -> Self {
        Self(self.0.saturating_mul(times.into()))
    }
}

/// Cents always, and further digits where there are any: `$2.50`, `$0.3975`.
impl fmt::Display for MicroDollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:06}", self.0 % PER_DOLLAR);
        write!(f, "${}.{:0<2}", self.0 / PER_DOLLAR, fraction.trim_end_matches('0'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_exact_on_the_wire() {
        let [a, b]: [MicroDollars; 2] = serde_json::from_str("[0.1, 0.2]").unwrap();
        assert_eq!(serde_json::to_string(&[a + b, a * 3]).unwrap(), "[0.3,0.3]");
    }

    #[test]
    fn an_amount_shows_its_cents_and_every_further_digit() {
        let shown = [0, 2_500_000, 397_500, 14_000_001].map(|n| MicroDollars(n).to_string());
        assert_eq!(shown, ["$0.00", "$2.50", "$0.3975", "$14.000001"]);
    }

    #[test]
    fn what_is_no_amount_is_refused() {
        for dollars in [-0.01, f64::NAN, f64::INFINITY] {
            assert!(MicroDollars::try_from(dollars).is_err(), "{dollars}");
        }
    }
}
