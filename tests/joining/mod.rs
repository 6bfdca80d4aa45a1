//! `accelbus invite` and `accelbus join`.

mod lab;
mod logins;
mod tokens;

use crate::lab::Lab;

/// Not the address that a deployment has without `--listen`.
const LISTEN: &str = "--listen 127.0.0.2";

/// The token of `accelbus invite LINE`.
async fn invite(broker: &Lab, line: &str) -> String {
    broker.ok(&format!("invite {line}")).await.trim().into()
}
