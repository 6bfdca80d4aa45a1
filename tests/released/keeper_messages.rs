//! What a keeper and its agent say to each other, from every release. This is a module of the agent's `wire`.

mod likeness;

use accelbus_protocol::{
    Error,
    api::agent::{Ending, Relayed, SessionStart, StopCause},
};
use likeness::{assert_has_every_kind, assert_is_understood, messages};

use super::{Request, SessionRequest, Status, VERSION};

#[test]
fn each_releases_messages_are_understood_and_are_written_as_it_read_them() {
    let all = messages("keeper");
    let of = |kind: &'static str| all.iter().filter_map(move |line| line.get(kind));

    assert_is_understood::<Request>("request", of("request"));
    assert_is_understood::<Status>("status", of("status"));
    assert_is_understood::<SessionRequest>("session", of("session"));
    assert_is_understood::<Result<SessionStart, Error>>("answer", of("answer"));
    assert_is_understood::<Relayed>("relayed", of("relayed"));
}

#[test]
fn every_kind_of_message_and_this_version_have_a_sample() {
    let all = messages("keeper");

    assert_has_every_kind::<Request>("request", &all);
    assert_has_every_kind::<Ending>("ending", &all);
    assert_has_every_kind::<StopCause>("stopped", &all);
    assert!(all.iter().any(|line| line["status"]["version"] == VERSION));
}
