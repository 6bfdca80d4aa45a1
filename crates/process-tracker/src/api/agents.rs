//! What agents send.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    Empty, Error, ErrorCode, HostName,
    api::agent::{Claimant, Grant, PROTOCOL, Ping, Receipt, Report},
    limits::{self, check_size},
};
use uuid::Uuid;

use super::Api;
use crate::{
    db,
    state::{HostReport, Input},
};

const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// Two tails in base64, a message and two paths.
const PROGRESS_BYTES: usize = 5 * limits::LOG_TAIL_BYTES;
/// An agent names one for each card, in a few hundred bytes.
const OUTSIDERS_BYTES: usize = 512 * limits::ACCELERATORS_PER_HOST;

impl Api {
    pub(super) async fn claim(
        self: Arc<Self>,
        host: HostName,
        claimant: Claimant,
    ) -> Result<Grant, Error> {
        check_size("claimant", &claimant, limits::TEXT_BYTES)?;
        // An agent that claims again, say of a tracker with a new database, answers this itself.
        if let Ok(holder) = self.bus.call_within::<Ping>(&host, &Empty {}, PING_TIMEOUT).await
            && holder != claimant
        {
            let message = format!(
                "host {host} has another agent ({}); stop that one, or give this one another --name",
                holder.description
            );
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        let deployment = self.read(db::deployment).await?;
        let token = Uuid::new_v4();
        self.apply(Input::Claim { host, claimant, token }).await?;
        Ok(Grant { token, protocol: PROTOCOL, deployment })
    }

    pub(super) async fn report(
        self: Arc<Self>,
        host: HostName,
        report: Report,
    ) -> Result<Receipt, Error> {
        check_size("sick", &report.sick, limits::TEXT_BYTES)?;
        check_size("watch.outsiders", &report.watch.outsiders, OUTSIDERS_BYTES)?;
        report
            .attempts
            .iter()
            .try_for_each(|progress| check_size("attempts", progress, PROGRESS_BYTES))?;
        self.ask(HostReport { host, report }).await
    }
}
