//! `exec`, `forward` and `run`'s input, beside OpenSSH on loopback.

use std::{cell::RefCell, collections::BTreeMap, fs, time::Duration};

use accelbus_protocol::job::TerminalSize;
use accelbus_session::terminal::{self, Terminal};
use async_nats::Request;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
    time::sleep,
};

use crate::{
    figures::{Rounds, at_least, at_most, median, percentile, timed, verdict},
    files::{shell, start_sshd},
    lab::{Client, Lab, Process, Ran, free_port},
};

const ROUNDS: usize = 5;
const BULK_GB: u64 = 5;
const BULK_ROUNDS: usize = 3;
const SSH: &str = "ssh -F ssh_config here";
/// Sends the file `data` on each connection to the port that it is given.
const SENDER: &str = "import socket, sys
server = socket.create_server(('127.0.0.1', int(sys.argv[1])))
print('ready')
while True:
    with server.accept()[0] as connection, open('data', 'rb') as data:
        connection.sendfile(data)";

fn ms(span: Duration) -> f64 {
    span.as_secs_f64() * 1000.0
}

fn ssh(lab: &Lab, arguments: &str) -> Command {
    let mut command = lab.program("ssh");
    command.args(SSH.split(' ').skip(1).chain(arguments.split(' ')));
    command
}

pub async fn latency() -> bool {
    println!("session-latency: in ms; {ROUNDS} rounds");
    let lab = Lab::with("").await;
    let sshd = start_sshd(&lab).await;
    lab.ok("hold --cpus 0").await;
    let [mut execs, mut sshs, mut exec_echoes, mut run_echoes, mut ssh_echoes] =
        <[Rounds; 5]>::default();
    for _ in 0..ROUNDS {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..11 {
            ours.push(timed(lab.ok("exec 2 -- true")).await);
            theirs.push(timed(async { Ran::of(ssh(&lab, "true")).await.succeeded() }).await);
        }
        execs.0.push(ms(median(ours)));
        sshs.0.push(ms(median(theirs)));
        exec_echoes.0.push(echo_ms(lab.command("exec 2 -t -- sh -c 'echo; exec cat'")).await);
        run_echoes
            .0
            .push(echo_ms(lab.command("run -t -- sh -c 'sleep 0.2; echo; exec cat'")).await);
        ssh_echoes.0.push(echo_ms(ssh(&lab, "-t echo; exec cat")).await);
    }
    sshd.kill().await;

    println!("  `exec ID -- true` {execs:.1}, `ssh HOST true` {sshs:.1}");
    println!(
        "  a key's echo: `exec -t` {exec_echoes:.2}, `run -t` {run_echoes:.2}, `ssh -t` {ssh_echoes:.2}"
    );
    let beyond_ssh =
        |ours: &Rounds| Rounds(ours.0.iter().zip(&ssh_echoes.0).map(|(a, b)| a - b).collect());
    at_most("`exec`, over `ssh`", &execs.over(&sshs), 0.2)
        & at_most("the echo of `exec`, less that of `ssh`", &beyond_ssh(&exec_echoes), 1.0)
        & at_most("the echo of `run`, less that of `ssh`", &beyond_ssh(&run_echoes), 1.0)
}

/// The median time from a key to its echo, on a terminal. The command prints a line once it is ready.
async fn echo_ms(mut command: Command) -> f64 {
    let (terminal, commands_side) = Terminal::open(TerminalSize { rows: 24, columns: 80 }).unwrap();
    terminal::run_on(command.as_std_mut(), commands_side).unwrap();
    let mut child = command.spawn().unwrap();
    let (mut keys, mut screen) = (terminal.input().unwrap(), terminal.output().unwrap());
    while screen.read_u8().await.unwrap() != b'\n' {}
    let mut times = Vec::new();
    for _ in 0..200 {
        sleep(Duration::from_millis(10)).await;
        let echo = async {
            keys.write_all(b"x").await.unwrap();
            assert_eq!(screen.read_u8().await.unwrap(), b'x');
        };
        times.push(timed(echo).await);
    }
    keys.write_all(b"\n\x04").await.unwrap();
    assert!(child.wait().await.unwrap().success());
    ms(median(times))
}

pub async fn bulk() -> bool {
    println!("session-bulk: {BULK_GB} GB of random bytes, in MB a second; {BULK_ROUNDS} rounds");
    let lab = Lab::with("").await;
    let sshd = start_sshd(&lab).await;
    shell(&lab, &format!("head -c {BULK_GB}GB /dev/urandom > data; cksum < data > sum; sync"))
        .await;
    lab.write("sender.py", SENDER);
    let [remote, by_forward, by_ssh] = [(); 3].map(|()| free_port());
    lab.submit(&format!("--cpus 0 -- python3 sender.py {remote}")).await;
    lab.spawn("logs -f 2").says("ready").await;
    lab.spawn(&format!("forward 2 {by_forward}:{remote}")).says("leads to").await;
    let tunnel = ssh(&lab, &format!("-L {by_ssh}:127.0.0.1:{remote} echo ready; sleep 1h"));
    let tunnel = lab.launch(tunnel).await;
    let idle: Vec<Process> =
        ["exec 2", "run --cpus 0"].map(|way| lab.spawn(&format!("{way} -- sleep 3"))).into();
    sleep(Duration::from_secs(1)).await;
    let (before, peaks) = (memory_mib(&lab), RefCell::new(BTreeMap::new()));
    for process in idle {
        process.ended().await.succeeded();
    }

    let fetch = |port| format!("bash -c 'cksum < /dev/tcp/127.0.0.1/{port}'");
    let data = lab.path("data").display().to_string();
    let ways = [
        (
            "out of `exec`",
            "$0 exec 2 -- cat data | cksum".to_owned(),
            format!("{SSH} cat {data} | cksum"),
        ),
        ("into `exec`", "$0 exec 2 -- cksum < data".into(), format!("{SSH} cksum < data")),
        ("through `forward`", fetch(by_forward), fetch(by_ssh)),
        ("into `run`", "$0 run -- cksum < data".into(), format!("{SSH} cksum < data")),
    ];
    let rate = async |line: &str| {
        BULK_GB as f64 * 1000.0 / shell(&lab, &format!("{line} | cmp - sum")).await
    };
    let mut is_met = true;
    for (way, our_line, their_line) in &ways {
        let [mut ours, mut theirs] = <[Rounds; 2]>::default();
        for _ in 0..BULK_ROUNDS {
            tokio::select! {
                rate = rate(our_line) => ours.0.push(rate),
                () = note_peaks(&lab, &peaks) => {}
            }
            theirs.0.push(rate(their_line).await);
        }
        is_met &= at_least(&format!("{way} {ours}, over SSH's {theirs}"), &ours.over(&theirs), 0.5);
    }
    assert_eq!(before.len(), 7, "a kind of process was not seen: {before:?}");
    let growth: Vec<_> =
        before.iter().map(|(name, mib)| (name, peaks.borrow()[name] - mib)).collect();
    let listed: Vec<_> =
        growth.iter().map(|(name, mib)| format!("{mib:.0} MiB in {name}")).collect();
    let is_small = growth.iter().all(|(_, mib)| *mib < 32.0);
    is_met &= verdict(
        &format!("peak memory grows by {}", listed.join(", ")),
        "under 32 MiB each",
        is_small,
    );

    let (member, admin) = (lab.member("vision", "ann").await, lab.admin().await);
    let [mut requests, mut pings, mut plain_requests, mut plain_pings] = <[Rounds; 4]>::default();
    for _ in 0..BULK_ROUNDS {
        let (request, ping) = p99_beside(&lab, &ways[0].1, &member, &admin).await;
        requests.0.push(request);
        pings.0.push(ping);
        let (request, ping) =
            p99_beside(&lab, "cp --reflink=never data copy; rm copy", &member, &admin).await;
        plain_requests.0.push(request);
        plain_pings.0.push(ping);
    }
    tunnel.kill().await;
    sshd.kill().await;
    println!(
        "  p99 in ms of a request: {requests:.1} beside `exec`, {plain_requests:.1} beside `cp`"
    );
    println!("  the same of a round trip to the agent: {pings:.1}, and {plain_pings:.1}");
    is_met
        & at_most("requests, ratio", &requests.over(&plain_requests), 2.0)
        & at_most("round trips, ratio", &pings.over(&plain_pings), 2.0)
}

/// The peak memory of each kind of process that a session passes through.
fn memory_mib(lab: &Lab) -> BTreeMap<String, f64> {
    let mut peaks = BTreeMap::new();
    for (pid, name) in lab.processes() {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        let command = line
            .split('\0')
            .nth(1)
            .filter(|it| ["up", "exec", "forward", "run", "serve-session"].contains(it));
        let Some(kind) =
            command.or(["nats-server", "job-keeper"].into_iter().find(|it| *it == name))
        else {
            continue;
        };
        let peak = procfs::process::Process::new(pid)
            .and_then(|it| it.status())
            .ok()
            .and_then(|it| it.vmhwm);
        let known = peaks.entry(format!("`{kind}`")).or_insert(0.0_f64);
        *known = known.max(peak.unwrap_or(0) as f64 / 1024.0);
    }
    peaks
}

/// Never resolves.
async fn note_peaks(lab: &Lab, peaks: &RefCell<BTreeMap<String, f64>>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        for (kind, mib) in memory_mib(lab) {
            peaks
                .borrow_mut()
                .entry(kind)
                .and_modify(|known| *known = known.max(mib))
                .or_insert(mib);
        }
    }
}

/// The p99 in ms of another user's request, and of a round trip on the connection that carries the agent's
/// heartbeats, while `line` runs twice.
async fn p99_beside(lab: &Lab, line: &str, member: &Client, admin: &Client) -> (f64, f64) {
    let (mut requests, mut pings) = (Vec::new(), Vec::new());
    // An agent answers only into a service's inbox.
    let as_a_service = || {
        Request::new()
            .payload("{}".into())
            .inbox(format!("_INBOX._svc.bench.{}", fastrand::u64(..)))
    };
    let measure = async {
        loop {
            sleep(Duration::from_millis(5)).await;
            requests.push(timed(member.call("tracker.list", json!({"limit": 1}))).await);
            let ping = admin.nats.send_request("accelbus.v1.host.gpu-1.ping", as_a_service());
            pings.push(timed(async { ping.await.unwrap() }).await);
        }
    };
    let twice = format!("{line}; {line}");
    tokio::select! {
        _ = shell(lab, &twice) => {}
        () = measure => {}
    }
    (ms(percentile(requests, 99)), ms(percentile(pings, 99)))
}
