//! Sharing the cards: order, parts, quotas, lending, bookings, and what happens on the cards.

mod order;
mod replay;
mod rules;
mod watching;

pub use watching::Smi;

use crate::lab::{Lab, until};

/// A job's script: it runs until the file `end.<its id>` exists.
const UNTIL_ENDED: &str = "until [ -e end.$ACCELBUS_JOB_ID ]; do sleep 0.02; done";

fn end(lab: &Lab, job: u64) {
    lab.write(&format!("end.{job}"), "");
}

/// The line of `gpus` for a card, with single spaces.
async fn row(lab: &Lab, flags: &str, card: usize) -> String {
    let table = lab.ok(&format!("gpus {flags}")).await;
    table.lines().nth(card + 1).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
}

async fn until_its_row_has(lab: &Lab, card: usize, text: &str) {
    until(&format!("card {card} shows {text}"), async || row(lab, "", card).await.contains(text))
        .await
}
