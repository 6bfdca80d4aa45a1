//! Turns the flags of `rerun` into the changes that the tracker lays over the original job.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use accelbus_deployment::{home, note};
use accelbus_input::job::{Spec, paths, source::Source};
use accelbus_protocol::{
    api::tracker::{JobSource, RerunSettings, SubmitRequest},
    job::Job,
};
use serde_json::{Map, Value, json};

use super::{Predecessors, folders, names_a_folder_of_the_hosts, origin, send, variables};
use crate::{
    broker::Broker,
    exit::usage,
    print::{plain, warn},
};

/// Where the flags put a job that is run again.
enum Folder {
    Same,
    /// `--cwd`, and whether that names a folder of the hosts.
    Cwd(String, bool),
    /// `--upload`, of the folder that `--cwd` names or else of the original's.
    Upload(Option<PathBuf>),
}

/// What the flags change in every job that is run again.
pub struct Changes {
    /// Only the fields that were named are set.
    request: SubmitRequest,
    /// The names of those fields. One that is set to its default is not in the request's JSON.
    given: Vec<&'static str>,
    folder: Folder,
    inherited: BTreeMap<String, String>,
    /// Many jobs share a folder and a command, so the last look at a folder is kept, with what it was for.
    last_look: Option<(Look, SubmitRequest)>,
}

/// What decides the fields of a submit that describe its folder.
#[derive(Clone, PartialEq)]
struct Look {
    /// Its `command`, `script`, `image` and `cwd`.
    request: SubmitRequest,
    upload: Option<PathBuf>,
    script_file: Option<PathBuf>,
}

impl Changes {
    pub async fn of(mut spec: Spec, broker: &Broker) -> anyhow::Result<Self> {
        let folder = match (&spec.cwd, spec.upload) {
            (None, Some(true)) => Folder::Upload(None),
            (None, _) => Folder::Same,
            _ => match folders(&spec)? {
                (Some(cwd), _) => Folder::Cwd(
                    paths::as_text(cwd).map_err(usage)?,
                    names_a_folder_of_the_hosts(&spec),
                ),
                (None, upload) => Folder::Upload(upload),
            },
        };
        let (resources, predecessors) = (spec.resources(), Predecessors::take_from(&mut spec));
        let inherited =
            if spec.clean_env == Some(true) { BTreeMap::new() } else { variables::inherited() };
        // The indices choose among the jobs, and change none.
        spec.array = None;
        let (given, declared) = (spec.given_fields(), spec.take_declared());
        let mut request =
            SubmitRequest { command: spec.command, resources, env: spec.env, ..declared };
        send::add_predecessors(&mut request, predecessors, broker).await?;
        Ok(Self { request, given, folder, inherited, last_look: None })
    }

    /// The settings of the rerun of `job`. It sends the upload, if the flags ask for one.
    pub async fn settings_for(
        &mut self,
        job: &Job,
        source: &JobSource,
        broker: &Broker,
    ) -> anyhow::Result<RerunSettings> {
        let (mut request, mut replaced) = (self.request.clone(), self.given.clone());
        let machine = home::machine().ok();
        // Only on the machine that the job came from do its paths name its folder.
        let here = |path: &Option<String>| path.clone().filter(|_| job.submit_host == machine);
        let mut look = Look {
            request: SubmitRequest {
                image: request.image.clone().or(job.image.clone()),
                ..Default::default()
            },
            upload: None,
            script_file: None,
        };
        if request.command.is_empty() {
            look.request.command.clone_from(&job.command);
            look.request.script.clone_from(&source.script);
            let folder =
                here(&job.cwd).or(here(&source.upload_folder)).filter(|_| source.script.is_some());
            look.script_file = folder
                .map(|it| Path::new(&it).join(job.script_path.as_ref().unwrap_or(&job.command[0])));
        } else {
            look.request.command.clone_from(&request.command);
            replaced.push("script");
        }

        // The folder of a job on a host means nothing in a container.
        let enters_a_container =
            request.image.is_some() && job.image.is_none() && job.upload.is_none();
        let has_moved = enters_a_container || !matches!(self.folder, Folder::Same);
        match &self.folder {
            Folder::Same => look.request.cwd = here(&job.cwd).filter(|_| !has_moved),
            Folder::Cwd(cwd, is_the_hosts) => {
                look.request.cwd = Some(cwd.clone());
                request.keep_cwd = *is_the_hosts;
            }
            Folder::Upload(named) => {
                let own =
                    here(&source.upload_folder).or(here(&job.cwd).filter(|_| job.image.is_none()));
                let unknown = || {
                    usage(format!(
                        "job {} came from no folder of this machine; name the one to upload with --cwd",
                        job.id
                    ))
                };
                look.upload = Some(named.clone().or(own.map(PathBuf::from)).ok_or_else(unknown)?);
            }
        }
        let seen = self.look_at(look, broker).await?;
        request.source = seen.source;
        request.code_files = seen.code_files;
        if has_moved {
            replaced.extend(["cwd", "keep_cwd", "upload", "upload_folder"]);
            if job.slurm {
                request
                    .env
                    .entry("SLURM_SUBMIT_DIR".into())
                    .or_insert(seen.cwd.clone().unwrap_or(".".into()));
            }
            request.submit_host.clone_from(&machine);
            request.cwd = seen.cwd;
            request.upload = seen.upload;
            request.upload_folder = seen.upload_folder;
            request.origin = seen.origin;
        }

        let mut changes: Map<_, _> = serde_json::from_value(json!(request))?;
        changes.retain(|name, value| {
            !value.is_null() && (name != "command" || !request.command.is_empty())
        });
        for name in replaced {
            changes.entry(name).or_insert(Value::Null);
        }
        let mut env = self.inherited.clone();
        env.extend(
            source
                .named_variables
                .iter()
                .filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))),
        );
        let request_id = Some(uuid::Uuid::new_v4().to_string());
        Ok(RerunSettings { changes, env, env_host: machine, request_id, ..Default::default() })
    }

    /// Fills in the fields of the look's request that describe its folder.
    async fn look_at(&mut self, look: Look, broker: &Broker) -> anyhow::Result<SubmitRequest> {
        if let Some((_, seen)) = self.last_look.as_ref().filter(|(last, _)| *last == look) {
            return Ok(seen.clone());
        }
        let mut seen = look.request.clone();
        if let Some(folder) = &look.upload {
            note!("sending {}", plain(&folder.to_string_lossy()));
            seen.upload = Some(crate::upload::send(folder, broker).await?.0);
        }
        origin::describe(&mut seen);
        origin::describe_code(&mut seen, look.upload.as_deref(), look.script_file.as_deref()).await;
        if let Some((file, script)) = look.script_file.as_ref().zip(seen.script.as_ref())
            && Source::read(file, "").is_ok_and(|now| !script.ends_with(now.text.trim_start()))
        {
            warn(&[format!(
                "{} has been edited, and the rerun has the original's text; to run the new one, submit it",
                file.display()
            )]);
        }
        self.last_look = Some((look, seen.clone()));
        Ok(seen)
    }
}
