//! What a machine may do with its token, and how it gets its agent.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use accelbus_protocol::{
    Empty, Error, HostName,
    api::{
        renter::{AgentPart, JoinFailure},
        tracker::Downloaded,
    },
    limits::LOG_CHUNK_BYTES,
    phrase::{plain, shortened},
    rental::RentalState,
};

use super::Api;
use crate::{
    ledger::{Input, RentalUpdate, spent_token},
    providers::GIVEN_AGENT,
};

impl Api {
    pub(super) async fn report_failure(
        self: Arc<Self>,
        name: HostName,
        JoinFailure { cause }: JoinFailure,
    ) -> Result<Empty, Error> {
        let update = RentalUpdate::CannotJoin(plain(&shortened(cause.trim(), 400)));
        self.renter.apply(Input::Update(name, update)).await.and(Ok(Empty {}))
    }

    pub(super) async fn fetch_agent(
        self: Arc<Self>,
        name: HostName,
        AgentPart { offset }: AgentPart,
    ) -> Result<Downloaded, Error> {
        if self.renter.ledger().rental(&name)?.rental.state >= RentalState::Ready {
            return Err(spent_token());
        }
        self.read_agent(offset)
    }

    pub(super) async fn fetch_upgrade(
        self: Arc<Self>,
        name: HostName,
        AgentPart { offset }: AgentPart,
    ) -> Result<Downloaded, Error> {
        if !self.renter.ledger().rental(&name)?.is_live() {
            return Err(Error::not_found(format!("the rental of {name} is over")));
        }
        self.read_agent(offset)
    }

    fn read_agent(&self, offset: u64) -> Result<Downloaded, Error> {
        let unreadable =
            |error: &_| Error::internal(format!("the renter cannot read its executable: {error}"));
        let given = File::open(self.renter.outside.folder.join(GIVEN_AGENT));
        let file = given.as_ref().or(self.executable.as_ref()).map_err(unreadable)?;
        let left =
            file.metadata().map_err(|error| unreadable(&error))?.len().saturating_sub(offset);
        let mut data = vec![0; left.min(LOG_CHUNK_BYTES as u64) as usize];
        file.read_exact_at(&mut data, offset).map_err(|error| unreadable(&error))?;
        let length = data.len() as u64;
        Ok(Downloaded { next_offset: offset + length, ended: length == left, data, transfer: None })
    }
}
