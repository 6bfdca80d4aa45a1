//! Signing in and out, and the cookie in between.

use std::sync::Arc;

use accelbus_protocol::Error;
use axum::{
    extract::{FromRequestParts, RawQuery, State},
    http::{Method, StatusCode, request::Parts},
    response::Redirect,
};
use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};

use super::{Dashboard, Refusal, status};
use crate::{
    logins::LOGIN_LASTS,
    pages::{Notice, Visit},
};

fn failure(error: Error) -> Refusal {
    Refusal::new(status(&error), None, Notice::of(&error))
}

fn ask_to_sign_in(title: &'static str, text: &str) -> Refusal {
    let notice = Notice { title, text: text.into(), command: Some("accelbus web") };
    Refusal::new(StatusCode::UNAUTHORIZED, None, notice)
}

impl Dashboard {
    /// The token in a browser's cookie. It is empty if there is none.
    pub(super) fn token<'a>(&self, cookies: &'a CookieJar) -> &'a str {
        cookies.get(&self.cookie).map_or("", Cookie::value)
    }
}

impl FromRequestParts<Arc<Dashboard>> for Visit {
    type Rejection = Refusal;

    async fn from_request_parts(
        parts: &mut Parts,
        dashboard: &Arc<Dashboard>,
    ) -> Result<Self, Refusal> {
        let cookies = CookieJar::from_headers(&parts.headers);
        let caller = dashboard.logins.caller(dashboard.token(&cookies)).await.map_err(failure)?;
        let caller = caller.ok_or_else(|| {
            ask_to_sign_in(
                "Sign in",
                "Run this where you use Accelbus, and open the link that it prints.",
            )
        })?;
        Ok(Self {
            caller,
            uri: parts.uri.clone(),
            bus: dashboard.bus.clone(),
            hardware: dashboard.hardware.clone(),
            caches: dashboard.caches.clone(),
        })
    }
}

pub async fn sign_in(
    State(dashboard): State<Arc<Dashboard>>,
    method: Method,
    RawQuery(query): RawQuery,
    cookies: CookieJar,
) -> Result<(CookieJar, Redirect), Refusal> {
    // A program that only checks the link must not spend it.
    let link = query
        .as_deref()
        .and_then(|query| query.strip_prefix("token="))
        .filter(|_| method == Method::GET);
    let token = dashboard.logins.sign_in(link.unwrap_or_default()).await.map_err(failure)?;
    let token = token.ok_or_else(|| {
        ask_to_sign_in(
            "This link no longer works",
            "A link works once, for 10 minutes. Run this for a new one.",
        )
    })?;
    let cookie = Cookie::build((dashboard.cookie.clone(), token))
        .path("/")
        .http_only(true)
        // Not strict, so that a link in a notification finds its reader signed in.
        .same_site(SameSite::Lax)
        .secure(dashboard.site.is_secure())
        .max_age(LOGIN_LASTS.try_into().unwrap_or_default());
    Ok((cookies.add(cookie), Redirect::to("/")))
}

pub async fn sign_out(
    State(dashboard): State<Arc<Dashboard>>,
    cookies: CookieJar,
) -> Result<(CookieJar, Redirect), Refusal> {
    dashboard.logins.sign_out(dashboard.token(&cookies)).await.map_err(failure)?;
    Ok((cookies.remove(Cookie::build(dashboard.cookie.clone()).path("/")), Redirect::to("/")))
}
