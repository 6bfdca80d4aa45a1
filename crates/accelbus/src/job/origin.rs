//! Tells the broker under which conditions a job is submitted, so that the job gets the same ones.

use std::path::{Path, PathBuf};

use accelbus_bus::origin::{boot_id, identify, ulimits, umask};
use accelbus_files::code::Code;
use accelbus_protocol::{
    api::tracker::SubmitRequest, origin::Origin, phrase::shortened, trace::Trace,
};

/// Each costs a look at the disk, and a script names its program long before this.
const MOST_WORDS: usize = 2000;

pub fn describe(request: &mut SubmitRequest) {
    let cwd = request.cwd.as_deref().map(Path::new).filter(|_| request.image.is_none());
    request.origin = Some(Origin {
        boot: boot_id(),
        folder: cwd.and_then(|cwd| identify(cwd).ok()),
        named_file: cwd.and_then(|cwd| named_file(request, cwd)).map(|name| shortened(name, 200)),
    });
    request.umask = umask();
    request.ulimits = ulimits();
    let [parent, state] = ["TRACEPARENT", "TRACESTATE"]
        .map(|name| request.env.get(name).cloned().or_else(|| std::env::var(name).ok()));
    let trace = Trace::from_texts(parent.as_deref(), state.as_deref());
    (request.traceparent, request.tracestate) = (trace.parent, trace.state);
}

/// Adds the Git commit of the job's folder or its `upload`, and the list by which a later change of its code is noticed.
pub async fn describe_code(
    request: &mut SubmitRequest,
    upload: Option<&Path>,
    script_file: Option<&Path>,
) {
    let cwd =
        request.cwd.as_deref().map(Path::new).filter(|_| request.image.is_none() && !request.hold);
    let Some(folder) = upload.or(cwd) else { return };
    let code = Code::of(folder, &request.command, request.script.is_some()).await;
    request.source = code.revision();
    request.upload_folder = upload.map(|folder| folder.to_string_lossy().into());
    // A command such as `nvidia-smi` in a home folder has no code there, and that folder may be large.
    let may_run_own_code = request.source.is_some()
        || request.script.is_some()
        || named_file(request, folder).is_some();
    if upload.is_none() && may_run_own_code {
        request.code_files = code.files(script_file);
    }
}

/// The first thing of the submitter's that the command or the script names: a file in `cwd` or in the home
/// folder, a Python module or a Makefile in `cwd`, or `cwd` itself.
fn named_file<'a>(request: &'a SubmitRequest, cwd: &Path) -> Option<&'a str> {
    if request.script.as_ref().is_some_and(|script| script.contains("SLURM_SUBMIT_DIR")) {
        return Some("$SLURM_SUBMIT_DIR");
    }
    let (program, arguments) = request.command.split_first()?;
    // A bare name is looked up on PATH, and a script travels with the job.
    let program =
        Some(program.as_str()).filter(|name| name.contains('/') && request.script.is_none());
    let script = request.script.iter().flat_map(|script| script.lines());
    let lines = script.filter(|line| !line.trim_start().starts_with('#'));
    let texts = program.into_iter().chain(arguments.iter().map(String::as_str)).chain(lines);
    let split =
        |text: &'a str| text.split(|c: char| c.is_whitespace() || "=;&|<>()'\"".contains(c));
    let words = texts.flat_map(|text| [text].into_iter().chain(split(text))).take(MOST_WORDS);
    let own_folders = [Some(cwd.to_owned()), std::env::home_dir()];
    let is_own = |path: &Path| {
        let is_in = |folder: &PathBuf| path.starts_with(folder) && folder.parent().is_some();
        path.is_relative() || own_folders.iter().flatten().any(is_in)
    };
    let mut previous = "";
    for word in [request.command[0].as_str()].into_iter().filter(|it| *it == "make").chain(words) {
        let module = cwd.join(word.replace('.', "/"));
        if previous == "-m"
            && !word.is_empty()
            && (module.is_dir() || module.with_extension("py").is_file())
        {
            return Some(word);
        }
        let name = if word == "make" { "Makefile" } else { word };
        if is_own(Path::new(name)) && cwd.join(name).is_file() {
            return Some(name);
        }
        previous = word;
    }
    None
}
