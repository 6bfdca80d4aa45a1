//! `accelbus submit`

use std::io::{self, Write};

use accelbus_protocol::{
    api::tracker::{ListRequest, Submitted},
    job::Outcome,
};
use serde_json::{Value, json};

use super::{
    job_flags::{JobFlags, command_without_dashes, follow_dashes, split_off_arguments},
    run::status_of,
};
use crate::{
    broker::{Broker, Target},
    exit::{DONE, Exit, Status},
    job::{Draft, Predecessors, Program, prepare, submit},
    print::Format,
    typed::{Id, Ids},
};

const USAGE: &str = "accelbus submit [OPTIONS] [--] <COMMAND>...
       accelbus submit [OPTIONS] <SCRIPT> [ARGUMENTS]...
       accelbus submit [OPTIONS] -f <FILE>";

#[derive(clap::Args)]
#[command(override_usage = USAGE)]
pub struct Args {
    #[command(flatten)]
    job: JobFlags,
    /// Print the request as JSON, without the values of variables, and submit nothing; needs no broker
    #[arg(long)]
    dry_run: bool,
    /// Print the JSON Schema of job files
    #[arg(long, exclusive = true)]
    schema: bool,
    #[command(flatten)]
    format: Format,
    /// A script, which may have #SBATCH lines, and its arguments; or, after `--`, a command
    #[arg(trailing_var_arg = true, value_name = "SCRIPT")]
    words: Vec<String>,
}

pub async fn run(args: Args, target: &Target) -> Status {
    if args.schema {
        writeln!(io::stdout(), "{:#}", accelbus_input::job::file::schema())?;
        return Ok(DONE);
    }
    let draft = args.job.into_draft(program(args.words)?)?;
    if args.dry_run {
        draft.request.resources.clone().spelt_out()?;
        if let Some(folder) = &draft.upload {
            crate::upload::select(folder)?;
        }
        writeln!(io::stdout(), "{:#}", shown(draft))?;
        return Ok(DONE);
    }
    let broker = &target.connect_even_inside().await?;
    let waits = draft.submitting.waits;
    let submitted = submit(broker, &mut prepare(broker, draft).await?).await?;
    args.format.one(&submitted, || ids(&submitted))?;
    if waits { wait_for_status(broker, &submitted).await } else { Ok(DONE) }
}

/// Waits for the end of a job or an array, as Slurm's `--wait` does. Gives the highest status of the jobs.
pub async fn wait_for_status(broker: &Broker, &Submitted { id, count, .. }: &Submitted) -> Status {
    if count == 1 {
        return Ok(status_of(&broker.wait(id, None).await?.job));
    }
    let array = broker.wait_array(id, None).await?.array;
    let mut worst = DONE;
    for &outcome in array.tally.outcomes.keys().filter(|outcome| **outcome != Outcome::Succeeded) {
        let jobs = broker
            .jobs(ListRequest { array: Some(id), outcome: Some(outcome), ..Default::default() })
            .await?;
        worst = jobs.iter().map(status_of).fold(worst, u8::max);
    }
    Ok(worst)
}

fn program(words: Vec<String>) -> Result<Program, Exit> {
    if words.is_empty() || follow_dashes(&words) {
        return Ok(Program::Command(words));
    }
    let is_there = std::fs::exists(&words[0]).unwrap_or_default();
    if !is_there && which::which(&words[0]).is_ok() {
        return command_without_dashes::<Args>(words);
    }
    let (script, arguments) = split_off_arguments::<Args>(words, is_there)?;
    Ok(Program::Script { path: script.into(), arguments })
}

pub fn ids(Submitted { id, count, .. }: &Submitted) -> String {
    match count {
        ..=1 => id.to_string(),
        _ => format!("{id}-{}", id.get() + u64::from(count - 1)),
    }
}

/// The request, with what only a broker can fill in as it was typed.
///
/// People paste this into chats and bug reports, so it holds no variable's value. Named variables are
/// listed and inherited ones are counted. A script's text is left out too, since scripts set variables.
fn shown(Draft { mut request, upload, predecessors, .. }: Draft) -> Value {
    let inherited = request.env.len() - request.keep_env.len();
    let script = request.script.take().map(|text| {
        // `#!/usr/bin/env -S NAME=VALUE` sets one as well.
        let first_line = text.lines().next().and_then(|line| line.split('=').next());
        json!({"first_line": first_line, "bytes": text.len()})
    });
    request.request_id = None;
    let typed = |ids: Vec<Ids>| {
        let each = ids.into_iter().map(|ids| match ids {
            Ids::One(Id::Number(id)) => json!(id),
            Ids::One(Id::Member { array, index }) => json!(format!("{array}_{index}")),
            Ids::One(Id::Last) => json!("last"),
            Ids::Range(range) => json!(format!("{}-{}", range.start(), range.end())),
        });
        Some(each.collect::<Vec<_>>()).filter(|each| !each.is_empty())
    };
    let mut shown = json!(request);
    shown["resources"] = json!(request.resources);
    shown["keep_cwd"] = json!(request.keep_cwd);
    shown["keep_env"] = json!(request.keep_env);
    shown["env"] = json!(request.keep_env);
    shown["script"] = json!(script);
    shown["inherited_variables"] = inherited.into();
    shown["upload"] = json!(upload.map(|folder| folder.display().to_string()));
    let Predecessors { after, after_any, after_failure, after_start } = predecessors;
    shown["after"] = json!(typed(after));
    shown["after_any"] = json!(typed(after_any));
    shown["after_failure"] = json!(typed(after_failure));
    shown["after_start"] = json!(typed(after_start));
    if let Value::Object(fields) = &mut shown {
        fields.retain(|_, field| !field.is_null());
    }
    shown
}
