//! The process tracker: each job's life, and who holds which card.

mod feed;
mod files;
mod jobs;
mod placing;
mod properties;
mod submit;

pub use feed::*;
pub use files::*;
pub use jobs::*;
pub use placing::*;
pub use properties::*;
pub use submit::*;

pub(super) const ALL: &[crate::contract::Declarations] = &[
    submit::DECLARED,
    jobs::DECLARED,
    properties::DECLARED,
    files::DECLARED,
    placing::DECLARED,
    feed::DECLARED,
];
