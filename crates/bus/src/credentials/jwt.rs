//! The JWTs of NATS's operator mode, claims version 2.

use accelbus_protocol::Timestamp;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use nkeys::KeyPair;
use serde_json::{Value, json};

/// Signs `nats`, the claims about the key `subject`. A limit that they leave out counts as 0.
pub fn sign(
    issuer: &KeyPair,
    subject: &KeyPair,
    name: &str,
    nats: Value,
) -> Result<String, nkeys::error::Error> {
    sign_with_times(issuer, subject, name, nats, crate::now().as_second(), None)
}

/// Like [`sign`], for a JWT that counts as issued at a given second, and that may expire.
pub fn sign_with_times(
    issuer: &KeyPair,
    subject: &KeyPair,
    name: &str,
    mut nats: Value,
    issued_at: i64,
    expiry: Option<Timestamp>,
) -> Result<String, nkeys::error::Error> {
    nats["version"] = 2.into();
    let mut claims = json!({
        "jti": uuid::Uuid::new_v4().simple().to_string(),
        "iat": issued_at,
        "iss": issuer.public_key(),
        "sub": subject.public_key(),
        "name": name,
        "nats": nats,
    });
    if let Some(expiry) = expiry {
        claims["exp"] = (expiry.as_second() + 1).into();
    }
    let signed = unsigned(&claims.to_string());
    Ok(format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes())?)))
}

/// The part of a JWT that is signed.
pub(super) fn unsigned(claims: &str) -> String {
    let header = BASE64.encode(r#"{"typ":"JWT","alg":"ed25519-nkey"}"#);
    format!("{header}.{}", BASE64.encode(claims))
}

/// Reads the claims without checking the signature, which is the server's job.
pub(crate) fn claims(jwt: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64.decode(jwt.split('.').nth(1)?).ok()?).ok()
}
