//! `scancel`

use accelbus_bus::user::Client;
use accelbus_input::job::slurm::{getopt::Table, hostlist};
use accelbus_protocol::{
    Error, ErrorCode,
    api::tracker::{SendSignal, SignalRequest},
    job::JobId,
    signal::SignalName,
    slurm::DEFAULT_PARTITION,
};
use futures_util::{StreamExt, stream};

use super::Use::{self, Read, Unneeded};
use crate::{
    Cluster, JobRef, Report,
    fields::Field,
    ids::Named,
    listing::Filter,
    state::{self, JobState},
    users::Whose,
};

const OPTIONS: Table<Use> = Table {
    rows: &[&[
        (
            Read,
            "user/u= me name/n= partition/p= account/A= state/t= nodelist/w= signal/s= batch/b full/f quiet/Q",
        ),
        (Unneeded, "clusters/M= ctld hurry/H verbose/v"),
    ]],
    aliases: &[("jobname", "name"), ("cluster", "clusters")],
};
const REQUESTS_AT_ONCE: usize = 32;

/// What is done to each job.
#[derive(Clone, Copy)]
enum Action {
    Cancel,
    Signal { name: SignalName, to_steps: bool, to_script: bool },
}

/// What the options ask for.
struct Request {
    filter: Filter,
    /// The filter has more than ids.
    is_filtered: bool,
    action: Action,
    is_quiet: bool,
}

fn read_request(words: Vec<String>) -> Result<Request, Error> {
    let (options, operands) = super::read(&OPTIONS, words)?;
    let has = |option| options.iter().any(|(name, _)| *name == option);
    let jobs = JobRef::read_targets(&operands.join(","))?;
    if jobs.iter().any(|job| job.is_step) {
        return Err(Error::invalid(
            "a step cannot be named; inside the job, use `kill` on its srun",
        ));
    }
    let (mut filter, mut action, mut is_filtered) =
        (Filter { jobs, ..Default::default() }, Action::Cancel, false);
    for (name, value) in &options {
        match *name {
            "user" => filter.users.extend(Whose::read_list(value)?),
            "me" => filter.users.push(Whose::Own),
            "name" => filter.require(Field::Name, value),
            "partition" if value == DEFAULT_PARTITION => {}
            "partition" => filter.require(Field::Partition, value),
            "account" => filter.require(Field::Account, value),
            "state" => filter.states = JobState::read_list(value)?,
            "nodelist" => filter.hosts = hostlist::expand(value).map_err(Error::invalid)?,
            "signal" => {
                let name: SignalName = value.parse()?;
                // As in Slurm, KILL is a cancel.
                if name != "KILL".parse()? {
                    action = Action::Signal {
                        name,
                        to_steps: !has("batch"),
                        to_script: has("batch") || has("full"),
                    };
                }
                continue;
            }
            _ => continue,
        }
        is_filtered = true;
    }
    if filter.jobs.is_empty() && filter.users.is_empty() {
        // An admin who names no user means their own jobs, and not everybody's.
        if !is_filtered || has("user") {
            return Err(Error::invalid("No job identification provided"));
        }
        filter.users.push(Whose::Own);
    }
    Ok(Request { filter, is_filtered, action, is_quiet: has("quiet") })
}

pub async fn scancel(words: Vec<String>, cluster: &impl Cluster) -> Result<Report, Error> {
    let Request { mut filter, is_filtered, action, is_quiet } = read_request(words)?;
    let client = cluster.client().await?;
    let mut report = Report::default();
    let mut note = |id: JobId, result: Result<(), Error>| match result {
        // As in Slurm, it is no error to cancel a job that has gone.
        Err(error)
            if error.code == ErrorCode::NotFound
                && (matches!(action, Action::Cancel) || is_quiet) => {}
        Err(error) => report.errors.push(format!("Kill job error on job id {id}: {error}")),
        Ok(()) => {}
    };
    let mut ids = Vec::new();
    if matches!(action, Action::Cancel) && !is_filtered {
        for job in &filter.jobs {
            match job.resolve(&client).await {
                Ok(Named::Array(array)) => {
                    note(array.id, client.cancel_array(array.id).await.map(drop))
                }
                Ok(Named::Jobs(named)) => ids.extend(named),
                Err(error) => note(job.id, Err(error)),
            }
        }
    } else {
        let is_one_job = filter.jobs.len() == 1 && !is_filtered;
        filter.spells_out_arrays = matches!(action, Action::Cancel);
        let mut rows = filter.rows(&client).await?;
        // A signal for one job that does not run is an error, and among several such a job is passed over.
        if !(is_one_job && rows.len() == 1) {
            rows.retain(|row| {
                row.job.outcome.is_none()
                    && (matches!(action, Action::Cancel)
                        || JobState::of(&row.job) != state::PENDING)
            });
        }
        ids.extend(rows.iter().map(|row| row.job.id));
    }
    // Newest first, so that a queued job does not start on the card that an older one gives up.
    let mut results = stream::iter(ids.into_iter().rev())
        .map(async |id| (id, act(&client, id, action).await))
        .buffered(REQUESTS_AT_ONCE);
    while let Some((id, result)) = results.next().await {
        note(id, result);
    }
    Ok(report)
}

async fn act(client: &Client, id: JobId, action: Action) -> Result<(), Error> {
    match action {
        Action::Cancel => client.cancel(id).await.map(drop),
        Action::Signal { name, to_steps, to_script } => {
            let request = SignalRequest {
                id,
                signal: name,
                to_command: to_script,
                to_steps,
                request_id: Some(uuid::Uuid::new_v4().to_string()),
            };
            client.call::<SendSignal>(&request).await.map(drop)
        }
    }
}
