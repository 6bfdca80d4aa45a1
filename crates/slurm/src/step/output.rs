//! Writes what a step's tasks print, to the streams of `srun` or to the files of `--output` and `--error`.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use accelbus_input::job::slurm::Step;
use accelbus_protocol::{
    Error,
    job::{Stream, file_pattern::PatternValues},
    slurm::Allocation,
};
use bytes::Bytes;
use tokio::sync::mpsc;

use super::plan::Plan;

/// A line that grows longer than this is written without its end.
const LONGEST_LINE: usize = 64 << 10;

/// Some of what one task has printed.
pub struct Chunk {
    pub task: u32,
    pub stream: Stream,
    pub data: Bytes,
}

/// Where the tasks' output goes.
pub struct Writer {
    /// The streams of `srun` come first.
    files: Vec<File>,
    /// For each task, its standard output and then its standard error.
    lines: Vec<[Line; 2]>,
    /// Lines are written whole, so that those of several tasks do not mix.
    keeps_lines_whole: bool,
}

struct Line {
    file: usize,
    label: String,
    unwritten: Vec<u8>,
    is_begun: bool,
}

impl Writer {
    pub fn open(step: &Step, plans: &[Plan], number: u32, job: &Allocation) -> Result<Self, Error> {
        let own = [io::stdout().as_fd(), io::stderr().as_fd()]
            .map(|end| end.try_clone_to_owned().map(File::from));
        let mut files = own.into_iter().collect::<io::Result<Vec<_>>>().map_err(Error::internal)?;
        let appends = step
            .appends
            .unwrap_or_else(|| std::env::var("SLURM_OPEN_MODE").is_ok_and(|mode| mode == "a"));
        let (mut opened, mut lines) = (BTreeMap::new(), Vec::new());
        for plan in plans {
            let values = PatternValues {
                id: job.job,
                array: job.array,
                name: &job.name,
                user: &job.user,
                host: job.nodes[plan.rank as usize].host.as_str(),
                rank: plan.rank,
                task: Some((number, plan.task)),
            };
            let mut line = |pattern: Option<&String>, own_stream| {
                // A task's number in place of a file lets only that task's output through.
                let pattern =
                    match pattern.map(String::as_str).map(|text| (text, text.parse::<u32>())) {
                        None | Some(("all", _)) => None,
                        Some((_, Ok(task))) if (task as usize) < plans.len() => {
                            (task != plan.task).then_some("/dev/null")
                        }
                        Some((text, _)) => Some(text),
                    };
                let path = pattern
                    .map(|pattern| values.fill_in(pattern))
                    .transpose()
                    .map_err(Error::invalid)?;
                let path = path
                    .map(|path| Path::new(step.chdir.as_deref().unwrap_or_default()).join(path));
                let file = match path.map(|path| opened.entry(path)) {
                    None => own_stream,
                    Some(Entry::Occupied(known)) => *known.get(),
                    Some(Entry::Vacant(new)) => {
                        files.push(open(new.key(), appends)?);
                        *new.insert(files.len() - 1)
                    }
                };
                let width = (plans.len() - 1).to_string().len();
                let label = if step.is_labelled {
                    format!("{:width$}: ", plan.task)
                } else {
                    String::new()
                };
                Ok::<_, Error>(Line { file, label, unwritten: Vec::new(), is_begun: false })
            };
            lines.push([
                line(step.output.as_ref(), 0)?,
                line(step.error.as_ref().or(step.output.as_ref()), 1)?,
            ]);
        }
        Ok(Self { files, lines, keeps_lines_whole: plans.len() > 1 && !step.is_unbuffered })
    }

    /// Writes until all senders have gone. It blocks.
    pub fn write_all(mut self, mut chunks: mpsc::Receiver<Chunk>) -> io::Result<()> {
        while let Some(Chunk { task, stream, data }) = chunks.blocking_recv() {
            let line = &mut self.lines[task as usize][usize::from(stream == Stream::Stderr)];
            line.unwritten.extend_from_slice(&data);
            // A progress bar ends its lines with a carriage return.
            let whole = line
                .unwritten
                .iter()
                .rposition(|byte| b"\n\r".contains(byte))
                .map_or(0, |at| at + 1);
            let can_wait = self.keeps_lines_whole && line.unwritten.len() - whole < LONGEST_LINE;
            line.write(if can_wait { whole } else { line.unwritten.len() }, &mut self.files)?;
        }
        self.lines
            .iter_mut()
            .flatten()
            .try_for_each(|line| line.write(line.unwritten.len(), &mut self.files))
    }
}

impl Line {
    fn write(&mut self, length: usize, files: &mut [File]) -> io::Result<()> {
        let mut text = Vec::with_capacity(length);
        for part in self.unwritten[..length].split_inclusive(|&byte| byte == b'\n') {
            if !self.is_begun {
                text.extend_from_slice(self.label.as_bytes());
            }
            text.extend_from_slice(part);
            self.is_begun = !part.ends_with(b"\n");
        }
        self.unwritten.drain(..length);
        files[self.file].write_all(&text)
    }
}

/// The job's script may be writing to the same file, so every write goes to the end.
fn open(path: &PathBuf, appends: bool) -> Result<File, Error> {
    let open = || {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::options().append(true).create(true).open(path)?;
        if !appends && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        io::Result::Ok(file)
    };
    open().map_err(|error| Error::invalid(format!("cannot write {}: {error}", path.display())))
}
