//! An index of hosts by their headroom. In a full fleet it rejects most jobs without visiting a host.

use std::cmp::Reverse;

use accelbus_protocol::{amount::Amounts, share::Share};

use crate::view::host::{Headroom, HostState};

/// Hosts sorted by their headroom in cards, the largest first.
pub struct HeadroomIndex(Vec<Entry>);

struct Entry {
    headroom: Headroom,
    host: usize,
    /// The maximum of each amount over this entry and all before it.
    most: Amounts,
}

impl HeadroomIndex {
    /// Indexes the hosts that take work and for which `headroom` gives a value.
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
