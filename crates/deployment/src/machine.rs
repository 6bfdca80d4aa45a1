//! What a machine remembers about itself as a host: its credential and its name.
//!
//! Several machines may share one home over NFS, and a machine may change its host name. So these files
//! lie in a folder that is marked with both the machine's id and its name. The first machine has the
//! home itself, and each further one has `machines/NAME`.

use std::{fs, path::PathBuf};

use accelbus_bus::credentials::Role;
use accelbus_protocol::{HostName, phrase::listed};
use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use crate::{
    files::{role_in, saved, text_if_any, write_secret},
    home::Home,
};

const MARK: &str = "machine.json";
const OTHERS: &str = "machines";
pub const CREDENTIAL: &str = "host.creds";
pub const HOST_NAME: &str = "host-name";

/// Identifies a machine. Neither field is enough, since cloned disks share an id and a name can change.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Mark {
    id: String,
    name: String,
}

impl Mark {
    fn of_this_machine() -> Self {
        let id = fs::read_to_string("/etc/machine-id").unwrap_or_default().trim().into();
        let name = rustix::system::uname().nodename().to_string_lossy().replace('/', "-");
        Self { id, name }
    }
}

/// This machine's folder in a home.
pub struct Machine {
    home: Home,
    /// Relative to the home.
    folder: PathBuf,
    mark: Mark,
}

/// The marked folders of a home.
fn marked(home: &Home) -> anyhow::Result<Vec<(PathBuf, Mark)>> {
    let others = fs::read_dir(home.path().join(OTHERS)).into_iter().flatten().flatten();
    let folders = others.map(|entry| PathBuf::from(OTHERS).join(entry.file_name()));
    let mut all = Vec::new();
    for folder in [PathBuf::new()].into_iter().chain(folders) {
        let mark: Option<Mark> = saved(&home.path().join(&folder).join(MARK))?;
        all.extend(mark.map(|mark| (folder, mark)));
    }
    Ok(all)
}

impl Machine {
    /// This machine's whole host name, fit for a file's name.
    pub fn own_name() -> String {
        Mark::of_this_machine().name
    }

    /// For a machine that joins. It never takes the folder of a machine with another name.
    pub fn joining(home: &Home) -> anyhow::Result<Self> {
        let (all, mark) = (marked(home)?, Mark::of_this_machine());
        let folder = match all.iter().find(|(_, theirs)| theirs.name == mark.name) {
            Some((folder, _)) => folder.clone(),
            None if all.is_empty() => PathBuf::new(),
            None => PathBuf::from(OTHERS).join(&mark.name),
        };
        Ok(Self { home: home.clone(), folder, mark })
    }

    /// For a machine that starts again. Under a new name, it is recognised by its id.
    pub fn find(home: &Home) -> anyhow::Result<Self> {
        let (all, machine) = (marked(home)?, Self::joining(home)?);
        if all.iter().any(|(_, theirs)| theirs.name == machine.mark.name) {
            return Ok(machine);
        }
        let twins: Vec<_> = all.iter().filter(|(_, theirs)| theirs.id == machine.mark.id).collect();
        match twins[..] {
            [] => Ok(machine),
            [(folder, mark)] => Ok(Self { folder: folder.clone(), mark: mark.clone(), ..machine }),
            _ => bail!(
                "{} is shared by the machines {}, and {} has the same /etc/machine-id as they have. \
                 Join with `accelbus agent join FILE`, or set ACCELBUS_HOME to a folder of its own",
                home.path().display(),
                listed(twins.iter().map(|(_, mark)| &mark.name), "and"),
                machine.mark.name,
            ),
        }
    }

    /// The hosts as which the machines of this home have joined.
    pub fn joined_hosts(home: &Home) -> anyhow::Result<Vec<HostName>> {
        let role =
            |(folder, _): (PathBuf, Mark)| role_in(&home.path().join(folder).join(CREDENTIAL));
        let hosts = marked(home)?.into_iter().filter_map(role).filter_map(|role| match role {
            Role::Agent(host) => Some(host),
            _ => None,
        });
        Ok(hosts.collect())
    }

    /// Whether it is the first machine that has used the home.
    pub fn is_first(&self) -> bool {
        self.folder.as_os_str().is_empty()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(&self.folder).join(name)
    }

    /// Marks the folder as this machine's, and gives the path at which to write a file there.
    pub fn file_to_write(&self, name: &str) -> anyhow::Result<PathBuf> {
        self.home.folder(&self.folder.to_string_lossy())?;
        write_secret(&self.file(MARK), &serde_json::to_string(&self.mark)?)?;
        Ok(self.file(name))
    }

    pub fn host_name(&self) -> anyhow::Result<Option<HostName>> {
        let file = self.file(HOST_NAME);
        let name = text_if_any(&file)?.map(|text| text.trim().parse()).transpose();
        name.with_context(|| format!("cannot read {}", file.display()))
    }

    pub fn remember_host_name(&self, host: &HostName) -> anyhow::Result<()> {
        write_secret(&self.file_to_write(HOST_NAME)?, &format!("{host}\n"))
    }
}
