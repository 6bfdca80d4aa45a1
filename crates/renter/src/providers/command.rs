//! An admin's own executable, called with one argument and JSON.
//!
//! Its three streams are files. So a process that it leaves running holds nothing up, and a `create`
//! goes on undisturbed when the renter is killed. That one's input is locked, for as long as it is open,
//! which tells the next renter to wait for it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Seek, Write},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::PathBuf,
    process::ExitStatus,
    sync::Arc,
    time::Duration,
};

use accelbus_protocol::{HostName, phrase::span};
use async_trait::async_trait;
use rustix::process::{Pid, Signal};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{process::Command, time};

use super::{Created, Fault, FaultKind, Machine, Order, Provider, Status, read};
use crate::{
    account::Account,
    market::{Listing, RawOffer},
    platform::Platform,
};

const READ_TIMEOUT: Duration = Duration::from_secs(120);
const DELETE_TIMEOUT: Duration = Duration::from_secs(600);
const LARGEST_ANSWER: u64 = 16 << 20;
const LARGEST_OFFER: usize = 4096;

/// A provider that is an admin's executable.
pub struct Executable {
    pub account: Arc<Account>,
    pub folder: PathBuf,
}

#[derive(Deserialize)]
struct Offered {
    instance_type: String,
    gpu_model: Option<String>,
    gpu_count: f64,
    cpu: f64,
    memory_gb: f64,
    hourly_cost: f64,
    region: Option<String>,
    gpu_memory_gb: Option<f64>,
    storage_gb: Option<f64>,
    spot: Option<bool>,
    containers: Option<bool>,
    #[serde(default)]
    agent_platform: Platform,
}

#[derive(Deserialize)]
struct Offers {
    offers: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a text or a whole number")]
enum Id {
    Text(String),
    Number(u64),
}

#[derive(Deserialize)]
struct Made {
    id: Id,
    name: Option<String>,
}

#[derive(Deserialize)]
struct Machines {
    machines: Vec<Made>,
}

impl Executable {
    async fn call(
        &self,
        verb: &str,
        request: Value,
        input: Option<&HostName>,
        limit: Duration,
    ) -> Result<Value, Fault> {
        let name = &self.account.name;
        let ran = self.run(verb, &request, input, limit).await;
        if let Some(name) = input {
            _ = fs::remove_file(self.folder.join(name.as_str()));
        }
        let (status, stdout, stderr) = ran?;
        let answer =
            serde_json::from_str::<Value>(if stdout.trim().is_empty() { "{}" } else { &stdout });
        let error = answer.as_ref().map_or(&Value::Null, |answer| &answer["error"]);
        if !error.is_null() {
            let (kind, what) = match error["code"].as_str() {
                Some("no_capacity") => (FaultKind::Declined, "has no capacity"),
                Some("bad_key") => (FaultKind::Fatal, "refused the key"),
                Some("no_balance") => (FaultKind::Fatal, "says that the balance is too low"),
                _ => (FaultKind::Unsure, "failed"),
            };
            let said = error["message"]
                .as_str()
                .or(error.as_str())
                .map_or_else(|| error.to_string(), Into::into);
            return Err(Fault::new(kind, format!("{name} {what}: {said}")));
        }
        let complaint = match answer {
            Ok(answer) if status.success() => return Ok(answer),
            Err(error) if status.success() => format!("printed no JSON: {error}"),
            _ => format!(
                "failed ({status}): {}",
                stderr.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it said nothing")
            ),
        };
        Err(Fault::unsure(format!("`{verb}` of {name} {complaint}")))
    }

    async fn run(
        &self,
        verb: &str,
        request: &Value,
        input: Option<&HostName>,
        limit: Duration,
    ) -> Result<(ExitStatus, String, String), Fault> {
        let (name, settings) = (&self.account.name, &self.account.settings);
        let files = self.files(request, input);
        let [stdin, stdout, stderr, said, complained] = files.map_err(|error| {
            Fault::declined(format!("cannot write in {}: {error}", self.folder.display()))
        })?;
        let program = settings.command.as_deref().unwrap_or_default();
        let mut command = Command::new(program);
        // In a group of its own, since a Ctrl-C half way through would leave a machine half made.
        command.arg(verb).stdin(stdin).stdout(stdout).stderr(stderr).process_group(0);
        command.env_remove("ACCELBUS_DATABASE").env_remove("NATS_CREDS").env_remove("NATS_URL");
        if !settings.key.reveal().is_empty() {
            command.env("ACCELBUS_PROVIDER_KEY", settings.key.reveal());
        }
        let mut child = command.spawn().map_err(|error| {
            let is_for_good =
                matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied);
            let kind = if is_for_good { FaultKind::Fatal } else { FaultKind::Declined };
            Fault::new(kind, format!("the renter cannot run {program}: {error}"))
        })?;
        let unsure =
            |what: &dyn std::fmt::Display| Fault::unsure(format!("`{verb}` of {name} {what}"));
        let Ok(status) = time::timeout(limit, child.wait()).await else {
            let group = child.id().and_then(|id| Pid::from_raw(id as i32));
            group.map(|group| rustix::process::kill_process_group(group, Signal::KILL));
            return Err(unsure(&format!("did not end within {}", span(limit))));
        };
        let text = |file: &File| {
            let mut bytes = vec![0; file.metadata()?.len().min(LARGEST_ANSWER) as usize];
            file.read_exact_at(&mut bytes, 0)?;
            io::Result::Ok(settings.key.redact(&String::from_utf8_lossy(&bytes)))
        };
        let all = || io::Result::Ok((status?, text(&said)?, text(&complained)?));
        all().map_err(|error| unsure(&format!("cannot be read: {error}")))
    }

    /// Its three streams, and the last two again.
    fn files(&self, request: &Value, input: Option<&HostName>) -> io::Result<[File; 5]> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let nameless = || tempfile::tempfile_in(&self.folder);
        let mut stdin = input
            .map_or_else(nameless, |name| File::create_new(self.folder.join(name.as_str())))?;
        stdin.try_lock()?;
        writeln!(stdin, "{request}")?;
        stdin.rewind()?;
        let (stdout, stderr) = (nameless()?, nameless()?);
        Ok([stdin, stdout.try_clone()?, stderr.try_clone()?, stdout, stderr])
    }

    fn listing(&self, handle: Value) -> Result<Listing, String> {
        let it: Offered =
            serde_path_to_error::deserialize(&handle).map_err(|error| error.to_string())?;
        if it.gpu_count.fract() != 0.0 || !(0.0..=256.0).contains(&it.gpu_count) {
            return Err("`gpu_count` is a whole number up to 256".into());
        }
        if handle.to_string().len() > LARGEST_OFFER {
            return Err(format!("it takes more than {LARGEST_OFFER} bytes"));
        }
        let raw = RawOffer {
            instance_type: &it.instance_type,
            region: it.region.as_deref().unwrap_or("any"),
            gpu_model: it.gpu_model.as_deref(),
            gpu_count: it.gpu_count as u32,
            gpu_memory_gb: it.gpu_memory_gb.map(|gb| gb.round() as u32),
            cpu: it.cpu,
            memory_gb: it.memory_gb,
            spot: it.spot.unwrap_or(false),
            hourly_cost: it.hourly_cost,
        };
        let mut listing = Listing::new(&self.account, raw, handle, accelbus_bus::now())?;
        (listing.disk_gb, listing.runs_containers) = (it.storage_gb, it.containers.unwrap_or(true));
        listing.platform = it.agent_platform;
        Ok(listing)
    }

    fn id(&self, id: Id) -> Result<String, Fault> {
        match id {
            Id::Number(number) => Ok(number.to_string()),
            Id::Text(text) if (1..=512).contains(&text.len()) => Ok(text),
            Id::Text(_) => {
                Err(Fault::unsure(format!("an `id` of {} is empty or too long", self.account.name)))
            }
        }
    }
}

#[async_trait]
impl Provider for Executable {
    async fn offers(&self) -> Result<Vec<Listing>, Fault> {
        let Offers { offers } =
            read(&self.account, &self.call("offers", json!({}), None, READ_TIMEOUT).await?)?;
        let listing = |(number, offer)| {
            self.listing(offer).map_err(|cause| {
                Fault::unsure(format!(
                    "cannot read offer {number} of {}: {cause}",
                    self.account.name
                ))
            })
        };
        (1..).zip(offers).map(listing).collect()
    }

    async fn create(
        &self,
        Order { name, offer, shape, bootstrap }: &Order,
    ) -> Result<Created, Fault> {
        // As the command gave it, with its own further fields.
        let mut described = json!(offer);
        for (field, value) in shape.handle.as_object().into_iter().flatten() {
            described[field] = value.clone();
        }
        let request = json!({"name": name, "offer": described, "bootstrap": bootstrap});
        let answer =
            self.call("create", request, Some(name), self.account.settings.boot_timeout).await?;
        Ok(Created { id: self.id(read::<Made>(&self.account, &answer)?.id)?, hourly_cost: None })
    }

    async fn list(&self) -> Result<Vec<Machine>, Fault> {
        let Machines { machines } =
            read(&self.account, &self.call("list", json!({}), None, READ_TIMEOUT).await?)?;
        let machine = |Made { id, name }| {
            Ok(Machine { id: self.id(id)?, name: name.unwrap_or_default(), status: Status::Up })
        };
        machines.into_iter().map(machine).collect()
    }

    async fn delete(&self, id: &str) -> Result<(), Fault> {
        self.call("delete", json!({"id": id}), None, DELETE_TIMEOUT).await.map(drop)
    }

    fn is_creating(&self, name: &HostName) -> bool {
        let path = self.folder.join(name.as_str());
        match File::open(&path).map(|input| input.try_lock()) {
            Ok(Err(TryLockError::WouldBlock)) => true,
            Ok(_) => {
                let _ = fs::remove_file(path);
                false
            }
            Err(_) => false,
        }
    }
}
