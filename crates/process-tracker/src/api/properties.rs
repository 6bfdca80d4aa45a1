//! Setting, reading and waiting for properties.

use std::sync::Arc;

use accelbus_protocol::{
    Caller, Error,
    api::tracker::*,
    digest::Digest,
    job::State,
    limits::{self, check_size},
    phrase::quoted,
};
use serde_json::{Value, json};
use tokio::time::Instant;
use uuid::Uuid;

use super::Api;
use crate::{db, state::PropertyWrite, waiters::News};

impl Api {
    pub(super) async fn set_property(
        self: Arc<Self>,
        caller: Caller,
        request: SetPropertyRequest,
    ) -> Result<Property, Error> {
        check_name(&request.name)?;
        check_size("value", &request.value, limits::PROPERTY_BYTES)?;
        if depth(&request.value) > limits::PROPERTY_DEPTH {
            return Err(Error::field(
                "value",
                format!("is nested deeper than {}", limits::PROPERTY_DEPTH),
            ));
        }
        limits::check_request_id(request.request_id.as_ref())?;
        // The nonce lets the loop repeat any set safely.
        let nonce = request.request_id.is_none().then(Uuid::new_v4);
        let request_key =
            Digest::of(json!([caller.project, caller.user, request, nonce]).to_string())
                .to_string();
        let (id, name, value) = (request.id, request.name.clone(), request.value.clone());
        let written =
            self.ask(PropertyWrite { caller: caller.clone(), request, request_key }).await;
        let version = self.explain_not_found(&caller, id, written).await?;
        Ok(Property { name, value, version })
    }

    pub(super) async fn get_property(
        self: Arc<Self>,
        caller: Caller,
        request: GetPropertyRequest,
    ) -> Result<GotProperty, Error> {
        let GetPropertyRequest { id, name, after_version, timeout_ms } = request;
        check_name(&name)?;
        let deadline = Instant::now() + limits::timeout(timeout_ms)?;
        let mut watch = self.waiters.watch(vec![id]);
        loop {
            {
                let _turn = watch.turn(&caller, deadline).await?;
                // The job first: if it is complete by then, the value that is read next is the last.
                let ended = self.controlled_record(&caller, id).await?.completion().is_some();
                let found =
                    self.read(|reader| db::properties(reader, id, Some(&name))).await?.pop();
                let property = match (found, after_version) {
                    (Some(property), _) => property,
                    (None, Some(_)) => {
                        Property { name: name.clone(), value: Value::Null, version: 0 }
                    }
                    (None, None) => {
                        return Err(Error::not_found(format!(
                            "job {id} has no property {}",
                            quoted(&name)
                        ))
                        .at("name"));
                    }
                };
                let is_answer = ended || Some(property.version) > after_version;
                if is_answer || Instant::now() >= deadline {
                    return Ok(GotProperty { property, timed_out: !is_answer, ended });
                }
            }
            let matters = |news: &News| match news {
                News::Set(property) => {
                    property.name == name && Some(property.version) > after_version
                }
                News::Changed(job) => job.state == State::Completed,
                _ => false,
            };
            watch.until(deadline, matters).await;
        }
    }

    pub(super) async fn list_properties(
        self: Arc<Self>,
        caller: Caller,
        ById { id }: ById,
    ) -> Result<Properties, Error> {
        self.controlled_record(&caller, id).await?;
        Ok(Properties { properties: self.read(|reader| db::properties(reader, id, None)).await? })
    }
}

fn check_name(name: &str) -> Result<(), Error> {
    check_size("name", &name, limits::NAME_BYTES)?;
    match name.is_empty() || name.contains(char::is_control) {
        true => Err(Error::field("name", "must be some text, without control characters")),
        false => Ok(()),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
