//! A provider's API on this machine, whose machines are real agents. It is written on a bare socket, so
//! that it can hang up in place of a reply.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::dialects::Dialect;
use crate::{lab::ACCELBUS, renting::cloud::KEY};

/// What becomes of the next request for a machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Made,
    /// The machine is made, and its reply is lost.
    Lost,
    TooManyRequests,
    NoCapacity,
    NoBalance,
}

pub const RETRY_AFTER_SECONDS: u64 = 2;

#[derive(Clone, Debug)]
pub struct Exchange {
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: Value,
    pub at: Instant,
    pub status: u16,
    pub reply: Value,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub id: String,
    pub name: String,
    pub bootstrap: Option<String>,
    pub is_taken_back: bool,
}

#[derive(Default)]
pub struct State {
    pub fates: VecDeque<Fate>,
    pub machines: Vec<Machine>,
    pub made: usize,
    /// Of the agent, which it serves too.
    pub downloads: usize,
    /// What it serves in place of an agent that works.
    pub other_agent: Option<Vec<u8>>,
    pub exchanges: Vec<Exchange>,
    pub has_stock: bool,
    /// The reply that is being written is not to be sent.
    hangs_up: bool,
}

impl State {
    /// `start` is the text in which the request carries the bootstrap, in base64.
    pub fn create(&mut self, name: &Value, start: &Value) -> Result<Machine, Fate> {
        let fate = self.fates.pop_front().unwrap_or(Fate::Made);
        if ![Fate::Made, Fate::Lost].contains(&fate) {
            return Err(fate);
        }
        let start = start.to_string();
        let longest = start.split([' ', '"']).max_by_key(|word| word.len()).unwrap();
        let bootstrap = String::from_utf8(BASE64_STANDARD.decode(longest).unwrap()).ok();
        (self.made, self.hangs_up) = (self.made + 1, fate == Fate::Lost);
        let (id, name) = (format!("id{}", self.made), name.as_str().unwrap().into());
        self.machines.push(Machine { id, name, bootstrap, is_taken_back: false });
        Ok(self.machines.last().unwrap().clone())
    }

    pub fn delete(&mut self, id: &str) -> Option<Machine> {
        let at = self.machines.iter().position(|machine| machine.id == id)?;
        Some(self.machines.remove(at))
    }
}

#[derive(Clone)]
pub struct Server {
    pub url: String,
    dialect: &'static Dialect,
    state: Arc<Mutex<State>>,
}

impl Server {
    /// It ends with the test's runtime.
    pub async fn start(dialect: &'static Dialect) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}{}", listener.local_addr().unwrap(), dialect.base);
        let server = Self { url, dialect, state: Arc::default() };
        let serving = server.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serving.clone().answer(stream));
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    async fn answer(self, mut stream: TcpStream) -> std::io::Result<()> {
        let (mut head, mut reader) = (String::new(), BufReader::new(&mut stream));
        while reader.read_line(&mut head).await? > "\r\n".len() {}
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name));
        let mut body =
            vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).await?;
        let [method, target, _] = head.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return Ok(());
        };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        if path.ends_with("/agent") {
            let script = format!("#!/bin/sh\nexec {ACCELBUS} \"$@\"\n");
            let agent = self.state().other_agent.clone().unwrap_or(script.into());
            self.state().downloads += usize::from(header("range: ").is_none());
            return stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &agent[..]].concat()).await;
        }
        let is_json = header("content-type: ") == Some("application/json");
        let mut exchange = Exchange {
            method: method.into(),
            path: path.into(),
            query: query.into(),
            body: if is_json { serde_json::from_slice(&body)? } else { Value::Null },
            at: Instant::now(),
            status: 0,
            reply: Value::Null,
        };
        let hangs_up = {
            let state = &mut *self.state();
            (exchange.status, exchange.reply) =
                match header("authorization: Bearer ").unwrap_or_default() {
                    KEY => (self.dialect.answer)(state, &exchange),
                    other => (401, (self.dialect.bad_key)(&format!("{other} is no key"))),
                };
            state.exchanges.push(exchange.clone());
            std::mem::take(&mut state.hangs_up)
        };
        if hangs_up {
            return Ok(());
        }
        let Exchange { status, reply, .. } = exchange;
        let reply = if reply.is_null() { String::new() } else { reply.to_string() };
        let pause = if status == 429 {
            format!("Retry-After: {RETRY_AFTER_SECONDS}\r\n")
        } else {
            String::new()
        };
        let length = reply.len();
        let all = format!(
            "HTTP/1.1 {status} -\r\n{pause}Content-Length: {length}\r\nConnection: close\r\n\r\n{reply}"
        );
        stream.write_all(all.as_bytes()).await
    }
}
