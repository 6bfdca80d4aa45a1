//! Every operation, declared once: its subject, who may call it, its request and its reply.

pub mod agent;
pub mod feeds;
pub mod gathering;
pub mod host_files;
pub mod inventory;
pub mod mapper;
pub mod renter;
pub mod socket;
pub mod tracker;
pub mod web;

use crate::contract::Declarations;

pub(crate) const ALL: &[&[Declarations]] = &[
    tracker::ALL,
    inventory::ALL,
    mapper::ALL,
    &[renter::DECLARED, web::DECLARED, agent::DECLARED, host_files::DECLARED],
];
