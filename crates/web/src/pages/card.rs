//! The status of one card, from all that is known of it.

use accelbus_protocol::{
    Timestamp,
    api::{
        mapper::live::Load,
        tracker::{Availability, Holder},
    },
    hardware::{Accelerator, AcceleratorStatus, Host},
    job::JobId,
    phrase::{plain, span},
};
use itertools::Itertools;

use super::words::{amount, between, percent};

/// A card's status, as the fleet page colours it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Free,
    Held,
    Idle,
    Outside,
    /// It is missing or faulty.
    Missing,
    /// It is there, and gets no work.
    Closed,
}

impl Mark {
    pub const ALL: [Self; 6] =
        [Self::Free, Self::Held, Self::Idle, Self::Outside, Self::Missing, Self::Closed];

    /// In an address, and as a class.
    pub fn key(self) -> &'static str {
        ["free", "held", "idle", "outside", "missing", "closed"][self as usize]
    }

    pub fn label(self) -> &'static str {
        ["Free", "In use", "Held but idle", "Outside use", "Faulty or missing", "Unavailable"]
            [self as usize]
    }
}

/// Why a host gets no work, in a word.
pub fn trouble(host: &Host, availability: Option<&Availability>) -> Option<&'static str> {
    match availability {
        _ if !host.joined => Some("not joined"),
        None | Some(Availability { online: false, .. }) => Some("offline"),
        _ if host.retiring => Some("retiring"),
        _ if host.cordoned => Some("cordoned"),
        _ if host.is_in_maintenance(accelbus_bus::now()) => Some("maintenance"),
        Some(availability) => availability.trouble(),
    }
}

/// All that is known of one card.
pub struct Facts<'a> {
    pub card: &'a Accelerator,
    pub trouble: Option<&'static str>,
    pub availability: Option<&'a Availability>,
    pub holders: &'a [&'a Holder],
    /// For whom it is booked now.
    pub booked: Option<&'a str>,
    pub load: Load,
}

/// A card, ready for the template.
pub struct Card {
    pub index: String,
    pub model: String,
    pub mark: Mark,
    /// Finer than its mark.
    pub state: &'static str,
    pub holders: Vec<Held>,
    pub note: Option<String>,
    pub busy: Option<u8>,
    /// In percent, and in words.
    pub memory: Option<f64>,
    pub memory_text: String,
}

/// A job that holds a card, ready for the template.
pub struct Held {
    pub job: Option<JobId>,
    pub who: String,
    /// Its share, and for how long.
    pub terms: String,
}

impl Facts<'_> {
    fn status(&self) -> (Mark, &'static str) {
        let (card, holders) = (self.card, self.holders);
        let is_used_outside =
            self.availability.is_some_and(|it| it.outsider_on(&card.device).is_some());
        let is_local = card.device.remotable == 0;
        match (card.status, self.trouble) {
            (AcceleratorStatus::Missing, _) => (Mark::Missing, "missing"),
            (AcceleratorStatus::NoDriver, _) => (Mark::Missing, "no driver"),
            (AcceleratorStatus::Faulty, _) => (Mark::Missing, "faulty"),
            (_, Some("offline")) => (Mark::Closed, "offline"),
            _ if is_used_outside => (Mark::Outside, "outside use"),
            _ if holders.iter().any(|holder| holder.withheld) => (Mark::Closed, "withheld"),
            _ if !holders.is_empty() && holders.iter().all(|holder| holder.idle) => {
                (Mark::Idle, "idle")
            }
            _ if !holders.is_empty() => (Mark::Held, "in use"),
            (_, Some(trouble)) if is_local || trouble != "not joined" => (Mark::Closed, trouble),
            _ if card.cordoned => (Mark::Closed, "cordoned"),
            _ if card.retiring => (Mark::Closed, "retiring"),
            _ if card.device.is_gpu() && !card.discovered && is_local => (Mark::Closed, "unseen"),
            _ if self.booked.is_some() => (Mark::Closed, "booked"),
            _ => (Mark::Free, "free"),
        }
    }

    pub fn card(&self, now: Timestamp) -> Card {
        let (device, (mark, state)) = (&self.card.device, self.status());
        let outsider =
            self.availability.and_then(|it| it.outsider_on(device)).map(ToString::to_string);
        let is_overrun = self.holders.iter().any(|holder| holder.overrun);
        let overrun = is_overrun.then(|| "a job uses more than its share".into());
        let outage = self.card.outage_notes().into_iter().next();
        let booked = self.booked.map(|whom| format!("booked for {whom}"));
        let (used, total) =
            (self.load.used_memory_mib, device.memory_mib.or(device.advertised_memory()));
        let size = device.gpu_memory_gb.map(f64::from).or(total.map(|total| total.as_gb()));
        Card {
            index: device
                .index
                .filter(|_| device.is_gpu())
                .map_or_else(|| plain(&device.device_type), |index| index.to_string()),
            model: plain(&device.label()),
            mark,
            state,
            holders: self.holders.iter().map(|holder| held(holder, now)).collect(),
            note: outage.or(outsider).or(overrun).or(booked).map(|note| plain(&note)),
            busy: self.load.busy_percent,
            memory: used
                .zip(total)
                .map(|(used, total)| percent(used.as_gb(), total.as_gb()).round()),
            memory_text: match (used, size) {
                (Some(used), Some(size)) => {
                    format!("{} of {} GB", used.as_gb().round(), amount(size))
                }
                (_, size) => size.map_or(String::new(), |size| format!("{} GB", amount(size))),
            },
        }
    }
}

fn held(holder: &Holder, now: Timestamp) -> Held {
    let user = holder.user.as_ref().map(ToString::to_string);
    let who = user.or(holder.project.as_ref().map(ToString::to_string));
    let minutes = |since| std::time::Duration::from_secs(between(since, now).as_secs() / 60 * 60);
    let terms = [
        holder.share.map(|share| format!("{share} of it")),
        holder.preemptible.then(|| "preemptible".into()),
        holder.since.map(minutes).filter(|time| !time.is_zero()).map(span),
    ];
    Held {
        job: holder.job,
        who: who.unwrap_or("another project".into()),
        terms: terms.into_iter().flatten().join(", "),
    }
}

impl Card {
    /// All of it in a line, for where there is room for only a mark.
    pub fn summary(&self) -> String {
        let mut line = format!("{} {}: {}", self.index, self.model, self.state);
        for Held { job, who, .. } in &self.holders {
            line.extend([", ", who]);
            line.extend(job.map(|job| format!(" (job {job})")));
        }
        line.extend(self.busy.map(|busy| format!(", {busy}% load")));
        line.extend(self.memory.map(|_| format!(", {}", self.memory_text)));
        line.extend(self.note.iter().map(|note| format!(", {note}")));
        line
    }
}
