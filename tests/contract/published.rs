//! The files in `docs/contract/`, read as an outside program would: from the AsyncAPI file on.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    sync::LazyLock,
};

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

use crate::lab::in_repository;

pub static PUBLISHED: LazyLock<Published> = LazyLock::new(Published::read);

const ERROR: &str = "/channels/inbox/messages/error";
const BASE: &str = "file:///contract";

pub struct Published {
    asyncapi: Value,
    open: Validators,
    /// With no room for fields and values that the files do not name.
    closed: Validators,
    /// Also closed, but for what a release sent, which lacks the fields added since.
    earlier: Validators,
}

/// For each message of the AsyncAPI file, by its JSON pointer.
struct Validators(Schemas, HashMap<String, SchemaIndex>);

fn read(name: &str) -> Value {
    serde_json::from_slice(&fs::read(in_repository("docs/contract").join(name)).unwrap()).unwrap()
}

fn close(schema: &mut Value) {
    if schema["type"] == "object" && schema.get("additionalProperties").is_none() {
        schema["additionalProperties"] = false.into();
    }
    if let Some(known) = schema.get("examples") {
        schema["enum"] = known.clone();
    }
}

fn close_and_require_nothing(schema: &mut Value) {
    close(schema);
    schema.as_object_mut().unwrap().remove("required");
}

impl Validators {
    fn compile(asyncapi: &Value, change: fn(&mut Value)) -> Self {
        let (mut compiler, mut all) = (Compiler::new(), Self(Schemas::new(), HashMap::new()));
        compiler.enable_format_assertions();
        compiler.enable_content_assertions();
        for name in ["requests.schema.json", "replies.schema.json"] {
            let mut file = read(name);
            file["definitions"].as_object_mut().unwrap().values_mut().for_each(change);
            compiler.add_resource(&format!("{BASE}/{name}"), file).unwrap();
        }
        for (name, channel) in asyncapi["channels"].as_object().unwrap() {
            for (key, message) in channel["messages"].as_object().unwrap() {
                let schema = message["payload"]["$ref"].as_str().unwrap().trim_start_matches("./");
                let index = compiler.compile(&format!("{BASE}/{schema}"), &mut all.0).unwrap();
                all.1.insert(format!("/channels/{name}/messages/{key}"), index);
            }
        }
        all
    }

    fn check(&self, message: &str, body: &Value) -> Result<(), String> {
        let index = self.1.get(message).ok_or_else(|| format!("{message} is not published"))?;
        self.0.validate(body, *index).map_err(|error| format!("{error:#}\nin {body}"))
    }

    fn require(&self, message: &str, body: &Value) {
        self.check(message, body).unwrap_or_else(|fault| panic!("{message}: {fault}"))
    }
}

impl Published {
    fn read() -> Self {
        let asyncapi = read("asyncapi.json");
        let (open, closed) =
            (Validators::compile(&asyncapi, |_| {}), Validators::compile(&asyncapi, close));
        let earlier = Validators::compile(&asyncapi, close_and_require_nothing);
        Self { asyncapi, open, closed, earlier }
    }

    fn with_action(&self, action: &str) -> BTreeSet<String> {
        let all = self.asyncapi["operations"].as_object().unwrap().iter();
        let served = all.filter(|(_, it)| it["action"] == action && it["x-jetstream"].is_null());
        served.map(|(name, _)| name.clone()).collect()
    }

    pub fn operations(&self) -> BTreeSet<String> {
        self.with_action("receive")
    }

    /// Of every operation, type of event and error code.
    pub fn names(&self) -> BTreeSet<String> {
        let codes = self.codes().as_object().unwrap().keys().cloned();
        codes.chain(self.operations()).chain(self.with_action("send")).collect()
    }

    fn codes(&self) -> &Value {
        &self.asyncapi.pointer(ERROR).unwrap()["x-codes"]
    }

    pub fn status(&self, code: &str) -> String {
        self.codes()[code]["status"].to_string()
    }

    /// What the file says of an operation or a type of event.
    pub fn operation(&self, name: &str) -> &Value {
        let operation = self.asyncapi["operations"].get(name);
        operation.unwrap_or_else(|| panic!("{name} is not published"))
    }

    fn channel(&self, name: &str) -> &str {
        &self.operation(name)["channel"]["$ref"].as_str().unwrap()[1..]
    }

    /// Its subject, with parameters in braces.
    pub fn address(&self, name: &str) -> &str {
        self.asyncapi.pointer(self.channel(name)).unwrap()["address"].as_str().unwrap()
    }

    pub fn request(&self, operation: &str) -> String {
        format!("{}/messages/request", self.channel(operation))
    }

    pub fn reply(&self, operation: &str) -> String {
        self.operation(operation)["reply"]["messages"][0]["$ref"].as_str().unwrap()[1..].into()
    }

    /// The fields that its request may have.
    pub fn fields(&self, operation: &str) -> Vec<String> {
        let file = read("requests.schema.json");
        let named = &file["definitions"][operation]["$ref"].as_str().unwrap()[1..];
        file.pointer(named).unwrap()["properties"].as_object().unwrap().keys().cloned().collect()
    }

    pub fn as_published(&self, message: &str, body: &Value) -> Result<(), String> {
        self.open.check(message, body)
    }

    pub fn check_request(&self, operation: &str, request: &Value) {
        self.closed.require(&self.request(operation), request)
    }

    /// A reply, or an error in its place.
    fn answer(&self, operation: &str, answer: &Value) -> String {
        if answer["error"].is_object() { ERROR.into() } else { self.reply(operation) }
    }

    fn event(&self, event: &Value) -> String {
        format!("{}/messages/event", self.channel(event["type"].as_str().unwrap()))
    }

    pub fn check_answer(&self, operation: &str, answer: &Value) {
        self.closed.require(&self.answer(operation, answer), answer)
    }

    pub fn check_earlier_answer(&self, operation: &str, answer: &Value) {
        self.earlier.require(&self.answer(operation, answer), answer)
    }

    pub fn check_earlier_event(&self, event: &Value) {
        self.earlier.require(&self.event(event), event);
        self.check_subject(event)
    }

    pub fn check_event(&self, event: &Value) {
        self.closed.require(&self.event(event), event);
        self.check_subject(event)
    }

    fn check_subject(&self, event: &Value) {
        let name = event["type"].as_str().unwrap();
        let address: Vec<_> = self.address(name).split('.').collect();
        let subject: Vec<_> = event["subject"].as_str().unwrap().split('.').collect();
        let mut tokens = address.iter().zip(&subject);
        let fits = tokens.all(|(wanted, token)| wanted.starts_with('{') || wanted == token);
        assert!(fits && address.len() == subject.len(), "{subject:?} is no {address:?}");
    }
}
