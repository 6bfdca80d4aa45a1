//! Lets the periodic checks of a process share their wake-ups, which are most of what an idle deployment costs.

use std::{sync::LazyLock, time::Duration};

use tokio::time::{self, Instant};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Sleeps until the next multiple of `period`, counted from this process's first call.
pub async fn sleep_until_tick(period: Duration) {
    let ticks = START.elapsed().div_duration_f64(period) as u32 + 1;
    time::sleep_until(*START + period * ticks).await;
}
