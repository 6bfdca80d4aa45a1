//! `scontrol`

mod show;

use std::time::Duration;

use accelbus_bus::user::Client;
use accelbus_input::job::slurm::{getopt::Table, values};
use accelbus_protocol::{
    Error,
    api::tracker::{JobChanges, Update, UpdateArray, UpdateRequest},
    millis,
    phrase::quoted,
};

use self::show::show;
use super::Use::{self, Read, Unneeded};
use crate::{
    Cluster, JobRef, Report, VERSION,
    ids::{Named, invalid_id},
    listing::placed_jobs,
};

const OPTIONS: Table<Use> = Table {
    rows: &[&[
        (Read, "oneliner/o"),
        (Unneeded, "all/a clusters/M= details/d hide local quiet/Q verbose/v"),
    ]],
    aliases: &[],
};
const WHAT_WORKS: &str = "these work here: show job, show node, show partition, show hostnames, show hostlist, show config, \
    hold, release, requeue, requeuehold, update JobId=ID TimeLimit=TIME, and ping";

pub async fn scontrol(words: Vec<String>, cluster: &impl Cluster) -> Result<Report, Error> {
    let (options, operands) = super::read(&OPTIONS, words)?;
    let Some((verb, rest)) = operands.split_first() else {
        return Err(Error::invalid(format!("give a command; {WHAT_WORKS}")));
    };
    let hold = |held| JobChanges { held: Some(held), ..Default::default() };
    match verb.to_lowercase().as_str() {
        "show" => {
            let records = show(rest, cluster).await?;
            return Ok(Report::of(records.write(!options.is_empty())));
        }
        "hold" | "uhold" => change(&rest.join(","), hold(true), &cluster.client().await?).await?,
        "release" => change(&rest.join(","), hold(false), &cluster.client().await?).await?,
        "requeue" => requeue(&rest.join(","), &cluster.client().await?).await?,
        "requeuehold" => {
            let client = cluster.client().await?;
            change(&rest.join(","), hold(true), &client).await?;
            requeue(&rest.join(","), &client).await?;
        }
        "update" => update(rest, &cluster.client().await?).await?,
        "ping" => {
            return cluster
                .client()
                .await
                .map(|_| Report::of(["Slurmctld(primary) at accelbus is UP".into()]));
        }
        "version" => return Ok(Report::of([VERSION.into()])),
        _ => {
            return Err(Error::invalid(format!("invalid keyword: {}; {WHAT_WORKS}", quoted(verb))));
        }
    }
    Ok(Report::default())
}

/// The jobs and arrays of a list.
async fn resolve(list: &str, client: &Client) -> Result<Vec<Named>, Error> {
    let mut all = Vec::new();
    for job in JobRef::read_targets(&list.to_lowercase().replace("jobid=", "").replace("job=", ""))?
    {
        all.push(job.resolve(client).await?);
    }
    if all.is_empty() { Err(invalid_id()) } else { Ok(all) }
}

async fn change(list: &str, changes: JobChanges, client: &Client) -> Result<(), Error> {
    for named in resolve(list, client).await? {
        match named {
            Named::Array(array) => {
                _ = client.call::<UpdateArray>(&UpdateRequest { id: array.id, changes }).await?
            }
            Named::Jobs(ids) => {
                for id in ids {
                    client.call::<Update>(&UpdateRequest { id, changes }).await?;
                }
            }
        }
    }
    Ok(())
}

async fn requeue(list: &str, client: &Client) -> Result<(), Error> {
    for named in resolve(list, client).await? {
        let ids = match named {
            Named::Jobs(ids) => ids,
            Named::Array(array) => {
                let running = placed_jobs(client).await?.into_iter().map(|row| row.job.id);
                running.filter(|id| (array.id..=array.last()).contains(id)).collect()
            }
        };
        for id in ids {
            client.requeue(id).await?;
        }
    }
    Ok(())
}

/// `JobId=7 TimeLimit=2:00:00`, where the limit may also begin with `+`.
async fn update(words: &[String], client: &Client) -> Result<(), Error> {
    let (mut job, mut limit) = (None, None);
    for (at, word) in words.iter().enumerate() {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        match name.to_lowercase().as_str() {
            "job" | "jobid" if value.is_empty() => job = words.get(at + 1).cloned(),
            "job" | "jobid" => job = Some(value.into()),
            "timelimit" => limit = Some(value.to_owned()),
            "timelimit+" => limit = Some(format!("+{value}")),
            _ if job.as_ref() == Some(word) => {}
            _ => {
                return Err(Error::invalid(format!(
                    "Update of this parameter is not supported: {}; {WHAT_WORKS}",
                    quoted(word)
                )));
            }
        }
    }
    let (job, limit) =
        job.zip(limit).ok_or_else(|| Error::invalid("give both JobId=ID and TimeLimit=TIME"))?;
    let read = |text| {
        values::time(text).map_err(|way| Error::invalid(format!("Invalid TimeLimit value: {way}")))
    };
    let limit = match limit.strip_prefix('+') {
        Some(more) => {
            let before = client.job(JobRef::one_job(&job, client).await?).await?.time_limit_ms;
            let more = read(more)?.unwrap_or_default();
            before.map(|before| Duration::from_millis(before) + more)
        }
        None => read(&limit)?,
    };
    change(
        &job,
        JobChanges { time_limit_ms: Some(limit.map(millis::of)), ..Default::default() },
        client,
    )
    .await
}
