//! Contract, end-to-end and fault tests, on real processes. One binary, since each costs a link.

mod access;
mod backup;
mod clients;
mod compose;
mod conformance;
mod contract;
mod deployment;
mod faults;
mod installing;
mod inventory;
mod job_files;
mod jobs;
mod lab;
mod limits;
mod manual;
mod placement;
mod postgres;
mod prices;
mod released;
mod renting;
mod sharing;
mod standbys;
mod stopping;
mod team;
mod tracker;
mod web;
