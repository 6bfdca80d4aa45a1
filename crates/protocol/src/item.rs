//! Whatever the inventory keeps, as its feed carries it.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    BookingName, HostName, ProfileName, ProjectName, UserName,
    booking::CardBooking,
    hardware::{Accelerator, Host},
    people::{Project, User},
    profile::Profile,
};

/// Any record of the inventory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Accelerator(Box<Accelerator>),
    CardBooking(CardBooking),
    Host(Host),
    Profile(Box<Profile>),
    Project(Project),
    User(User),
}

/// What identifies an [`Item`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    Accelerator(Uuid),
    Booking(BookingName),
    Host(HostName),
    Profile(ProfileName),
    Project(ProjectName),
    User(ProjectName, UserName),
}

/// A record of the inventory's feed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "nearly all are of the larger kind")]
pub enum Change {
    Put(Item),
    Deleted(Key),
}

impl Item {
    pub fn key(&self) -> Key {
        match self {
            Self::Accelerator(card) => Key::Accelerator(card.uuid),
            Self::CardBooking(booking) => Key::Booking(booking.name.clone()),
            Self::Host(host) => Key::Host(host.name.clone()),
            Self::Profile(profile) => Key::Profile(profile.name.clone()),
            Self::Project(project) => Key::Project(project.name.clone()),
            Self::User(user) => Key::User(user.project.clone(), user.name.clone()),
        }
    }
}

macro_rules! record_of_an_item {
    ($($kind:ident($record:ident) => $unboxed:expr),*) => {$(
        impl TryFrom<Item> for $kind {
            type Error = Item;

            fn try_from(item: Item) -> Result<Self, Item> {
                if let Item::$kind($record) = item { Ok($unboxed) } else { Err(item) }
            }
        }
    )*};
}
record_of_an_item!(Accelerator(it) => *it, CardBooking(it) => it, Host(it) => it, Profile(it) => *it, Project(it) => it, User(it) => it);

impl Key {
    /// As in an event's subject.
    pub fn kind_and_id(&self) -> (&'static str, String) {
        match self {
            Self::Accelerator(uuid) => ("accelerator", uuid.to_string()),
            Self::Booking(name) => ("booking", name.to_string()),
            Self::Host(name) => ("host", name.to_string()),
            Self::Profile(name) => ("profile", name.to_string()),
            Self::Project(name) => ("project", name.to_string()),
            Self::User(_, name) => ("user", name.to_string()),
        }
    }
}

/// As databases keep it: `host.gpu-1`, `user.vision.ann`.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.kind_and_id()) {
            (Self::User(project, _), (kind, id)) => write!(f, "{kind}.{project}.{id}"),
            (_, (kind, id)) => write!(f, "{kind}.{id}"),
        }
    }
}
