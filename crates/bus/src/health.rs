//! Asks a server how its JetStream is.

use std::time::Duration;

use serde_json::Value;
use tokio::time;

use crate::Bus;

pub(crate) const SERVER_HEALTH: &str = "$SYS.REQ.SERVER.PING.HEALTHZ";
pub(crate) const JETSTREAM_STATE: &str = "$SYS.REQ.SERVER.PING.JSZ";
const TIMEOUT: Duration = Duration::from_secs(3);

impl Bus {
    /// What is wrong with JetStream, if anything. A server that does not answer at all gives `None`. It
    /// needs a connection of the system account.
    pub async fn jetstream_fault(&self) -> Option<String> {
        let health = self.ask_server(SERVER_HEALTH).await?;
        if let Some(error) = health["data"]["error"].as_str() {
            return Some(error.into());
        }
        // nats-server 2.9 calls itself healthy while JetStream is deadlocked.
        self.ask_server(JETSTREAM_STATE).await.is_none().then(|| "JetStream does not answer".into())
    }

    async fn ask_server(&self, subject: &'static str) -> Option<Value> {
        let reply = time::timeout(TIMEOUT, self.client.request(subject, "".into())).await;
        serde_json::from_slice(&reply.ok()?.ok()?.payload).ok()
    }
}
