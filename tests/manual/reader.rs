//! Someone who follows a page, on a lab of their own.

use std::{fs, os::unix::fs::PermissionsExt, time::Instant};

use tokio::process::Command;

use super::page::{Block, Page};
use crate::lab::{ACCELBUS, DEADLINE, Lab, Process, Ran, in_repository, until};

/// As in "Getting started".
const USUAL_UP: &str = "accelbus up --name gpu-1 --simulate-gpus H100:4";
/// A person is slower than the broker. So these, which change nothing, are asked until it has caught up.
const LOOKS: [&str; 2] = ["accelbus gpus", "accelbus why"];

pub struct Reader {
    lab: Lab,
    up: Option<Process>,
}

impl Reader {
    pub async fn follows(page: &Page) {
        let is_typed = |block: &Block| block.mark != "skip" && block.language != "text";
        let blocks: Vec<_> = page.blocks().filter(is_typed).collect();
        let Some(first) = blocks.first() else { return };
        blocks.iter().for_each(stays_on_this_machine);

        let mut reader = Self::in_examples().await;
        if first.mark != "background" {
            reader.start(USUAL_UP).await;
        }
        for block in &blocks {
            reader.take(block).await;
        }

        let lab = &reader.lab;
        until("its jobs are complete", async || lab.ok("jobs --json").await == "[]\n").await;
        for job in lab.json("jobs --all").await.as_array().unwrap() {
            let cause = job["diagnosis"]["message"].as_str();
            let mut transcripts = blocks.iter().filter(|block| block.language == "console");
            let is_shown = cause.is_some_and(|cause| transcripts.any(|it| it.text.contains(cause)));
            assert!(
                job["outcome"] == "succeeded" || job["outcome"] == "cancelled" || is_shown,
                "{job:#}"
            );
        }
    }

    async fn in_examples() -> Self {
        let lab = Lab::new();
        let mut copy = lab.program("cp");
        copy.arg("-r").arg(in_repository("examples")).arg(".");
        Ran::of(copy).await.succeeded();
        let python = in_repository(".dev/venv/bin/python");
        let python = lab.write("bin/python3", format!("#!/bin/sh\nexec {python:?} \"$@\"\n"));
        fs::set_permissions(python, fs::Permissions::from_mode(0o755)).unwrap();
        std::os::unix::fs::symlink(ACCELBUS, lab.path("bin/accelbus")).unwrap();
        Self { lab, up: None }
    }

    async fn take(&mut self, &Block { language, mark, text }: &Block<'_>) {
        if let Some(name) = mark.strip_prefix("file=") {
            self.lab.write(&format!("examples/{name}"), text);
            return;
        }
        match (language, mark) {
            ("sh", "background") => self.start(text).await,
            ("sh", "stopped") => {
                self.up.take().unwrap().ctrl_c().await.succeeded();
                self.types(text).await;
            }
            ("sh", "") => _ = self.types(text).await,
            ("console", "") => self.converse(text).await,
            _ => panic!("mark this block as docs/contributing.md says: {language} {mark}\n{text}"),
        }
    }

    async fn start(&mut self, line: &str) {
        let mut up = Process::spawn(self.shell(&format!("exec {line}")), &self.lab.path(""));
        up.says("ready").await;
        self.up = Some(up);
    }

    /// Each `$ ` line must print the lines under it.
    async fn converse(&self, text: &str) {
        for step in format!("\n{text}").split("\n$ ").skip(1) {
            let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
            let (is_a_look, began) = (LOOKS.iter().any(|it| line.starts_with(it)), Instant::now());
            loop {
                let printed = self.types(line).await;
                if is_like(&words(shown), &words(&printed)) {
                    break;
                }
                let may_change = is_a_look && began.elapsed() < DEADLINE;
                assert!(may_change, "$ {line}\nshows:\n{shown}\nbut printed:\n{printed}");
            }
        }
    }

    /// Gives what a terminal would show.
    async fn types(&self, script: &str) -> String {
        let ran = Ran::of(self.shell(&format!("exec 2>&1\n{script}"))).await;
        assert_eq!(ran.status, 0, "{script}\nprinted:\n{}", ran.stdout);
        ran.stdout
    }

    fn shell(&self, script: &str) -> Command {
        let mut bash = self.lab.program("bash");
        bash.args(["-euo", "pipefail", "-c", script]).current_dir(self.lab.path("examples"));
        bash.env("ACCELBUS_WEB_PORT", "0").env("PYTHONPATH", in_repository("python/src"));
        bash
    }
}

/// The lab already points catalogs at a dead port.
fn stays_on_this_machine(block: &Block) {
    let text = block.text.replace("nats://127.0.0.1:${ACCELBUS_PORT:-4222}", "");
    let rents = text.lines().any(|it| it.contains("provider add") && !it.contains("--command"));
    let reaches_out = ["://", "--listen", "--server", "pip install", "cargo ", "scripts/dev"];
    assert!(!rents && !reaches_out.iter().any(|it| text.contains(it)), "mark it `skip`:\n{text}");
}

/// With all durations alike.
fn words(text: &str) -> Vec<&str> {
    let is_duration = |word: &str| {
        let word = word.trim_end_matches(['.', ',']);
        word.starts_with(|c: char| c.is_ascii_digit())
            && word.ends_with(['h', 'm', 's'])
            && word.chars().all(|c| c.is_ascii_digit() || "hms".contains(c))
    };
    text.split_whitespace().map(|word| if is_duration(word) { "1s" } else { word }).collect()
}

/// `...` stands for any words.
fn is_like(shown: &[&str], printed: &[&str]) -> bool {
    match shown {
        [] => printed.is_empty(),
        ["...", rest @ ..] => (0..=printed.len()).any(|skip| is_like(rest, &printed[skip..])),
        [word, rest @ ..] => printed.first() == Some(word) && is_like(rest, &printed[1..]),
    }
}

#[test]
fn only_durations_and_dots_may_differ_from_what_is_shown() {
    let shows = |printed| is_like(&words("job 3\n...\nin 4m59s."), &words(printed));
    assert!(shows("job  3 waits in 12ms.") && shows("job 3 in 5m"));
    assert!(!shows("job 4 in 5m") && !shows("job 3 in 5m more") && !shows("job 3 in jobs"));
}
