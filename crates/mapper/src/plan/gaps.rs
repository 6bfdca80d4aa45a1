//! The sites by what one job could have of each. In a full fleet, this turns most jobs away
//! without a look at any site.

use std::cmp::Reverse;

use accelbus_protocol::{amount::Amounts, share::Share};

use crate::view::site::{Gap, Site};

/// The most cards first.
pub struct Gaps(Vec<Entry>);

struct Entry {
    gap: Gap,
    site: usize,
    /// The most of each amount, in this entry and all before it.
    most: Amounts,
}

impl Gaps {
    /// Of the sites that take work, and have such a gap.
    pub fn new(sites: &[Site], gap: fn(&Site) -> Option<Gap>) -> Self {
        let up = sites.iter().enumerate().filter(|(_, site)| site.takes_work);
        let mut gaps: Vec<_> = up.filter_map(|(at, site)| Some((gap(site)?, at))).collect();
        gaps.sort_by_key(|(gap, _)| Reverse(gap.cards));
        let mut most = Amounts::default();
        let entry = |(gap, site): (Gap, usize)| {
            most = most + (gap.amounts - most);
            Entry { gap, site, most }
        };
        Self(gaps.into_iter().map(entry).collect())
    }

    pub fn covering(&self, cards: Share, amounts: Amounts) -> impl Iterator<Item = usize> {
        let wide = &self.0[..self.0.partition_point(|entry| entry.gap.cards >= cards)];
        let rest = &wide[wide.partition_point(|entry| !entry.most.covers(amounts))..];
        rest.iter().filter(move |entry| entry.gap.amounts.covers(amounts)).map(|entry| entry.site)
    }
}
