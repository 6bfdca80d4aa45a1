//! The dashboard's routes, and what guards them.

mod live;
mod log;
pub mod port;
mod session;
mod terminal;

use std::sync::Arc;

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error,
    api::tracker::{ById, Cancel, CancelArray},
    limits::DASHBOARD_CONNECTIONS,
};
use accelbus_service::{Probe, probe};
use askama::Template;
use axum::{
    Router,
    error_handling::HandleErrorLayer,
    extract::State,
    http::{HeaderValue, StatusCode, header::*},
    middleware::map_response,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{MethodRouter, get, post},
};
use live::{Audience, Live, page};
use tokio::net::TcpListener;
use tower::{BoxError, ServiceBuilder};
use tower_allowed_hosts::AllowedHostLayer;
use tower_http::csrf::CsrfLayer;
use uuid::Uuid;

use crate::{
    BaseUrl,
    directory::Directory,
    logins::Logins,
    pages::{self, Caches, Frame, Hardware, Notice, Visit},
};

/// Bars and plots take their sizes from `style` attributes.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The screen and the code that feeds it reach the browser as one module.
const LOG_SCRIPT: &str =
    concat!(include_str!("../../assets/screen.js"), include_str!("../../assets/log.js"));

/// What the dashboard's routes share.
pub struct Dashboard {
    bus: Bus,
    logins: Arc<Logins>,
    hardware: Arc<Hardware>,
    caches: Arc<Caches>,
    live: Live,
    site: BaseUrl,
    /// The cookie's name. Each deployment has its own, since a host's cookies go to all of its ports.
    cookie: String,
}

impl Dashboard {
    pub fn new(
        bus: Bus,
        directory: Directory,
        logins: Arc<Logins>,
        site: BaseUrl,
        database: Uuid,
    ) -> Self {
        let cookie = format!("accelbus_{:08x}", database.as_fields().0);
        let hardware = Hardware::new(directory).into();
        Self { bus, logins, hardware, caches: Arc::default(), live: Live::default(), site, cookie }
    }
}

/// Serves the dashboard until the future is dropped, which also closes the open connections.
pub async fn serve(
    listener: TcpListener,
    tls: Option<tokio_rustls::TlsAcceptor>,
    dashboard: Dashboard,
) {
    port::serve_http(listener, tls, routes(dashboard), DASHBOARD_CONNECTIONS).await
}

fn routes(dashboard: Dashboard) -> Router {
    let site = dashboard.site.clone();
    let guards = ServiceBuilder::new()
        .layer(map_response(async |response| with_headers(response)))
        .layer(HandleErrorLayer::new(async |error: BoxError| {
            let advice = "use the link of `accelbus web`, or give `web` this address as --web-url";
            (StatusCode::MISDIRECTED_REQUEST, format!("{error}; {advice}\n"))
        }))
        .layer(AllowedHostLayer::new(site.clone()))
        .layer(CsrfLayer::new().add_trusted_origin(site.to_string()).unwrap_or_default());
    Router::new()
        .route("/", page(Audience::Project, pages::fleet))
        .route("/jobs", page(Audience::User, pages::jobs))
        .route("/jobs/{id}", page(Audience::User, pages::job))
        .route("/jobs/{id}/log", get(log::next_part))
        .route("/jobs/{id}/log.txt", get(log::whole))
        .route("/jobs/{id}/cancel", post(cancel))
        .route("/arrays/{id}/cancel", post(cancel_array))
        .route("/prices", page(Audience::Project, pages::prices))
        .route("/usage", page(Audience::Project, pages::usage))
        .route("/login", get(session::sign_in))
        .route("/logout", post(session::sign_out))
        .route("/style.css", asset("text/css", include_str!("../../assets/style.css")))
        .route("/live.js", asset("text/javascript", include_str!("../../assets/live.js")))
        .route("/log.js", asset("text/javascript", LOG_SCRIPT))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../../assets/icon.svg")))
        .fallback(page(Audience::Project, |_| async {
            Err(Error::not_found("there is no such page"))
        }))
        .layer(guards)
        // A load balancer asks these under any name.
        .route("/healthz", get(async || "alive\n"))
        .route("/readyz", get(readiness))
        .with_state(Arc::new(dashboard))
}

fn asset(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<Dashboard>> {
    get(async move || ([(CONTENT_TYPE, format!("{content_type}; charset=utf-8"))], text))
}

fn with_headers(mut response: Response) -> Response {
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn readiness(State(dashboard): State<Arc<Dashboard>>) -> (StatusCode, &'static str) {
    match probe(&dashboard.bus, crate::SERVICE).await {
        Probe::Leader(leader) if leader.is_disk_full => {
            (StatusCode::SERVICE_UNAVAILABLE, "web: its disk is full\n")
        }
        Probe::Leader(_) => (StatusCode::OK, "web: leader\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "web: its database or NATS does not answer\n"),
    }
}

async fn cancel(visit: Visit) -> Result<Redirect, Refusal> {
    let id = visit.job().map_err(|error| refusal(&visit, error))?;
    visit.ask::<Cancel>(&ById { id }).await.map_err(|error| refusal(&visit, error))?;
    Ok(Redirect::to(&format!("/jobs/{id}")))
}

async fn cancel_array(visit: Visit) -> Result<Redirect, Refusal> {
    let id = visit.job().map_err(|error| refusal(&visit, error))?;
    visit.ask::<CancelArray>(&ById { id }).await.map_err(|error| refusal(&visit, error))?;
    Ok(Redirect::to(&format!("/jobs?array={id}")))
}

/// A page that says what went wrong.
pub struct Refusal(StatusCode, String);

impl Refusal {
    fn new(status: StatusCode, visit: Option<&Visit>, notice: Notice) -> Self {
        let body = notice.render().unwrap_or_default();
        // It tries again by itself where that may help.
        let version = (visit.is_some() && status.is_server_error()).then_some(0);
        let frame = Frame { title: notice.title, visit, body: &body, version };
        Self(status, frame.render().unwrap_or_default())
    }
}

fn status(error: &Error) -> StatusCode {
    StatusCode::from_u16(error.code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

fn refusal(visit: &Visit, error: Error) -> Refusal {
    Refusal::new(status(&error), Some(visit), Notice::of(&error))
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Html(self.1)).into_response()
    }
}
