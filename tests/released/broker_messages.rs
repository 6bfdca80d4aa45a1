//! What an agent or a rented machine and the services say to each other, from every release.

use std::{collections::BTreeSet, fs};

use accelbus_protocol::{
    Operation,
    api::{
        agent::*,
        host_files::*,
        inventory::{AcceptInvitation, Probe, ReportHardware},
        mapper::live::ReportLoad,
        renter::{FetchAgent, FetchUpgrade, Join, ReportFailure},
    },
    error::ErrorBody,
    job::Stream,
    operation::Route,
};
use serde_json::Value;

use super::{
    likeness::{assert_has_every_kind, assert_is_understood, messages},
    sample::files_in,
};
use crate::lab::in_repository;

/// Gives its name.
fn understood<O: Operation>(all: &[Value]) -> String {
    let subject = format!("{}.{}", O::Route::PATTERN, O::NAME);
    let own = || all.iter().filter(|line| line["subject"] == subject);
    assert_is_understood::<O::Request>(&subject, own().map(|line| &line["request"]));
    let replies = own().filter_map(|line| line.get("reply")).filter(|it| it.get("error").is_none());
    assert_is_understood::<O::Reply>(&format!("the reply to {subject}"), replies);
    O::NAME.into()
}

/// The operations to and from hosts, as the protocol's source declares them.
fn declared() -> BTreeSet<String> {
    let folder = in_repository("crates/protocol/src/api");
    let files = files_in(&folder).into_iter();
    let source: String = files.map(|file| fs::read_to_string(folder.join(file)).unwrap()).collect();
    let routes = ["\" by FromAgent:", "\" by FromMachine:", "\" by ToAgent:"];
    let lines = source.lines().filter(|line| routes.iter().any(|route| line.contains(route)));
    lines.map(|line| line.split('"').nth(1).unwrap().into()).collect()
}

#[test]
fn every_operation_of_each_release_is_understood_and_is_written_as_it_read_it() {
    let all = messages("broker");
    let operations = [
        understood::<Claim>,
        understood::<SendReport>,
        understood::<Relay>,
        understood::<FetchUpload>,
        understood::<StageResults>,
        understood::<BorrowResults>,
        understood::<Survey>,
        understood::<GiveUpSpares>,
        understood::<ReportDisk>,
        understood::<ReportHardware>,
        understood::<ReportLoad>,
        understood::<SendOrder>,
        understood::<Ping>,
        understood::<ReadLog>,
        understood::<ReadLogOrder>,
        understood::<NoteLogPosition>,
        understood::<SendFiles>,
        understood::<Measure>,
        understood::<Discard>,
        understood::<ListLogs>,
        understood::<IdentifyFolder>,
        understood::<Enter>,
        understood::<AcceptInvitation>,
        understood::<Join>,
        understood::<ReportFailure>,
        understood::<FetchAgent>,
        understood::<FetchUpgrade>,
    ];

    let checked = BTreeSet::from(operations.map(|understood| understood(&all)));

    assert_eq!(checked, declared(), "each operation needs a line above, and a sample");
    let refusals = all.iter().map(|line| &line["reply"]).filter(|it| it.get("error").is_some());
    assert_is_understood::<ErrorBody>("a refusal", refusals);
}

#[test]
fn every_kind_of_order_and_of_ending_has_a_sample() {
    let all = messages("broker");

    assert_has_every_kind::<Action>("action", &all);
    assert_has_every_kind::<Ending>("ending", &all);
    assert_has_every_kind::<StopCause>("stopped", &all);
    assert_has_every_kind::<Stream>("stream", &all);
    assert_has_every_kind::<Probe>("unsure", &all);
    assert_has_every_kind::<FileKind>("kind", &all);
    assert_has_every_kind::<StartingFiles>("with", &all);
}
