//! The faults, and which of them can happen at the same time.

use std::time::Duration;

use super::{
    dice::Dice,
    part::{AGENTS, Part, SERVICES},
    rig::{Database, Rig},
};

/// A number is a host's index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill(Part),
    Pause(Part),
    /// For long enough that the NATS server and its clients give each other up.
    LongPause(Part),
    Restart(Part),
    KillAll,
    PauseAll,
    DeleteJetStream,
    StallSubscribers,
    FillTrackersDisk,
    FillStore,
    /// This part is killed while the first host's large result is on its way to the file store.
    CrashInSave(Part),
    /// An older backup, into this database.
    Restore(Database),
    NulBytes(usize),
    CutWithinLease(usize),
    CutPastLease(usize),
    /// Past the lease, with the job's keeper killed as well.
    CutAndKillKeeper(usize),
    /// Until the tracker has given the job to another host.
    CutUntilRerun(usize),
    Reboot(usize),
    KillKeeper(usize),
    KillEveryKeeper(usize),
    SecondAgent(usize),
    FillAgentsDisk(usize),
    HangSmi(usize),
}

use Fault::*;

impl Fault {
    /// For the tally, in which all hosts count as one.
    pub fn name(self) -> String {
        format!("{self:?}").replace(|c: char| c.is_ascii_digit(), "").replace("()", "")
    }

    /// The parts that no other fault may touch meanwhile.
    fn parts(self) -> Vec<Part> {
        match self {
            Kill(part) | Pause(part) | LongPause(part) | Restart(part) => vec![part],
            KillAll | PauseAll | Restore(_) => {
                [&[Part::Nats, Part::Postgres][..], &SERVICES, &AGENTS].concat()
            }
            DeleteJetStream => vec![Part::Nats],
            StallSubscribers => vec![Part::Nats, Part::Subscriber],
            FillTrackersDisk | FillStore => vec![Part::Tracker, Part::Postgres],
            CrashInSave(_) => vec![Part::Tracker, Part::Postgres, Part::Nats, Part::Agent(0)],
            NulBytes(host)
            | CutWithinLease(host)
            | CutPastLease(host)
            | CutAndKillKeeper(host)
            | CutUntilRerun(host)
            | Reboot(host)
            | KillKeeper(host)
            | KillEveryKeeper(host)
            | SecondAgent(host)
            | FillAgentsDisk(host)
            | HangSmi(host) => vec![Part::Agent(host)],
        }
    }

    /// It lasts until the tracker has given a silent host up.
    pub fn awaits_silence(self) -> bool {
        matches!(self, CutUntilRerun(_) | Reboot(_))
    }

    /// The tracker loads its records anew, and then counts every silence from zero.
    fn reloads_the_tracker(self) -> bool {
        matches!(self, Kill(Part::Tracker) | Restart(Part::Tracker))
            || self.parts().contains(&Part::Postgres)
    }

    pub fn goes_with(self, other: Self) -> bool {
        let starves = |one: Self, other: Self| one.awaits_silence() && other.reloads_the_tracker();
        self.parts().iter().all(|part| !other.parts().contains(part))
            && !starves(self, other)
            && !starves(other, self)
    }

    /// Each shows that it has bitten, heals, and returns once jobs flow again.
    pub async fn strike(self, rig: &Rig, dice: Dice) {
        let length = dice.millis(200..1500);
        match self {
            Kill(part) => rig.take_down(&[part], length, Rig::kill).await,
            Restart(part) => rig.take_down(&[part], length, Rig::stop).await,
            KillAll => rig.take_down(&rig.parts(), length, Rig::kill).await,
            Pause(part) => rig.hold_up(&[part], length).await,
            LongPause(part) => rig.hold_up(&[part], Duration::from_secs(17)).await,
            PauseAll => rig.hold_up(&rig.parts(), 2 * length).await,
            DeleteJetStream => rig.delete_jetstream(dice.one_in(2)).await,
            StallSubscribers => rig.stall_subscribers().await,
            FillTrackersDisk => rig.fill_trackers_disk(length).await,
            FillStore => rig.fill_store(length).await,
            CrashInSave(part) => rig.crash_in_save(part).await,
            Restore(database) => rig.restore(database).await,
            NulBytes(host) => rig.log_nul_bytes(host).await,
            CutWithinLease(host) => rig.cut_within_lease(host).await,
            CutPastLease(host) => rig.cut_past_lease(host, false).await,
            CutAndKillKeeper(host) => rig.cut_past_lease(host, true).await,
            CutUntilRerun(host) => rig.cut_until_rerun(host).await,
            Reboot(host) => rig.reboot(host, dice.one_in(2)).await,
            KillKeeper(host) => rig.kill_keepers(host, false, dice.one_in(2)).await,
            KillEveryKeeper(host) => rig.kill_keepers(host, true, dice.one_in(2)).await,
            SecondAgent(host) => rig.start_a_second_agent(host).await,
            FillAgentsDisk(host) => rig.fill_agents_disk(host, dice.one_in(2)).await,
            HangSmi(host) => rig.hang_smi(host).await,
        }
        rig.flows().await;
    }
}
