//! `sbatch`

use std::path::Path;

use accelbus_input::job::{slurm::CommandLine, source::Source};
use anyhow::{anyhow, ensure};

use crate::{
    broker::Target,
    commands::submit::wait_for_status,
    exit::{DONE, Status},
    job::{self, Script},
    print,
};

pub async fn run(words: Vec<String>, target: &Target) -> Status {
    let mut line = CommandLine::of_sbatch(words, |name| std::env::var(name).ok())
        .map_err(|cause| anyhow!(cause))?;
    if let Some(Ok(job)) = accelbus_slurm::step::JobFolder::find() {
        line.rename_nodes(|name| job.host_of(name));
    }
    let wrapped = line.take_wrapped();
    ensure!(
        wrapped.is_none() || line.operands.is_empty(),
        "Script arguments not permitted with --wrap option"
    );
    let arguments = line.operands.iter().skip(1).cloned().collect::<Vec<_>>();
    let script = match (wrapped, line.operands.first().filter(|path| *path != "-")) {
        (Some(command), _) => Script {
            name: "wrap".into(),
            source: Source { path: "--wrap".into(), text: format!("#!/bin/sh\n\n{command}\n") },
        },
        (None, Some(path)) => Script::read(Path::new(path), &arguments)?,
        (None, None) => {
            let source = Source::from_reader("standard input".as_ref(), std::io::stdin(), "")
                .map_err(|cause| anyhow!(cause))?;
            ensure!(!source.text.trim().is_empty(), "Batch script is empty!");
            Script { name: "sbatch".into(), source }
        }
    };
    let (mut spec, findings) = line.job(&script.source.text);
    let submitting = spec.submitting;
    super::heed(findings, &script.source.path.to_string_lossy(), submitting.is_quiet)?;
    spec.stdout_file.get_or_insert(
        if spec.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" }.into(),
    );
    let text = script.apply_to(&mut spec, arguments);
    let draft = job::finish_draft(spec, Some(text), true)?;

    let broker = &target.connect_even_inside().await?;
    let submitted = job::submit(broker, &mut job::prepare(broker, draft).await?).await?;
    if submitting.is_parsable {
        print::line(&submitted.id.to_string())?;
    } else if !submitting.is_quiet {
        print::line(&format!("Submitted batch job {}", submitted.id))?;
    }
    if submitting.waits { wait_for_status(broker, &submitted).await } else { Ok(DONE) }
}
