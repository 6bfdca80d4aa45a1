//! The names behind the UUIDs of an accelerator's owners.

use std::collections::HashMap;

use accelbus_protocol::{
    Error,
    api::inventory::{ListProjects, ListUsers},
    hardware::Accelerator,
};
use uuid::Uuid;

use crate::broker::Broker;

#[derive(Default)]
pub struct Owners(HashMap<Uuid, String>);

impl Owners {
    pub async fn of(broker: &Broker, cards: &[Accelerator]) -> Result<Self, Error> {
        let mut names = HashMap::new();
        if cards.iter().any(|card| card.user_id.or(card.project_id).is_some()) {
            let projects = broker.all::<ListProjects>().await?.into_iter();
            names.extend(projects.map(|project| (project.uuid, project.name.to_string())));
            let users = broker.all::<ListUsers>().await?.into_iter();
            names.extend(users.map(|user| (user.uuid, format!("{}/{}", user.project, user.name))));
        }
        Ok(Self(names))
    }

    /// `vision`, `vision/ann` or `shared`.
    pub fn name(&self, card: &Accelerator) -> String {
        match card.user_id.or(card.project_id) {
            Some(owner) => self.0.get(&owner).map_or("unknown", String::as_str).into(),
            None => "shared".into(),
        }
    }
}
