//! What the passing of time does.

use std::time::Duration;

use accelbus_protocol::{
    HostName,
    api::agent::Action,
    fit::Misfit,
    job::{JobId, Outcome},
    phrase::span,
};

use super::{Tracker, host::SILENCE};

impl Tracker {
    pub(super) fn on_tick(&mut self, listened: Duration) {
        while let Some(&(deadline, id)) = self.queue_deadlines.first()
            && deadline <= self.now
        {
            self.give_up(id);
        }
        for name in self.hosts.keys().cloned().collect::<Vec<_>>() {
            let host = &self.hosts[&name];
            // After the tracker's own start, this spares the wait for the agent's next list.
            if !host.in_touch && host.silent_for.is_zero() {
                self.order(&name, Action::List);
            }
            self.update_host(&name, |host| host.silent_for += listened);
            self.mind_silence(&name);
        }
    }

    fn give_up(&mut self, id: JobId) {
        let record = &self.jobs[&id];
        let waited = span(Duration::from_millis(record.job.queue_timeout_ms.unwrap_or_default()));
        let demand = record.job.demand();
        let cause = match Misfit::find(&self.fleet, &demand) {
            Some(misfit) => misfit.describe(&self.fleet, &demand),
            None => format!("no host had {} free", demand.describe()),
        };
        self.complete(
            id,
            Outcome::Unschedulable,
            format!("not placed within {waited}: {cause}"),
            |_| {},
        );
    }

    /// Silence proves nothing, so a silent host's jobs keep their cards, even once they are lost.
    fn mind_silence(&mut self, name: &HostName) {
        let host = &self.hosts[name];
        let silent_for = host.silent_for;
        if silent_for < SILENCE {
            return;
        }
        for id in host.ledger.keys().copied().collect::<Vec<_>>() {
            let job = &self.jobs[&id].job;
            if silent_for >= Duration::from_millis(job.lost_after_ms) {
                self.lose(name, id, format!("{name} was silent for {}", span(silent_for)));
            } else if !job.unreachable {
                self.update(id, "unreachable", |record| record.job.unreachable = true);
            }
        }
    }
}
