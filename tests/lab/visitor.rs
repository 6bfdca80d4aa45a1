//! A client of the dashboard that is no browser: it keeps one cookie, and follows no redirect.

use reqwest::{Method, RequestBuilder, header::*, redirect::Policy};

use super::{DEADLINE, Lab, eventually};

pub fn http() -> reqwest::Client {
    #[allow(deprecated, reason = "NATS uses ring too")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(Policy::none()).timeout(DEADLINE).build().unwrap()
}

/// The status and the body.
pub async fn answer(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[derive(Clone)]
pub struct Visitor {
    pub site: String,
    /// As it was set, with its attributes.
    pub cookie: String,
    http: reqwest::Client,
}

impl Lab {
    /// Signed in with the link of `accelbus web FLAGS`.
    pub async fn visitor(&self, flags: &str) -> Visitor {
        Visitor::by(self.ok(&format!("web {flags}")).await.trim()).await
    }
}

impl Visitor {
    pub async fn by(link: &str) -> Self {
        let http = http();
        let response = http.get(link).send().await.unwrap();
        assert_eq!(response.status(), 303, "{link}");
        let cookie = response.headers()[SET_COOKIE].to_str().unwrap().into();
        Self { site: link.split("/login").next().unwrap().into(), cookie, http }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.site));
        request.header(COOKIE, self.cookie.split(';').next().unwrap())
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        answer(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str) -> u16 {
        answer(self.request(Method::POST, path)).await.0
    }

    /// What a page says, without its markup.
    pub async fn read(&self, path: &str) -> String {
        let (status, html) = self.get(path).await;
        assert_eq!(status, 200, "{path}: {html}");
        let texts = html.split('<').filter_map(|tag| Some(tag.split_once('>')?.1));
        texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ").replace("&#39;", "'")
    }

    /// The same, once it says `text`.
    pub async fn sees(&self, path: &str, text: &str) -> String {
        let mut last = LastSeen(String::new());
        eventually(&format!("{path} says {text:?}"), async || {
            last.0 = self.read(path).await;
            Some(last.0.clone()).filter(|page| page.contains(text))
        })
        .await
    }
}

/// Is shown if the test fails meanwhile.
pub struct LastSeen(pub String);

impl Drop for LastSeen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the page said: {}", self.0);
        }
    }
}
