//! `srun` and `salloc`. Inside a job, `srun` runs a step. Outside, both submit a job and follow it, as `run` does.

use accelbus_bus::user::is_a_job;
use accelbus_input::job::{Spec, slurm::CommandLine};
use accelbus_protocol::job::file_pattern::own_name;
use accelbus_slurm::{
    JobRef,
    step::{JobFolder, TASK_ARGUMENT, become_task},
};
use anyhow::{anyhow, ensure};

use crate::{
    broker::Target,
    commands::run::{Following, submit_and_follow},
    exit::Status,
    job,
    session::{command, terminal},
};

pub async fn srun(words: Vec<String>, target: &Target) -> Status {
    if let Some(folder) = JobFolder::find() {
        let is_task = words.first().is_some_and(|word| word == TASK_ARGUMENT);
        return Ok(if is_task { become_task(&folder?)? } else { folder?.run_step(words).await? });
    }
    ensure!(
        !is_a_job(),
        "this job was not submitted as a Slurm script, so it has no steps. Submit it with sbatch"
    );
    let line = CommandLine::of_srun(words).map_err(|cause| anyhow!(cause))?;
    let step = line.step(|_| None).map_err(|cause| anyhow!(cause))?;
    ensure!(!line.operands.is_empty(), "No command given to execute");
    if let Some(job) = &step.job {
        let broker = &target.connect().await?;
        let id = JobRef::one_job(job, broker).await?;
        // Only a Slurm script has an `srun` of its own. In any other job, the command is the step.
        let words = if broker.job(id).await?.slurm {
            ["srun".into()].into_iter().chain(line.words_without("jobid")).collect()
        } else {
            line.operands
        };
        return command::run(
            broker,
            command::Command {
                id,
                node: 0,
                words,
                has_terminal: step.has_terminal,
                has_input: true,
            },
        )
        .await;
    }
    let mut spec = job_of(&line)?;
    spec.name.get_or_insert_with(|| own_name(None, &line.operands));
    spec.command = match step.has_terminal && step.chdir.is_none() {
        // As under Slurm, someone who starts a shell can run steps from it.
        true => line.operands,
        // The job has the variables of --export already, and others can read its command.
        false => ["srun".into()].into_iter().chain(line.words_without("export")).collect(),
    };
    follow(spec, step.has_terminal, target).await
}

/// The shell or the command runs on the job's first node, where `srun` starts steps on all of them.
pub async fn salloc(words: Vec<String>, target: &Target) -> Status {
    ensure!(!is_a_job(), "a job cannot follow another; submit it with sbatch");
    let line = CommandLine::of_salloc(words).map_err(|cause| anyhow!(cause))?;
    let mut spec = job_of(&line)?;
    let is_a_shell = line.operands.is_empty();
    spec.name.get_or_insert_with(|| {
        if is_a_shell { "interactive".into() } else { own_name(None, &line.operands) }
    });
    spec.command = if is_a_shell {
        vec![
            std::env::var("SHELL")
                .ok()
                .filter(|it| it.starts_with("/bin/") || it.starts_with("/usr/bin/"))
                .unwrap_or("bash".into()),
        ]
    } else {
        line.operands
    };
    follow(spec, terminal::is_interactive(), target).await
}

fn job_of(line: &CommandLine) -> anyhow::Result<Spec> {
    let (spec, findings) = line.job("");
    super::heed(findings, "", spec.submitting.is_quiet)?;
    Ok(spec)
}

async fn follow(spec: Spec, has_terminal: bool, target: &Target) -> Status {
    submit_and_follow(
        job::finish_draft(spec, None, true)?,
        Following { has_terminal, has_input: true },
        target,
    )
    .await
}
