//! Turns the flags of `rerun` into the changes that the tracker lays over the original job.

use std::{collections::BTreeMap, path::PathBuf};

use accelbus_deployment::home;
use accelbus_input::job::{Spec, paths};
use accelbus_protocol::{
    api::tracker::{RerunSettings, SubmitRequest},
    job::{CodeFile, Job, Revision},
};
use serde_json::{Map, Value, json};

use super::{Predecessors, folders, names_a_folder_of_the_hosts, origin, send, variables};
use crate::{broker::Broker, exit::usage};

/// What the flags change in every job that is run again.
pub struct Changes {
    /// Only the fields that were named are set.
    request: SubmitRequest,
    /// The job gets another folder: `request`'s `cwd` or `upload`.
    has_new_folder: bool,
    inherited: BTreeMap<String, String>,
    /// Many jobs share a folder and a command, so the last look at their code is kept.
    last_code: Option<(CodeKey, Option<Revision>, Vec<CodeFile>)>,
}

type CodeKey = (Option<String>, Vec<String>);

/// The fields that a submit has, without those that it leaves at their defaults.
fn fields_of(request: &SubmitRequest) -> Map<String, Value> {
    let Value::Object(mut fields) = json!(request) else { unreachable!("a submit is an object") };
    fields.retain(|name, _| name != "command" || !request.command.is_empty());
    fields
}

impl Changes {
    /// Sends the upload, if the flags ask for one.
    pub async fn of(mut spec: Spec, broker: &Broker) -> anyhow::Result<Self> {
        let has_new_folder = spec.cwd.is_some() || spec.upload == Some(true);
        let (cwd, upload) = if has_new_folder { folders(&spec)? } else { (None, None) };
        let (resources, predecessors) = (spec.resources(), Predecessors::take_from(&mut spec));
        let keep_cwd = cwd.is_some() && names_a_folder_of_the_hosts(&spec);
        let inherited =
            if spec.clean_env == Some(true) { BTreeMap::new() } else { variables::inherited() };
        let declared = spec.take_declared();
        let mut request = SubmitRequest {
            command: spec.command,
            resources,
            env: spec.env,
            cwd: cwd.map(paths::as_text).transpose().map_err(usage)?,
            keep_cwd,
            // The indices choose among the jobs, and change none.
            array: None,
            ..declared
        };
        send::add_predecessors(&mut request, predecessors, broker).await?;
        if let Some(folder) = &upload {
            request.upload = Some(crate::upload::send(folder, broker).await?.0);
            origin::describe_code(&mut request, Some(folder), None).await;
        }
        Ok(Self { request, has_new_folder, inherited, last_code: None })
    }

    /// Those of a job's named variables that no flag gives, and that so come from this process.
    pub fn ungiven<'a>(&self, named: &'a [String]) -> impl Iterator<Item = &'a String> {
        named.iter().filter(|name| !self.request.env.contains_key(*name))
    }

    /// The settings of the rerun of `job`, which was given the `named` variables.
    pub async fn settings_for(&mut self, job: &Job, named: &[String]) -> RerunSettings {
        let (mut request, machine) = (self.request.clone(), home::machine().ok());
        let mut cleared = Vec::from_iter((!request.command.is_empty()).then_some("script"));
        // The folder of a job on a host means nothing in a container.
        let enters_a_container =
            request.image.is_some() && job.image.is_none() && job.upload.is_none();
        if self.has_new_folder || enters_a_container {
            cleared.extend(["cwd", "upload", "keep_cwd"]);
            request.submit_host.clone_from(&machine);
            if job.slurm {
                let folder = request.cwd.clone().unwrap_or(".".into());
                request.env.entry("SLURM_SUBMIT_DIR".into()).or_insert(folder);
            }
        }

        let keeps_its_folder = request.submit_host.is_none() && job.submit_host == machine;
        let mut whole = SubmitRequest {
            command: if request.command.is_empty() { &job.command } else { &request.command }
                .clone(),
            cwd: if keeps_its_folder { &job.cwd } else { &request.cwd }.clone(),
            image: request.image.clone().or(job.image.clone()),
            // Only the fact that it has a script matters here.
            script: job.source.as_ref().is_some_and(|source| source.has_script).then(String::new),
            ..SubmitRequest::default()
        };
        if request.submit_host.is_some() {
            origin::describe(&mut whole);
            request.origin = whole.origin.take();
        }
        if whole.cwd.is_some() {
            (request.source, request.code_files) = self.code_of(whole, job).await;
        }

        let mut changes = fields_of(&request);
        for name in cleared {
            changes.entry(name).or_insert(Value::Null);
        }
        let mut env = self.inherited.clone();
        env.extend(
            self.ungiven(named).filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))),
        );
        RerunSettings {
            changes,
            env,
            env_host: machine,
            new_predecessors: Vec::new(),
            request_id: Some(uuid::Uuid::new_v4().to_string()),
        }
    }

    async fn code_of(
        &mut self,
        mut request: SubmitRequest,
        job: &Job,
    ) -> (Option<Revision>, Vec<CodeFile>) {
        let key = (request.cwd.clone(), request.command.clone());
        if let Some((_, revision, files)) =
            self.last_code.as_ref().filter(|(last, ..)| *last == key)
        {
            return (revision.clone(), files.clone());
        }
        let script = request.script.as_ref().and(request.cwd.as_ref());
        let script = script.map(|cwd| {
            PathBuf::from(cwd).join(job.script_path.as_ref().unwrap_or(&job.command[0]))
        });
        origin::describe_code(&mut request, None, script.as_deref()).await;
        self.last_code = Some((key, request.source.clone(), request.code_files.clone()));
        (request.source, request.code_files)
    }
}
