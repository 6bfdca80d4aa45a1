//! The script with which a machine joins. It holds a token, and never a provider's key.

use accelbus_bus::credentials::Credentials;
use accelbus_protocol::rental::Rental;

/// `token` names the broker and its CA. `own_agent` is the renter's executable, for a machine that is the
/// renter's own.
pub fn script(
    rental: &Rental,
    token: &Credentials,
    agent_url: Option<&str>,
    own_agent: &str,
) -> String {
    // The kernel keeps some of the RAM, and a job that asks for all that was offered must fit.
    let stated =
        |amount: f64, unit| if amount > 0.0 { format!("{amount}{unit}") } else { String::new() };
    let values = [
        ("name", rental.name.as_str()),
        ("broker", token.server().unwrap_or_default()),
        ("agent_url", agent_url.unwrap_or_default()),
        ("own_agent", own_agent),
        ("cpus", &stated(rental.offer.cpu, "")),
        ("memory", &stated(rental.offer.memory_gb, "G")),
        ("token", token.text()),
    ];
    let lines = values.map(|(name, value)| format!("{name}='{}'\n", value.replace('\'', r"'\''")));
    format!("#!/bin/sh\n{}{}", lines.concat(), include_str!("bootstrap.sh"))
}
