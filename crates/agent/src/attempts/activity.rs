//! Works out which attempt owns each process on a card, and whether each attempt keeps its cards busy.
//!
//! A search of the cards takes a while, so it may show processes of an attempt that has ended since.
//! An attempt is therefore remembered for one search beyond its end.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use accelbus_protocol::{
    amount::Mebibytes,
    api::{
        agent::{Activity, Watch},
        inventory::Probe,
        tracker::Outsider,
    },
    job::AttemptId,
    phrase::shortened,
    share::Share,
};

use super::Entry;
use crate::{
    discovery::{CardProcess, Found, Reading},
    keeper::wire::GpuSample,
};

/// The load, in percent, up to which a card is idle. A desktop, or a query of the card, makes this much.
const IDLE_LOAD: u8 = 2;
/// The most memory that a driver itself uses of an idle card.
const IDLE_MEMORY: Mebibytes = Mebibytes(512);

#[derive(Default)]
struct Watched {
    cards: Vec<String>,
    keeper_pid: Option<i32>,
    /// The time since boot at which its cards fell idle.
    idle_since: Option<Duration>,
    is_attended: bool,
    /// The time since boot at which someone last left it.
    left_at: Option<Duration>,
    was_over: bool,
}

/// The state that is kept between searches, to match cards' processes to attempts.
#[derive(Default)]
pub struct ActivityMonitor {
    attempts: BTreeMap<AttemptId, Watched>,
    /// By card and pid, for processes that the agent cannot look up: who held the card when they
    /// first showed. Such a process is taken for theirs until it outlives them.
    suspects: HashMap<(String, i32), Vec<AttemptId>>,
    /// What the last search has shown of each running attempt, until its keeper is told.
    samples: Vec<(AttemptId, GpuSample)>,
}

impl ActivityMonitor {
    pub fn on_start(&mut self, id: AttemptId, entry: &Entry, keeper_pid: Option<i32>) {
        if !entry.devices.is_empty() {
            let watched = self.attempts.entry(id).or_default();
            (watched.cards, watched.keeper_pid) =
                (entry.devices.clone(), keeper_pid.or(watched.keeper_pid));
        }
    }

    /// Notes whether someone is connected to an attempt.
    pub fn on_attendance(&mut self, id: AttemptId, is_attended: bool, now: Duration) {
        if let Some(watched) = self.attempts.get_mut(&id) {
            if watched.is_attended && !is_attended {
                watched.left_at = Some(now);
            }
            watched.is_attended = is_attended;
        }
    }

    /// Takes in a search of the cards. `before` is the result for the previous search.
    pub fn on_discovered(
        &mut self,
        found: &Found,
        entries: &BTreeMap<AttemptId, Entry>,
        before: &Watch,
        now: Duration,
    ) -> Watch {
        for (id, entry) in entries.iter().filter(|(_, entry)| !entry.is_over()) {
            self.on_start(*id, entry, None);
        }
        let watch = if found.has_failed(Probe::Nvidia) {
            self.attempts.values_mut().for_each(|watched| watched.idle_since = None);
            Watch { outsiders: before.outsiders.clone(), attempts: Vec::new() }
        } else {
            self.judge(found, entries, now)
        };
        self.attempts.retain(|id, watched| {
            let is_over = entries.get(id).is_none_or(Entry::is_over);
            !(std::mem::replace(&mut watched.was_over, is_over) && is_over)
        });
        watch
    }

    pub fn take_samples(&mut self) -> Vec<(AttemptId, GpuSample)> {
        std::mem::take(&mut self.samples)
    }

    fn judge(
        &mut self,
        found: &Found,
        entries: &BTreeMap<AttemptId, Entry>,
        now: Duration,
    ) -> Watch {
        let (mut watch, earlier) = (Watch::default(), std::mem::take(&mut self.suspects));
        let mut own = HashMap::<_, Vec<_>>::new();
        for (card, reading) in &found.readings {
            let mut outsiders = Vec::new();
            for process in &reading.processes {
                let key = (card.clone(), process.pid);
                let owners = self.owners(card, process, earlier.get(&key));
                owners.iter().for_each(|&id| {
                    own.entry(id).or_default().push((card, process, owners.len() == 1))
                });
                let is_outsider = owners.is_empty() && !reading.is_of_a_desktop(process);
                outsiders.extend(is_outsider.then_some(process));
                self.suspects.extend(process.identity.is_none().then_some((key, owners)));
            }
            watch.outsiders.extend(outsiders.first().map(|process| Outsider {
                device_uuid: card.clone(),
                pid: process.pid,
                account: process.identity.as_ref().map(|it| shortened(&it.account, 32)),
                program: shortened(&process.program, 32),
            }));
        }

        let runs = |id: &AttemptId| {
            entries.get(id).is_some_and(|it| it.started_at.is_some() && it.ending.is_none())
        };
        for (&id, watched) in self.attempts.iter_mut().filter(|(id, _)| runs(id)) {
            let readings =
                watched.cards.iter().filter_map(|card| found.readings.get_key_value(card));
            let readings = Vec::from_iter(readings);
            let processes = own.get(&id).map_or(&[][..], Vec::as_slice);
            self.samples
                .extend(sample(&entries[&id], found, &readings, processes).map(|it| (id, it)));
            // It may be at work on an accelerator that cannot be read.
            if readings.len() < watched.cards.len() {
                continue;
            }
            let is_at_work = readings.iter().any(|(card, reading)| {
                let is_there = processes.iter().any(|(on, ..)| on == card);
                // Its process may have gone unlisted or unrecognised, and a job is stopped on this.
                let may_be_its = is_there || !own.values().flatten().any(|(on, ..)| on == card);
                reading.load.map_or(is_there, |load| load > IDLE_LOAD && may_be_its)
            });
            watched.idle_since = (!is_at_work).then(|| watched.idle_since.unwrap_or(now));
            let certain = processes.iter().filter(|(.., is_certain)| *is_certain);
            watch.attempts.push(Activity {
                id,
                idle_ms: watched.idle_since.map(|since| (now - since).as_millis() as u64),
                memory: Mebibytes(certain.map(|(_, process, _)| process.memory.0).sum()),
                unattended_ms: match watched.is_attended {
                    true => Some(0),
                    false => watched.left_at.map(|at| (now - at).as_millis() as u64),
                },
            });
        }
        watch
    }

    /// The holders of `card` whose process it may be.
    fn owners(
        &self,
        card: &String,
        process: &CardProcess,
        suspects: Option<&Vec<AttemptId>>,
    ) -> Vec<AttemptId> {
        let holders = self.attempts.iter().filter(|(_, watched)| watched.cards.contains(card));
        let owns = |(id, watched): &(&AttemptId, &Watched)| match &process.identity {
            Some(it) => {
                it.mark == Some(**id)
                    || watched.keeper_pid.is_some_and(|pid| it.ancestors.contains(&pid))
            }
            None => suspects.is_none_or(|suspects| suspects.contains(id)),
        };
        holders.filter(owns).map(|(id, _)| *id).collect()
    }
}

/// What an attempt does with the cards that have these `readings`. Each of its `processes` comes with its card, and
/// with whether it is certain to be this attempt's.
fn sample(
    entry: &Entry,
    found: &Found,
    readings: &[(&String, &Reading)],
    processes: &[(&String, &CardProcess, bool)],
) -> Option<GpuSample> {
    let of_card = |&(card, reading): &(&String, &Reading)| {
        let own = processes.iter().filter(|(on, ..)| *on == card);
        let (is_there, has_others) =
            (own.clone().count() > 0, own.clone().count() < reading.processes.len());
        let listed: u64 =
            own.filter(|(.., is_certain)| *is_certain).map(|(_, it, _)| it.memory.0).sum();
        let share = entry.share_of(card);
        // Some drivers list no processes, or none of their memory. A card that a job has to itself still tells.
        let memory = match listed {
            0 if share == Share::WHOLE && !has_others => reading.used_memory.unwrap_or_default(),
            listed => Mebibytes(listed),
        };
        let load = reading.load.map(|load| if is_there || !has_others { load.min(100) } else { 0 });
        let size = found.sighting(card).and_then(|it| it.device.memory_mib);
        GpuSample {
            memory,
            held: size.map(|size| share.take_of(size)),
            load: load.map(f32::from),
            cards_used: u32::from(is_there || load > Some(IDLE_LOAD) || memory > IDLE_MEMORY),
        }
    };
    let cards = Vec::from_iter(readings.iter().map(of_card));
    let loads: Option<f32> = cards.iter().map(|card| card.load).sum();
    Some(GpuSample {
        load: loads.map(|sum| sum / cards.len() as f32),
        cards_used: cards.iter().map(|card| card.cards_used).sum(),
        ..*cards.iter().max_by_key(|card| card.memory)?
    })
}

#[cfg(test)]
mod tests {
    use accelbus_protocol::Timestamp;

    use super::*;
    use crate::discovery::Identity;

    /// One card, which job 2 holds under the keeper with pid 100.
    struct Lab(ActivityMonitor, BTreeMap<AttemptId, Entry>, Duration);

    impl Lab {
        fn new() -> Self {
            let id = AttemptId { job: 2.try_into().unwrap(), attempt: 1 };
            let entry = Entry {
                devices: vec!["GPU-0".into()],
                started_at: Some(Timestamp::UNIX_EPOCH),
                ..Entry::default()
            };
            let mut activity = ActivityMonitor::default();
            activity.on_start(id, &entry, Some(100));
            Self(activity, [(id, entry)].into(), Duration::ZERO)
        }

        /// Each process is its pid and its parent. Gives the outsiders' pids, and the job's idle seconds.
        fn look(&mut self, load: u8, processes: &[(i32, Option<i32>)]) -> (Vec<i32>, Option<u64>) {
            let process = |&(pid, parent): &(i32, Option<i32>)| CardProcess {
                pid,
                identity: parent
                    .map(|parent| Identity { ancestors: vec![parent], ..Identity::default() }),
                ..CardProcess::default()
            };
            let reading = Reading {
                load: Some(load),
                used_memory: None,
                processes: processes.iter().map(process).collect(),
            };
            let found = Found { readings: [("GPU-0".into(), reading)].into(), ..Found::default() };
            self.2 += Duration::from_secs(10);
            let watch = self.0.on_discovered(&found, &self.1, &Watch::default(), self.2);
            let idle = watch.attempts.first().and_then(|it| it.idle_ms).map(|ms| ms / 1000);
            (watch.outsiders.iter().map(|it| it.pid).collect(), idle)
        }
    }

    #[test]
    fn a_job_is_idle_while_its_card_has_no_load() {
        let (mut lab, own, other) = (Lab::new(), (101, Some(100)), (7, Some(1)));
        assert_eq!(lab.look(0, &[own]), (vec![], Some(0)));
        assert_eq!(lab.look(0, &[other]), (vec![7], Some(10)));
        assert_eq!(lab.look(90, &[own, other]), (vec![7], None));
        assert_eq!(lab.look(1, &[own]), (vec![], Some(0)));
    }

    #[test]
    fn a_hidden_process_is_the_holders_until_it_outlives_the_holder() {
        let mut lab = Lab::new();
        assert_eq!(lab.look(90, &[(7, None)]), (vec![], None));
        lab.1.clear();
        let outsiders = [(); 3].map(|()| lab.look(90, &[(7, None)]).0);
        assert_eq!(outsiders, [vec![], vec![], vec![7]]);
    }
}
