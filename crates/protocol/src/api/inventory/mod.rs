//! The inventory: what exists, and whose it is.

mod accelerators;
mod bookings;
mod fields;
mod hosts;
mod invitations;
mod people;
mod profiles;

pub use accelerators::*;
pub use bookings::*;
pub use fields::*;
pub use hosts::*;
pub use invitations::*;
pub use people::*;
pub use profiles::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    audit::{AuditEntry, AuditPage, AuditRequest},
    booking::CardBooking,
    contract::Declarations,
    event::{Event, EventPage, EventsRequest, Feed, Kind, SnapshotPage, SnapshotRequest},
    hardware::{Accelerator, Host},
    item::{Change, Item},
    operation::operations,
    people::{Project, User},
    profile::Profile,
};

operations! {
    /// The reliable feed.
    Events = "inventory.events" by Members: EventsRequest => EventPage, class FeedRead;
    /// Who changed accelerators, hosts, projects, users, profiles, bookings, catalogs and tiers.
    Audit = "inventory.audit" by Members: AuditRequest => AuditPage;

    /// Records a change of the mapper's, since that has no database.
    RecordChange = "inventory.audit.record" by Internal: AuditEntry => crate::Empty;
    Snapshot = "inventory.snapshot" by Internal: SnapshotRequest => SnapshotPage<Change>;
    CatchUp = "inventory.events" by Internal: EventsRequest => EventPage;
}

pub(super) const ALL: &[Declarations] = &[
    accelerators::DECLARED,
    hosts::DECLARED,
    people::DECLARED,
    invitations::DECLARED,
    profiles::DECLARED,
    bookings::DECLARED,
    DECLARED,
];

/// The inventory's events.
pub struct InventoryFeed;

impl Feed for InventoryFeed {
    const SERVICE: &'static str = "inventory";
    const KINDS: &'static [Kind] = &[
        Kind::of::<Accelerator>(
            "accelerator",
            &[
                ("created", "Discovery has found it, or an admin has entered it."),
                ("updated", "It has changed, or its deletion was called off."),
                ("retiring", "Its deletion has begun."),
                ("deleted", "It is gone."),
            ],
        ),
        Kind::of::<Host>(
            "host",
            &[
                ("created", "An admin has added it, or its agent has joined."),
                ("updated", "It has changed, or its removal was called off."),
                ("retiring", "Its removal has begun."),
                ("deleted", "It is gone."),
            ],
        ),
        Kind::of::<Profile>(
            "profile",
            &[
                ("created", "An admin has made it."),
                ("updated", "An admin has changed it."),
                ("deleted", "It is gone."),
            ],
        ),
        Kind::of::<Project>(
            "project",
            &[
                ("created", "It was made, by itself or with its first user."),
                ("updated", "An admin has changed it."),
                ("deleted", "It is gone."),
            ],
        ),
        Kind::of::<CardBooking>(
            "booking",
            &[
                ("created", "An admin has made it."),
                ("updated", "Some of its cards were deleted, so it has others, or fewer."),
                (
                    "deleted",
                    "An admin has deleted it, its owner or all of its cards, or it is over and has made way for a new one.",
                ),
            ],
        ),
        Kind::of::<User>(
            "user",
            &[
                ("created", "An admin has added the user."),
                (
                    "updated",
                    "The user was revoked, removed or reinstated, has joined, or has another account or expiry.",
                ),
            ],
        ),
    ];
    type Record = Change;
    type Snapshot = Snapshot;
    type CatchUp = CatchUp;

    fn record(event: &Event) -> Option<serde_json::Result<Change>> {
        let item = match event.kind() {
            "accelerator" => event.record().map(Item::Accelerator),
            "booking" => event.record().map(Item::CardBooking),
            "host" => event.record().map(Item::Host),
            "profile" => event.record().map(Item::Profile),
            "project" => event.record().map(Item::Project),
            "user" => event.record().map(Item::User),
            _ => return None,
        };
        Some(item.map(|item| match event.event_type.ends_with(".deleted") {
            true => Change::Deleted(item.key()),
            false => Change::Put(item),
        }))
    }
}

/// Names one record.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "By{N}")]
pub struct ByName<N> {
    pub name: N,
}

/// Asks for one page of a list.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PageRequest_{M}")]
pub struct Page<M> {
    pub limit: Option<u32>,
    /// The `next_marker` of the page before.
    pub marker: Option<M>,
}

/// A record, with a credential for it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Enrolled{R}")]
pub struct Enrolled<R> {
    #[serde(flatten)]
    pub record: R,
    /// The text of a `.creds` file.
    pub creds: String,
}
