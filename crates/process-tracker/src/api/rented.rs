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
        let has_unsaved = self.read(|reader| db::host_copies::has_unsaved(reader, &name)).await?;
        Ok(Occupancy {
            has_jobs: placed.iter().any(|job| job.placement_on(&name).is_some()),
            has_unsaved,
            is_online: self.read(|reader| db::is_online(reader, &name)).await?,
        })
    }

    pub(super) async fn close_rented(
        self: Arc<Self>,
        (): (),
        closure: Closure,
    ) -> Result<Empty, Error> {
        // A save that the machine's end has cut off knows best which files are lost.
        self.files.wait_for_saves_from(&closure.host).await;
        self.apply(Input::CloseRented(closure)).await.and(Ok(Empty {}))
    }
}
