//! Accelerator records.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error, api::inventory::*, hardware::Accelerator, item::Key, limits,
};
use accelbus_store::unavailable;

use super::{Api, ticket, unexpected};
use crate::{
    db::{self, listing::Listing},
    state::{Command, Output, Row, not_found},
};

impl Api {
    pub(super) async fn create_accelerator(
        self: Arc<Self>,
        caller: Caller,
        fields: AcceleratorFields,
    ) -> Result<Accelerator, Error> {
        let request_id = fields.request_id.clone().flatten();
        let ticket = ticket::<CreateAccelerator>(&caller, request_id.as_ref(), &fields)?;
        self.write(&caller, Command::Create(fields.into()), ticket).await
    }

    pub(super) async fn get_accelerator(
        self: Arc<Self>,
        caller: Caller,
        ByUuid { uuid }: ByUuid,
    ) -> Result<Accelerator, Error> {
        let record = db::accelerator(self.database.reader(), &caller, uuid).await;
        record.map_err(unavailable)?.ok_or_else(|| not_found(&Key::Accelerator(uuid)))
    }

    pub(super) async fn list_accelerators(
        self: Arc<Self>,
        caller: Caller,
        request: AcceleratorQuery,
    ) -> Result<AcceleratorPage, Error> {
        let (reader, length) = (self.database.reader(), limits::page_length(request.limit)?);
        limits::check_size("filters", &request.filters, limits::RESOURCES_BYTES)?;
        let listing = Listing::new(&caller, &request)?;
        let bookmark = |marker| (caller.owner(), listing.sort_key(), marker);

        let mut after = None;
        if let Some(marker) = request.marker {
            after = self.bookmarks.lock().await.find(&bookmark(marker));
            if after.is_none() {
                after = listing.position_of(reader, &caller, marker).await.map_err(unavailable)?;
            }
            let complaint = format!("is {marker}, which is no accelerator; list from the start");
            after.as_ref().ok_or_else(|| Error::field("marker", complaint))?;
        }
        let found = listing.read(reader, after.as_ref(), length + 1).await.map_err(unavailable)?;
        let (records, mut positions): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        let (accelerators, more) = limits::fill_page(records, length);

        let next_marker = accelerators.last().filter(|_| more).map(|record| record.uuid);
        if let Some(marker) = next_marker {
            let position = positions.swap_remove(accelerators.len() - 1);
            self.bookmarks.lock().await.keep(bookmark(marker), position);
        }
        Ok(AcceleratorPage { accelerators, next_marker })
    }

    pub(super) async fn import_accelerators(
        self: Arc<Self>,
        caller: Caller,
        request: ImportRequest,
    ) -> Result<Imported, Error> {
        let ImportRequest { rows, dry_run, batch, offset, more } = request;
        let rows = rows.into_iter().map(Row::read).collect();
        let rows = match batch.map(|batch| (caller.owner(), batch)) {
            Some(batch) => self.batches.lock().await.add(batch, offset, rows, more)?,
            None if more || offset > 0 => {
                return Err(Error::field("batch", "is required when the rows come in parts"));
            }
            None => Some(rows),
        };
        let Some(rows) = rows else { return Ok(Imported::default()) };
        match self.apply(Some((&caller).into()), Command::Import { rows, dry_run }, None).await? {
            Output::Imported(imported) => Ok(imported),
            other => Err(unexpected(other)),
        }
    }
}
