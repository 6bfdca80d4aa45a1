//! A headless Chromium, which can reach nothing but this machine.

use std::{net::TcpStream, ops::Deref};

use fantoccini::{ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};

use crate::lab::{Lab, LastSeen, Process, free_port, http, until};

/// It is its lab that ends it.
pub struct Chromium {
    client: fantoccini::Client,
    driver: String,
}

impl Deref for Chromium {
    type Target = fantoccini::Client;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}

impl Chromium {
    pub async fn start(lab: &Lab) -> Self {
        let driver =
            which::which("chromedriver").expect("install chromium-driver, or use scripts/dev test");
        let (mut command, port) = (lab.program(driver), free_port());
        command.arg(format!("--port={port}")).env("TMPDIR", lab.path(""));
        Process::spawn(command, &lab.path(""));
        until("chromedriver listens", async || TcpStream::connect(("127.0.0.1", port)).is_ok())
            .await;

        let flags = [
            "--headless=new",
            // Root, and most containers, cannot have one.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,900",
        ];
        let wishes =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let (mut builder, driver) =
            (ClientBuilder::new(HttpConnector::new()), format!("http://127.0.0.1:{port}"));
        let client =
            builder.capabilities(wishes.as_object().unwrap().clone()).connect(&driver).await;
        Self { client: client.unwrap(), driver }
    }

    pub async fn value(&self, expression: &str) -> Value {
        self.execute(&format!("return {expression}"), vec![]).await.unwrap()
    }

    /// Waits until what is visible of an element holds `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        let (script, mut last) =
            ("return document.querySelector(arguments[0])?.innerText", LastSeen(String::new()));
        until(&format!("{selector} says {text:?}"), async || {
            // It fails while one page gives way to the next.
            let seen = self.execute(script, vec![selector.into()]).await.unwrap_or_default();
            last.0 = seen.as_str().unwrap_or_default().into();
            last.0.contains(text)
        })
        .await
    }

    pub async fn click(&self, selector: &str) {
        self.find(Locator::Css(selector)).await.unwrap().click().await.unwrap();
    }

    /// Presses a key, and gives the text of what then has the focus.
    pub async fn press(&self, key: fantoccini::key::Key) -> String {
        use fantoccini::actions::{InputSource, KeyAction, KeyActions};
        let value = key.into();
        let keys = KeyActions::new("keyboard".into())
            .then(KeyAction::Down { value })
            .then(KeyAction::Up { value });
        self.perform_actions(keys).await.unwrap();
        let focused = self.execute("return document.activeElement.innerText", vec![]).await;
        focused.unwrap_or_default().as_str().unwrap_or_default().into()
    }

    /// For the commands that only Chromium's driver has.
    async fn command(&self, path: &str, body: Value) -> Value {
        let url =
            format!("{}/session/{}/{path}", self.driver, self.session_id().await.unwrap().unwrap());
        let reply = http()
            .post(url)
            .body(body.to_string())
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
        serde_json::from_str::<Value>(&reply.text().await.unwrap()).unwrap()["value"].take()
    }

    pub async fn become_a_dark_phone(&self) {
        let screen = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
        let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
        for (name, params) in [("setDeviceMetricsOverride", screen), ("setEmulatedMedia", dark)] {
            self.command(
                "goog/cdp/execute",
                json!({"cmd": format!("Emulation.{name}"), "params": params}),
            )
            .await;
        }
    }

    /// Since the last call: errors of scripts, failed loads, and whatever the page's policy has blocked.
    pub async fn complaints(&self) -> Value {
        self.command("se/log", json!({"type": "browser"})).await
    }
}
