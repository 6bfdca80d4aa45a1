//! A web server that publishes catalogs, and misbehaves on demand. It is written on a bare socket,
//! since an HTTP library will not send less than it announced.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

#[derive(Clone)]
pub enum Answer {
    /// With an ETag, and as a 304 to whoever has that.
    File(String),
    Status(u16),
    /// Announces so many bytes, and hangs up after this text.
    Part(usize, String),
    Silence,
}

#[derive(Clone)]
pub struct Site {
    pub url: String,
    answers: Arc<Mutex<BTreeMap<String, Answer>>>,
    statuses: Arc<Mutex<Vec<u16>>>,
}

impl Site {
    /// It answers 404 for every provider but these, and ends with the test's runtime.
    pub async fn with(provider: &str, answer: Answer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v8", listener.local_addr().unwrap());
        let site = Self { url, answers: Arc::default(), statuses: Arc::default() };
        site.set(provider, answer);
        let server = site.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(server.clone().answer(stream));
            }
        });
        site
    }

    pub fn set(&self, provider: &str, answer: Answer) {
        self.answers.lock().unwrap().insert(format!("/v8/{provider}/vms.csv"), answer);
    }

    /// Those that it has sent since the last call.
    pub fn statuses(&self) -> Vec<u16> {
        std::mem::take(&mut self.statuses.lock().unwrap())
    }

    async fn answer(self, mut stream: TcpStream) -> std::io::Result<()> {
        let (mut head, mut reader) = (String::new(), BufReader::new(&mut stream));
        while reader.read_line(&mut head).await? > "\r\n".len() {}
        let path = head.split(' ').nth(1).unwrap_or_default();
        let answer = self.answers.lock().unwrap().get(path).cloned();
        let tag = |text: &str| BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
        let (status, length, body) = match answer.unwrap_or(Answer::Status(404)) {
            Answer::File(text) if head.contains(&format!("if-none-match: \"{}\"", tag(&text))) => {
                (304, 0, String::new())
            }
            Answer::File(text) => (200, text.len(), text),
            Answer::Status(status) => (status, 0, String::new()),
            Answer::Part(length, text) => (200, length, text),
            Answer::Silence => std::future::pending().await,
        };
        self.statuses.lock().unwrap().push(status);
        let headers =
            format!("Content-Length: {length}\r\nETag: \"{}\"\r\nConnection: close", tag(&body));
        stream.write_all(format!("HTTP/1.1 {status} -\r\n{headers}\r\n\r\n{body}").as_bytes()).await
    }
}
