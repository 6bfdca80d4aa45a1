//! The sites by what one job could have of each. In a full fleet, this turns most jobs away
//! without a look at any site.

use std::cmp::Reverse;

use accelbus_protocol::{amount::Amounts, share::Share};

use crate::view::host::{Headroom, HostState};

/// The most cards first.
pub struct HeadroomIndex(Vec<Entry>);

struct Entry {
    headroom: Headroom,
    host: usize,
    /// The most of each amount, in this entry and all before it.
    most: Amounts,
}

impl HeadroomIndex {
    /// Of the sites that take work, and have such a gap.
    pub fn new(hosts: &[HostState], headroom: fn(&HostState) -> Option<Headroom>) -> Self {
        let up = hosts.iter().enumerate().filter(|(_, host)| host.takes_work);
        let mut headroom: Vec<_> =
            up.filter_map(|(at, host)| Some((headroom(host)?, at))).collect();
        headroom.sort_by_key(|(headroom, _)| Reverse(headroom.cards));
        let mut most = Amounts::default();
        let entry = |(headroom, host): (Headroom, usize)| {
            most = most + (headroom.amounts - most);
            Entry { headroom, host, most }
        };
        Self(headroom.into_iter().map(entry).collect())
    }

    pub fn covering(&self, cards: Share, amounts: Amounts) -> impl Iterator<Item = usize> {
        let wide = &self.0[..self.0.partition_point(|entry| entry.headroom.cards >= cards)];
        let rest = &wide[wide.partition_point(|entry| !entry.most.covers(amounts))..];
        rest.iter()
            .filter(move |entry| entry.headroom.amounts.covers(amounts))
            .map(|entry| entry.host)
    }
}
