//! A deployment's files as text that holds nothing of the machine that made them, and back.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;

use super::likeness::samples;
use crate::lab::{Lab, Ran};

/// Stands for the lab's folder.
pub const LAB: &str = "@LAB@/";
const OTHER_BOOT: &str = "00000000-0000-4000-8000-000000000000";

/// Relative to it.
pub fn files_in(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().flatten();
    let within = entries.flat_map(|entry| {
        let name = PathBuf::from(entry.file_name());
        match entry.file_type().unwrap() {
            kind if kind.is_dir() => {
                files_in(&entry.path()).iter().map(|it| name.join(it)).collect()
            }
            kind => Vec::from_iter(kind.is_file().then_some(name)),
        }
    });
    within.collect()
}

fn with_sqlite(database: &Path, python: &str, input: &str) -> String {
    let program =
        format!("import sqlite3, sys\ndb = sqlite3.connect(sys.argv[1])\n{python}\ndb.close()");
    let mut command = Command::new("python3");
    command.args(["-SXutf8", "-c", &program]).arg(database);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let ran = child.wait_with_output().unwrap();
    assert!(ran.status.success(), "SQLite failed on {}", database.display());
    String::from_utf8(ran.stdout).unwrap()
}

/// Makes the database if need be, with a write-ahead log as a service does.
pub fn run_sql(database: &Path, sql: &str) {
    fs::create_dir_all(database.parent().unwrap()).unwrap();
    let script = format!("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; {sql}");
    with_sqlite(database, "db.executescript(sys.stdin.read())", &script);
}

pub fn without_this_machine(lab: &Lab, text: &str) -> String {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let label = machine.split('.').next().unwrap().to_lowercase();
    text.replace(lab.path("").to_str().unwrap(), LAB)
        .replace(&lab.url(), "nats://127.0.0.1:0")
        .replace(&procfs::sys::kernel::random::boot_id().unwrap(), OTHER_BOOT)
        .replace(&format!(" on {machine}\""), " on sample\"")
        .replace(&format!("\"{label}\""), "\"sample\"")
}

pub fn for_lab(lab: &Lab, text: &str) -> String {
    text.replace(LAB, lab.path("").to_str().unwrap())
}

pub async fn tar(lab: &Lab, arguments: &str) {
    let mut tar = lab.program("tar");
    tar.args(arguments.split(' '));
    Ran::of(tar).await.succeeded();
}

/// What one release left: `state`, the same as an unpacked `backup`, and what its `user` had and saw.
pub struct Sample(pub PathBuf);

impl Sample {
    pub fn all() -> Vec<Self> {
        let folders = fs::read_dir(samples("deployments")).unwrap().flatten();
        let all: Vec<_> = folders.map(|folder| Self(folder.path())).collect();
        assert!(!all.is_empty(), "there is no sample");
        all
    }

    /// Takes in the lab's folder of this name, but for the files that `is_kept` refuses.
    pub fn take(&self, lab: &Lab, part: &str, is_kept: impl Fn(&str) -> bool) {
        for file in files_in(&lab.path(part)).iter().filter(|it| is_kept(it.to_str().unwrap())) {
            let (from, mut to) = (lab.path(part).join(file), self.0.join(part).join(file));
            let text = if from.extension().is_some_and(|it| it == "db") {
                to.add_extension("sql");
                with_sqlite(&from, "print(*db.iterdump(), sep='\\n')", "")
            } else {
                fs::read_to_string(&from).unwrap_or_else(|error| panic!("{file:?}: {error}"))
            };
            fs::create_dir_all(to.parent().unwrap()).unwrap();
            fs::write(to, without_this_machine(lab, &text)).unwrap();
        }
    }

    pub fn lay_out(&self, lab: &Lab, part: &str) {
        for file in files_in(&self.0.join(part)) {
            let text = for_lab(lab, &fs::read_to_string(self.0.join(part).join(&file)).unwrap());
            let name = format!("{part}/{}", file.display());
            match name.strip_suffix(".sql") {
                Some(database) => run_sql(&lab.path(database), &text),
                None => drop(lab.write(&name, text)),
            }
        }
    }

    /// Each with an `operation`, a `request` and a `reply`.
    pub fn answers(&self, lab: &Lab) -> Vec<Value> {
        let text = for_lab(lab, &fs::read_to_string(self.0.join("user/answers.jsonl")).unwrap());
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
