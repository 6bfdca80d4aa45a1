//! The dashboard's port and the metrics', under clients that connect and never leave.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::Capped;
use crate::lab::{DEADLINE, Lab, free_port};

/// The status line of the answer to a head of this size, which is empty if the connection is closed.
async fn ask(connection: &mut TcpStream, bytes: usize) -> String {
    let start = "GET /healthz HTTP/1.1\r\nhost: localhost\r\npadding: ";
    let head = format!("{start}{}\r\n\r\n", "x".repeat(bytes - start.len() - 4));
    let _ = connection.write_all(head.as_bytes()).await;
    let mut answer = Vec::new();
    while !answer.ends_with(b"alive\n") {
        let read = timeout(DEADLINE, connection.read_buf(&mut answer)).await.expect("no answer");
        if read.unwrap_or(0) == 0 {
            break;
        }
    }
    String::from_utf8_lossy(&answer).lines().next().unwrap_or_default().into()
}

async fn holds(port: u16, most: usize) {
    const OK: &str = "HTTP/1.1 200 OK";
    let connect = async || TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let mut held = Vec::new();
    for _ in 0..most {
        held.push(connect().await);
        assert_eq!(ask(held.last_mut().unwrap(), 100).await, OK);
    }
    assert_eq!(ask(&mut held[0], 100).await, OK);

    let mut newest = connect().await;
    assert_eq!(ask(&mut newest, 64 * 1024).await, OK);
    assert_eq!([ask(&mut held[0], 100).await, ask(&mut held[1], 100).await], ["", OK]);
    assert!(ask(&mut newest, 64 * 1024 + 1).await.contains(" 431 "));

    // One is silent from the start, one stops within a head, and one is idle after an answer.
    let (silent, mut halting) = (connect().await, connect().await);
    halting.write_all(b"GET /healthz HTTP/1.1\r\n").await.unwrap();
    for mut connection in [silent, halting, held.pop().unwrap()] {
        let closed = timeout(DEADLINE, connection.read_to_end(&mut Vec::new())).await;
        closed.expect("it stays open").unwrap();
    }
}

#[tokio::test]
async fn a_port_keeps_its_newest_connections_and_none_that_is_slow_to_ask() {
    let (lab, web, metrics) = (Lab::new(), free_port(), free_port());
    let flags = format!(
        "--without agent,tracker,mapper,renter --web-port {web} --metrics-listen 127.0.0.1:{metrics}"
    );
    let up = Capped::up(&lab, &flags).await;

    tokio::join!(holds(web, 512), holds(metrics, 64));

    up.has_kept_within_it();
}
