//! Turns messages into commands for the commit loop, or into queries.

mod accelerators;
mod batches;
mod bookings;
mod bookmarks;
mod deleting;
mod hosts;
mod invitations;
mod people;
mod profiles;
mod rented;
mod snapshot;

use std::{sync::Arc, time::Duration};

use accelbus_bus::{Bus, credentials::Role};
use accelbus_protocol::{
    Caller, Empty, Error, Operation,
    api::{
        inventory::*,
        tracker::{Holder, HoldersRequest, Settle, Settlement},
    },
    audit::{Actor, AuditEntry},
    item::{Item, Key},
    limits,
    operation::Admins,
};
use accelbus_service::Server;
use accelbus_store::{Database, audit, commit::Writer, outbox::Outbox, unavailable};
use serde::Serialize;
use tokio::sync::{Mutex, Notify};
use uuid::Uuid;

use crate::{
    db,
    keys::Keys,
    queues::Queues,
    state::{Command, Input, Output, RequestDigest, not_found},
};

/// How long a write waits for the tracker to hear of it, and how long a deletion does.
const SETTLE_BRIEFLY: Duration = Duration::from_secs(1);
const SETTLE_SURELY: Duration = Duration::from_secs(4);

pub struct Api {
    bus: Bus,
    database: Database,
    writer: Writer<db::Stored>,
    outbox: Outbox,
    /// Held from a user's or a host's change of record to that of their credential.
    keys: Arc<Mutex<Keys>>,
    queues: Arc<Queues>,
    batches: Mutex<batches::Batches>,
    bookmarks: Mutex<bookmarks::Bookmarks>,
    /// Wakes the loop that revokes users when they expire.
    expiry_changed: Notify,
}

impl Api {
    /// Also repairs what the last run left half done.
    pub async fn new(
        bus: Bus,
        database: Database,
        writer: Writer<db::Stored>,
        outbox: Outbox,
        keys: Arc<Mutex<Keys>>,
        queues: Arc<Queues>,
    ) -> Result<Self, Error> {
        let (batches, bookmarks, expiry_changed) = Default::default();
        let api = Self {
            bus,
            database,
            writer,
            outbox,
            keys,
            queues,
            batches,
            bookmarks,
            expiry_changed,
        };
        api.apply(None, Command::Initialize, None).await?;
        api.apply(None, Command::Reinstate(None), None).await?;
        api.align_keys_and_records().await?;
        Ok(api)
    }

    pub async fn mount(self, server: &mut Server) -> Result<(), Error> {
        let api = &Arc::new(self);
        server.service.spawn(api.clone().keep_revocations_recorded());
        server.service.spawn(api.clone().revoke_as_they_expire());
        server.handle::<CreateAccelerator, _, _>(api, Self::create_accelerator).await?;
        server.handle::<GetAccelerator, _, _>(api, Self::get_accelerator).await?;
        server.handle::<ListAccelerators, _, _>(api, Self::list_accelerators).await?;
        api.mount_write::<UpdateAccelerator>(server, |it| Command::Update(it.into())).await?;
        api.mount_write::<CordonAccelerator>(server, Command::Cordon).await?;
        api.mount_write::<UncordonAccelerator>(server, |it| Command::Uncordon(it.uuid)).await?;
        server.handle::<DeleteAccelerator, _, _>(api, Self::delete_accelerator).await?;
        server.handle::<ImportAccelerators, _, _>(api, Self::import_accelerators).await?;

        server.handle::<AddHost, _, _>(api, Self::add_host).await?;
        server.handle::<GetHost, _, _>(api, Self::get_host).await?;
        server.handle::<ListHosts, _, _>(api, Self::list_hosts).await?;
        api.mount_write::<UpdateHost>(server, Command::UpdateHost).await?;
        api.mount_write::<MaintainHost>(server, Command::MaintainHost).await?;
        server.handle::<RemoveHost, _, _>(api, Self::remove_host).await?;
        server.handle::<ReportHardware, _, _>(api, Self::report_hardware).await?;
        server.handle::<IssueToken, _, _>(api, Self::issue_token).await?;
        server.handle::<EnrolRented, _, _>(api, Self::enrol_rented).await?;
        server.handle::<RemoveRented, _, _>(api, Self::remove_rented).await?;

        server.handle::<CreateProject, _, _>(api, Self::create_project).await?;
        server.handle::<GetProject, _, _>(api, Self::get_project).await?;
        server.handle::<ListProjects, _, _>(api, Self::list_projects).await?;
        api.mount_write::<UpdateProject>(server, Command::UpdateProject).await?;
        server.handle::<AddUser, _, _>(api, Self::add_user).await?;
        server.handle::<RevokeUser, _, _>(api, Self::revoke_user).await?;
        server.handle::<RemoveUser, _, _>(api, Self::remove_user).await?;
        server.handle::<DeleteProject, _, _>(api, Self::delete_project).await?;
        server.handle::<InviteUser, _, _>(api, Self::invite_user).await?;
        server.handle::<InviteHost, _, _>(api, Self::invite_host).await?;
        server.handle::<AcceptInvitation, _, _>(api, Self::accept_invitation).await?;
        server.handle::<RenewCredential, _, _>(api, Self::renew_credential).await?;
        server.handle::<ListUsers, _, _>(api, Self::list_users).await?;

        server.handle::<CreateProfile, _, _>(api, Self::create_profile).await?;
        server.handle::<GetProfile, _, _>(api, Self::get_profile).await?;
        server.handle::<ListProfiles, _, _>(api, Self::list_profiles).await?;
        api.mount_write::<UpdateProfile>(server, |it| Command::UpdateProfile(it.into())).await?;
        api.mount_write::<DeleteProfile>(server, |it| Command::DeleteProfile(it.name)).await?;

        server.handle::<CreateBooking, _, _>(api, Self::create_booking).await?;
        server.handle::<ListBookings, _, _>(api, Self::list_bookings).await?;
        api.mount_write::<DeleteBooking>(server, |it| Command::DeleteBooking(it.name)).await?;

        audit::mount::<Audit>(server, &api.database).await?;
        server.handle::<RecordChange, _, _>(api, Self::record_change).await?;
        api.outbox.mount::<InventoryFeed, Events>(server).await?;
        server.handle::<Snapshot, _, _>(api, Self::snapshot).await
    }

    /// Serves an operation that only writes a record, by the `command` that its request makes.
    async fn mount_write<O: Operation<Route = Admins, Reply: TryFrom<Item>>>(
        self: &Arc<Self>,
        server: &mut Server,
        command: fn(O::Request) -> Command,
    ) -> Result<(), Error> {
        let write = move |api: Arc<Self>, caller: Caller, request| async move {
            api.write(&caller, command(request), None).await
        };
        server.handle::<O, _, _>(self, write).await
    }

    async fn record_change(self: Arc<Self>, (): (), entry: AuditEntry) -> Result<Empty, Error> {
        self.apply(None, Command::Record(entry), None).await.and(Ok(Empty {}))
    }

    /// There is no `actor` for what the inventory or an agent does by itself.
    async fn apply(
        &self,
        actor: Option<Actor>,
        command: Command,
        ticket: Option<RequestDigest>,
    ) -> Result<Output, Error> {
        self.writer.apply(Input { actor, command, ticket, seed: Uuid::new_v4() }).await?
    }

    /// Gives the record that `command` wrote. If the tracker is up, it has heard by then, so the
    /// caller's next job is treated accordingly.
    async fn write<R: TryFrom<Item>>(
        &self,
        actor: impl Into<Actor>,
        command: Command,
        ticket: Option<RequestDigest>,
    ) -> Result<R, Error> {
        let output = self.apply(Some(actor.into()), command, ticket).await?;
        let _ = self.settle(HoldersRequest::default(), SETTLE_BRIEFLY).await;
        match output {
            Output::Item(item) => record(item),
            other => Err(unexpected(other)),
        }
    }

    /// Revokes a role. It first checks that this copy leads, since no commit guards the keys' file.
    async fn revoke(&self, keys: &mut Keys, role: &Role) -> Result<(), Error> {
        if !self.database.is_leading().await.map_err(unavailable)? {
            return Err(Error::unavailable("another inventory has taken over"));
        }
        keys.revoke(role).await
    }

    /// Lists the holders of accelerators, once the tracker has seen all that has been written here.
    async fn settle(
        &self,
        holders: HoldersRequest,
        timeout: Duration,
    ) -> Result<Vec<Holder>, Error> {
        let settlement = Settlement { after: *self.outbox.head().borrow(), holders };
        Ok(self.bus.call_within::<Settle>(&(), &settlement, timeout).await?.holders)
    }

    async fn read<R: TryFrom<Item>>(&self, key: Key) -> Result<R, Error> {
        let item = db::item(self.database.reader(), &key).await.map_err(unavailable)?;
        record(item.ok_or_else(|| not_found(&key))?)
    }

    /// A page of the items of one `kind` whose keys go on with `within`, and whether more follow.
    async fn page<R: TryFrom<Item> + Serialize>(
        &self,
        (kind, within): (&str, &str),
        page: Page<impl ToString>,
    ) -> Result<(Vec<R>, bool), Error> {
        let length = limits::page_length(page.limit)?;
        let after =
            page.marker.map_or(String::new(), |marker| format!("{kind}.{}", marker.to_string()));
        let prefix = format!("{kind}.{within}");
        let items = db::items(self.database.reader(), &prefix, &after, length + 1).await;
        let records: Result<Vec<R>, _> =
            items.map_err(unavailable)?.into_iter().map(record).collect();
        Ok(limits::fill_page(records?, length))
    }
}

fn record<R: TryFrom<Item>>(item: Item) -> Result<R, Error> {
    let key = item.key();
    item.try_into().map_err(|_| Error::internal(format!("{key} is the wrong kind of record")))
}

fn unexpected(output: Output) -> Error {
    Error::internal(format!("the inventory gave the wrong kind of answer: {output:?}"))
}

fn ticket<O: Operation>(
    caller: &Caller,
    request_id: Option<&String>,
    request: &O::Request,
) -> Result<Option<RequestDigest>, Error> {
    limits::check_request_id(request_id)?;
    let body = serde_json::to_vec(&(O::NAME, request)).map_err(Error::internal)?;
    let digest = |bytes: &[u8]| Uuid::new_v5(&caller.owner().user_id, bytes);
    Ok(request_id.map(|id| RequestDigest { key: digest(id.as_bytes()), body: digest(&body) }))
}
