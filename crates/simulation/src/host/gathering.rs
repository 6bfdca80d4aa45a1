//! What a keeper does before it starts one of several nodes.

use accelbus_agent::deciding::{Lease, Request};
use accelbus_protocol::api::{
    agent::{Ending, Progress, Start},
    gathering::{Listening, NodeFacts, Readiness},
};
use accelbus_service::Runtime;

use super::{
    Host,
    keeper::{Heard, Keeping},
};
use crate::{
    Fault,
    faults::strike_gathering,
    truth,
    world::{ms, seconds},
};

impl Keeping {
    /// Returns once the command may start. An error is how the node ends without having started.
    pub(super) async fn gather(
        &mut self,
        start: &mut Start,
        lease: &mut Option<Lease>,
    ) -> Result<(), Ending> {
        let Some(node) = start.node.clone() else { return Ok(()) };
        let (id, process, host) = (start.id, self.process.clone(), self.host.clone());
        let world = &process.world;
        let at = |readiness| Some(Progress { readiness: Some(readiness), ..Progress::new(id) });
        let listening = Listening {
            addresses: Vec::new(),
            has_known_address: false,
            network: host.name.to_string(),
            port: 1,
            master_port: 2,
            key: Default::default(),
        };
        strike_gathering(world, &host, Fault::CutWhenPrepared);
        self.publish(at(Readiness::Prepared(listening.into())));

        let (mut is_connected, mut may_go) = (false, false);
        while !may_go || lease.is_some_and(|it| !it.is_worth_a_start(process.since_boot())) {
            let Some(Heard::Request(request)) = self.next(None).await else { continue };
            match request {
                Request::Connect(other, _) if other == id && !is_connected => {
                    self.reach_all(&node).await?;
                    is_connected = true;
                    truth::on_connected(world, id, node.rank, &host);
                    strike_gathering(world, &host, Fault::CutWhenConnected);
                    self.publish(at(Readiness::Connected));
                }
                Request::Go(other) if other == id => {
                    may_go = true;
                    strike_gathering(world, &host, Fault::CutAtGo);
                }
                Request::Stop(other) if other == id => return Err(Ending::Absent),
                Request::Limit(other, limit) if other == id => start.time_limit = limit.map(ms),
                Request::Renew(other, sent) if other == id => {
                    lease.iter_mut().for_each(|it| it.renew(sent))
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn reach_all(&self, node: &NodeFacts) -> Result<(), Ending> {
        let (world, own) = (&self.process.world, &self.host);
        self.process.sleep(world.dice.span(&[2, 2, 200])).await;
        for (rank, name) in (0..).zip(&node.hosts).filter(|(rank, _)| *rank != node.rank) {
            let other = Host::named(world, name).expect("jobs go to hosts that exist");
            let (there, back) = (
                own.node.reaches(&other.node, world.now()),
                other.node.reaches(&own.node, world.now()),
            );
            if !(there && back && other.is_on(world)) {
                self.process.sleep(seconds(5)).await;
                return Err(Ending::Unreachable {
                    suspect: rank,
                    message: format!("{} cannot reach {name}", own.name),
                });
            }
        }
        Ok(())
    }
}
