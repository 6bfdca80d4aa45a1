//! Chooses the processes of a job or of a task that get a warning, or a signal that a person sends.
//!
//! Most signals kill a process that does not handle them. Sent to the command alone, one would kill the shell or the
//! `torchrun` around the program that wants it. Sent to all, it would also reach a data loader's workers, which
//! have inherited the handler and would each write the checkpoint. So it goes to the outermost processes that handle it.

use std::{
    fs::{self, File, Metadata},
    io::Read,
    time::Duration,
};

use accelbus_protocol::{limits::SCRIPT_BYTES, signal::SignalName};
use procfs::process::{Process, Stat};
use rustix::process::{Pid, Signal};

/// The shells that are known by their names.
pub const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "fish", "ksh", "csh", "tcsh"];

/// These mean the same to every process, so one that handles them does not stand in for its children.
const FOR_ALL: [Signal; 9] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::KILL,
    Signal::TERM,
    Signal::CONT,
    Signal::STOP,
    Signal::TSTP,
    Signal::WINCH,
];

/// A job's command and the other processes of the job.
pub struct ProcessTree {
    pub command: i32,
    pub processes: Vec<Stat>,
    /// The command is a Slurm script, whose steps get a signal before it does.
    pub is_slurm_script: bool,
}

pub fn named(name: SignalName) -> Signal {
    Signal::from_named_raw(name.number()).expect("the protocol names only signals that Linux has")
}

/// How often a command that is to be warned is searched for a handler.
const HANDLER_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Signals the [recipients](ProcessTree::recipients) among `command` and its descendants.
pub fn signal_from(command: Pid, name: SignalName) {
    send(ProcessTree::read(command).recipients(name), name);
}

/// Signals the handlers among `command` and its descendants, as soon as there are any.
pub fn warn_from(command: Pid, name: SignalName) {
    // The start tells the command from a later process with its id.
    let start = move || Some(Process::new(command.as_raw_pid()).ok()?.stat().ok()?.starttime);
    let Some(started) = start() else { return };
    std::thread::spawn(move || {
        while start() == Some(started) {
            let handlers = ProcessTree::read(command).handlers(name);
            if !handlers.is_empty() {
                return send(handlers, name);
            }
            std::thread::sleep(HANDLER_POLL_INTERVAL);
        }
    });
}

fn send(pids: Vec<i32>, name: SignalName) {
    for pid in pids.into_iter().filter_map(Pid::from_raw) {
        // It may have just ended.
        let _ = rustix::process::kill_process(pid, named(name));
    }
}

fn is_srun(pid: i32) -> bool {
    let words = Process::new(pid).and_then(|it| it.cmdline()).unwrap_or_default();
    let names = Vec::from_iter(words.iter().filter_map(|word| word.rsplit('/').next()));
    // In a container, it runs as `accelbus slurm srun`.
    names.first() == Some(&"srun") || names.windows(3).any(|it| it == ["accelbus", "slurm", "srun"])
}

impl ProcessTree {
    fn read(command: Pid) -> Self {
        let all = procfs::process::all_processes().into_iter().flatten();
        let processes = all.filter_map(|process| process.ok()?.stat().ok()).collect();
        Self { command: command.as_raw_pid(), processes, is_slurm_script: false }
    }

    /// The outermost processes that handle the signal, from the command down.
    fn handlers(&self, name: SignalName) -> Vec<i32> {
        self.handlers_from(self.command, name)
    }

    /// The handlers that a warning would be of use to. An `srun` only passes it on, so one of its tasks must want it.
    pub fn ready_for_warning(&self, name: SignalName) -> Vec<i32> {
        let is_of_no_use = |pid: i32| {
            let mut tasks = self.children(pid).peekable();
            // One that has no task on this node has them on others, which cannot be seen from here.
            is_srun(pid)
                && tasks.peek().is_some()
                && tasks.all(|task| self.handlers_from(task, name).is_empty())
        };
        let (useless, mut ready): (Vec<_>, Vec<_>) =
            self.handlers(name).into_iter().partition(|pid| is_of_no_use(*pid));
        if !ready.is_empty() {
            ready.extend(useless);
        } else if !useless.is_empty() && handles(self.command, name) && !is_srun(self.command) {
            ready.push(self.command);
        }
        ready
    }

    /// Who gets a signal that a person sends. If no process handles it, it has its default effect on all, as with `kill`.
    pub fn recipients(&self, name: SignalName) -> Vec<i32> {
        let is_for_all = FOR_ALL.contains(&named(name)) && !self.is_slurm_script;
        let handlers = if is_for_all { Vec::new() } else { self.handlers(name) };
        if handlers.is_empty() { self.family(self.command) } else { handlers }
    }

    /// The handlers below a Slurm script, of which each `srun` is one. The script itself is never among them.
    pub fn steps(&self, name: SignalName) -> Vec<i32> {
        if !self.is_script_above_steps() {
            return self.recipients(name);
        }
        // No process can pass these on.
        let is_job_control = [Signal::STOP, Signal::TSTP, Signal::CONT].contains(&named(name));
        let below = |child| {
            if is_job_control { self.family(child) } else { self.handlers_from(child, name) }
        };
        self.children(self.command).flat_map(below).collect()
    }

    /// Whether the command is a Slurm script that has not replaced itself with `srun`. One that has is a step itself.
    fn is_script_above_steps(&self) -> bool {
        self.is_slurm_script && !is_srun(self.command)
    }

    fn handlers_from(&self, pid: i32, name: SignalName) -> Vec<i32> {
        let is_handler = handles(pid, name);
        if is_handler && !(pid == self.command && self.is_script_above_steps()) {
            return vec![pid];
        }
        let below: Vec<_> =
            self.children(pid).flat_map(|child| self.handlers_from(child, name)).collect();
        if below.is_empty() && is_handler { vec![pid] } else { below }
    }

    fn family(&self, pid: i32) -> Vec<i32> {
        std::iter::once(pid)
            .chain(self.children(pid).flat_map(|child| self.family(child)))
            .collect()
    }

    fn children(&self, pid: i32) -> impl Iterator<Item = i32> {
        self.processes.iter().filter(move |stat| stat.ppid == pid).map(|stat| stat.pid)
    }
}

fn handles(pid: i32, name: SignalName) -> bool {
    let Ok(status) = Process::new(pid).and_then(|process| process.status()) else { return false };
    let catches = |signal: Signal| status.sigcgt >> (signal.as_raw() - 1) & 1 == 1;
    // A shell catches INT without being asked to. With a trap on EXIT, bash catches all deadly signals, even one
    // that no script names, and still dies of them. Only its script then tells whether it wants this one.
    let is_in_doubt = SHELLS.contains(&status.name.as_str())
        && (named(name) == Signal::INT || catches(Signal::VTALARM));
    catches(named(name)) && (!is_in_doubt || sets_a_trap(pid, name))
}

/// Whether a shell's command line or script has a line that sets a trap for this signal.
fn sets_a_trap(pid: i32, name: SignalName) -> bool {
    let read = |file: &str| {
        let (path, mut text) = (format!("/proc/{pid}/{file}"), Vec::new());
        // Anything but a plain file could hang the keeper.
        fs::metadata(&path).ok().filter(Metadata::is_file)?;
        File::open(path).ok()?.take(SCRIPT_BYTES as u64).read_to_end(&mut text).ok()?;
        Some(String::from_utf8_lossy(&text).into_owned())
    };
    let is_the_trap = |line: &str| {
        let mut words =
            line.split(|c: char| !c.is_ascii_alphanumeric()).skip_while(|word| *word != "trap");
        words.any(|word| word.parse() == Ok(name))
    };
    // Bash keeps its script open under the first of these numbers, and dash under the second.
    ["cmdline", "fd/255", "fd/10"]
        .into_iter()
        .filter_map(read)
        .any(|text| text.lines().any(is_the_trap))
}
