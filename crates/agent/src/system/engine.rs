//! Docker or Podman, through its own command.

use std::{collections::BTreeMap, path::PathBuf, process::Stdio, time::Duration};

use accelbus_protocol::phrase::shortened;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{process::Command, time};

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const PULL_TIMEOUT: Duration = Duration::from_hours(1);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// The agent's variables that say where its engine is.
const SETTINGS: [&str; 8] =
    ["PATH", "HOME", "USER", "DOCKER_", "CONTAINER", "XDG_", "DBUS_", "REGISTRY_"];

/// The variables that an engine, its helpers, their runtimes or the C library act on. A final `*`
/// stands for any ending.
const ENGINE_VARIABLES: &str = "PATH HOME USER TMPDIR TZ* IFS ENV PS4 BASH* SHELLOPTS LD_* GLIBC_* MALLOC_* \
    GCONV_PATH LOCPATH NLSPATH HOSTALIASES RES_OPTIONS LOCALDOMAIN GODEBUG GOTRACEBACK GOFIPS* XDG_* DBUS_* \
    SSL_CERT_FILE SSL_CERT_DIR OPENSSL_* GNUPGHOME SSH_AUTH_SOCK SSH_ASKPASS* DOCKER_* CONTAINER* PODMAN* \
    BUILDAH* STORAGE_DRIVER STORAGE_OPTS REGISTRY_AUTH_FILE REGISTRIES_* CONMON* NETAVARK* NVIDIA_* OTEL_* \
    NOTIFY_SOCKET LISTEN_* PYTHON* PERL* RUBY* NODE_OPTIONS NODE_PATH";

/// Whether a job's variable of this name must stay out of the environment of the engine's client, which
/// has the agent's rights.
pub(crate) fn affects_engine(name: &str) -> bool {
    let plain = name.trim_start_matches('_');
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => plain.starts_with(start),
        None => plain == pattern,
    };
    !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        || ENGINE_VARIABLES.split_whitespace().any(matches)
        || name.to_uppercase().ends_with("_PROXY")
}

/// The container engine that an admin has asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EngineChoice {
    /// Docker if it answers, or else Podman.
    #[default]
    Any,
    Docker,
    Podman,
    None,
}

/// A container engine that has answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Engine {
    pub program: PathBuf,
    pub is_podman: bool,
    /// It runs in a user namespace, in which the agent's account is root.
    pub is_rootless: bool,
    env: BTreeMap<String, String>,
}

/// How a container that is about to be removed has fared.
#[derive(Default)]
pub struct ContainerState {
    pub never_started: bool,
    pub out_of_memory: bool,
}

impl Engine {
    /// Otherwise says why there is none.
    pub async fn find(choice: EngineChoice) -> Result<Self, String> {
        let names: &[_] = match choice {
            EngineChoice::Any => &["docker", "podman"],
            EngineChoice::Docker => &["docker"],
            EngineChoice::Podman => &["podman"],
            EngineChoice::None => return Err("containers are turned off".into()),
        };
        let mut cause = None;
        for program in names.iter().filter_map(|name| which::which(name).ok()) {
            match Self::probe(program).await {
                Ok(engine) => return Ok(engine),
                Err(error) => _ = cause.get_or_insert(error),
            }
        }
        Err(cause.unwrap_or_else(|| format!("there is no {} on PATH", names.join(" or "))))
    }

    async fn probe(program: PathBuf) -> Result<Self, String> {
        let env = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let is_setting = |name: &str| {
            SETTINGS.iter().any(|it| name.starts_with(it))
                || name.to_uppercase().ends_with("_PROXY")
        };
        let env = env.filter(|(name, _)| is_setting(name)).collect();
        let engine = Self { program, is_podman: false, is_rootless: false, env };
        let info = engine.ask_within(&["info", "--format", "{{json .}}"], PROBE_TIMEOUT).await?;
        let info: Value = serde_json::from_str(&info).unwrap_or_default();
        // By its answer, since `docker` is often Podman under another name.
        let is_podman = info["host"].is_object();
        if !is_podman && info["ServerVersion"].as_str().is_none_or(str::is_empty) {
            return Err(format!(
                "docker does not answer: {}",
                info["ServerErrors"][0].as_str().unwrap_or("no server")
            ));
        }
        let mut options = info["SecurityOptions"].as_array().into_iter().flatten();
        let is_rootless =
            info["host"]["security"]["rootless"] == true || options.any(|it| it == "name=rootless");
        Ok(Self { is_podman, is_rootless, ..engine })
    }

    pub fn name(&self) -> &'static str {
        if self.is_podman { "podman" } else { "docker" }
    }

    pub(crate) fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.env_clear().envs(&self.env).stdin(Stdio::null());
        command
    }

    /// The name under which to run an image. Docker takes one without a registry to be on Docker Hub, while
    /// Podman, as Debian sets it up, finds only those that it has already.
    pub(crate) fn full_name(&self, image: &str) -> String {
        let registry = image.split_once('/').map(|(first, _)| first);
        let has_registry = registry.is_some_and(|it| it.contains(['.', ':']) || it == "localhost");
        let is_here = || {
            let asked = self.command().args(["image", "exists", image]).output();
            asked.is_ok_and(|output| output.status.success())
        };
        match registry {
            _ if !self.is_podman || has_registry || is_here() => image.into(),
            Some(_) => format!("docker.io/{image}"),
            None => format!("docker.io/library/{image}"),
        }
    }

    async fn ask(&self, arguments: &[&str]) -> Result<String, String> {
        self.ask_within(arguments, COMMAND_TIMEOUT).await
    }

    async fn ask_within(&self, arguments: &[&str], timeout: Duration) -> Result<String, String> {
        let name = self.program.display();
        let mut command = Command::from(self.command());
        let ran = time::timeout(timeout, command.args(arguments).kill_on_drop(true).output()).await;
        let ran = ran.map_err(|_| format!("{name} does not answer"))?;
        let ran = ran.map_err(|error| format!("cannot run {name}: {error}"))?;
        match ran.status.success() {
            true => Ok(String::from_utf8_lossy(&ran.stdout).trim().into()),
            false => Err(format!(
                "{name} fails: {}",
                shortened(String::from_utf8_lossy(&ran.stderr).trim(), 300)
            )),
        }
    }

    /// Pulls an image, unless the engine has it. An error says why it cannot be had.
    pub(crate) async fn fetch_image(&self, image: &str) -> Result<(), String> {
        let name = self.full_name(image);
        if self.ask(&["image", "inspect", "--format", "{{.Id}}", &name]).await.is_err() {
            self.ask_within(&["pull", "--quiet", &name], PULL_TIMEOUT).await?;
        }
        Ok(())
    }

    /// `None` if the engine does not answer.
    async fn has(&self, name: &str, stopped_too: bool) -> Option<bool> {
        let (all, filter) = (format!("--all={stopped_too}"), format!("name=^{name}$"));
        let listed = self.ask(&["ps", "--quiet", &all, "--filter", &filter]).await.ok()?;
        Some(!listed.is_empty())
    }

    pub(crate) async fn runs(&self, name: &str) -> Option<bool> {
        self.has(name, false).await
    }

    pub(crate) async fn terminate(&self, name: &str) {
        let _ = self.ask(&["kill", "--signal", "TERM", name]).await;
    }

    pub(crate) async fn state(&self, name: &str) -> ContainerState {
        let state = self.ask(&["container", "inspect", "--format", "{{json .State}}", name]).await;
        let state: Value = serde_json::from_str(&state.unwrap_or_default()).unwrap_or_default();
        ContainerState {
            never_started: state["StartedAt"].as_str().is_some_and(|at| at.starts_with("0001")),
            out_of_memory: state["OOMKilled"] == true,
        }
    }

    /// Kills it if need be. Says whether it is known to be gone.
    pub(crate) async fn remove(&self, name: &str) -> bool {
        // Podman's `rm --force` would first wait ten seconds, and before version 4 has no option against that.
        if self.is_podman {
            let _ = self.ask(&["kill", "--signal", "KILL", name]).await;
        }
        self.ask(&["rm", "--force", "--volumes", name]).await.is_ok()
            || self.has(name, true).await == Some(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn podman_is_told_the_registry_of_an_image_that_it_does_not_have() {
        let podman = |program: &str| Engine {
            program: program.into(),
            is_podman: true,
            is_rootless: false,
            env: BTreeMap::new(),
        };
        let names = ["ubuntu:24.04", "pytorch/pytorch", "nvcr.io/nvidia/jax", "localhost/own"];

        assert_eq!(names.map(|name| podman("/bin/true").full_name(name)), names);
        assert_eq!(
            names.map(|name| podman("/bin/false").full_name(name)),
            ["docker.io/library/ubuntu:24.04", "docker.io/pytorch/pytorch", names[2], names[3]]
        );
    }
}
