//! Shows how far an upload or a download has come, on a terminal.

use std::time::Duration;

use accelbus_bus::user::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
const TEMPLATE: &str = "{msg} [{bar:24}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";

/// Draws a bar on standard error until `transfer` has ended. One that ends at once shows none.
pub async fn show<T>(label: &str, progress: &Progress, transfer: impl Future<Output = T>) -> T {
    let style = ProgressStyle::with_template(TEMPLATE).unwrap_or(ProgressStyle::default_bar());
    let bar = ProgressBar::no_length().with_style(style.progress_chars("#-"));
    let bar = bar.with_message(label.to_owned()).with_finish(ProgressFinish::AndClear);
    tokio::pin!(transfer);
    loop {
        if let Ok(outcome) = time::timeout(REDRAW_INTERVAL, &mut transfer).await {
            return outcome;
        }
        bar.set_length(progress.total());
        bar.set_position(progress.done());
    }
}
