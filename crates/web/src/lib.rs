//! The dashboard and the webhooks. It is only a NATS client: whatever a page shows or does, it asks for
//! under the name of the user who is signed in, so the other services decide what that user may do.
//!
//! `http` guards and routes the requests of browsers, and `pages` makes their answers. `logins` knows whose
//! a browser is, and `directory` whether that user is still welcome. `webhooks` posts the feeds' events.
//! `api` serves the operations, and `db` keeps logins and webhooks.

mod api;
mod db;
mod directory;
mod http;
mod logins;
mod pages;
mod site;
mod webhooks;

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use accelbus_bus::Bus;
use accelbus_protocol::Error;
use accelbus_service::{Service, metrics};
use accelbus_store::{Location, ServiceError, commit::CommitLoop, take_over};
pub use db::backup::{back_up, restore};
pub use http::port::{Identity, serve_http};
pub use site::BaseUrl;
use tokio::net::TcpListener;

use crate::{directory::Directory, logins::Logins, webhooks::Webhooks};

const SERVICE: &str = "web";

/// Where the dashboard listens, and where browsers find it.
#[derive(Clone, Default)]
pub struct Settings {
    /// It listens at the first of these that is free.
    pub listen: Vec<SocketAddr>,
    /// By default, where it listens.
    pub site: Option<BaseUrl>,
    /// Without it, it serves plain HTTP.
    pub tls: Option<Identity>,
}

/// The running service, with the dashboard's address.
pub struct Started {
    pub service: Service,
    pub site: BaseUrl,
    pub port: u16,
}

/// Returns once the service answers.
pub async fn start(
    bus: Bus,
    database: Location,
    settings: &Settings,
) -> Result<Started, ServiceError> {
    // First, so that a copy that cannot serve does not depose one that can.
    let (listener, address) = listen(&settings.listen).await?;
    let site = settings.site.clone().unwrap_or_else(|| match &settings.tls {
        Some(identity) => BaseUrl::secure(&identity.name, address.port()),
        None => BaseUrl::at(address),
    });
    let tls = settings.tls.as_ref().map(Identity::acceptor).transpose();
    let tls = tls.map_err(|error| {
        Error::invalid(format!("cannot use the dashboard's certificate: {error}"))
    })?;
    let (database, mut server) = take_over(&bus, &database, &db::SCHEMA).await?;
    let generation = database.generation().await?;
    let (commits, writer, _) = CommitLoop::new(SERVICE, &database, db::Stored).await?;
    server.service.spawn_last(commits.run());

    let (directory, following) = Directory::follow(bus.clone());
    server.service.spawn(following);
    let logins =
        Arc::new(Logins::new(db::logins(&database).await?, directory.clone(), writer.clone()));
    let webhooks = Webhooks::start(
        db::hooks(&database).await?,
        bus.clone(),
        site.clone(),
        writer,
        directory.clone(),
    );
    let webhooks = Arc::new(webhooks);
    accelbus_store::audit::mount::<accelbus_protocol::api::web::Audit>(&mut server, &database)
        .await?;
    api::mount(&mut server, &site, &logins, &webhooks).await?;

    let mut service = server.start().await;
    service.spawn(metrics::measure(move |gauges| webhooks.measure(gauges)));
    let dashboard = http::Dashboard::new(bus, directory, logins, site.clone(), generation);
    service.spawn(http::serve(listener, tls, dashboard));
    Ok(Started { service, site, port: address.port() })
}

async fn listen(choices: &[SocketAddr]) -> Result<(TcpListener, SocketAddr), Error> {
    let mut cause = String::new();
    for choice in choices {
        match TcpListener::bind(choice).await.and_then(|it| Ok((it.local_addr()?, it))) {
            Ok((address, listener)) => return Ok((listener, address)),
            Err(error) => cause = format!("{choice}: {error}"),
        }
    }
    Err(Error::invalid(format!(
        "cannot serve the dashboard at {cause}; give another --web-port or --web-bind"
    )))
}

/// Ignores poisoning, since no panic can leave this service's state half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn random_secret() -> Result<[u8; 32], Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(Error::internal)?;
    Ok(bytes)
}
