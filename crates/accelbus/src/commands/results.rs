//! `accelbus results` and `accelbus clean`

use accelbus_deployment::note;
use accelbus_protocol::{
    Empty, Error, ErrorCode, HostName, UserName,
    api::tracker::{ById, Clean, GetStorage, ListResults, ResultsRequest},
    job::JobId,
    phrase::{bytes, counted},
    results::{JobResults, ResultCopy},
};
use anyhow::ensure;
use itertools::Itertools;
use serde_json::json;

use crate::{
    broker::{Broker, PAGE, all_pages},
    print::{Format, or_dash, plain, warn},
    selection::Selection,
    typed::Ids,
};

/// The most ids that one request may name.
const IDS_PER_REQUEST: usize = 1000;
/// For how many of a job's nodes the places are spelt out. `--json` has them all.
const MOST_NODES_SHOWN: usize = 4;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Numbers, ranges such as 7-12, or `last` [default: all that you may see]
    #[arg(value_delimiter = ',')]
    ids: Vec<Ids>,
    /// Only this user's
    #[arg(long, value_name = "NAME")]
    user: Option<UserName>,
    /// Only those that have a copy on this host
    #[arg(long, value_name = "HOST")]
    host: Option<HostName>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct CleanArgs {
    /// Numbers, ranges such as 7-12, or `last`
    #[arg(required = true, value_delimiter = ',')]
    ids: Vec<Ids>,
    #[command(flatten)]
    format: Format,
}

pub async fn list(
    ListArgs { ids, user, host, format }: ListArgs,
    broker: &Broker,
) -> anyhow::Result<()> {
    let request = ResultsRequest { user, host, ..Default::default() };
    let results = match ids.is_empty() {
        true => find(&request, broker).await?,
        false => {
            find_among(&Selection::of(ids, broker).await?.each_job()?, request, broker).await?
        }
    };
    let header = ["JOB", "USER", "PROJECT", "FILES", "SIZE", "COPIES"];
    format.list(&results, "No job has results.", header, |it| {
        [
            it.id.to_string(),
            it.user.to_string(),
            it.project.to_string(),
            or_dash(it.files()),
            bytes(it.bytes()),
            places(it),
        ]
    })?;
    let storage = broker.call::<GetStorage>(&Empty {}).await?;
    warn(&Vec::from_iter(storage.disks.iter().map(ToString::to_string).chain(storage.fault)));
    Ok(())
}

/// "node 0: the file store, gpu-1; node 1: gpu-2". The nodes are not named if only node 0 has results.
pub fn places(results: &JobResults) -> String {
    if results.copies.iter().all(|copy| copy.node == 0) {
        return places_of_node(&results.copies);
    }
    let mut nodes = results.by_node();
    let describe =
        |copies: &[ResultCopy]| format!("node {}: {}", copies[0].node, places_of_node(copies));
    let mut parts: Vec<_> = nodes.by_ref().take(MOST_NODES_SHOWN).map(describe).collect();
    if let rest @ 1.. = nodes.count() {
        parts.push(format!("and {}", counted(rest, "more node")));
    }
    parts.join("; ")
}

/// "the file store, gpu-2, gpu-1 (attempt 1)"
fn places_of_node(copies: &[ResultCopy]) -> String {
    let place = |copy: &ResultCopy| {
        let older = (copy.attempt < copies[0].attempt).then(|| format!("attempt {}", copy.attempt));
        match older.into_iter().chain((!copy.whole).then(|| "not whole".into())).join(", ") {
            remarks if remarks.is_empty() => copy.place(),
            remarks => format!("{} ({remarks})", copy.place()),
        }
    };
    copies.iter().map(place).join(", ")
}

async fn find(request: &ResultsRequest, broker: &Broker) -> Result<Vec<JobResults>, Error> {
    all_pages(async |marker| {
        let page = broker
            .call::<ListResults>(&ResultsRequest { limit: PAGE, marker, ..request.clone() })
            .await?;
        Ok((page.results, page.next_marker))
    })
    .await
}

async fn find_among(
    ids: &[JobId],
    mut request: ResultsRequest,
    broker: &Broker,
) -> Result<Vec<JobResults>, Error> {
    let mut results = Vec::new();
    for ids in ids.chunks(IDS_PER_REQUEST) {
        request.ids = ids.into();
        results.extend(find(&request, broker).await?);
    }
    Ok(results)
}

pub async fn clean(CleanArgs { ids, format }: CleanArgs, broker: &Broker) -> anyhow::Result<()> {
    let selection = Selection::of(ids, broker).await?;
    let (ids, mut refusals) = (selection.each_job()?, selection.refusals());
    let (is_alone, mut cleaned, mut total_bytes, mut unfinished) =
        (ids.len() == 1, Vec::new(), 0, 0);
    for id in ids {
        match refusals.skip_if_forbidden(id..=id, broker.call::<Clean>(&ById { id }).await) {
            Ok(Some(deleted)) if deleted.copies > 0 => {
                total_bytes += deleted.bytes;
                cleaned.push(json!({"id": id, "copies": deleted.copies, "bytes": deleted.bytes}));
            }
            Ok(_) => {}
            // A range may cover other projects' jobs, and forgotten ones.
            Err(error) if error.code == ErrorCode::NotFound && !refusals.is_named(id) => {}
            Err(error) if error.code == ErrorCode::Conflict && !is_alone => {
                note!("error: {}", plain(&error.message));
                unfinished += 1;
            }
            Err(error) => return Err(error.into()),
        }
    }
    let jobs = counted(cleaned.len(), "job");
    format.one(&cleaned, || {
        format!("deleted the results of {jobs}, which took {} in all copies", bytes(total_bytes))
    })?;
    refusals.report()?;
    ensure!(unfinished == 0, "{} not cleaned", counted(unfinished, "job"));
    Ok(())
}
