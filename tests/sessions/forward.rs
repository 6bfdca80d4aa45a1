//! `accelbus forward`, and `--port`.

use std::{io, net::Ipv4Addr};

use futures_util::{StreamExt, stream};
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use super::laptop::Laptop;
use crate::lab::{Lab, Process, in_repository, signal};

/// The words after `--` for a job that runs `server.py`.
fn server(lab: &Lab) -> String {
    format!(
        "python3 {} {}",
        in_repository("tests/sessions/server.py").display(),
        lab.path("").display()
    )
}

/// The local port in the address that a process prints.
pub async fn printed_port(process: &mut Process) -> u16 {
    process.says(" leads to ").await;
    let printed = process.printed().concat();
    printed.split_once("http://127.0.0.1:").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

async fn send(socket: TcpSocket, port: u16, request: &[u8]) -> io::Result<TcpStream> {
    let mut connection = socket.connect((Ipv4Addr::LOCALHOST, port).into()).await?;
    connection.write_all(request).await?;
    connection.shutdown().await.and(Ok(connection))
}

async fn ask(socket: TcpSocket, port: u16, request: &[u8]) -> io::Result<String> {
    let mut answer = String::new();
    send(socket, port, request).await?.read_to_string(&mut answer).await.and(Ok(answer))
}

#[tokio::test]
async fn each_job_has_its_own_port_and_a_forward_follows_it_to_its_next_attempt_as_root() {
    let lab = Lab::with("").await;
    let laptop = Laptop::of(&lab).await;
    let socket = || laptop.within(|| TcpSocket::new_v4().unwrap());
    let job = format!("--cpus 0 --cwd / --port web --retries 1 -- {}", server(&lab));
    let mut run = laptop.spawn(&format!("exec $0 run {job}"));
    let first = printed_port(&mut run).await;
    laptop.ok(&format!("$0 submit {job}")).await;
    let mut forward = laptop.spawn("exec $0 forward 3 8000:WEB");
    assert_eq!(printed_port(&mut forward).await, 8000);
    let pids = [lab.pid_in("serving-2.1").await, lab.pid_in("serving-3.1").await];

    assert_eq!(laptop.ok("$0 exec 2 -- printenv ACCELBUS_PORT_WEB").await, format!("{first}\n"));
    assert_eq!(ask(socket(), first, &vec![7; 10_000_000]).await.unwrap(), "2.1 got 10000000");
    // A connection that is not read holds up no other, and a session is not worn out by many.
    let stalled = send(socket(), 8000, b"endless").await.unwrap();
    let many = stream::iter(0..600).map(|_| ask(socket(), 8000, b"hi")).buffered(20);
    many.for_each(async |answer| assert_eq!(answer.unwrap(), "3.1 got 2")).await;
    drop(stalled);
    lab.sees("abandoned").await;

    for pid in pids {
        signal(pid, Signal::KILL);
    }
    lab.sees("serving-2.2").await;
    lab.sees("serving-3.2").await;
    assert_eq!(ask(socket(), 8000, b"hi").await.unwrap(), "3.2 got 2");
    // The link that the second attempt prints works, and so does the first one's.
    let second = laptop.ok("$0 exec 2 -- printenv ACCELBUS_PORT_WEB").await.trim().parse().unwrap();
    run.says(&format!("http://127.0.0.1:{second} leads")).await;
    for port in [first, second] {
        assert_eq!(ask(socket(), port, b"hi").await.unwrap(), "2.2 got 2");
    }

    laptop.sh("$0 forward 3 board").await.failed(1, "job 3 has no port named `board`; it has web");
    laptop.sh("$0 forward 2 8000:web").await.failed(1, "cannot listen on port 8000 here");
    laptop.sh("$0 forward 2 70000").await.failed(2, "a number from 1 to 65535");
    laptop
        .sh("$0 submit --port 8888 -- true")
        .await
        .failed(2, "needs only `accelbus forward ID NUMBER`");
    laptop.ok("$0 cancel 3").await;
    forward.ended().await.failed(0, "job 3 has ended: cancelled");
    laptop.sh("$0 forward 3 web").await.failed(1, "job 3 has ended");
}

#[tokio::test]
async fn on_the_jobs_own_machine_a_forward_leaves_it_its_port_and_a_break_resets_the_connections() {
    let lab = Lab::new();
    let up = lab.up("").await;
    let socket = || TcpSocket::new_v4().unwrap();
    let mut run = lab.spawn(&format!(
        "run --port web -- sh -c '{}; exec {}'",
        crate::lab::UNTIL_GO,
        server(&lab)
    ));
    let port = printed_port(&mut run).await;
    assert!(ask(socket(), port, b"early").await.is_err());
    run.says("nothing listens on port web of job 2 yet").await;
    lab.write("go", "");
    lab.sees("serving-2.1").await;
    let mut download = send(socket(), port, b"endless").await.unwrap();
    download.read_exact(&mut vec![0; 1_000_000]).await.unwrap();

    up.kill().await;
    lab.up("").await;

    let end = tokio::io::copy(&mut download, &mut tokio::io::sink()).await;
    assert_eq!(end.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    assert_eq!(ask(socket(), port, b"again").await.unwrap(), "2.1 got 5");
}
