//! A command on a real terminal, at which the test types.

use std::sync::{Arc, Mutex};

use accelbus_protocol::job::TerminalSize;
use accelbus_session::terminal::{self, Terminal};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};

use super::DEADLINE;

pub struct Screen {
    terminal: Terminal,
    child: Child,
    /// What the command has printed since the last text that was waited for.
    unread: Arc<Mutex<Vec<u8>>>,
}

impl Screen {
    /// It has 30 rows of 100 columns.
    pub fn run(mut command: Command) -> Self {
        let (terminal, commands_side) =
            Terminal::open(TerminalSize { rows: 30, columns: 100 }).unwrap();
        terminal::run_on(command.env("TERM", "xterm-256color").as_std_mut(), commands_side)
            .unwrap();
        let (mut output, unread) = (terminal.output().unwrap(), Arc::<Mutex<Vec<u8>>>::default());
        let printed = unread.clone();
        tokio::spawn(async move {
            let mut data = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut data).await {
                printed.lock().unwrap().extend(&data[..count]);
            }
        });
        Self { terminal, child: command.spawn().unwrap(), unread }
    }

    pub async fn types(&self, keys: &str) {
        self.terminal.input().unwrap().write_all(keys.as_bytes()).await.unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.terminal.resize(TerminalSize { rows, columns });
    }

    /// Waits for `text`, and passes over all up to its end.
    pub async fn shows(&self, text: &str) {
        let deadline = Instant::now() + DEADLINE;
        while !self.has_shown(text) {
            assert!(
                Instant::now() < deadline,
                "no {text:?} in {:?}",
                String::from_utf8_lossy(&self.unread.lock().unwrap())
            );
            sleep(std::time::Duration::from_millis(10)).await;
        }
    }

    fn has_shown(&self, text: &str) -> bool {
        let mut unread = self.unread.lock().unwrap();
        let found = unread.windows(text.len()).position(|window| window == text.as_bytes());
        found.map(|at| drop(unread.drain(..at + text.len()))).is_some()
    }

    pub async fn status(&mut self) -> i32 {
        timeout(DEADLINE, self.child.wait())
            .await
            .expect("it does not end")
            .unwrap()
            .code()
            .unwrap()
    }
}
