//! `accelbus web`

use accelbus_deployment::note;
use accelbus_protocol::api::web::{CreateLink, LinkRequest};

use crate::{broker::Broker, print::Format};

pub async fn run(format: Format, broker: &Broker) -> anyhow::Result<()> {
    let link = broker.call::<CreateLink>(&LinkRequest::default()).await?;
    format.one(&link, || link.url.clone())?;
    let caller = &broker.caller;
    note!("It signs one browser in as {} of {}, within 10 minutes.", caller.user, caller.project);
    let port = link.url.strip_prefix("http://127.0.0.1:").and_then(|rest| rest.split('/').next());
    let is_far = !crate::broker::is_on_loopback(broker.server())
        || std::env::var_os("SSH_CONNECTION").is_some();
    if let Some(port) = port.filter(|_| is_far) {
        note!(
            "The dashboard listens only on its own machine. From another, first run: ssh -L {port}:127.0.0.1:{port} MACHINE"
        );
    }
    Ok(())
}
