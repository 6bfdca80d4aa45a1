//! Runs `nvidia-smi`, which can hang beyond the reach of any signal.

use std::{
    process::{Output, Stdio},
    time::Duration,
};

use accelbus_protocol::phrase::{shortened, span};
use itertools::Itertools;
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
    time,
};

/// Without persistence mode, the first answer of a host with eight cards can take half a minute.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Where WSL has it, which is on no service's PATH.
const ON_WSL: &str = "/usr/lib/wsl/lib/nvidia-smi";

pub struct Smi {
    /// The first of these that exists is run.
    programs: Vec<String>,
    timeout: Duration,
    /// The last one, if it passed its deadline. No second is started until it has died.
    stuck: Option<Child>,
}

impl Default for Smi {
    fn default() -> Self {
        Self { programs: vec!["nvidia-smi".into(), ON_WSL.into()], timeout: TIMEOUT, stuck: None }
    }
}

impl Smi {
    pub fn has_hung(&self) -> bool {
        self.stuck.is_some()
    }

    /// What it prints, or `None` where it is not installed.
    pub async fn query(&mut self, arguments: &[&str]) -> Result<Option<String>, String> {
        let Some(Output { status, stdout, stderr }) = self.run(arguments).await? else {
            return Ok(None);
        };
        if status.success() {
            return Ok(Some(String::from_utf8_lossy(&stdout).into()));
        }
        // Its errors come on either stream.
        let said = String::from_utf8_lossy(&[stderr, stdout].concat()).into_owned();
        let said = said.split_whitespace().join(" ");
        Err(format!("{} ({status})", shortened(&said, 300)))
    }

    /// What it prints, whatever its status.
    pub async fn query_leniently(&mut self, arguments: &[&str]) -> Result<String, String> {
        let printed = self.run(arguments).await?.map_or(Vec::new(), |output| output.stdout);
        Ok(String::from_utf8_lossy(&printed).into())
    }

    async fn run(&mut self, arguments: &[&str]) -> Result<Option<Output>, String> {
        if self.stuck.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None))) {
            return Err("it hangs, and cannot be killed".into());
        }
        self.stuck = None;
        let Some(program) = self.programs.iter().find_map(|name| which::which(name).ok()) else {
            return Ok(None);
        };
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().map_err(|error| error.to_string())?;

        let (mut out, mut errors) =
            child.stdout.take().zip(child.stderr.take()).ok_or("it has no pipes")?;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let finish = async {
            tokio::try_join!(
                out.read_to_end(&mut stdout),
                errors.read_to_end(&mut stderr),
                child.wait()
            )
        };
        let Ok(finished) = time::timeout(self.timeout, finish).await else {
            let _ = child.start_kill();
            self.stuck = Some(child);
            return Err(format!("it gave no answer in {}", span(self.timeout)));
        };
        let (_, _, status) = finished.map_err(|error| error.to_string())?;
        Ok(Some(Output { status, stdout, stderr }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_that_gives_no_answer_in_time_is_an_error_and_a_later_place_serves_too() {
        let programs = vec!["/no/such/program".into(), "sleep".into()];
        let mut smi = Smi { programs, timeout: Duration::from_secs(1), stuck: None };

        assert_eq!(smi.query(&["1000"]).await, Err("it gave no answer in 1s".into()));
        assert!(smi.has_hung());
    }
}
