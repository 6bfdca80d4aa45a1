//! How quickly `squeue` and `sacct` answer for one user, in a long queue and after a long history.

use std::time::Duration;

use serde_json::json;

use crate::{
    figures::verdict,
    history::{JOBS, with_history},
    latency::median_ms,
    submits::{clients, flood},
};

const QUEUED: usize = 100_000;
/// One user has this many jobs that have ended today, as many in the queue, and an array of ten times as many.
const OWN: usize = 100;

pub async fn run() -> bool {
    println!("slurm: for one user, among {QUEUED} queued jobs and {JOBS} that have ended today");
    let (lab, _up) = with_history(JOBS).await;
    flood(&clients(&lab).await, QUEUED, &json!({"command": ["true"], "held": true})).await;
    let bob = lab.member("vision", "bob").await;
    for is_held in [false, true] {
        for _ in 0..OWN {
            let id = bob.submit(json!({"command": ["true"], "held": is_held})).await;
            bob.wait(id, if is_held { "queued" } else { "completed" }).await;
        }
    }
    bob.submit(json!({"command": ["true"], "held": true, "array": format!("1-{}", 10 * OWN)}))
        .await;
    let eve = lab.member("vision", "eve").await;
    eve.submit(json!({"command": ["true"], "held": true, "array": format!("1-{QUEUED}")})).await;

    let mut all_met = true;
    for (user, command, lines) in [
        ("bob", "squeue -h --me", OWN + 1),
        ("bob", "sacct -n", 2 * OWN + 1),
        ("eve", "squeue -h --me", 1),
        ("eve", "sacct -n", 1),
    ] {
        let line = format!("--creds {user}.creds slurm {command}");
        assert_eq!(lab.ok(&line).await.lines().count(), lines, "{line}");
        let ms = median_ms(|| lab.command(&line), Duration::ZERO).await;
        let whose = if user == "bob" { "a few hundred jobs" } else { "one array of 100,000" };
        all_met &=
            verdict(&format!("`{command}` with {whose}: {ms:.0} ms"), "under 100 ms", ms < 100.0);
    }
    all_met
}
