//! Takes a node through the steps of [`accelbus_protocol::api::gathering`].
//!
//! Whatever could keep the command from starting is tried first, so that no node starts unless all can. Meanwhile the
//! keeper serves its agent, and can be adopted by the next one.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use accelbus_protocol::{
    api::{
        agent::{Ending, SessionStart},
        gathering::{Listening, Peers, Readiness},
    },
    job::{AttemptId, StartError},
};
use ipnet::IpNet;
use tokio::{sync::mpsc, time};
use uuid::Uuid;

use super::{
    Node, check,
    link::{Identity, Listener},
};
use crate::{
    environment::nodes::own_master_port,
    keeper::{
        Keeper, container, files,
        lease::{Lease, since_boot},
        spawn::find_program,
        wire::{Channel, Launch, NodePlan, Request},
    },
    system::{network, shortage::bad_host},
};

/// A node gives up once it has had no agent for this long. The tracker has long given it up by then.
const AGENT_TIMEOUT: Duration = Duration::from_mins(30);
/// A host with containers can have hundreds of addresses, and all of a job's are stored in its record.
const MOST_ADDRESSES: usize = 16;

/// What the agent has said to a node that has not started yet.
struct PendingOrders {
    id: AttemptId,
    peers: Option<Box<Peers>>,
    may_go: bool,
    lease: Option<Lease>,
    time_limit: Option<Duration>,
    /// The lines for the job's standard error.
    for_later: Vec<Request>,
}

impl Keeper {
    /// Returns once the node may start its command. It adds to `for_later` what the running job is to be told.
    pub(in crate::keeper) async fn gather(
        &mut self,
        launch: &mut Launch,
        plan: NodePlan,
        for_later: &mut Vec<Request>,
    ) -> Result<Node, Ending> {
        if !launch.has_several_nodes() {
            let peers = only_node(&plan);
            return Node::new(launch, plan, peers);
        }
        let (id, lease, time_limit) = (launch.id, launch.lease, launch.time_limit);
        let orders = &mut PendingOrders {
            id,
            peers: None,
            may_go: false,
            lease,
            time_limit,
            for_later: Vec::new(),
        };
        self.serve_during(orders, check_program(launch)).await?;

        let (sender, sessions) = mpsc::unbounded_channel();
        let identity = Identity {
            attempt: id,
            rank: plan.facts.rank,
            key: Default::default(),
            sessions: sender,
        };
        let identity = Arc::new(identity);
        let (listening, listener, master) = listen(launch, &plan, &identity).await?;
        self.announce(Readiness::Prepared(listening.into())).await;
        let peers = loop {
            match orders.peers.take() {
                Some(peers) => break *peers,
                None => self.serve_once(orders).await?,
            }
        };

        let _ = identity.key.set(peers.key);
        self.serve_during(orders, check::reach_all(id, &plan.facts, &peers)).await?;
        // The nodes may write to one file. It is emptied now, since no node has written to it yet.
        launch.as_the_job(|| files::open_copies(launch))?;
        launch.process.append_to_files = true;
        let node = Node::new(launch, plan, peers)?;
        self.announce(Readiness::Connected).await;
        // After a lease has run out, the order to go may be a late copy, and the job be running elsewhere.
        while !orders.may_go || orders.lease.is_some_and(|it| !it.is_worth_a_start(since_boot())) {
            self.serve_once(orders).await?;
        }

        if let Some(master) = master {
            master.close().await;
        }
        launch.lease = orders.lease;
        launch.time_limit = orders.time_limit;
        for_later.append(&mut orders.for_later);
        Ok(Node { listening: Some((listener, sessions)), ..node })
    }

    async fn announce(&mut self, readiness: Readiness) {
        if let Some(progress) = &mut self.status.attempt {
            progress.readiness = Some(readiness);
        }
        self.publish().await;
    }

    async fn serve_during(
        &mut self,
        orders: &mut PendingOrders,
        work: impl Future<Output = Result<(), Ending>>,
    ) -> Result<(), Ending> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                served = self.serve_once(orders) => served?,
            }
        }
    }

    /// Takes one request or one connection. An error is how the node ends without having started.
    async fn serve_once(&mut self, orders: &mut PendingOrders) -> Result<(), Ending> {
        let has_agent = self.agent.is_some();
        tokio::select! {
            request = async { self.agent.as_mut()?.receive().await }, if has_agent => match request {
                Some(request) => orders.take(request)?,
                None => self.agent = None,
            },
            accepted = time::timeout(AGENT_TIMEOUT, self.listener.accept()), if !has_agent => {
                let accepted = accepted.map_err(|_| Ending::shortage("its agent did not come back"))?;
                self.agent = accepted.ok().map(|(stream, _)| Channel::new(stream));
                self.tell().await;
            }
            Some((_, connection)) = self.session_listener.next() => connection.answer(&Ok(SessionStart::NotRunning)),
        }
        Ok(())
    }
}

impl PendingOrders {
    fn take(&mut self, request: Request) -> Result<(), Ending> {
        match request {
            Request::Connect(id, peers) if id == self.id => self.peers = Some(peers),
            Request::Go(id) if id == self.id => self.may_go = true,
            Request::Stop(id) if id == self.id => return Err(Ending::Absent),
            Request::Abort(id, cause) if id == self.id => return Err(Ending::bad_host(cause)),
            Request::Limit(id, ms) if id == self.id => {
                self.time_limit = ms.map(Duration::from_millis)
            }
            Request::Renew(id, sent) if id == self.id => {
                if let Some(lease) = &mut self.lease {
                    lease.renew(sent);
                }
            }
            Request::Tell(..) => self.for_later.push(request),
            _ => {}
        }
        Ok(())
    }
}

/// Finds the job's program or, for a container, checks its mounts and pulls its image.
async fn check_program(launch: &Launch) -> Result<(), Ending> {
    let Some(container) = &launch.container else {
        return launch.as_the_job(|| find_program(launch)).map(drop);
    };
    container::check_mounts(launch, container)?;
    let fetched = container.engine.fetch_image(&container.image.to_string()).await;
    fetched.map_err(|cause| {
        Ending::bad_job(StartError::BadImage, format!("cannot use its image: {cause}"))
    })
}

/// Opens the keeper's port and, on node 0, holds the launcher's port until the start.
async fn listen(
    launch: &Launch,
    plan: &NodePlan,
    identity: &Arc<Identity>,
) -> Result<(Listening, Listener, Option<Listener>), Ending> {
    let (addresses, has_known_address) =
        own_addresses(plan).map_err(bad_host("list the host's addresses"))?;
    // A socket for IPv6 takes IPv4 too.
    let has_ipv6 = addresses.iter().any(|it| it.addr().is_ipv6());
    let any: IpAddr =
        if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    let listener =
        Listener::open(any, 0, identity.clone()).await.map_err(bad_host("listen on a port"))?;
    let master_port = plan.master_port;
    let taken = |error| {
        let message = format!("its MASTER_PORT, {master_port}, cannot be used: {error}");
        match own_master_port(&launch.process.env) {
            Some(_) => Ending::bad_job(StartError::CannotExecute, message),
            // Something has taken the port since the agent chose it, and the next attempt gets another.
            None => Ending::shortage(message),
        }
    };
    let master = match plan.facts.rank {
        0 => Some(Listener::open(any, master_port, identity.clone()).await.map_err(taken)?),
        _ => None,
    };
    let network = accelbus_bus::origin::network_id().unwrap_or_else(|| Uuid::new_v4().to_string());
    let listening = Listening {
        addresses,
        has_known_address,
        network,
        port: listener.port,
        master_port,
        key: Uuid::new_v4(),
    };
    Ok((listening, listener, master))
}

/// The host's addresses, the likeliest first, and whether that one is known to be in use.
fn own_addresses(plan: &NodePlan) -> io::Result<(Vec<IpNet>, bool)> {
    let all = network::addresses()?;
    if let Some(named) = plan.named_address {
        // It may be an address that a router translates, and so belong to no interface.
        return Ok((vec![network::find(&all, named).map_or(named.into(), |it| it.subnet)], true));
    }
    let known = plan
        .broker_facing_address
        .and_then(|it| network::find(&all, it.to_canonical()))
        .map(|it| it.subnet);
    let others =
        all.iter().map(|it| it.subnet).filter(|it| Some(*it) != known && !it.addr().is_loopback());
    Ok((known.into_iter().chain(others).take(MOST_ADDRESSES).collect(), known.is_some()))
}

/// A job of one node gets the same variables as any other, and has no keeper to call.
fn only_node(plan: &NodePlan) -> Peers {
    Peers {
        keepers: vec![SocketAddr::new(Ipv4Addr::LOCALHOST.into(), 0)],
        subnets: vec![IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8).trunc()],
        master_port: plan.master_port,
        key: Uuid::nil(),
    }
}
