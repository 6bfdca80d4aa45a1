//! Takes each call that the product's code makes to the simulated service that has the operation.

use std::{any::Any, future::ready, rc::Rc, time::Duration};

use accelbus_mapper::deciding::outlooks;
use accelbus_process_tracker::deciding::{HostReport, Input, Output};
use accelbus_protocol::{
    Empty, Error, Operation,
    api::{
        agent::{Claim, SendReport},
        inventory::{self as hardware, EnrolRented, IssueToken, RemoveRented},
        mapper::Foresee,
        tracker::{
            self as work, Assign, CheckRented, CloseRented, Occupancy, PlaceRented, RecentUsage,
            UsagePage,
        },
    },
    operation::Party,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{inventory, mapper, tracker};
use crate::{
    host::Host,
    world::{Process, Server, note},
};

pub async fn call<O: Operation>(
    caller: &Process,
    party: &Party<O>,
    request: &O::Request,
    timeout: Duration,
) -> Result<O::Reply, Error> {
    let reply = Call { caller, name: O::NAME, party, request, timeout }.route().await?;
    Ok(*reply.downcast().expect("the reply is of the operation's type"))
}

/// A call whose types are known only by the name of its operation.
struct Call<'a> {
    caller: &'a Process,
    name: &'static str,
    party: &'a dyn Any,
    request: &'a dyn Any,
    timeout: Duration,
}

type Reply = Result<Box<dyn Any>, Error>;

impl Call<'_> {
    async fn route(&self) -> Reply {
        let world = &self.caller.world;
        let (tracker, inventory) =
            (world.services.tracker.get(), world.services.hardware.owner.get());
        match self.name {
            Claim::NAME => self.to::<Claim, _, _>(tracker, tracker::Service::claim).await,
            SendReport::NAME => {
                let (host, sent) = (Host::named(world, self.parts::<SendReport>().0), world.now());
                let input = |host, report| Input::Report(HostReport { host, report });
                let read = |output| if let Output::Report(it) = output { Some(it) } else { None };
                let reply = self.to_tracker::<SendReport>(input, read).await?;
                host.expect("an agent has a host").heard_at.set(sent);
                Ok(Box::new(reply))
            }
            Assign::NAME => {
                let read = |output| if let Output::Assign(it) = output { Some(it) } else { None };
                let proposal = mapper::make_mistakes(world, self.parts::<Assign>().1.clone());
                let call = Call { request: &proposal, ..*self };
                let reply = call.to_tracker::<Assign>(|(), it| Input::Assign(it), read).await?;
                for (job, cause) in &reply.refused {
                    note!(world, "mapper is refused job {job}: {cause}");
                }
                Ok(Box::new(reply))
            }
            PlaceRented::NAME => {
                let input = |(), placement| Input::PlaceRented(placement);
                Ok(Box::new(
                    self.to_tracker::<PlaceRented>(input, |_| Some(Empty::default())).await?,
                ))
            }
            CloseRented::NAME => {
                let input = |(), closure| Input::CloseRented(closure);
                Ok(Box::new(
                    self.to_tracker::<CloseRented>(input, |_| Some(Empty::default())).await?,
                ))
            }
            CheckRented::NAME => {
                self.to::<CheckRented, _, _>(tracker, |tracker, (), host| {
                    ready(Ok(Occupancy {
                        has_jobs: tracker.has_jobs_on(&host.name),
                        has_unsaved: false,
                        is_online: false,
                    }))
                })
                .await
            }
            RecentUsage::NAME => {
                let none = UsagePage { usage: Vec::new(), lacks_costs: false, next_marker: None };
                self.to::<RecentUsage, _, _>(tracker, move |_, (), _| ready(Ok(none.clone()))).await
            }
            work::Snapshot::NAME => {
                self.to::<work::Snapshot, _, _>(
                    world.services.work.owner.get(),
                    async |owner, (), _| {
                        let outbox = &owner.world.services.work;
                        outbox
                            .snapshot(&owner, |world| world.services.tables.borrow().snapshot())
                            .await
                    },
                )
                .await
            }
            work::CatchUp::NAME => {
                self.to::<work::CatchUp, _, _>(
                    world.services.work.owner.get(),
                    |owner, (), request| ready(owner.world.services.work.catch_up(&request)),
                )
                .await
            }
            hardware::Snapshot::NAME => {
                self.to::<hardware::Snapshot, _, _>(inventory, async |owner, (), _| {
                    owner.world.services.hardware.snapshot(&owner, inventory::snapshot).await
                })
                .await
            }
            hardware::CatchUp::NAME => {
                self.to::<hardware::CatchUp, _, _>(inventory, |owner, (), request| {
                    ready(owner.world.services.hardware.catch_up(&request))
                })
                .await
            }
            IssueToken::NAME => {
                self.to::<IssueToken, _, _>(inventory, |_, (), _| ready(credential())).await
            }
            EnrolRented::NAME => {
                self.to::<EnrolRented, _, _>(inventory, async |owner, (), host| {
                    inventory::enrol(&owner.world, host.name, host.rented);
                    credential()
                })
                .await
            }
            RemoveRented::NAME => {
                self.to::<RemoveRented, _, _>(inventory, async |owner, (), host| {
                    inventory::remove(owner, host.name).await.map(|()| Empty::default())
                })
                .await
            }
            Foresee::NAME => {
                self.to::<Foresee, _, _>(world.services.mapper.get(), |mapper, (), jobs| {
                    ready(
                        mapper.whole_view().map(|view| outlooks(view, &jobs, &Default::default())),
                    )
                })
                .await
            }
            name => unreachable!("the simulation does not serve {name}"),
        }
    }

    fn parts<O: Operation>(&self) -> (&Party<O>, &O::Request) {
        self.party
            .downcast_ref()
            .zip(self.request.downcast_ref())
            .expect("they are of the operation's types")
    }

    /// Sends the call over the network to `server`, which answers it with `serve`.
    async fn to<O, S, F>(
        &self,
        server: Option<Rc<S>>,
        serve: impl Fn(Rc<S>, Party<O>, O::Request) -> F + 'static,
    ) -> Reply
    where
        O: Operation<Request: Clone, Reply: Clone>,
        S: Server,
        F: Future<Output = Result<O::Reply, Error>> + 'static,
    {
        let (party, request) = self.parts::<O>();
        let (party, request) = (party.clone(), request.clone());
        let serve = move |server| serve(server, party.clone(), request.clone());
        Ok(Box::new(self.caller.request(server, self.name, self.timeout, serve).await?))
    }

    /// Sends the call to the tracker, which answers it with one input of its commit loop.
    async fn to_tracker<O: Operation<Request: Clone, Reply: Clone>>(
        &self,
        input: fn(Party<O>, O::Request) -> Input,
        read: fn(Output) -> Option<O::Reply>,
    ) -> Result<O::Reply, Error> {
        let (party, request) = self.parts::<O>();
        let (party, request) = (party.clone(), request.clone());
        let input = move || input(party.clone(), request.clone());
        tracker::ask(self.caller, self.name, self.timeout, input, read).await
    }
}

fn credential<T: DeserializeOwned>() -> Result<T, Error> {
    serde_json::from_value(json!({"creds": "pretend"})).map_err(Error::internal)
}
