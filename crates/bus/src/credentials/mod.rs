//! Credentials in NATS's operator mode: who may publish and subscribe where, and the `.creds` file.

pub mod jwt;
mod role;
mod services;
mod token;

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use accelbus_protocol::Timestamp;
use nkeys::KeyPair;
pub(crate) use role::ACCOUNT_UPDATE;
pub use role::Role;
pub(crate) use services::WEB;
pub use services::{SERVICE_RIGHTS_VERSION, SERVICES};
pub use token::{Fingerprint, Token, TokenError};

/// Other NATS clients stop reading at the seed, so this line means nothing to them.
const SERVER_LINE: &str = "# accelbus server: ";
const PUBLIC_LINE: &str = "# accelbus server for other machines: ";
const CA_BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const CA_END: &str = "-----END CERTIFICATE-----";

/// The text of an ordinary `.creds` file, which may also carry the server's address and, in PEM, its CA.
#[derive(Clone)]
pub struct Credentials(String);

impl Credentials {
    pub fn new(jwt: &str, seed: &str) -> Self {
        Self(format!(
            "-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
        ))
    }

    pub fn from_text(text: String) -> Self {
        Self(text)
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        fs::read_to_string(path).map(Self)
    }

    pub fn with_server(self, url: &str) -> Self {
        self.with_line(SERVER_LINE, url)
    }

    /// Adds the address for other machines, to a credential whose own address works only locally.
    pub fn with_public_server(self, url: &str) -> Self {
        self.with_line(PUBLIC_LINE, url)
    }

    fn with_line(self, label: &str, value: &str) -> Self {
        let rest: Vec<_> = self.0.lines().filter(|line| !line.starts_with(label)).collect();
        Self(format!("{}\n\n{label}{value}\n", rest.join("\n").trim_end()))
    }

    /// Replaces the CA. With a CA, a client accepts only TLS, and only certificates from that CA.
    pub fn with_ca(self, ca: Option<&str>) -> Self {
        let rest = self.ca().map_or_else(|| self.0.clone(), |old| self.0.replace(old, ""));
        Self(
            ca.map_or_else(|| rest.clone(), |ca| format!("{}\n\n{}\n", rest.trim_end(), ca.trim())),
        )
    }

    /// The CA certificate. One that was cut short is still returned, so that it is refused and not ignored.
    pub fn ca(&self) -> Option<&str> {
        let from = &self.0[self.0.find(CA_BEGIN)?..];
        Some(from.rfind(CA_END).map_or(from, |end| &from[..end + CA_END.len()]))
    }

    /// The certificates in a PEM file, without any private key that it also holds.
    pub fn ca_in(pem: &str) -> io::Result<String> {
        let blocks = pem.split(CA_BEGIN).skip(1).filter_map(|rest| rest.split_once(CA_END));
        let ca: String = blocks.map(|(body, _)| format!("{CA_BEGIN}{body}{CA_END}\n")).collect();
        crate::tls::trusting(&ca).map(|_| ca)
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn server(&self) -> Option<&str> {
        self.line(SERVER_LINE)
    }

    pub fn public_server(&self) -> Option<&str> {
        self.line(PUBLIC_LINE)
    }

    fn line(&self, label: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(label)).map(str::trim)
    }

    /// `None` for a credential that Accelbus did not issue.
    pub fn role(&self) -> Option<Role> {
        Role::from_name(jwt::claims(self.jwt()?)?["name"].as_str()?)
    }

    /// Whether it allows exactly the subjects that this release gives `role`.
    pub fn has_the_rights_of(&self, role: &Role) -> bool {
        let (given, wanted) = (self.jwt().and_then(jwt::claims).unwrap_or_default(), role.claims());
        given["nats"]["pub"] == wanted["pub"] && given["nats"]["sub"] == wanted["sub"]
    }

    /// The public key of the deployment's account.
    pub fn issuer(&self) -> Option<String> {
        let claims = jwt::claims(self.jwt()?)?;
        claims["nats"]["issuer_account"].as_str().or(claims["iss"].as_str()).map(Into::into)
    }

    pub fn public_key(&self) -> Option<String> {
        jwt::claims(self.jwt()?)?["sub"].as_str().map(Into::into)
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        Timestamp::from_second(jwt::claims(self.jwt()?)?["exp"].as_i64()?).ok()
    }

    /// The same credential with a newer JWT. `None` unless that is for the same key.
    pub fn with_jwt(&self, newer: &str) -> Option<Self> {
        let older = self.jwt()?;
        let is_of_the_same_key = jwt::claims(older)?["sub"] == jwt::claims(newer)?["sub"];
        is_of_the_same_key.then(|| Self(self.0.replace(older, newer)))
    }

    pub fn jwt(&self) -> Option<&str> {
        self.block(0)
    }

    /// Reads the JWT and the key. The NATS client's own parser would take a fifth of a command's time.
    pub(crate) fn jwt_and_key(&self) -> io::Result<(String, KeyPair)> {
        let both = self.jwt().zip(self.block(1));
        let (jwt, seed) = both.ok_or_else(|| io::Error::other("it lacks the JWT or the seed"))?;
        Ok((jwt.into(), KeyPair::from_seed(seed).map_err(io::Error::other)?))
    }

    /// The JWT comes first, and then the seed.
    fn block(&self, number: usize) -> Option<&str> {
        let lines = self.0.lines().zip(self.0.lines().skip(1));
        let mut blocks =
            lines.filter(|(head, _)| head.contains("---BEGIN") && !head.contains(CA_BEGIN));
        Some(blocks.nth(number)?.1.trim())
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        write_secret(path, self.0.as_bytes())
    }
}

/// Replaces `path` in one step with a file that only its owner can read.
pub fn write_secret(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = &std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    fs::File::open(folder)?.sync_all()
}
