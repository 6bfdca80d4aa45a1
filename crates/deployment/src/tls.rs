//! The deployment's own CA, and the server's certificate.
//!
//! Credentials carry the CA, so it is made once and kept. Nobody pins the server's certificate, so each
//! start of the server gets a new one.

use std::path::Path;

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::listen::PublicAddress;
use crate::{
    files::{kept, write_secret},
    home::Home,
};

pub const CERTIFICATE: &str = "server.pem";
pub const KEY: &str = "server.key";

const DAY: i64 = 24;
const CA_LIFE: SignedDuration = SignedDuration::from_hours(30 * 365 * DAY);
/// The longest that browsers on macOS accept. Only the server of `up` has its certificate renewed while it runs.
const SERVER_LIFE: SignedDuration = SignedDuration::from_hours(820 * DAY);
const RENEW_AFTER: SignedDuration = SignedDuration::from_hours(335 * DAY);
/// For clients whose clocks are behind.
const BACKDATED: SignedDuration = SignedDuration::from_hours(2 * DAY);

/// The deployment's CA, which issues the server's certificates.
pub struct Tls {
    pub public_address: PublicAddress,
    /// In PEM.
    pub ca: String,
    issuer: Issuer<'static, KeyPair>,
    issued: Option<Issued>,
}

struct Issued {
    names: Vec<String>,
    at: Timestamp,
}

impl Issued {
    /// Whether the certificate is still good for all of `names`. Further names do no harm.
    fn serves(&self, names: &[String], now: Timestamp) -> bool {
        (self.at - BACKDATED..self.at + RENEW_AFTER).contains(&now)
            && names.iter().all(|name| self.names.contains(name))
    }
}

impl Tls {
    /// Whether `home` has a CA.
    pub fn exists(home: &Home) -> bool {
        home.path().join("tls/ca.key").exists()
    }

    pub fn open(home: &Home, public_address: PublicAddress) -> anyhow::Result<Self> {
        let folder = home.folder("tls")?;
        let (key_file, ca_file) = (folder.join("ca.key"), folder.join("ca.pem"));
        ensure!(
            key_file.exists() || !ca_file.exists(),
            "{} is missing; restore it, or delete {} and give every user and host a new credential",
            key_file.display(),
            folder.display()
        );
        let key = kept(&key_file, || Ok(KeyPair::generate()?.serialize_pem()))?;
        let key = KeyPair::from_pem(&key)
            .with_context(|| format!("{} is damaged; restore it", key_file.display()))?;

        // Certificates name their issuer, so this name can never change.
        let mut params = valid_for(CA_LIFE, "Accelbus CA", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let ca = kept(&ca_file, || Ok(params.self_signed(&key)?.pem()))?;
        Ok(Self { public_address, ca, issuer: Issuer::new(params, key), issued: None })
    }

    /// Writes a new [`CERTIFICATE`] and [`KEY`]. The CA follows the certificate, so that a machine that joins can find it by its fingerprint.
    pub fn issue_into(&mut self, folder: &Path) -> anyhow::Result<()> {
        let (names, key) = (self.public_address.names()?, KeyPair::generate()?);
        let mut params = valid_for(SERVER_LIFE, "Accelbus broker", names.clone())?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.issuer)?;
        for (file, pem) in [(KEY, key.serialize_pem()), (CERTIFICATE, certificate.pem() + &self.ca)]
        {
            write_secret(&folder.join(file), &pem)?;
        }
        self.issued = Some(Issued { names, at: Timestamp::now() });
        Ok(())
    }

    /// The certificate nears its end, or the machine has a name or an address that it lacks.
    pub fn needs_renewal(&self) -> bool {
        let names = self.public_address.names().unwrap_or_default();
        self.issued.as_ref().is_none_or(|issued| !issued.serves(&names, Timestamp::now()))
    }

    /// The name that new credentials carry.
    pub fn public_name(&self) -> Option<&str> {
        Some(self.issued.as_ref()?.names.first()?)
    }
}

/// The line with which nats-server uses the certificate that was issued into `folder`.
pub fn configuration(folder: &Path) -> String {
    let [certificate, key] = [CERTIFICATE, KEY].map(|file| folder.join(file).display().to_string());
    format!("tls: {{cert_file: \"{certificate}\", key_file: \"{key}\", timeout: 10}}\n")
}

fn valid_for(
    life: SignedDuration,
    name: &str,
    hosts: Vec<String>,
) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    let (epoch, now) = (rcgen::date_time_ymd(1970, 1, 1), Timestamp::now());
    params.not_before = epoch + (now - BACKDATED).as_duration().unsigned_abs();
    params.not_after = epoch + (now + life).as_duration().unsigned_abs();
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_renewed_for_a_new_name_or_near_its_end_and_not_for_a_lost_name() {
        let names = |names: &[&str]| names.iter().map(ToString::to_string).collect::<Vec<_>>();
        let issued = Issued { names: names(&["broker", "10.0.0.1"]), at: Timestamp::now() };
        let on_day = |day: i64| issued.at + SignedDuration::from_hours(day * DAY);

        assert!(issued.serves(&names(&["broker"]), on_day(334)));
        assert!(!issued.serves(&names(&["broker", "10.0.0.2"]), on_day(0)));
        assert!(!issued.serves(&names(&["broker"]), on_day(336)));
        assert!(!issued.serves(&names(&["broker"]), on_day(-3)));
    }
}
