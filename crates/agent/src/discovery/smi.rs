//! Runs `nvidia-smi`, which can hang beyond the reach of any signal.

use std::{io, process::Stdio, time::Duration};

use accelbus_protocol::phrase::{shortened, span};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
    time,
};

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Smi {
    /// One that passed its deadline and has not died yet. No second is started beside it.
    stuck: Option<Child>,
}

impl Smi {
    /// The XML, or `None` where the program is not installed.
    pub async fn query(&mut self) -> Result<Option<Vec<u8>>, String> {
        if self.stuck.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None))) {
            return Err("it hangs, and cannot be killed".into());
        }
        self.stuck = None;
        let mut command = Command::new("nvidia-smi");
        command
            .args(["-q", "-x"])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = match command.kill_on_drop(true).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            child => child.map_err(|error| error.to_string())?,
        };

        let (mut stdout, mut stderr) =
            child.stdout.take().zip(child.stderr.take()).ok_or("it has no pipes")?;
        let (mut out, mut errors) = (Vec::new(), Vec::new());
        let finish = async {
            tokio::try_join!(
                stdout.read_to_end(&mut out),
                stderr.read_to_end(&mut errors),
                child.wait()
            )
        };
        let Ok(finished) = time::timeout(DEADLINE, finish).await else {
            let _ = child.start_kill();
            self.stuck = Some(child);
            return Err(format!("it gave no answer in {}", span(DEADLINE)));
        };
        let (_, _, status) = finished.map_err(|error| error.to_string())?;
        if status.success() {
            return Ok(Some(out));
        }
        // Its errors come on either stream.
        let said = String::from_utf8_lossy(&[errors, out].concat())
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        Err(format!("{} ({status})", shortened(&said, 300)))
    }
}
