//! The deployment under test: the one that `ACCELBUS_CONTRACT_CREDS` names, or else a new one.

use std::{env, fs, sync::LazyLock};

use async_nats::ConnectOptions;

use super::{published::PUBLISHED, witness::Caller};
use crate::lab::{DEADLINE, Lab, in_repository};

const CREDS: &str = "ACCELBUS_CONTRACT_CREDS";

/// A lab in which nothing runs yet. It uses a current nats-server if one is named, while all other
/// tests use the oldest that is supported.
pub fn own_lab() -> Lab {
    let mut lab = Lab::new();
    if let Some(current) = env::var_os("ACCELBUS_CURRENT_NATS_SERVER") {
        lab.nats_server = current.into();
    }
    lab
}

pub struct Deployment {
    pub lab: Option<Lab>,
    url: String,
    admin_creds: String,
}

impl Deployment {
    pub async fn named_or_new() -> Self {
        let Ok(path) = env::var(CREDS) else { return Self::up(own_lab(), "").await };
        // Cargo runs tests in their package's folder, where nobody keeps a credential.
        let admin_creds = fs::read_to_string(in_repository(&path)).expect(&path);
        let own = admin_creds.lines().find_map(|line| line.strip_prefix("# accelbus server: "));
        let url = env::var("NATS_URL").ok().or(own.map(|url| url.trim().into()));
        let url = url.expect("the credential names no server, so set NATS_URL");
        Self { lab: None, url, admin_creds }
    }

    pub async fn up(lab: Lab, flags: &str) -> Self {
        lab.up(flags).await;
        let admin_creds = fs::read_to_string(lab.path("state/admin.creds")).unwrap();
        Self { url: lab.url(), lab: Some(lab), admin_creds }
    }

    pub async fn admin(&self) -> Caller {
        self.connect(&self.admin_creds, "admin", "admin").await
    }

    pub async fn connect(&self, creds: &str, project: &str, user: &str) -> Caller {
        // Compiling the schemas blocks for so long on a busy machine that the server would hang up.
        LazyLock::force(&PUBLISHED);
        let mut options = ConnectOptions::with_credentials(creds).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let from_ca = self.admin_creds.find("-----BEGIN CERTIFICATE-----");
        if let Some(start) = from_ca {
            fs::write(folder.path().join("ca.pem"), &self.admin_creds[start..]).unwrap();
            options = options.add_root_certificates(folder.path().join("ca.pem"));
        }
        let servers: Vec<_> = self.url.split(',').map(str::trim).collect();
        let options = options.custom_inbox_prefix(format!("_INBOX.{project}.{user}"));
        let nats = options.request_timeout(Some(DEADLINE)).connect(servers).await.expect(&self.url);
        Caller::new(nats, project, user)
    }
}
