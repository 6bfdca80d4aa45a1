//! An HTTP port that anyone may connect to, and that nobody can fill.

use std::collections::VecDeque;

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

/// Serves until it is dropped, which also closes the connections.
///
/// One connection more than `most_connections` closes the oldest. Were it refused, clients that hold
/// connections and read nothing would shut out everyone else.
pub async fn serve_http(mut listener: TcpListener, routes: Router, most_connections: usize) {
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
        by_age.push_back(connections.spawn(http.serve_connection(TokioIo::new(stream), service)));
    }
}
