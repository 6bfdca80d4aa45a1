//! Works out what a keeper's status, or its death, proves about its attempt.

use accelbus_protocol::{
    api::agent::{Ending, Progress},
    job::AttemptId,
};

use super::{Attempts, Effect, Reports};
use crate::keeper::wire::{KeeperId, Status};

impl Attempts {
    /// Takes in what a keeper says of the last attempt that it took. Gives that attempt, if it still runs.
    pub fn on_status(
        &mut self,
        keeper: KeeperId,
        last: Option<Progress>,
        boot: &str,
    ) -> Option<AttemptId> {
        let progress = last?;
        let running = progress.ending.is_none().then_some(progress.id);
        // A running attempt is unknown only if the journal was deleted under it.
        if let Some(id) = running.filter(|id| !self.entries.contains_key(id)) {
            self.hand_over(id, keeper, boot, None);
        }
        self.on_progress(progress);
        running
    }

    /// Settles the attempt of a keeper that has died. `status` is from its file, if that can be read.
    pub fn on_death(
        &mut self,
        keeper: KeeperId,
        status: Option<Status>,
        boot: &str,
        reports: &mut Reports,
    ) -> Option<Effect> {
        let (id, entry) = self.kept_by(keeper)?;
        let (same_boot, container) = (entry.boot == boot, entry.container.clone());
        let last = status.as_ref().map(|status| status.attempt.clone().filter(|it| it.id == id));
        match last {
            Some(Some(progress @ Progress { ending: Some(_), .. })) => {
                self.on_progress(progress);
                return None;
            }
            Some(Some(progress)) => self.on_progress(progress),
            // A keeper writes an attempt down before it starts it. That write is not synced, so its
            // absence is proof only within one boot.
            Some(None) if same_boot => {
                reports.list();
                self.forget(id);
                return None;
            }
            _ => {}
        }
        if !same_boot {
            let message = "the machine restarted under it".into();
            self.end(id, Ending::Lost { message, lingering: false });
            return container.map(Effect::RemoveContainer);
        }
        let message = "its keeper was killed, so nobody saw how it ended".into();
        self.end(id, Ending::Lost { message, lingering: true });
        Some(Effect::WatchStrays { id, entry: self.entries[&id].clone().into(), keeper: status })
    }
}
