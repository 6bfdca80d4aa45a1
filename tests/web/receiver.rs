//! A server that takes webhooks, or fails to.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::lab::{eventually, free_port};

#[derive(Clone, Debug)]
pub struct Post {
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Post {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// By the library of Standard Webhooks' own authors.
    pub fn is_signed_by(&self, secret: &str) -> bool {
        let verifier = standardwebhooks::Webhook::new(secret.trim()).unwrap();
        verifier.verify(self.body.as_bytes(), &self.headers).is_ok()
    }
}

/// It never answers `/silent`, redirects `/moved` to `/elsewhere`, and refuses every other post to `/flaky`.
#[derive(Clone)]
pub struct Receiver {
    port: u16,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Receiver {
    /// Nothing listens yet.
    pub fn down() -> Self {
        Self { port: free_port(), posts: Arc::default() }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Until the test's runtime ends.
    pub async fn start(self) -> Self {
        let receiver = self.clone();
        let take = async move |uri: Uri, headers: HeaderMap, body: String| {
            receiver.posts.lock().unwrap().push(Post { path: uri.path().into(), headers, body });
            let status = match uri.path() {
                "/silent" => std::future::pending().await,
                "/moved" => StatusCode::TEMPORARY_REDIRECT,
                "/flaky" if receiver.posts("/flaky").len() % 2 == 1 => {
                    StatusCode::INTERNAL_SERVER_ERROR
                }
                _ => StatusCode::NO_CONTENT,
            };
            (status, [("location", "/elsewhere")])
        };
        let listener = TcpListener::bind(("127.0.0.1", self.port)).await.unwrap();
        tokio::spawn(axum::serve(listener, Router::new().fallback(take)).into_future());
        self
    }

    pub fn posts(&self, path: &str) -> Vec<Post> {
        self.posts.lock().unwrap().iter().filter(|post| post.path == path).cloned().collect()
    }

    /// All of them, once there are at least so many.
    pub async fn gets(&self, count: usize, path: &str) -> Vec<Post> {
        let what = format!("{path} has {count} posts");
        eventually(&what, async || Some(self.posts(path)).filter(|posts| posts.len() >= count))
            .await
    }
}
