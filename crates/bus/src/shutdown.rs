//! Disconnects the clients of a server that is about to stop. It needs a connection of the system account.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time;

use crate::Bus;

/// The pattern of the requests that list a server's connections.
pub(crate) const LIST_CONNECTIONS: &str = "$SYS.REQ.SERVER.*.CONNZ";
/// The pattern of the requests that close one.
pub(crate) const CLOSE_CONNECTION: &str = "$SYS.REQ.SERVER.*.KICK";
const MOST_LISTED: usize = 50_000;
/// How many clients may connect between the listing and the start of lame duck mode.
const MOST_LATECOMERS: u64 = 500;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

impl Bus {
    /// Whether the server can close a client's connection in a way that has the client connect again.
    pub fn server_can_disconnect_clients(&self) -> bool {
        self.client.is_server_compatible(2, 10, 0)
    }

    /// Closes all of the server's connections but those in `spared`. `enter_lame_duck_mode` must put the
    /// server in that mode, in which it accepts no new ones.
    pub async fn disconnect_all_but(
        self,
        spared: &[Bus],
        enter_lame_duck_mode: impl FnOnce(),
    ) -> Result<(), async_nats::Error> {
        let about = self.client.server_info();
        let subject = |pattern: &str| pattern.replace('*', &about.server_id);
        // In that mode the server carries requests out without answering them, so the list comes first.
        let query = json!({"limit": MOST_LISTED}).to_string();
        let reply = self.client.request(subject(LIST_CONNECTIONS), query.into()).await?;
        let listing: Value = serde_json::from_slice(&reply.payload)?;
        let listed = listing["data"]["connections"].as_array().into_iter().flatten();
        let mut ids: Vec<_> = listed.filter_map(|connection| connection["cid"].as_u64()).collect();
        let newest = ids.iter().copied().max().unwrap_or(about.client_id);
        ids.extend(newest + 1..=newest + MOST_LATECOMERS);
        for bus in spared.iter().chain([&self]) {
            let own = bus.client.server_info().client_id;
            ids.retain(|id| *id != own);
        }

        enter_lame_duck_mode();
        self.lame_duck_mode().await;
        // This connection goes last, and its end shows that the others are closed.
        for id in ids.into_iter().chain([about.client_id]) {
            let (inbox, body) = (self.client.new_inbox(), json!({"cid": id}).to_string());
            self.client.publish_with_reply(subject(CLOSE_CONNECTION), inbox, body.into()).await?;
        }
        while self.is_connected() {
            time::sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}
