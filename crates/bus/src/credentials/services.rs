//! The subjects that each service needs, and so the only ones that its credential allows.
//!
//! A service hears the requests that are addressed to it, publishes its own events, and may call the
//! operations that are listed for it here. A call that is not listed is refused as `forbidden`.
//!
//! Rights are fixed in a credential when it is issued. After a change that takes a right away, raise
//! [`SERVICE_RIGHTS_VERSION`], which revokes the credentials that still have it.

use accelbus_protocol::{
    Operation,
    api::{
        inventory::{self, InventoryFeed},
        mapper,
        renter::{self, RenterFeed},
        tracker::{self, TrackerFeed},
        web,
    },
    event::{Feed, Kind},
    jetstream::{QUEUE_SUBMIT, SUBSCRIPTION_PREFIX},
    operation::{FromAgent, FromMachine, Internal, Members, ROOT, Route, ToAgent},
};

/// The services that have credentials.
pub const SERVICES: [&str; 5] = ["inventory", "tracker", "mapper", "renter", WEB];
/// How often the services' rights have been narrowed. The credentials of earlier versions are revoked.
pub const SERVICE_RIGHTS_VERSION: u32 = 1;
/// The one service that may call as a user.
pub(crate) const WEB: &str = "web";

/// Subject patterns, as a JWT lists them.
#[derive(Default)]
pub(super) struct Rights {
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
}

impl Rights {
    /// Everything but the service's own inbox, which every role has.
    pub(super) fn of_service(name: &str) -> Self {
        let mut rights = Self::default();
        rights.serve(name);
        match name {
            "inventory" => rights.add_inventory(),
            "tracker" => rights.add_tracker(),
            "mapper" => rights.add_mapper(),
            "renter" => rights.add_renter(),
            WEB => rights.add_web(),
            _ => {}
        }
        rights
    }

    fn add_inventory(&mut self) {
        self.announce::<InventoryFeed>();
        self.subscribe.push(format!("{}.inventory.>", FromMachine::PATTERN));
        self.call::<tracker::Evacuate>();
        self.call::<tracker::Settle>();
        self.call::<tracker::DeleteProjectSubscriptions>();
        self.call::<renter::DeleteProjectBudget>();
        self.call::<web::DeleteProjectWebhooks>();
        // It makes each user's queue, and answers for the queues on a server without JetStream.
        self.use_jetstream(&["STREAM.NAMES", "STREAM.CREATE.*", "CONSUMER.DURABLE.CREATE.*.*"]);
        self.subscribe.push(format!("{}.{QUEUE_SUBMIT}", Members::PATTERN));
    }

    fn add_tracker(&mut self) {
        self.announce::<TrackerFeed>();
        self.follow::<InventoryFeed>();
        self.call::<renter::Spending>();
        // No other service talks to agents.
        self.publish.push(format!("{}.>", ToAgent::PATTERN));
        // It keeps the admins' copy of the events and the projects' subscriptions, and empties the queues.
        self.use_jetstream(&[
            "STREAM.NAMES",
            "STREAM.INFO.*",
            "STREAM.CREATE.*",
            "STREAM.DELETE.*",
        ]);
        self.use_jetstream(&["CONSUMER.INFO.*.*", "CONSUMER.DURABLE.CREATE.*.*"]);
        self.use_jetstream(&["CONSUMER.DELETE.*.*", "CONSUMER.MSG.NEXT.*.*"]);
        self.publish.extend(["$JS.ACK.>".into(), format!("{SUBSCRIPTION_PREFIX}.>")]);
        self.call::<renter::CatchUp>();
    }

    fn add_mapper(&mut self) {
        self.follow::<InventoryFeed>();
        self.follow::<TrackerFeed>();
        self.call::<inventory::RecordChange>();
        self.call::<tracker::Assign>();
        self.call::<tracker::Inspect>();
        self.call::<tracker::ListPaces>();
        self.call::<tracker::RecentUsage>();
        self.call::<renter::Advise>();
        self.call::<renter::LiveOffers>();
    }

    fn add_renter(&mut self) {
        self.subscribe.push(format!("{}.renter.>", FromMachine::PATTERN));
        self.announce::<RenterFeed>();
        self.follow::<TrackerFeed>();
        self.call::<inventory::EnrolRented>();
        self.call::<inventory::IssueToken>();
        self.call::<inventory::RemoveRented>();
        self.call::<mapper::Foresee>();
        self.call::<tracker::CheckRented>();
        self.call::<tracker::CloseRented>();
        self.call::<tracker::Evacuate>();
        self.call::<tracker::PlaceRented>();
    }

    /// The dashboard and the webhooks call as users. They read, and the only change that they can
    /// make is to cancel a job.
    fn add_web(&mut self) {
        self.follow::<InventoryFeed>();
        // This is its own corner of each user's inbox, so it does not see the replies that users get.
        self.subscribe.push(format!("_INBOX.*.*.{WEB}.>"));
        self.call::<inventory::Events>();
        self.call::<inventory::GetHost>();
        self.call::<inventory::GetProject>();
        self.call::<inventory::ListAccelerators>();
        self.call::<inventory::ListBookings>();
        self.call::<inventory::ListHosts>();
        self.call::<inventory::ListProjects>();
        self.call::<inventory::ListUsers>();
        self.call::<mapper::Explain>();
        self.call::<mapper::Offers>();
        self.call::<mapper::catalog::ListCatalogs>();
        self.call::<mapper::live::ListLoads>();
        self.call::<mapper::live::ListQueue>();
        self.call::<renter::Events>();
        self.call::<renter::ListBudgets>();
        self.call::<renter::ListRentals>();
        self.call::<tracker::Cancel>();
        self.call::<tracker::CancelArray>();
        self.call::<tracker::Events>();
        self.call::<tracker::Get>();
        self.call::<tracker::GetArray>();
        self.call::<tracker::GetFailures>();
        self.call::<tracker::GetSource>();
        self.call::<tracker::GetUsage>();
        self.call::<tracker::GetUsageHistory>();
        self.call::<tracker::List>();
        self.call::<tracker::ListArrays>();
        self.call::<tracker::ListAvailability>();
        self.call::<tracker::ListHolders>();
        self.call::<tracker::ListProperties>();
        self.call::<tracker::ListResultFiles>();
        self.call::<tracker::ListResults>();
        self.call::<tracker::Logs>();
    }

    /// Lets the service hear and answer its own operations, whose names start with its own.
    fn serve(&mut self, name: &str) {
        for route in [Members::PATTERN, FromAgent::PATTERN, Internal::PATTERN] {
            self.subscribe.push(format!("{route}.{name}.>"));
        }
        self.subscribe.push("$SRV.>".into());
        // A reply subject is random, so a service can answer only the requests that it has heard.
        self.publish.push("_INBOX.>".into());
        self.publish.push(events_of(&Kind::REQUEST));
        self.publish.push(format!("{}.{name}.leader", Internal::PATTERN));
    }

    fn announce<F: Feed>(&mut self) {
        self.publish.extend(F::KINDS.iter().map(events_of));
        self.publish.push(F::heartbeat_subject());
    }

    fn follow<F: Feed>(&mut self) {
        self.subscribe.extend(F::KINDS.iter().map(events_of));
        self.subscribe.push(F::heartbeat_subject());
        self.call::<F::Snapshot>();
        self.call::<F::CatchUp>();
    }

    fn use_jetstream(&mut self, requests: &[&str]) {
        self.publish.extend(requests.iter().map(|request| format!("$JS.API.{request}")));
    }

    fn call<O: Operation>(&mut self) {
        self.publish.push(format!("{}.{}", O::Route::PATTERN, O::NAME));
    }
}

fn events_of(kind: &Kind) -> String {
    format!("{ROOT}.event.*.{}.>", kind.name)
}
