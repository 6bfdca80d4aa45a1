//! Trusting the CA that a credential carries and no other, and saying why a server was refused.

use std::{io, sync::Arc};

use async_nats::ConnectErrorKind;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};

pub(crate) fn trusting(ca: &str) -> io::Result<ClientConfig> {
    let damaged = |cause: &dyn std::fmt::Display| {
        io::Error::other(format!("its CA certificate is damaged ({cause})"))
    };
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(ca.as_bytes()) {
        let certificate = certificate.map_err(|error| damaged(&error))?;
        roots.add(certificate).map_err(|error| damaged(&error))?;
    }
    if roots.is_empty() {
        return Err(damaged(&"it is not in PEM"));
    }
    Ok(builder()?.with_root_certificates(roots).with_no_client_auth())
}

/// The cryptography of every TLS connection.
#[expect(deprecated, reason = "its successor needs a large C library")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn builder() -> io::Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    let builder = ClientConfig::builder_with_provider(provider());
    builder.with_safe_default_protocol_versions().map_err(io::Error::other)
}

/// Says why this client refused the server's certificate. `None` if the error is of another kind.
pub(crate) fn distrust(error: &async_nats::ConnectError, has_ca: bool) -> Option<String> {
    use CertificateError::*;
    const NEW_FILE: &str =
        "ask an admin for a new file from `accelbus user add` or `accelbus host add`";
    Some(match certificate_error(error) {
        Some(UnknownIssuer | BadSignature) if has_ca => format!(
            "its certificate is not from this credential's CA, so it is another deployment's; check the address, or {NEW_FILE}"
        ),
        Some(UnknownIssuer | BadSignature) => {
            format!("it uses TLS, and this credential carries no CA to check it by; {NEW_FILE}")
        }
        Some(NotValidForName | NotValidForNameContext { .. }) => {
            "its certificate does not cover that name; use one that it does, or add this one with `accelbus up --advertise NAME`".into()
        }
        Some(error @ (ExpiredContext { .. } | NotValidYetContext { .. })) => {
            format!("{error}; check both machines' clocks")
        }
        Some(error) => format!("its certificate is not valid: {error}"),
        None if error.kind() != ConnectErrorKind::Tls => return None,
        None if error.to_string().contains("does not offer it") => format!(
            "it offers no TLS, which this {} asks for; was `accelbus up` started without --listen?",
            if has_ca { "credential" } else { "address" }
        ),
        None => error.to_string(),
    })
}

fn certificate_error(error: &async_nats::ConnectError) -> Option<&CertificateError> {
    let first: &(dyn std::error::Error + 'static) = error;
    std::iter::successors(Some(first), |error| error.source()).find_map(|error| {
        match error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()? {
            rustls::Error::InvalidCertificate(error) => Some(error),
            _ => None,
        }
    })
}
