//! What a machine may do with its token.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::{
        inventory::{ByName, EnrolRented, RemoveRented, RentedHost},
        renter::{AgentPart, Joined, Joining},
        tracker::Downloaded,
    },
    digest::Digest,
    limits::LOG_CHUNK_BYTES,
    rental::{Rental, RentalState, Rented},
};

use super::Api;
use crate::books::{Input, News};

/// An admin's build for rented machines, in the renter's folder.
const AGENT: &str = "agent";

fn spent() -> Error {
    Error::new(ErrorCode::Forbidden, "this token is spent, or its rental is over")
}

impl Api {
    pub(super) async fn join(
        self: Arc<Self>,
        name: HostName,
        Joining { claim }: Joining,
    ) -> Result<Joined, Error> {
        let renter = &self.renter;
        renter.apply(Input::Hear(name.clone(), News::Joining(Digest::of(claim)))).await?;
        let Rental { project, user, offer, .. } = renter.books().rental(&name)?.rental.clone();
        let rented =
            Rented { project, user, provider: offer.provider, hourly_cost: offer.hourly_cost };
        let joined =
            renter.bus.call::<EnrolRented>(&(), &RentedHost { name: name.clone(), rented }).await?;
        // Its host may have been removed just before it was added.
        if !renter.books().rental(&name)?.is_live() {
            renter.bus.call::<RemoveRented>(&(), &ByName { name }).await?;
            return Err(spent());
        }
        Ok(joined)
    }

    pub(super) async fn fetch_agent(
        self: Arc<Self>,
        name: HostName,
        AgentPart { offset }: AgentPart,
    ) -> Result<Downloaded, Error> {
        if self.renter.books().rental(&name)?.rental.state >= RentalState::Ready {
            return Err(spent());
        }
        let unreadable =
            |error: &_| Error::internal(format!("the renter cannot read its executable: {error}"));
        let given = File::open(self.renter.folder.join(AGENT));
        let file = given.as_ref().or(self.executable.as_ref()).map_err(unreadable)?;
        let left =
            file.metadata().map_err(|error| unreadable(&error))?.len().saturating_sub(offset);
        let mut data = vec![0; left.min(LOG_CHUNK_BYTES as u64) as usize];
        file.read_exact_at(&mut data, offset).map_err(|error| unreadable(&error))?;
        let length = data.len() as u64;
        Ok(Downloaded { next_offset: offset + length, ended: length == left, data, transfer: None })
    }
}
