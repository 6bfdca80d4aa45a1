//! Reads NVIDIA's driver's reports of errors, which it calls Xids, from the kernel's log.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt},
    path::PathBuf,
};

use rustix::{fs::OFlags, io::Errno};
use serde::{Deserialize, Serialize};

use super::pci;

/// The Xids after which a card needs a reset or a repair, with their meanings. Most others blame the program.
const FATAL: [(u32, &str); 8] = [
    (48, "an uncorrectable memory error"),
    (64, "a failure to remap bad memory"),
    (74, "an NVLink error"),
    (79, "it has fallen off the bus"),
    (95, "a memory error that was not contained"),
    (119, "its firmware does not answer"),
    (120, "an error in its firmware"),
    (140, "a memory error that could not be recovered"),
];
/// A memory error that has ended one program, and has left the card usable.
const CONTAINED: u32 = 94;
/// A read of `/dev/kmsg` fails unless a whole record fits.
const RECORD_BYTES: usize = 16 * 1024;

/// What one line of the log says. A slot is a PCI address without its function: `0000:05:00`.
#[derive(Debug, PartialEq)]
pub enum Message {
    Fatal {
        slot: String,
        reason: String,
    },
    Contained {
        slot: String,
        reason: String,
    },
    /// The driver has been loaded, which resets every card.
    DriverLoaded,
}

pub fn slot_of(pci_address: &str) -> &str {
    pci_address.split('.').next().unwrap_or_default()
}

/// Takes a line of `/dev/kmsg`, of `dmesg` or of a syslog file.
pub fn parse(line: &str) -> Option<Message> {
    // The driver's mark counts only at the start of the message, since programs choose some of the later text.
    let text = match line.split_once(';').filter(|(head, _)| sequence_of(head).is_some()) {
        Some((_, text)) => text,
        None => line.split_once("kernel: ").map_or(line, |(_, text)| text),
    };
    let text = text.strip_prefix('[').and_then(|it| it.split_once(']')).map_or(text, |it| it.1);
    let text = text.trim_start().strip_prefix("NVRM: ")?;
    if text.starts_with("loading NVIDIA") {
        return Some(Message::DriverLoaded);
    }
    let slot = |address: &str| {
        let address = format!("{}.0", slot_of(address.trim_start_matches("PCI:")));
        Some(slot_of(&pci::address(&address).ok()?).to_owned())
    };
    let Some(report) = text.strip_prefix("Xid (") else {
        let mut words = text.split([' ', '\\']).map(|word| word.trim_end_matches(':'));
        let slot = words.find_map(slot).filter(|_| text.contains("fallen off the bus"))?;
        return Some(Message::Fatal { slot, reason: "it has fallen off the bus".into() });
    };
    let (address, rest) = report.split_once("): ")?;
    let (slot, xid) = (slot(address)?, rest.split(',').next()?.trim().parse::<u32>().ok()?);
    if xid == CONTAINED {
        return Some(Message::Contained { slot, reason: format!("Xid {xid}, a memory error") });
    }
    let (_, meaning) = FATAL.iter().find(|(fatal, _)| *fatal == xid)?;
    Some(Message::Fatal { slot, reason: format!("Xid {xid}, {meaning}") })
}

/// The number of a record of `/dev/kmsg`, which begins as in `4,1207,98215,-`.
fn sequence_of(head: &str) -> Option<u64> {
    let mut numbers = head.split(',').map(str::parse::<u64>);
    numbers.next()?.ok().and(numbers.next()?.ok())
}

/// How far the log has been read, so that no agent acts on a line twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// For a file, its inode. It changes when the file is rotated.
    inode: u64,
    /// For a file, the offset of the next line. For the device, the number of the next record.
    next: u64,
}

/// `/dev/kmsg`, or a file to which the kernel's messages are added.
pub struct KernelLog {
    path: PathBuf,
    /// It stays open, since each opening begins at the oldest record.
    device: Option<BufReader<File>>,
}

impl KernelLog {
    pub fn new(path: PathBuf) -> Self {
        Self { path, device: None }
    }

    /// The messages from `position` on, which it moves past them.
    pub fn read(&mut self, position: &mut Position) -> io::Result<Vec<Message>> {
        if let Some(device) = &mut self.device {
            return read_records(device, position);
        }
        let mut options = File::options();
        options.read(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
        let mut file = BufReader::with_capacity(RECORD_BYTES, options.open(&self.path)?);
        let about = file.get_ref().metadata()?;
        if about.file_type().is_char_device() {
            return read_records(self.device.insert(file), position);
        }
        if about.ino() != position.inode || about.len() < position.next {
            *position = Position { inode: about.ino(), next: 0 };
        }
        file.seek(SeekFrom::Start(position.next))?;
        let (mut messages, mut line) = (Vec::new(), Vec::new());
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            position.next += line.len() as u64;
            messages.extend(parse(&String::from_utf8_lossy(&line)));
            line.clear();
        }
        Ok(messages)
    }
}

fn read_records(device: &mut BufReader<File>, position: &mut Position) -> io::Result<Vec<Message>> {
    let (mut messages, mut line) = (Vec::new(), Vec::new());
    loop {
        line.clear();
        match device.read_until(b'\n', &mut line) {
            Ok(0) => return Ok(messages),
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(messages),
            // The kernel has overwritten records that had not been read.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::PIPE) => continue,
            Err(error) => return Err(error),
        }
        let line = String::from_utf8_lossy(&line);
        if let Some(sequence) = sequence_of(&line).filter(|sequence| *sequence >= position.next) {
            position.next = sequence + 1;
            messages.extend(parse(&line));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn fatal(reason: &str) -> Message {
        Message::Fatal { slot: "0000:3b:00".into(), reason: reason.into() }
    }

    #[test]
    fn only_the_drivers_own_lines_about_its_own_faults_count() {
        let fallen = || Some(fatal("it has fallen off the bus"));
        for (line, meant) in [
            ("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", fallen()),
            (
                r"4,7,9,-;NVRM: The NVIDIA GPU 0000:3b:00.0\x0aNVRM: has fallen off the bus",
                fallen(),
            ),
            ("6,8,9,-;NVRM: loading NVIDIA UNIX x86_64 Kernel Module", Some(Message::DriverLoaded)),
            ("NVRM: Xid (PCI:0000:3b:00): 31, pid=7, name=python, MMU Fault", None),
            ("NVRM: Xid (PCI:0000:3b:00): 13, name=fallen off the bus", None),
            ("6,9,9,-;audit: exe=/tmp/NVRM: Xid (PCI:0000:3b:00): 79, made up", None),
            ("6,9,9,-;audit: exe=kernel: NVRM: Xid (PCI:0000:3b:00): 79, made up", None),
        ] {
            assert_eq!(parse(line), meant, "{line}");
        }
    }

    #[test]
    fn a_file_is_read_once_in_whole_lines_and_anew_after_it_is_emptied() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let (mut log, mut position) = (KernelLog::new(file.path().into()), Position::default());
        let expected = [fatal("Xid 74, an NVLink error")];

        write!(file, "other news\nNVRM: Xid (PCI:0000:3b:00): 7").unwrap();
        assert_eq!(log.read(&mut position).unwrap(), []);
        writeln!(file, "4, link 2").unwrap();
        assert_eq!(log.read(&mut position).unwrap(), expected);
        assert_eq!(log.read(&mut position).unwrap(), []);
        std::fs::write(file.path(), "NVRM: Xid (PCI:0000:3b:00): 74, again\n").unwrap();
        assert_eq!(log.read(&mut position).unwrap(), expected);
    }

    proptest! {
        #[test]
        fn every_way_of_logging_gives_the_same_fault(
            prefix in r"|4,[0-9]{1,9},[0-9]{1,9},-;|\[ {0,4}[0-9]{1,5}\.[0-9]{6}\] |Mar  1 09:00:00 gpu-1 kernel: (\[1\.5\] )?",
            address in "(PCI:)?0000:3[bB]:00",
            rest in "[ -:<-j]{0,60}",
        ) {
            let line = format!("{prefix}NVRM: Xid ({address}): 48, {rest}");
            prop_assert_eq!(parse(&line), Some(fatal("Xid 48, an uncorrectable memory error")));
        }
    }
}
