//! The kinds of job in the flow: what each asks for, and how it must end. `job.sh` has what each does.

use serde_json::{Value, json};

use super::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Quick,
    /// Ten at once.
    Array,
    Wide,
    /// It has 0.4 of a card.
    Part,
    Slow,
    Failing,
    /// It leaves a result and fails, and then must find that result on whichever host it runs next.
    Retried,
    Leased,
    /// It prints bytes that are no text.
    Noisy,
    /// It leaves behind a child that has shed its session and its variables, and ignores TERM.
    Family,
    Overdue,
    Cancelled,
    Dependent,
    Contained,
    /// It runs on two hosts, and each node leaves a result.
    Across,
    /// Its node 1 fails, and its node 0 would run for ever.
    AcrossFailing,
    AcrossLeased,
    /// It runs until a fault tells it to end, and ignores TERM.
    Witness,
    LeasedWitness,
    /// It leaves a large result once a fault tells it to end.
    Large,
}

use Kind::*;

/// In thousandths of the submits.
const MIX: [(Kind, u64); 17] = [
    (Quick, 460),
    (Across, 15),
    (AcrossFailing, 10),
    (AcrossLeased, 15),
    (Array, 50),
    (Wide, 40),
    (Part, 90),
    (Slow, 15),
    (Failing, 50),
    (Retried, 20),
    (Leased, 60),
    (Noisy, 40),
    (Family, 40),
    (Overdue, 15),
    (Cancelled, 30),
    (Dependent, 45),
    (Contained, 5),
];

impl Kind {
    pub fn draw(dice: &Dice) -> Self {
        let mut lots = MIX.iter().flat_map(|&(kind, count)| (0..count).map(move |_| kind));
        lots.nth(dice.below(1000) as usize).unwrap()
    }

    pub fn request(self) -> Value {
        let mut request = match self {
            Array => json!({"array": "1-10"}),
            Wide => json!({"resources": {"gpu": 2}}),
            Part => json!({"resources": {"gpu_fraction": 0.4}}),
            Retried => json!({"retries": 1}),
            Leased => json!({"rerun_when_lost": true, "lost_after_ms": 4000}),
            Across | AcrossFailing => json!({"nodes": 2}),
            AcrossLeased => json!({"nodes": 2, "rerun_when_lost": true, "lost_after_ms": 4000}),
            Family => json!({"grace_ms": 50}),
            Overdue => json!({"time_limit_ms": 300}),
            // Ahead of the queue, so that most are running by then.
            Cancelled => json!({"priority": 200}),
            Witness => json!({"priority": 255, "grace_ms": 3000}),
            LeasedWitness => json!({"priority": 255, "grace_ms": 3000, "rerun_when_lost": true}),
            _ => json!({}),
        };
        if request["resources"].is_null() {
            request["resources"] = json!({"gpu": 1});
        }
        let share = if self == Part { "400" } else { "1000" };
        request["command"] = json!(["sh", "job.sh", format!("{self:?}"), share]);
        request
    }

    /// Its outcome, and the status with which it exits if it does so by itself.
    pub fn ending(self) -> (&'static str, Option<i32>) {
        match self {
            Failing | AcrossFailing => ("failed", Some(7)),
            Witness | LeasedWitness => ("failed", Some(42)),
            Overdue => ("timed_out", None),
            Cancelled => ("cancelled", None),
            _ => ("succeeded", Some(0)),
        }
    }

    pub fn has_result(self) -> bool {
        matches!(self, Retried | Large | Across)
    }

    pub fn is_rerun(self) -> bool {
        matches!(self, Leased | LeasedWitness | AcrossLeased)
    }

    pub fn nodes(self) -> u32 {
        if matches!(self, Across | AcrossFailing | AcrossLeased) { 2 } else { 1 }
    }
}
