//! What a fault of a card means for the attempts on it.
//!
//! When a job fails, its cards are looked at before its end is reported. So the job can say that a card was at
//! fault, and that card is out of use before the tracker could give it to the next job.

use accelbus_protocol::{api::agent::Ending, job::AttemptId};

use super::{Attempts, CardRequest, Effect, Entry};
use crate::{discovery::Found, keeper::wire::Request};

impl Entry {
    /// The accelerators that this agent has found itself. The others are named by their records' UUIDs.
    pub(super) fn local_cards(&self) -> impl Iterator<Item = &String> {
        self.devices.iter().filter(|name| name.parse::<uuid::Uuid>().is_err())
    }
}

impl Attempts {
    /// Stops the running attempts whose work a fault has spoiled. Such a job often hangs instead of failing.
    pub fn on_discovered(&mut self, found: &Found) -> Vec<Effect> {
        self.examines_failures = found.can_show_faults;
        let mut effects = Vec::new();
        for (id, entry) in self.entries.iter().filter(|(_, entry)| entry.ending.is_none()) {
            let spoiled = entry.devices.iter().find(|card| found.spoiled.contains(*card));
            let fault = spoiled.map(|card| {
                found
                    .sighting(card)
                    .and_then(|it| it.fault.as_deref())
                    .unwrap_or("it has gone missing")
            });
            if let Some((keeper, fault)) = entry.keeper.zip(fault) {
                let cause = format!("stopped, since its card is faulty: {fault}");
                effects.push(Effect::Tell(keeper, Request::Abort(*id, cause)));
            }
        }
        effects
    }

    pub fn take_examinations(&mut self) -> Vec<Effect> {
        let examine = |id| {
            let entry = self.entries.get(&id)?;
            Some(Effect::Cards(CardRequest::Examine {
                id,
                cards: entry.local_cards().cloned().collect(),
                started_at: entry.started_at,
            }))
        };
        std::mem::take(&mut self.unexamined).into_iter().filter_map(examine).collect()
    }

    /// `fault` is what is wrong with one of the attempt's cards, if anything.
    pub fn on_examined(&mut self, id: AttemptId, fault: Option<String>) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.awaits_examination = false;
        if let Some(Ending::Exited(exit)) = entry.ending.as_mut().filter(|_| fault.is_some()) {
            exit.card_fault = fault;
            self.unwritten.push(id);
        }
        self.unreported.insert(id);
    }
}
