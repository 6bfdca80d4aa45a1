//! Spends an invitation's token, and gets a credential for a key that never leaves this machine.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use accelbus_protocol::{
    Error, ErrorCode, HostName,
    api::inventory::{AcceptInvitation, Acceptance},
};
use async_nats::ConnectOptions;
use base64::{Engine, prelude::BASE64_STANDARD};
use nkeys::KeyPair;
use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use sha2::{Digest, Sha256};
use tokio::time::{self, Instant};

use crate::{
    Access, Bus, ConnectError,
    credentials::{Credentials, Fingerprint, Role, Token},
    tls,
};

/// How long a join tries again while the inventory does not answer.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The seed of a new key, for [`join`].
pub fn new_seed() -> Result<String, Error> {
    KeyPair::new_user().seed().map_err(Error::internal)
}

/// The fingerprint of the first certificate in `pem`.
pub fn fingerprint(pem: &str) -> Option<Fingerprint> {
    Some(Sha256::digest(CertificateDer::from_pem_slice(pem.as_bytes()).ok()?).into())
}

/// Joins at `server` with the key of `seed`. With the same seed it can be repeated. `host` is the name that a host asks for.
pub async fn join(
    token: &Token,
    server: &str,
    seed: &str,
    host: Option<HostName>,
) -> Result<Credentials, Error> {
    let ca = match token.ca {
        Some(fingerprint) => Some(fetch_ca(server, fingerprint).await?),
        None => None,
    };
    let (name, key) = (token.name(), KeyPair::from_seed(seed).map_err(Error::internal)?);
    let credentials = token.credentials().map_err(Error::internal)?.with_ca(ca.as_deref());
    let access = Access { server: server.into(), credentials: Some(credentials) };
    let bus = Bus::connect(&access, &Role::Machine(name.clone())).await.map_err(refusal)?;

    let proof = key.sign(name.as_str().as_bytes()).map_err(Error::internal)?;
    let request = Acceptance { public_key: key.public_key(), proof, host };
    let deadline = Instant::now() + RETRY_TIMEOUT;
    loop {
        match bus.call::<AcceptInvitation>(&name, &request).await {
            Err(error) if error.is_transient() && Instant::now() < deadline => {
                time::sleep(RETRY_PAUSE).await
            }
            accepted => {
                let credentials = Credentials::new(&accepted?.jwt, seed);
                return Ok(credentials.with_ca(ca.as_deref()).with_server(server));
            }
        }
    }
}

fn refusal(error: ConnectError) -> Error {
    let message = match error {
        ConnectError::Unreachable { .. } => return Error::unavailable(error.to_string()),
        ConnectError::Expired(at) => {
            format!("this token expired at {at:.0}; ask an admin for a new one")
        }
        ConnectError::Refused(server) => format!(
            "the server at {server} refused the token: it is another deployment's, or it has expired by that machine's clock"
        ),
        error => error.to_string(),
    };
    Error::new(ErrorCode::Forbidden, message)
}

/// Finds the CA with this fingerprint among the certificates that the server shows, and gives it in PEM. Nothing is
/// sent over this connection, and the next one checks the server against that CA as usual.
pub async fn fetch_ca(server: &str, wanted: Fingerprint) -> Result<String, Error> {
    let recorder = Arc::new(ChainRecorder::default());
    let builder = tls::builder().map_err(Error::internal)?.dangerous();
    let config = builder.with_custom_certificate_verifier(recorder.clone()).with_no_client_auth();
    let options = ConnectOptions::new().require_tls(true).tls_client_config(config);
    let failure = options.connect(Vec::from_iter(server.split(',').map(str::trim))).await.err();

    let shown = recorder.0.lock().unwrap_or_else(PoisonError::into_inner);
    let cause = match (shown.iter().find(|it| Sha256::digest(it)[..] == wanted), failure) {
        (Some(ca), _) => {
            let lines = ca.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
            let lines = String::from_iter(lines);
            return Ok(format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n"));
        }
        (None, Some(error)) if shown.is_empty() => match tls::distrust(&error, true) {
            Some(_) => "it offers no TLS, and the token names a CA",
            None => {
                return Err(Error::unavailable(format!(
                    "cannot reach the broker at {server}: {error}"
                )));
            }
        },
        _ => "it does not show the CA that the token names, so it may be another deployment's",
    };
    Err(Error::new(ErrorCode::Forbidden, format!("cannot trust the server at {server}: {cause}")))
}

/// Keeps the certificates that a server shows, and accepts none.
#[derive(Debug, Default)]
struct ChainRecorder(Mutex<Vec<Vec<u8>>>);

fn declined<T>() -> Result<T, rustls::Error> {
    Err(rustls::CertificateError::ApplicationVerificationFailure.into())
}

impl ServerCertVerifier for ChainRecorder {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let chain = others.iter().chain([own]).map(|certificate| certificate.to_vec());
        self.0.lock().unwrap_or_else(PoisonError::into_inner).extend(chain);
        declined()
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        declined()
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        declined()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        tls::provider().signature_verification_algorithms.supported_schemes()
    }
}
