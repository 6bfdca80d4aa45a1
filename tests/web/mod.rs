//! The dashboard, webhooks, and what a monitoring system sees.

mod afterwards;
mod browser;
pub mod chromium;
mod log_drawing;
mod logins;
pub mod monitoring;
mod pages;
pub mod receiver;
mod webhooks;

/// Markup, a terminal's escape, and Slack's mentions.
const HOSTILE: &str = "<img src=x onerror=\"window.hacked=1\">\x1b[2J<!channel> <@U1> &amp;";

#[track_caller]
fn has(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "no {text:?} in: {page}");
    }
}
