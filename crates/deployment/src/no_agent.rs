//! Takes the place of `agent.rs` in a build that has no agent, so that `up` can run all the rest.

use accelbus_bus::{Access, Bus};
use accelbus_protocol::HostName;

use crate::{
    agent_flags::{AgentFlags, refusal},
    home::Home,
};

/// An agent, which cannot exist in this build.
pub enum Agent {}

/// The agent's errors that a deployment tells apart.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the host was removed")]
    Removed,
    #[error("the agent failed")]
    Failed,
}

impl Agent {
    pub fn bus(&self) -> &Bus {
        match *self {}
    }

    pub async fn broken(&mut self) -> Error {
        match *self {}
    }

    pub async fn stop(self) -> Result<usize, Error> {
        match self {}
    }
}

pub struct Started {
    pub agent: Agent,
    pub description: String,
}

pub async fn start(_: &AgentFlags, _: &Home, _: &Access, _: bool) -> anyhow::Result<Started> {
    Err(refusal())
}

pub fn host_name_for_up(_: &AgentFlags, _: &Home) -> anyhow::Result<HostName> {
    Err(refusal())
}
