//! The table of messages that have a code. The first rule that fits a line wins, so special rules precede general ones.

use accelbus_protocol::diagnosis::DiagnosisCode::{self, *};

use crate::phrases::contains_any;
use Subject::*;

struct Rule {
    code: DiagnosisCode,
    /// The line holds one of these.
    phrases: &'static [&'static str],
    /// If there are any, the line or the innermost frames of its traceback also hold one of these.
    with: &'static [&'static str],
    /// The line holds none of these.
    unless: &'static [&'static str],
    subject: Subject,
}

/// Where the line names the thing that is missing. A rule that does not find the name does not fit.
#[derive(Clone, Copy)]
enum Subject {
    Nothing,
    /// The word or the quotation right after the phrase.
    After,
    /// The field right before the phrase, as in `cat: NAME: No such file` or `cp: cannot stat 'NAME': No such file`.
    Before,
}

const fn rule(code: DiagnosisCode, phrases: &'static [&'static str]) -> Rule {
    Rule { code, phrases, with: &[], unless: &[], subject: Nothing }
}

impl Rule {
    const fn with(self, with: &'static [&'static str]) -> Self {
        Self { with, ..self }
    }

    const fn unless(self, unless: &'static [&'static str]) -> Self {
        Self { unless, ..self }
    }

    const fn naming(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }
}

#[rustfmt::skip]
const RULES: &[Rule] = &[
    // An illegal memory access or a device-side assert is a bug of the program, so neither is listed.
    rule(CardFault, &[
        "uncorrectable ECC error encountered",
        "uncorrectable NVLink error",
        "CUDA_ERROR_ECC_UNCORRECTABLE",
        "cudaErrorECCUncorrectable",
        "hipErrorECCNotCorrectable",
        "has fallen off the bus",
        "GPU is lost",
    ]),

    rule(SharedMemory, &["No space left on device"])
        .with(&["/dev/shm", "</torch_", "shared memory", "SemLock", "shared_memory.py"]),
    rule(SharedMemory, &["out of shared memory", "insufficient shared memory (shm)"]).with(&["worker"]),
    rule(SharedMemory, &["Error while creating shared memory segment"]).unless(&["error: "]),
    // The kernel gives the same error number when it has no inotify watches left.
    rule(DiskFull, &["No space left on device", "no space left on device", "Disk quota exceeded"])
        .unless(&["inotify"]),
    rule(DiskFull, &["Not enough disk space", "database or disk is full"]),

    // TensorFlow and JAX use nearly the same words for RAM as for GPU memory.
    rule(OutOfMemory, &["OOM when allocating"]).with(&["device:CPU", "allocator cpu", "allocator mklcpu"]),
    rule(OutOfMemory, &["Out of memory allocating"]).unless(&["cupy"]),
    rule(GpuOutOfMemory, &["OOM when allocating"]).with(&["GPU"]),
    rule(GpuOutOfMemory, &[
        // PyTorch
        "CUDA out of memory",
        "HIP out of memory",
        "CUDA error: out of memory",
        "HIP error: out of memory",
        "torch.OutOfMemoryError",
        "torch.cuda.OutOfMemoryError",
        // JAX and TensorFlow
        "Out of memory while trying to allocate",
        "RESOURCE_EXHAUSTED: Failed to allocate request for",
        "Dst tensor is not initialized",
        // vLLM
        "No available memory for the cache blocks",
        "is less than desired GPU memory utilization",
        "larger than the available KV cache memory",
        "that can be stored in KV cache",
        // The vendors' libraries, and Julia's
        "CUDA_ERROR_OUT_OF_MEMORY",
        "cudaErrorMemoryAllocation",
        "hipErrorOutOfMemory",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "cudaMalloc failed: out of memory",
        "Cuda failure 2 'out of memory'",
        "Cuda failure 'out of memory'",
        "Out of GPU memory",
    ]),
    rule(GpuOutOfMemory, &["cupy.cuda.memory.OutOfMemoryError"]),
    rule(GpuOutOfMemory, &["out of memory"]).with(&["CUDA error", "CUDA Error", "[CUDA]", "GPUassert"]),
    rule(OutOfMemory, &[
        "DefaultCPUAllocator: can't allocate memory",
        "DefaultCPUAllocator: not enough memory",
        "Cannot allocate memory",
        "std::bad_alloc",
        "_ArrayMemoryError",
        "ArrowMemoryError",
        "Java heap space",
        "GC overhead limit exceeded",
        "JavaScript heap out of memory",
        "runtime: out of memory",
        "cannot allocate vector of size",
        "the node running low on memory",
    ]),
    rule(OutOfMemory, &["MemoryError"]).unless(&["OutOfMemoryError", "CUDA", "GPU"]),
    rule(OutOfMemory, &["memory allocation of "]).with(&[" bytes failed"]),

    rule(DriverTooOld, &[
        "The NVIDIA driver on your system is too old",
        "CUDA driver version is insufficient",
        "cudaErrorInsufficientDriver",
        "the provided PTX was compiled with an unsupported toolchain",
        "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
        "API call is not supported in the installed CUDA driver",
    ]),
    rule(UnsupportedCard, &[
        "no kernel image is available",
        "CUDA_ERROR_NO_BINARY_FOR_GPU",
        "hipErrorNoBinaryForGpu",
        "HIP error: invalid device function",
        "Torch not compiled with CUDA enabled",
    ]),
    rule(NoGpu, &[
        "No CUDA GPUs are available",
        "No HIP GPUs are available",
        "Found no NVIDIA driver",
        "no CUDA-capable device is detected",
        "no ROCm-capable device is detected",
        "CUDA_ERROR_NO_DEVICE",
        "No visible GPU devices",
        "No supported gpu backend found",
        "no GPUs found",
    ]),

    rule(CollectiveTimeout, &["Watchdog caught collective operation timeout", "failed to pass monitoredBarrier in"]),
    rule(CollectiveTimeout, &["Timed out waiting"]).with(&["recv operation", "send operation"]),
    rule(CollectiveTimeout, &["Timed out after"]).with(&["waiting for clients"]),
    rule(CollectiveTimeout, &["Barrier timed out", "Timed out initializing process group"]),

    rule(MissingLibrary, &[": cannot open shared object file: No such file"]).naming(Before),
    // "'a' is not a package" means that a module is there, and hides the package.
    rule(MissingModule, &["No module named "]).unless(&["is not a package"]).naming(After),
    rule(MissingModule, &["Cannot find module ", "Cannot find package ", "there is no package called "]).naming(After),
    rule(MissingModule, &["Can't locate "]).with(&[" in @INC"]).naming(After),
    rule(MissingModule, &["ArgumentError: Package "]).with(&[" not found in"]).naming(After),

    rule(MissingProgram, &[": command not found", ": Command not found"]).naming(Before),
    rule(MissingProgram, &[": not found"]).with(&["sh: "]).naming(Before),
    rule(MissingProgram, &[": bad interpreter: No such file", ": executable file not found"]).naming(Before),
    rule(MissingProgram, &[": No such file or directory"]).with(&["env: ‘", "env: '", "/bin/env: ", "make: ", "execve()", "failed to run command"]).naming(Before),
    // `subprocess` gives the same error for a missing working directory, which is why paths count as files.
    rule(MissingProgram, &["No such file or directory: "]).with(&["_execute_child"]).unless(&["/"]).naming(After),

    rule(MissingFile, &["can't open file "]).with(&["No such file"]).naming(After),
    rule(MissingFile, &["No such file or directory: ", "no such file or directory, open "]).naming(After),
    rule(MissingFile, &[
        ": Cannot open: No such file or directory",
        ": No such file or directory",
        ": no such file or directory",
        "; No such file or directory",
        " (No such file or directory)",
    ]).naming(Before),
];

/// The system's words for an error number. A tool that ends a line with one of them is reporting an error.
const SYSTEM_ERRORS: &[&str] = &[
    "No such file or directory",
    "No space left on device",
    "Disk quota exceeded",
    "Cannot allocate memory",
    "not found",
];

/// A message with one of these before a phrase only guesses at its cause.
const HEDGES: &[&str] = &["perhaps", "maybe", "possibly", "probably", "likely"];

const OPENING_QUOTES: [char; 4] = ['\'', '"', '‘', '`'];
const CLOSING_QUOTES: [char; 4] = ['\'', '"', '’', '`'];

/// What a rule found in a line.
#[derive(Clone)]
pub struct Match<'a> {
    pub code: DiagnosisCode,
    pub line: &'a str,
    pub subject: Option<&'a str>,
    /// The part of the line before the rule's phrase.
    before: &'a str,
}

impl Match<'_> {
    /// Whether a line outside any exception reports an error, rather than mentioning one as a setting or in advice.
    pub fn is_complaint(&self) -> bool {
        let mut words = self.line.split(|char: char| !char.is_alphanumeric() && char != '_');
        let says_error = words.any(|word| {
            ["error", "fatal", "failed", "failure", "unable", "gpuassert"]
                .iter()
                .any(|error| word.eq_ignore_ascii_case(error))
        });
        says_error
            || self.before.is_empty()
            || self.before.ends_with("] ")
            || (self.subject.is_some() && self.line.contains(": "))
            || SYSTEM_ERRORS.iter().any(|error| self.line.ends_with(error))
    }
}

/// Finds the first rule that fits `line`. `frames` are the innermost lines of its traceback, if it has one.
pub fn find<'a>(line: &'a str, frames: &[&str]) -> Option<Match<'a>> {
    RULES.iter().find_map(|rule| {
        let phrase = rule.phrases.iter().find(|phrase| line.contains(**phrase))?;
        let (before, after) = line.split_once(phrase)?;
        let has_context = rule.with.is_empty()
            || frames.iter().chain([&line]).any(|text| contains_any(text, rule.with));
        if !has_context || contains_any(line, rule.unless) || contains_any(before, HEDGES) {
            return None;
        }
        let subject = match rule.subject {
            Nothing if is_quoted(before) => return None,
            Nothing => None,
            After if is_quoted(before) => return None,
            After => Some(first_name(after)?),
            Before => Some(last_name(before)?),
        };
        Some(Match { code: rule.code, line, subject, before })
    })
}

/// Whether the phrase after `before` is within a quotation, as in `KeyError: 'CUDA out of memory'`.
fn is_quoted(before: &str) -> bool {
    // Rust and some loggers quote the message of a real error.
    if contains_any(before, &["message: \"", "with error '", "Error(\"", "Error('"]) {
        return false;
    }
    let opened = |quote: char| {
        before
            .rsplit_once(quote)
            .is_some_and(|(outside, _)| outside.ends_with([' ', '=', '[', '(']))
    };
    opened('\'') || opened('"')
}

fn first_name(text: &str) -> Option<&str> {
    let name = match text.strip_prefix(OPENING_QUOTES) {
        Some(quoted) => quoted.split(CLOSING_QUOTES).next()?,
        None => text.split(' ').next()?,
    };
    (!name.trim().is_empty()).then_some(name)
}

fn last_name(text: &str) -> Option<&str> {
    let name = match text.trim_end_matches(" for reading").strip_suffix(CLOSING_QUOTES) {
        Some(quoted) => quoted.rsplit(OPENING_QUOTES).next()?,
        None => {
            let field = text.rsplit(": ").next()?;
            // A field of several words is a sentence. Its last word is a name only if it looks like a path.
            let word = field.rsplit(' ').next()?;
            if word.len() < field.len() && !word.contains(['/', '.']) {
                return None;
            }
            word
        }
    };
    (!name.trim().is_empty()).then_some(name)
}

/// PyTorch and C++ report a write that has failed in these words, without its error number.
const FAILED_WRITES: [&str; 3] = ["iostream error", "file write failed", "unexpected pos"];

/// Whether the clue is an error in writing a file that does not say why. Only a look at the disk can tell whether that is full.
pub fn is_a_failed_write(clue: &accelbus_protocol::diagnosis::LogClue) -> bool {
    clue.code == Exception && crate::phrases::contains_any(&clue.line, &FAILED_WRITES)
}
