//! A caller that holds every message against the published files, and notes what it has seen.

use std::{cell::RefCell, rc::Rc};

use async_nats::Subscriber;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::published::PUBLISHED;
use crate::lab::DEADLINE;

#[derive(Default)]
pub struct Seen {
    /// Each with `operation`, `admin`, `request` and `reply`.
    pub exchanges: Vec<Value>,
    pub events: Vec<Value>,
    /// What would have changed something that is not the test's own.
    pub left_out: Vec<&'static str>,
}

impl Seen {
    /// Whether this operation has succeeded, or this event or error has come.
    pub fn has(&self, name: &str) -> bool {
        let mut exchanges = self.exchanges.iter();
        exchanges.any(|it| it["reply"]["error"].get("code").unwrap_or(&it["operation"]) == name)
            || self.events.iter().any(|event| event["type"] == name)
    }
}

pub struct Caller {
    pub nats: async_nats::Client,
    pub seen: Rc<RefCell<Seen>>,
    project: String,
    user: String,
}

impl Caller {
    pub fn new(nats: async_nats::Client, project: &str, user: &str) -> Self {
        Self { nats, seen: Rc::default(), project: project.into(), user: user.into() }
    }

    pub fn subject(&self, operation: &str) -> String {
        let address = PUBLISHED.address(operation);
        address.replace("{project}", &self.project).replace("{user}", &self.user)
    }

    /// The reply or the error's body. Neither is noted, so that polling leaves no trace.
    pub async fn ask(&self, operation: &str, request: &Value) -> Value {
        let message = self.nats.request(self.subject(operation), request.to_string().into()).await;
        let message = message.unwrap_or_else(|error| panic!("{operation}: {error}"));
        let answer: Value = serde_json::from_slice(&message.payload).unwrap();
        PUBLISHED.check_answer(operation, &answer);
        let header = |name| Some(message.headers.as_ref()?.get(name)?.to_string());
        let code = answer["error"]["code"].as_str();
        assert_eq!(header("Nats-Service-Error-Code"), code.map(|code| PUBLISHED.status(code)));
        assert_eq!(header("Nats-Service-Error").is_some(), code.is_some(), "{message:?}");
        if code.is_none() {
            PUBLISHED.check_request(operation, request);
        }
        answer
    }

    async fn exchange(&self, operation: &str, request: Value) -> Value {
        let (reply, admin) = (self.ask(operation, &request).await, self.project == "admin");
        let noted =
            json!({"operation": operation, "admin": admin, "request": request, "reply": reply});
        self.seen.borrow_mut().exchanges.push(noted);
        reply
    }

    pub async fn call(&self, operation: &str, request: Value) -> Value {
        let reply = self.exchange(operation, request).await;
        assert!(!reply["error"].is_object(), "{operation}: {reply}");
        reply
    }

    /// The error of a request that must be refused with `code`.
    pub async fn refused(&self, code: &str, operation: &str, request: Value) -> Value {
        let mut reply = self.exchange(operation, request).await;
        assert_eq!(reply["error"]["code"], code, "{operation}: {reply}");
        reply["error"].take()
    }

    /// The job, once it has reached or passed `state`.
    pub async fn wait(&self, id: &Value, state: &str) -> Value {
        let request = json!({"id": id, "state": state, "timeout_ms": 60_000});
        let mut reply = self.call("tracker.wait", request).await;
        assert_eq!(reply["timed_out"], false, "not {state}: {reply}");
        reply["job"].take()
    }

    /// The live events that have `mark` in their subjects.
    pub async fn listen(&self, mark: &str) -> Live {
        let events = self.nats.subscribe("accelbus.v1.event.>").await.unwrap();
        // Its answer shows that the server has the subscription.
        self.ask("inventory.profile.list", &json!({"limit": 1})).await;
        Live { events, mark: mark.into(), seen: self.seen.clone() }
    }
}

pub struct Live {
    events: Subscriber,
    mark: String,
    seen: Rc<RefCell<Seen>>,
}

impl Live {
    /// The first event of this type that is about `id`, whether it has come already or is yet to.
    pub async fn hear(&mut self, what: &str, id: &Value) -> Value {
        let (kind, what) = what.split_once('.').unwrap();
        let end = format!(".{kind}.{}.{what}", id.to_string().trim_matches('"'));
        loop {
            let is_it = |event: &&Value| event["subject"].as_str().unwrap().ends_with(&end);
            if let Some(event) = self.seen.borrow().events.iter().find(is_it) {
                return event.clone();
            }
            let message = timeout(DEADLINE, self.events.next()).await;
            let message = message.unwrap_or_else(|_| panic!("no event ends in {end}")).unwrap();
            if message.subject.contains(&self.mark) {
                let event: Value = serde_json::from_slice(&message.payload).unwrap();
                PUBLISHED.check_event(&event);
                assert_eq!(event["subject"], message.subject.as_str());
                self.seen.borrow_mut().events.push(event);
            }
        }
    }
}
