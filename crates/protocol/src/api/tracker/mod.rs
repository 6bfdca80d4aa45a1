//! The process tracker: each job's life, and who holds which card.

mod afterwards;
mod disk;
mod feed;
mod files;
mod jobs;
mod placing;
mod properties;
mod rented;
mod results;
mod sessions;
mod submit;
mod subscriptions;
mod usage;

pub use afterwards::*;
pub use disk::*;
pub use feed::*;
pub use files::*;
pub use jobs::*;
pub use placing::*;
pub use properties::*;
pub use rented::*;
pub use results::*;
pub use sessions::*;
pub use submit::*;
pub use subscriptions::*;
pub use usage::*;

pub(super) const ALL: &[crate::contract::Declarations] = &[
    submit::DECLARED,
    jobs::DECLARED,
    afterwards::DECLARED,
    properties::DECLARED,
    sessions::DECLARED,
    files::DECLARED,
    results::DECLARED,
    placing::DECLARED,
    usage::DECLARED,
    disk::DECLARED,
    rented::DECLARED,
    feed::DECLARED,
    subscriptions::DECLARED,
];
