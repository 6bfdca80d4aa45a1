//! One beat for all the periodic checks of a process. They then share their wake-ups, which are most of what an idle
//! deployment costs.

use std::{sync::LazyLock, time::Duration};

use tokio::time::{self, Instant};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Sleeps for at most `period`, until its next multiple since the first call.
pub async fn next_beat(period: Duration) {
    let beats = START.elapsed().div_duration_f64(period) as u32 + 1;
    time::sleep_until(*START + period * beats).await;
}
