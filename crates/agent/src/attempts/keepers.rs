//! What keepers' words and deaths prove.

use accelbus_protocol::{
    api::agent::{Ending, Progress},
    job::AttemptId,
};

use super::{Attempts, Reports};
use crate::keeper::wire::KeeperId;

/// What a dead keeper has left to be seen to.
#[derive(Debug, PartialEq, Eq)]
pub enum Leftovers {
    /// The name of one from an earlier boot.
    Container(String),
    /// The attempt lingers until [`Attempts::on_idle`].
    Strays(AttemptId),
}

impl Attempts {
    /// `said` is of the last attempt that the keeper took. Gives that attempt, unless it has ended.
    pub fn on_status(
        &mut self,
        keeper: KeeperId,
        said: Option<Progress>,
        boot: &str,
    ) -> Option<AttemptId> {
        let progress = said?;
        let running = progress.ending.is_none().then_some(progress.id);
        // Only if the journal was deleted under a running job.
        if let Some(id) = running.filter(|id| !self.entries.contains_key(id)) {
            self.hand_over(id, keeper, boot, None);
        }
        self.on_progress(progress);
        running
    }

    /// `record` is what the keeper's file says of its last attempt, if the file can be read.
    pub fn on_death(
        &mut self,
        keeper: KeeperId,
        record: Option<Option<Progress>>,
        boot: &str,
        reports: &mut Reports,
    ) -> Option<Leftovers> {
        let (id, entry) = self.kept_by(keeper)?;
        let (same_boot, container) = (entry.boot == boot, entry.container.clone());
        match record.map(|last| last.filter(|progress| progress.id == id)) {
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
            return container.map(Leftovers::Container);
        }
        let message = "its keeper was killed, so nobody saw how it ended".into();
        self.end(id, Ending::Lost { message, lingering: true });
        Some(Leftovers::Strays(id))
    }
}
