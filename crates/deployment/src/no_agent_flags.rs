//! Takes the place of `agent_flags.rs` in a build that has no agent.

use crate::UsageError;

#[derive(clap::Args)]
pub struct AgentFlags {}

pub fn refusal() -> anyhow::Error {
    let message = "this build has no agent, which runs only on Linux; add --without agent";
    UsageError(message.into()).into()
}

impl AgentFlags {
    pub async fn check(&self) -> anyhow::Result<()> {
        Err(refusal())
    }
}
