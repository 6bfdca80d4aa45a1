//! What the renter asks about its machines.

use std::sync::Arc;

use accelbus_protocol::{
    Empty, Error, HostName,
    api::{
        inventory::ByName,
        tracker::{Closure, Occupancy, RentedAssignment},
    },
};

use super::Api;
use crate::{db, state::Input};

impl Api {
    pub(super) async fn place_rented(
        self: Arc<Self>,
        (): (),
        assignment: RentedAssignment,
    ) -> Result<Empty, Error> {
        self.apply(Input::PlaceRented(assignment)).await.and(Ok(Empty {}))
    }

    pub(super) async fn check_rented(
        self: Arc<Self>,
        (): (),
        ByName { name }: ByName<HostName>,
    ) -> Result<Occupancy, Error> {
        // In this order, since the commit that ends a job notes what is to be saved of it.
        let placed = self.read(db::placed_jobs).await?;
        let unsaved = self.read(|reader| db::files::awaited_from(reader, &name)).await?;
        Ok(Occupancy {
            has_jobs: placed.iter().any(|job| job.placement_on(&name).is_some()),
            has_unsaved: unsaved.is_some(),
        })
    }

    pub(super) async fn close_rented(
        self: Arc<Self>,
        (): (),
        closure: Closure,
    ) -> Result<Empty, Error> {
        let host = closure.host.clone();
        self.apply(Input::CloseRented(closure)).await?;
        self.files.give_up_on(&host).await.and(Ok(Empty {}))
    }
}
