//! Tells the broker under which conditions a job is submitted, so that the job gets the same ones.

use std::path::Path;

use accelbus_bus::origin::{boot_id, identify, ulimits, umask};
use accelbus_protocol::{api::tracker::SubmitRequest, origin::Origin, phrase::shortened};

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
}

/// The first word of the command or the script that is the path of a file in `cwd`, or that stands for `cwd`.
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
    let mut words = texts.flat_map(|text| [text].into_iter().chain(split(text))).take(MOST_WORDS);
    words.find(|word| {
        let path = cwd.join(word);
        let is_inside =
            Path::new(word).is_relative() || (path.starts_with(cwd) && cwd.parent().is_some());
        is_inside && path.is_file()
    })
}
