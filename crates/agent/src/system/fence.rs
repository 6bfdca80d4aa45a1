//! The fence: a rule of a cgroup that keeps its processes, root's too, from opening other jobs' cards.
//!
//! It allows every device but those that it names, so InfiniBand, FUSE and the drivers' control devices need no
//! listing. The kernel enforces it, so it holds while the agent is away.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    path::Path,
    rc::Rc,
};

use serde::{Deserialize, Serialize};

/// How many programs a keeper keeps loaded. Loading one takes milliseconds, and attaching it far less.
const MOST_PROGRAMS: usize = 64;

/// A character device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

/// The devices that a job may not open.
pub type Denied = BTreeSet<DeviceNumber>;

/// Whether rules can be added to this cgroup of version 1. In one that lists what it allows, as in a
/// container, a rule would be accepted and might have no effect.
pub fn allows_all(cgroup: &Path) -> bool {
    fs::read_to_string(cgroup.join("devices.list")).is_ok_and(|list| list.trim() == "a *:* rwm")
}

/// Changes what a cgroup of version 1 denies.
pub fn change_rules(cgroup: &Path, before: &Denied, after: &Denied) -> io::Result<()> {
    let changes =
        [("devices.deny", after.difference(before)), ("devices.allow", before.difference(after))];
    for (name, devices) in changes {
        let mut file = File::options().write(true).open(cgroup.join(name))?;
        for DeviceNumber { major, minor } in devices {
            // The kernel takes one rule from each write.
            file.write_all(format!("c {major}:{minor} rwm").as_bytes())?;
        }
    }
    Ok(())
}

/// The BPF programs that have been loaded, by what they deny.
#[derive(Default)]
pub struct Programs(BTreeMap<Denied, Program>);

impl Programs {
    pub fn denying(&mut self, denied: &Denied) -> io::Result<Program> {
        if let Some(known) = self.0.get(denied) {
            return Ok(known.clone());
        }
        if self.0.len() >= MOST_PROGRAMS {
            self.0.clear();
        }
        let program = Program::load(denied)?;
        self.0.insert(denied.clone(), program.clone());
        Ok(program)
    }
}

/// What a cgroup of version 2 has instead of rules. Once attached, it stays for as long as the cgroup does.
#[derive(Clone)]
pub struct Program(Rc<OwnedFd>);

/// These and the structures below are from the kernel's `linux/bpf.h`.
const BPF_PROG_LOAD: i32 = 5;
const BPF_PROG_ATTACH: i32 = 8;
const BPF_PROG_DETACH: i32 = 9;
const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const BPF_CGROUP_DEVICE: u32 = 6;
/// The programs of the cgroup's ancestors, such as systemd's, apply too.
const BPF_F_ALLOW_MULTI: u32 = 2;
const BPF_DEVCG_DEV_CHAR: i32 = 2;

#[repr(C)]
struct LoadRequest {
    program_type: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
}

#[repr(C)]
struct AttachRequest {
    cgroup: u32,
    program: u32,
    attach_type: u32,
    flags: u32,
}

#[repr(C)]
struct Instruction {
    code: u8,
    /// The source register in the high four bits, and the destination in the low four.
    registers: u8,
    offset: i16,
    value: i32,
}

/// The program is called for each opening with register 1 pointing to three words: the access and the
/// device's type, the major number, and the minor number. It returns 1 in register 0 to allow it.
fn instructions(denied: &Denied) -> Vec<Instruction> {
    const LOAD_WORD: u8 = 0x61;
    const AND: u8 = 0x57;
    const SHIFT_LEFT: u8 = 0x67;
    const OR_REGISTER: u8 = 0x4f;
    const SET: u8 = 0xb7;
    const JUMP_IF_EQUAL: u8 = 0x15;
    const JUMP_UNLESS_EQUAL: u8 = 0x55;
    const EXIT: u8 = 0x95;
    const MINOR_BITS: i32 = 20;
    let instruction = |code, to: u8, from: u8, offset: usize, value| Instruction {
        code,
        registers: from << 4 | to,
        offset: offset as i16,
        value,
    };
    let mut program = vec![
        // Register 2 gets the type, and register 3 both numbers.
        instruction(LOAD_WORD, 2, 1, 0, 0),
        instruction(AND, 2, 0, 0, 0xffff),
        instruction(LOAD_WORD, 3, 1, 4, 0),
        instruction(SHIFT_LEFT, 3, 0, 0, MINOR_BITS),
        instruction(LOAD_WORD, 4, 1, 8, 0),
        instruction(OR_REGISTER, 3, 4, 0, 0),
        instruction(SET, 0, 0, 0, 0),
        instruction(JUMP_UNLESS_EQUAL, 2, 0, denied.len(), BPF_DEVCG_DEV_CHAR),
    ];
    for (place, DeviceNumber { major, minor }) in denied.iter().enumerate() {
        // A match jumps to the exit, past the instruction that allows.
        let numbers = (major << MINOR_BITS | minor) as i32;
        program.push(instruction(JUMP_IF_EQUAL, 3, 0, denied.len() - place, numbers));
    }
    program.extend([instruction(SET, 0, 0, 0, 1), instruction(EXIT, 0, 0, 0, 0)]);
    program
}

#[allow(unsafe_code, reason = "the system call has no safe wrapper among the libraries in use")]
fn bpf<R>(command: i32, request: &R) -> io::Result<i32> {
    // SAFETY: for these commands the kernel only reads `request`, and what it points to outlives the call.
    match unsafe { libc::syscall(libc::SYS_bpf, command, request, size_of::<R>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

impl Program {
    #[allow(unsafe_code, reason = "the kernel gives a raw descriptor")]
    fn load(denied: &Denied) -> io::Result<Self> {
        let instructions = instructions(denied);
        let request = LoadRequest {
            program_type: BPF_PROG_TYPE_CGROUP_DEVICE,
            instruction_count: instructions.len() as u32,
            instructions: instructions.as_ptr() as u64,
            license: c"Apache-2.0".as_ptr() as u64,
        };
        let descriptor = bpf(BPF_PROG_LOAD, &request)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(Rc::new(unsafe { OwnedFd::from_raw_fd(descriptor) })))
    }

    pub fn attach(&self, cgroup: &Path) -> io::Result<()> {
        self.apply(BPF_PROG_ATTACH, BPF_F_ALLOW_MULTI, cgroup)
    }

    pub fn detach(&self, cgroup: &Path) -> io::Result<()> {
        self.apply(BPF_PROG_DETACH, 0, cgroup)
    }

    fn apply(&self, command: i32, flags: u32, cgroup: &Path) -> io::Result<()> {
        let folder = File::open(cgroup)?;
        let request = AttachRequest {
            cgroup: folder.as_raw_fd() as u32,
            program: self.0.as_raw_fd() as u32,
            attach_type: BPF_CGROUP_DEVICE,
            flags,
        };
        bpf(command, &request).map(drop)
    }
}
