//! Turns a submit into a job's record, as far as that can be done outside the commit loop.

mod checks;
mod digest;
mod fingerprints;
mod launchers;
mod rerun;
mod slurm_variables;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    path::{Component, Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use accelbus_protocol::{
    Caller, Error, HostName, Timestamp,
    api::tracker::{BrokerOptions, SubmitRequest},
    array::Membership,
    digest::Digest,
    gpu::VISIBILITY_VARIABLES,
    indices::Indices,
    job::{DEFAULT_GRACE_MS, DEFAULT_PRIORITY, JobId, Needs},
    limits,
    origin::{DEFAULT_UMASK, Origin},
    slurm::REQUESTED_VARIABLES,
};
pub use checks::check_span;
pub use fingerprints::Fingerprints;
pub use rerun::{Predecessors, RerunSource, named_variables};
use serde_json::json;
use uuid::Uuid;

use crate::job::*;

const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(3600);

/// A submit that has passed the checks that need nothing but the request.
#[derive(Clone, Debug)]
pub struct Submission {
    /// The new job. The commit loop fills in its id, its time, and the defaults of its profile and project.
    pub job: JobRecord,
    /// Its script and, as JSON, its environment and its list of code.
    pub texts: Vec<(Digest, String)>,
    /// What is kept for a rerun once those are gone.
    pub kept: Kept,
    pub indices: Option<Indices>,
    pub cwd: Option<String>,
    /// Its `cwd` lies under a shared path.
    pub is_in_shared_path: bool,
    pub has_mounts: bool,
    /// It carries variables that the submitter did not name, which do not follow a job everywhere.
    pub inherits_variables: bool,
    /// A variable that selects cards, and that its command or its script sets.
    pub selects_cards_by: Option<&'static str>,
    /// Slurm's partitions and features, which may name labels.
    pub selectors: Vec<String>,
    pub optional_selectors: Vec<String>,
    /// Its script calls `module`, and the submitter's variables do not bring that along.
    pub needs_modules: bool,
    pub origin: Option<Origin>,
    /// What the hosts say of its `cwd`. It is `None` until they have been asked.
    pub folder_check: Option<FolderCheck>,
    pub arrival: Arrival,
    /// For each job of an array that has `after_matching`, the jobs that this comes to.
    pub matching: Vec<MatchingJobs>,
    /// For a rerun, the machine from which its variables come.
    pub env_host: Option<HostName>,
}

/// What is kept beside a job's record for a rerun.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kept {
    pub script: Option<String>,
    pub variables: Fingerprints,
}

/// What one job of an array adds to the `after` and the `first_jobs` that all of them have.
#[derive(Clone, Debug, Default)]
pub struct MatchingJobs {
    pub after: Vec<JobId>,
    pub first_jobs: Vec<JobId>,
}

/// How a submit has reached the tracker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// As a request, or as a plain publish.
    Direct,
    /// From its user's submit queue.
    Queued { stored_at: Timestamp },
    /// From a backup that was made while it waited in that queue.
    Restored,
}

/// How a submitter's folder compares with the one that the hosts have at its path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FolderCheck {
    /// This host has the very same one.
    Same(HostName),
    Different,
    /// No host could say. The folder is checked again when the job starts.
    Unanswered,
}

impl Submission {
    /// `nonce` stands in for a missing `request_id`, so that the loop can repeat any submit safely.
    pub fn new(
        caller: Caller,
        mut request: SubmitRequest,
        shared_paths: &[PathBuf],
        nonce: Uuid,
    ) -> Result<Self, Error> {
        checks::check(&caller, &request)?;
        let origin = request.origin.take();
        let body = serde_json::to_string(&request).map_err(Error::internal)?;
        let receipt = SubmitReceipt {
            key: match &request.request_id {
                Some(id) => {
                    Digest::of(format!("{}.{}.{id}", caller.project, caller.user)).to_string()
                }
                None => nonce.to_string(),
            },
            body: digest::of(&body).map_err(Error::internal)?,
            warnings: warnings(&request),
            request_id: request.request_id.take(),
        };

        let (mut process, options) = request.split();
        let selects_cards_by =
            process.command.iter().chain(&process.script).find_map(|text| card_selector_in(text));
        // Every field is named, so that a new option does not compile until it is used here.
        let BrokerOptions {
            resources,
            nodes,
            head_only,
            mixed_gpus,
            name,
            tags,
            request_id: _,
            completion_key,
            time_limit_ms,
            queue_timeout_ms,
            grace_ms,
            lost_after_ms,
            priority,
            preemptible,
            retries,
            rerun_when_lost,
            grow_on_oom,
            array,
            max_failures,
            after,
            after_any,
            after_failure,
            after_start,
            after_matching,
            first_jobs,
            singleton,
            optional_selectors,
            begin,
            held,
            selectors,
            rent_after_ms,
            hold,
            submit_host,
            mut keep_env,
            keep_cwd,
            origin: _,
            upload_folder,
            source,
        } = options;
        // Bash passes an exported function on in such a variable.
        let needs_modules = process.image.is_none()
            && !process.env.contains_key("BASH_FUNC_module%%")
            && process.script.as_deref().is_some_and(calls_module);
        let named: BTreeSet<_> = keep_env.iter().collect();
        let has_unnamed = process.env.keys().any(|name| !named.contains(name));
        // Without a machine of its own, a submit has no variables to inherit, so it has named each one.
        if has_unnamed && submit_host.is_none() {
            keep_env = process.env.keys().cloned().collect();
        }
        let inherits_variables = has_unnamed && submit_host.is_some();
        let is_kept = |name: &String| process.slurm && REQUESTED_VARIABLES.contains(&name.as_str());
        let (public, secret): (_, BTreeMap<_, _>) =
            take(&mut process.env).into_iter().partition(|(name, _)| is_kept(name));
        process.env = public;
        let environment = (!secret.is_empty()).then(|| json!(secret).to_string());
        // An upload and an image cannot change.
        let brings_its_files = process.image.is_some() || process.upload.is_some();
        let code_files = Some(take(&mut process.code_files))
            .filter(|files| !files.is_empty() && !brings_its_files);
        let code_files = code_files.map(|files| json!(files).to_string());
        let stored_apart = environment.iter().chain(&code_files).map(String::len).sum::<usize>()
            + limits::json_size(&process.script);
        let [environment, script, code_files] = [environment, process.script.take(), code_files]
            .map(|text| text.map(|text| (Digest::of(&text), text)));

        let kept = Kept {
            script: script.as_ref().map(|(_, text)| text.clone()),
            variables: Fingerprints::of(&secret),
        };

        let is_shared = |path: &str| is_under(Path::new(path), shared_paths);
        let is_in_shared_path = process.cwd.as_deref().is_some_and(is_shared);
        let can_move = match brings_its_files {
            true => process.mounts.iter().all(|mount| is_shared(&mount.source)),
            false => is_in_shared_path && !hold,
        };
        let nodes = nodes.map(|count| Nodes {
            count,
            // Slurm runs a script on the first node, and `srun` starts the work on the others.
            head_only: head_only
                || process.slurm
                || launchers::implies_head_only(&process.command, process.terminal.is_some()),
            mixed_gpus,
        });
        let has_several_nodes = nodes.is_some_and(|nodes| nodes.count > 1);
        if has_several_nodes {
            launchers::check(&process.command, nodes.is_some_and(|nodes| nodes.head_only))?;
        }
        if has_several_nodes
            && brings_its_files
            && !can_move
            && submit_host.is_some()
            && resources.hosts.is_empty()
        {
            return Err(Error::field(
                "mounts",
                "has a folder outside the shared paths, so each node would get its own host's folder of that name. \
                 If that is meant, name the hosts with --host",
            ));
        }
        // Such a job cannot stay with its folder. The hosts are asked whether they have it.
        let can_move = can_move || has_several_nodes;
        let span = Duration::from_millis;
        let in_order = |ids: Vec<JobId>| BTreeSet::from_iter(ids).into_iter().collect();
        let spec = JobSpec {
            name,
            completion_key,
            tags: (!tags.is_empty()).then(|| tags.into()),
            process: PackedProcess::new(&process).map_err(Error::internal)?,
            attachments: Arc::new(Attachments {
                omitted_from_backup: false,
                environment: environment.as_ref().map(|(digest, _)| digest.clone()),
                script: script.as_ref().map(|(digest, _)| digest.clone()),
                upload: process.upload,
                code_files: code_files.as_ref().map(|(digest, _)| digest.clone()),
            }),
            resources: Arc::new(resources),
            scheduling: Arc::new(Scheduling {
                priority: priority.unwrap_or(DEFAULT_PRIORITY),
                time_limit: time_limit_ms.map(span),
                queue_timeout: queue_timeout_ms.map(span),
                grace: span(grace_ms.unwrap_or(DEFAULT_GRACE_MS)),
                preemptible,
                rent_after: rent_after_ms.map(span),
                after: in_order(after),
                after_any: in_order(after_any),
                after_failure: in_order(after_failure),
                after_start: in_order(after_start),
                after_matching: in_order(after_matching),
                max_failures,
                is_singleton: singleton,
                first_jobs: in_order(first_jobs),
                begin,
                is_held: held,
                stays_on: submit_host.clone().filter(|_| !can_move),
                needs: if process.image.is_some() { Needs::Containers } else { Needs::Nothing },
                is_hold: hold,
                nodes,
            }),
            restart: RestartPolicy {
                retries,
                continuations: process.r#continue,
                rerun_when_lost,
                grow_on_oom,
                lost_after: lost_after_ms.map_or(DEFAULT_LOST_AFTER, span),
            },
            submitter: Arc::new(Submitter {
                machine: submit_host,
                keep_env,
                keep_cwd,
                starts_in_own_folder: !brings_its_files && !hold,
                is_laptop: false,
                folder: None,
                folder_host: None,
                parent: None,
                has_clean_env: !inherits_variables,
                has_foreign_env: false,
                revision: source,
                upload_folder,
                original: None,
            }),
            counted_bytes: body.len().saturating_sub(stored_apart + limits::SMALL_REQUEST_BYTES),
        };
        let job = JobRecord {
            id: JobId::FIRST,
            owner: Arc::new(caller),
            array: array.as_ref().map(|indices| Membership {
                id: JobId::FIRST,
                index: indices.at(0).unwrap_or_default(),
                count: indices.count(),
                most_at_once: indices.most_at_once(),
            }),
            receipt,
            spec,
            phase: Phase::Queued(Waiting::Room),
            history: Arc::default(),
            submitted_at: Timestamp::UNIX_EPOCH,
            ready_at: None,
            notice: None,
            permit: None,
        };
        Ok(Self {
            job,
            texts: environment.into_iter().chain(script).chain(code_files).collect(),
            kept,
            indices: array,
            cwd: process.cwd,
            is_in_shared_path,
            has_mounts: !process.mounts.is_empty(),
            inherits_variables,
            origin,
            folder_check: None,
            arrival: Arrival::Direct,
            matching: Vec::new(),
            env_host: None,
            selects_cards_by,
            optional_selectors,
            selectors,
            needs_modules,
        })
    }
}

/// The warnings that follow from the request alone.
fn warnings(request: &SubmitRequest) -> Vec<Warning> {
    let overridden = VISIBILITY_VARIABLES.iter().filter(|name| request.env.contains_key(**name));
    let mut warnings: Vec<_> =
        overridden.map(|name| Warning::VariableIgnored { name: name.to_string() }).collect();
    if request.resources.storage_gb.is_some_and(|gb| gb > 0.0) && request.rent_after_ms.is_none() {
        warnings.push(Warning::StorageNotReserved);
    }
    if let Some(umask) = request.umask.filter(|&umask| umask != DEFAULT_UMASK)
        && request.mounts.iter().any(|mount| !mount.read_only)
    {
        warnings.push(Warning::UmaskNotApplied { umask });
    }
    warnings
}

/// The first variable that selects cards and to which a line of shell or Python in `text` assigns. A value
/// that is derived from the variable itself does not count, and neither does a comment or an `echo`.
fn card_selector_in(text: &str) -> Option<&'static str> {
    let is_command = |line: &&str| !line.starts_with('#') && !line.starts_with("echo ");
    let commands = text.split(['\n', ';', '&']).map(str::trim_start).filter(is_command);
    let mut commands = commands.filter(|line| line.contains("_VISIBLE_DEVICES"));
    commands.find_map(|line| {
        VISIBILITY_VARIABLES.into_iter().find(|name| {
            let Some((_, rest)) = line.split_once(name) else { return false };
            let assigned = rest.trim_start_matches(['"', '\'', ']', ' ']).strip_prefix('=');
            assigned.is_some_and(|value| !value.starts_with('=') && !value.contains(name))
        })
    })
}

fn is_under(folder: &Path, roots: &[PathBuf]) -> bool {
    !folder.components().any(|part| part == Component::ParentDir)
        && roots.iter().any(|root| folder.starts_with(root))
}

/// Whether a line of the script begins with `module` or with Lmod's `ml`.
fn calls_module(script: &str) -> bool {
    let mut commands = script
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .flat_map(|line| line.split([';', '&']));
    commands.any(|command| matches!(command.trim_start().split_once(' '), Some(("module" | "ml", rest)) if !rest.starts_with('=')))
}
