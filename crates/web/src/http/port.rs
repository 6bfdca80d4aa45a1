//! An HTTP port that anyone may connect to, and that nobody can fill.

use std::{collections::VecDeque, sync::Arc};

use accelbus_protocol::limits::{HTTP_HEAD_BYTES, HTTP_HEAD_TIME};
use axum::{Router, serve::Listener};
use hyper::server::conn::http1::Builder;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    task::{AbortHandle, JoinSet},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

/// The certificate under which the dashboard serves HTTPS.
#[derive(Clone)]
pub struct Identity {
    /// The name by which other machines reach it.
    pub name: String,
    /// In PEM, followed by its CA's.
    pub certificate: String,
    /// In PEM.
    pub key: String,
}

impl Identity {
    pub(crate) fn acceptor(&self) -> Result<TlsAcceptor, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes());
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())?;
        let builder = ServerConfig::builder_with_provider(accelbus_bus::tls::provider());
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        Ok(Arc::new(builder.with_single_cert(chain.collect::<Result<_, _>>()?, key)?).into())
    }
}

/// Serves until it is dropped, which also closes the connections.
///
/// One connection more than `most_connections` closes the oldest. Were it refused, clients that hold
/// connections and read nothing would shut out everyone else.
pub async fn serve_http(
    mut listener: TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Router,
    most_connections: usize,
) {
    let mut http = Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HTTP_HEAD_TIME)
        .max_header_size(HTTP_HEAD_BYTES);
    let (mut connections, mut by_age) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        let (stream, _) = Listener::accept(&mut listener).await;
        while connections.try_join_next().is_some() {}
        by_age.retain(|connection| !connection.is_finished());
        if by_age.len() >= most_connections {
            by_age.pop_front().inspect(AbortHandle::abort);
        }
        let service = TowerToHyperService::new(routes.clone());
        let (http, tls) = (http.clone(), tls.clone());
        by_age.push_back(connections.spawn(async move {
            let Some(tls) = tls else {
                return drop(http.serve_connection(TokioIo::new(stream), service).await);
            };
            if let Ok(Ok(stream)) = tokio::time::timeout(HTTP_HEAD_TIME, tls.accept(stream)).await {
                let _ = http.serve_connection(TokioIo::new(stream), service).await;
            }
        }));
    }
}
