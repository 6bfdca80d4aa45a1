//! What a job requires of its host's agent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hardware::Host;

/// What a job asks of its host's agent, each step including those before it. An agent ignores what it
/// does not know, so a job must not reach one that would run it without its image or its lease.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Needs {
    #[default]
    Nothing,
    /// An agent that reports its `abilities`.
    Abilities,
    Containers,
}

impl Needs {
    pub fn are_met_by(self, host: &Host) -> bool {
        match (self, &host.facts.abilities) {
            (Self::Nothing, _) | (Self::Abilities, Some(_)) => true,
            (Self::Containers, Some(abilities)) => abilities.container_engine.is_some(),
            (_, None) => false,
        }
    }
}
