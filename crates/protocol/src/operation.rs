//! What an operation is, and the routes on which one can travel.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Caller, Error, ErrorCode, HostName, api::inventory::Page};

/// Every subject of Accelbus starts with this.
pub const ROOT: &str = "accelbus.v1";
/// The prefix under which services receive their replies.
pub const SERVICE_INBOX: &str = "_INBOX._svc";

pub fn member_inbox(caller: &Caller) -> String {
    format!("_INBOX.{}.{}", caller.project, caller.user)
}

pub fn agent_inbox(host: &HostName) -> String {
    format!("_INBOX._host.{host}")
}

/// Apart from its agent's, so that a spent token hears nothing that the host is told.
pub fn machine_inbox(host: &HostName) -> String {
    format!("_INBOX._join.{host}")
}

/// A request and its reply. The declarations are in [`crate::api`].
pub trait Operation: 'static {
    type Request: Serialize + DeserializeOwned + Send + Sync + 'static;
    type Reply: Serialize + DeserializeOwned + Send + 'static;
    type Route: Route;
    /// The end of the subject, such as `tracker.submit`.
    const NAME: &'static str;
    const CLASS: Class = Class::Ordinary;

    fn subject(party: &Party<Self>) -> String {
        format!("{}.{}", Self::Route::prefix(party), Self::NAME)
    }
}

/// What kind of work an operation is. A server limits each caller's open requests by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Ordinary,
    /// It changes one record, and many such requests share a commit.
    Write,
    /// It stays open until something happens, so it must not keep other requests waiting.
    Wait,
    /// A wait for many records. Each id in its body becomes an entry in several indexes.
    BulkWait,
    /// A wait for events. Every commit makes each open one query the database again.
    FeedRead,
}

/// Whom the subject of operation `O` names.
pub type Party<O> = <<O as Operation>::Route as Route>::Party;

/// Who may call an operation, and how its subject says so.
pub trait Route: 'static {
    type Party: Clone + Send + Sync + 'static;
    /// What a server subscribes to, before the operation's name.
    const PATTERN: &'static str;
    /// Whether an unknown field is refused. Between parts it is ignored, so that they can be
    /// upgraded one at a time.
    const STRICT: bool = false;
    /// Whether its callers compete, so that a server works on only a few requests of each at a time.
    const TAKES_TURNS: bool = false;

    fn prefix(party: &Self::Party) -> String;

    /// Reads the party from the tokens that follow `accelbus.v1.<route>`.
    fn party<'a>(tokens: impl Iterator<Item = &'a str>) -> Result<Self::Party, Error>;

    /// NATS does not check a reply subject against its sender's permissions. Without this check a
    /// caller could make a service publish anywhere.
    fn may_reply(_party: &Self::Party, reply: &str) -> bool {
        is_under(reply, SERVICE_INBOX)
    }

    fn admit(_party: &Self::Party) -> Result<(), Error> {
        Ok(())
    }

    /// The person to tell of a refusal when the request has no reply subject.
    fn caller(_party: &Self::Party) -> Option<&Caller> {
        None
    }
}

fn is_under(subject: &str, prefix: &str) -> bool {
    subject.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('.'))
}

/// The public route, for members of any project or for admins alone.
pub struct Public<const ADMINS_ONLY: bool>;
pub type Members = Public<false>;
pub type Admins = Public<true>;

impl<const ADMINS_ONLY: bool> Route for Public<ADMINS_ONLY> {
    type Party = Caller;
    const PATTERN: &'static str = "accelbus.v1.api.*.*";
    const STRICT: bool = true;
    const TAKES_TURNS: bool = !ADMINS_ONLY;

    fn prefix(caller: &Caller) -> String {
        format!("{ROOT}.api.{}.{}", caller.project, caller.user)
    }

    fn party<'a>(mut tokens: impl Iterator<Item = &'a str>) -> Result<Caller, Error> {
        let mut next = || tokens.next().unwrap_or_default();
        Ok(Caller { project: next().parse()?, user: next().parse()? })
    }

    fn may_reply(caller: &Caller, reply: &str) -> bool {
        is_under(reply, &if caller.is_admin() { "_INBOX".into() } else { member_inbox(caller) })
    }

    fn admit(caller: &Caller) -> Result<(), Error> {
        if caller.project == crate::ProjectName::shared() {
            return Err(Error::new(ErrorCode::Forbidden, "the project `shared` has no members"));
        }
        if ADMINS_ONLY && !caller.is_admin() {
            return Err(Error::new(ErrorCode::Forbidden, "only admins may do this"));
        }
        Ok(())
    }

    fn caller(caller: &Caller) -> Option<&Caller> {
        Some(caller)
    }
}

/// From a host's agent to a service.
pub struct FromAgent;

impl Route for FromAgent {
    type Party = HostName;
    const PATTERN: &'static str = "accelbus.v1.agent.*";

    fn prefix(host: &HostName) -> String {
        format!("{ROOT}.agent.{host}")
    }

    fn party<'a>(mut tokens: impl Iterator<Item = &'a str>) -> Result<HostName, Error> {
        tokens.next().unwrap_or_default().parse()
    }

    fn may_reply(host: &HostName, reply: &str) -> bool {
        is_under(reply, &agent_inbox(host))
    }
}

/// From a rented or invited machine that holds only its token.
pub struct FromMachine;

impl Route for FromMachine {
    type Party = HostName;
    const PATTERN: &'static str = "accelbus.v1.join.*";

    fn prefix(host: &HostName) -> String {
        format!("{ROOT}.join.{host}")
    }

    fn party<'a>(tokens: impl Iterator<Item = &'a str>) -> Result<HostName, Error> {
        FromAgent::party(tokens)
    }

    fn may_reply(host: &HostName, reply: &str) -> bool {
        is_under(reply, &machine_inbox(host))
    }
}

/// From a service to a host's agent.
pub struct ToAgent;

impl Route for ToAgent {
    type Party = HostName;
    const PATTERN: &'static str = "accelbus.v1.host.*";

    fn prefix(host: &HostName) -> String {
        format!("{ROOT}.host.{host}")
    }

    fn party<'a>(tokens: impl Iterator<Item = &'a str>) -> Result<HostName, Error> {
        FromAgent::party(tokens)
    }
}

/// Between services.
pub struct Internal;

impl Route for Internal {
    type Party = ();
    const PATTERN: &'static str = "accelbus.v1.internal";

    fn prefix((): &()) -> String {
        Self::PATTERN.into()
    }

    fn party<'a>(_: impl Iterator<Item = &'a str>) -> Result<(), Error> {
        Ok(())
    }
}

/// An operation that lists records by name, a page at a time.
pub trait Paged: Operation<Request = Page<Self::Marker>> {
    type Record;
    type Marker;

    /// The records, and the next marker.
    fn open(page: Self::Reply) -> (Vec<Self::Record>, Option<Self::Marker>);
}

/// Declares the reply of a [`Paged`] operation: `Operation => Reply: its field of Record, by Marker;`
macro_rules! paged {
    ($($operation:ident => $page:ident: $field:ident of $record:ty, by $marker:ty;)*) => {$(
        #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
        pub struct $page {
            pub $field: Vec<$record>,
            pub next_marker: Option<$marker>,
        }

        impl $crate::operation::Paged for $operation {
            type Record = $record;
            type Marker = $marker;

            fn open(page: Self::Reply) -> (Vec<$record>, Option<$marker>) {
                (page.$field, page.next_marker)
            }
        }
    )*};
}
pub(crate) use paged;

/// No fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Empty {}

/// Declares operations: `Type = "service.operation" by Route: Request => Reply;`
/// Unless its [`Class`] is `Ordinary`, that follows the reply, as in `=> Reply, class Wait;`.
///
/// It also lists them as `DECLARED`, which is dead code, and so fails the lint, until it is part of
/// `api::ALL`.
macro_rules! operations {
    ($($(#[doc = $doc:literal])* $type:ident = $name:literal by $route:ident: $request:ty => $reply:ty $(, class $class:ident)?;)*) => {
        pub(in crate::api) const DECLARED: $crate::contract::Declarations =
            &[$($crate::contract::if_public!($route, $type, concat!($($doc),*))),*];
    $(
        $(#[doc = $doc])*
        pub struct $type;

        impl $crate::Operation for $type {
            type Request = $request;
            type Reply = $reply;
            type Route = $crate::operation::$route;
            const NAME: &'static str = $name;
            $(const CLASS: $crate::operation::Class = $crate::operation::Class::$class;)?
        }
    )*};
}
pub(crate) use operations;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_goes_only_to_the_callers_own_inbox() {
        let member = Members::party(["lab", "u1"].into_iter()).unwrap();
        assert!(Members::may_reply(&member, "_INBOX.lab.u1.x"));
        for elsewhere in ["_INBOX.lab.u10.x", "_INBOX.lab.u1", "_INBOX._svc.x", "_INBOX.x"] {
            assert!(!Members::may_reply(&member, elsewhere), "{elsewhere}");
        }
        assert!(Members::may_reply(&Caller::admin(), "_INBOX.x"));
        assert!(!Members::may_reply(&Caller::admin(), "accelbus.v1.host.gpu-1.order"));

        let host = "gpu-1".parse().unwrap();
        assert!(FromAgent::may_reply(&host, "_INBOX._host.gpu-1.x"));
        assert!(!FromAgent::may_reply(&host, "_INBOX._host.gpu-10.x"));
    }
}
