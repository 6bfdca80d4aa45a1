//! `accelbus download`

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use accelbus_bus::user::{DownloadOptions, DownloadReport, Listed};
use accelbus_deployment::note;
use accelbus_files::{
    listing::{Kind, Missing, Modified},
    nodes::Search,
};
use accelbus_protocol::{
    Error, ErrorCode, Timestamp,
    api::tracker::ListRequest,
    job::JobId,
    phrase::{bytes, counted, listed},
};
use anyhow::ensure;
use serde_json::{Value, json};

use crate::{
    broker::Broker,
    exit::usage,
    print::{self, Format, local_time, plain, warn},
    selection::Selection,
    transfer_bar,
    typed::Ids,
};

#[derive(clap::Args)]
pub struct Args {
    /// Numbers, ranges such as 7-12, or `last`; and then any paths or patterns to fetch in place of everything, such as _node-1 for that node's files
    #[arg(required = true, value_name = "IDS [PATHS]")]
    words: Vec<String>,
    /// A path or pattern to fetch. Use this flag if it looks like a job's id
    #[arg(long, value_name = "PATH")]
    path: Vec<String>,
    /// The folder for one job's files, or for several jobs' folders [default: job-ID or array-ID]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// List the files, and fetch none
    #[arg(short, long, conflicts_with_all = ["out", "force"])]
    list: bool,
    /// The results as this attempt left them, in place of the newest
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// The uploaded folder as it was sent, in place of the results
    #[arg(long, conflicts_with = "attempt")]
    source: bool,
    /// Write into a folder that is not empty, replacing files of the same names
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let Args { words, path, out, list, attempt, source, force, format } = args;
    let (ids, mut paths) = split(words)?;
    paths.extend(path);
    let selection = Selection::of(ids, broker).await?;
    let (ids, mut refusals) = (selection.each_job()?, selection.refusals());
    let folders = Folders::of(&selection, out, source, broker).await?;
    let (is_alone, mut done, mut failed) = (ids.len() == 1, Vec::new(), 0);
    let mut without_results = Vec::new();
    for id in ids {
        // Any other failure of the check is met again by the download, which reports it.
        if let Ok(None) = refusals.skip_if_forbidden(id..=id, broker.check_control(id).await) {
            continue;
        }
        let options = DownloadOptions {
            paths: paths.clone(),
            attempt,
            source,
            force,
            progress: Default::default(),
        };
        let report = match list {
            true => list_files(id, &options, is_alone, broker).await,
            false => download(id, &folders.of_job(id), &options, broker).await,
        };
        match report {
            Ok(report) => {
                if !format.json {
                    print::table(report.rows.clone())?;
                }
                report.print_warnings(id);
                failed += usize::from(!report.is_complete());
                done.push(report.json);
            }
            Err(error) if is_alone || error.code == ErrorCode::Forbidden => {
                return Err(error.into());
            }
            // These share one line, so that they do not bury the report of a loss.
            Err(error) if error == Search::nothing_left(id) => without_results.push(id),
            // One job's failure is no reason to leave the others' results.
            Err(error) => {
                let is_of_a_path = error.field.as_deref() == Some("paths");
                let job = if is_of_a_path { format!("job {id}: ") } else { String::new() };
                note!("error: {job}{}", plain(&error.message));
                failed += 1;
            }
        }
    }
    if format.json {
        print::json(&done)?;
    }
    refusals.report()?;
    let mut faults = Vec::new();
    if !without_results.is_empty() {
        let (count, ids) = (counted(without_results.len(), "job"), listed(&without_results, "and"));
        faults.push(format!("{count} left no results ({ids})"));
    }
    if failed > 0 {
        faults.push(format!("{} not downloaded in full", counted(failed, "job")));
    }
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    Ok(())
}

/// Splits the arguments at the first one that is no job id.
fn split(mut words: Vec<String>) -> anyhow::Result<(Vec<Ids>, Vec<String>)> {
    let parse = |word: &String| word.split(',').map(str::parse).collect::<Result<Vec<Ids>, _>>();
    parse(&words[0]).map_err(|error| usage(error.message))?;
    let ids: Vec<_> = words.iter().map_while(|word| parse(word).ok()).collect();
    let paths = words.split_off(ids.len());
    Ok((ids.concat(), paths))
}

/// Where each job's files go.
struct Folders {
    out: Option<PathBuf>,
    /// The command names one job or one array, so `out` is that one's own folder.
    is_single: bool,
    suffix: &'static str,
    /// For each job of a whole array, the array's id and the job's index.
    members: HashMap<JobId, (JobId, u32)>,
}

impl Folders {
    async fn of(
        selection: &Selection,
        out: Option<PathBuf>,
        source: bool,
        broker: &Broker,
    ) -> anyhow::Result<Self> {
        let mut members = HashMap::new();
        for array in &selection.arrays {
            let jobs =
                broker.jobs(ListRequest { array: Some(array.id), ..Default::default() }).await?;
            members
                .extend(jobs.iter().filter_map(|job| Some((job.id, (array.id, job.array?.index)))));
        }
        let is_single = selection.arrays.len() + selection.jobs.len() == 1;
        Ok(Self { out, is_single, suffix: if source { "-source" } else { "" }, members })
    }

    fn of_job(&self, id: JobId) -> PathBuf {
        let (member, suffix) = (self.members.get(&id), self.suffix);
        let name = member
            .map_or(format!("job-{id}{suffix}"), |(array, _)| format!("array-{array}{suffix}"));
        let mut folder = match &self.out {
            Some(out) if self.is_single => out.clone(),
            out => out.clone().unwrap_or_default().join(name),
        };
        folder.extend(member.map(|(_, index)| index.to_string()));
        folder
    }
}

/// What there is to say about one job.
struct Report {
    rows: Vec<Vec<String>>,
    json: Value,
    missing: Missing,
    outdated: Option<String>,
    notes: Vec<String>,
}

impl Report {
    fn print_warnings(&self, id: JobId) {
        warn(&Vec::from_iter(self.notes.iter().map(|note| format!("job {id}: {note}"))));
        for (path, cause) in &self.missing.0 {
            let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
            note!("{}", plain(&format!("job {id}: missing {}: {cause}", path.display())));
        }
        if let Some(cause) = &self.outdated {
            note!("job {id}: {}", plain(cause));
        }
    }

    fn is_complete(&self) -> bool {
        self.missing.is_empty() && self.outdated.is_none()
    }
}

fn missing_as_json(missing: &Missing) -> Value {
    missing
        .0
        .iter()
        .map(|(path, cause)| json!({"path": path.to_string_lossy(), "cause": cause.to_string()}))
        .collect()
}

async fn download(
    id: JobId,
    folder: &Path,
    options: &DownloadOptions,
    broker: &Broker,
) -> Result<Report, Error> {
    let fetching = broker.download_with(id, folder, options);
    let DownloadReport { files, missing, outdated, notes } =
        transfer_bar::show(&format!("job {id}"), &options.progress, fetching).await?;
    let json = json!({"id": id, "folder": folder.to_string_lossy(), "files": files, "missing": missing_as_json(&missing), "outdated": outdated});
    let line = format!("{}: {}", folder.display(), counted(files, "file"));
    Ok(Report { rows: vec![vec![line]], json, missing, outdated, notes })
}

async fn list_files(
    id: JobId,
    options: &DownloadOptions,
    is_alone: bool,
    broker: &Broker,
) -> Result<Report, Error> {
    let Listed { entries, missing, outdated, notes } = broker.list_files(id, options).await?;
    let (mut rows, mut files) = (Vec::new(), Vec::new());
    for entry in entries {
        let (path, Modified(seconds, _)) = (entry.path.to_string_lossy(), entry.modified);
        let modified = Timestamp::from_second(seconds).unwrap_or_default();
        let target = match &entry.kind {
            Kind::Link(target) | Kind::InnerLink(target) => Some(target.to_string_lossy()),
            Kind::Folder | Kind::File(_) => None,
        };
        let name = target.as_ref().map_or(path.to_string(), |target| format!("{path} -> {target}"));
        let job = (!is_alone).then(|| id.to_string());
        rows.push(
            job.into_iter().chain([bytes(entry.size()), local_time(modified), name]).collect(),
        );
        files.push(
            json!({"path": path, "bytes": entry.size(), "modified": modified, "link": target}),
        );
    }
    let json = json!({"id": id, "files": files, "missing": missing_as_json(&missing), "outdated": outdated});
    Ok(Report { rows, json, missing, outdated, notes })
}
