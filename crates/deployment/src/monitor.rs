//! `/metrics`, `/healthz` and `/readyz`, for whichever parts this process runs.

use std::net::SocketAddr;

use accelbus_bus::Bus;
use accelbus_protocol::limits::METRICS_CONNECTIONS;
use accelbus_service::{Probe, metrics, probe};
use anyhow::Context;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use futures_util::future::join_all;
use tokio::{net::TcpListener, sync::watch};

use crate::logging::LogFlags;

#[derive(clap::Args)]
#[command(next_help_heading = "Monitoring")]
pub struct MonitorFlags {
    /// Serve /metrics, /healthz and /readyz here, such as 127.0.0.1:9464, to anyone who can connect
    #[arg(long, env = "ACCELBUS_METRICS_LISTEN", value_name = "ADDR:PORT", value_parser = address)]
    metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    pub log: LogFlags,
}

/// A service or an agent that this process runs.
#[derive(Clone)]
pub struct Part {
    pub name: &'static str,
    pub bus: Bus,
    /// An agent has no standby.
    pub leads: Option<watch::Receiver<bool>>,
}

/// `None` until all parts have started.
type Parts = Option<Vec<Part>>;

/// A handle with which to tell the monitoring endpoints that the parts have started.
pub struct Monitor(watch::Sender<Parts>);

fn address(typed: &str) -> Result<SocketAddr, &'static str> {
    typed.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:9464")
}

impl MonitorFlags {
    /// Call this before the parts start, so that one that waits for its server shows as alive, not ready.
    pub async fn start(&self) -> anyhow::Result<Monitor> {
        let (monitor, parts) = watch::channel(None);
        if let Some(address) = self.metrics_listen {
            let listener = TcpListener::bind(address).await.with_context(|| {
                format!("cannot serve metrics at {address}; give --metrics-listen another port")
            })?;
            let routes = Router::new()
                .route("/metrics", get(scrape))
                .route("/healthz", get(async || "alive\n"))
                .route("/readyz", get(readiness));
            let routes = routes.with_state(parts.clone());
            tokio::spawn(accelbus_web::serve_http(listener, None, routes, METRICS_CONNECTIONS));
            tokio::spawn(metrics::measure(move |gauges| measure(&parts.borrow(), gauges)));
        }
        Ok(Monitor(monitor))
    }
}

impl Monitor {
    pub fn started(&self, parts: Vec<Part>) {
        self.0.send_replace(Some(parts));
    }
}

async fn scrape(headers: axum::http::HeaderMap) -> impl axum::response::IntoResponse {
    let accepts = headers.get("accept").and_then(|accepts| accepts.to_str().ok());
    let (content_type, text) = metrics::scrape(accepts.unwrap_or_default());
    ([(CONTENT_TYPE, content_type)], text)
}

fn measure(parts: &Parts, gauges: &mut metrics::Gauges) {
    let version = env!("CARGO_PKG_VERSION");
    gauges.gauge("version", "1, with the release as a label").add(&[("version", &version)], 1.0);
    for Part { name, bus, leads } in parts.iter().flatten() {
        let mut connected = gauges.gauge("connected", "Whether the part is connected to NATS");
        connected.add(&[("part", name)], bus.is_connected().into());
        if let Some(leads) = leads {
            let mut leader =
                gauges.gauge("leader", "1 for a service's leader, and 0 for a standby");
            leader.add(&[("part", name)], (*leads.borrow()).into());
        }
    }
}

async fn readiness(State(parts): State<watch::Receiver<Parts>>) -> (StatusCode, String) {
    let Some(parts) = parts.borrow().clone() else {
        return (StatusCode::SERVICE_UNAVAILABLE, "starting\n".into());
    };
    let states = join_all(parts.iter().map(Part::state)).await;
    let lines = parts
        .iter()
        .zip(&states)
        .map(|(part, Ok(state) | Err(state))| format!("{}: {state}\n", part.name));
    let is_ready = states.iter().all(Result::is_ok);
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, lines.collect())
}

impl Part {
    pub fn agent(bus: &Bus) -> Self {
        Self { name: "agent", bus: bus.clone(), leads: None }
    }

    /// A leader answers a probe only while its database answers it.
    async fn state(&self) -> Result<&'static str, &'static str> {
        if !self.bus.is_connected() {
            return Err("not connected to NATS");
        }
        let Some(leads) = &self.leads else { return Ok("connected") };
        let probe = probe(&self.bus, self.name).await;
        match (probe, *leads.borrow()) {
            (Probe::Leader(leader), true) if leader.is_disk_full => Err("its disk is full"),
            (Probe::Leader(_), true) => Ok("leader"),
            (Probe::Leader(_), false) => Ok("standby"),
            (_, true) => Err("its database or NATS does not answer"),
            (_, false) => Err("a standby whose leader does not answer"),
        }
    }
}
