//! `accelbus upload`

use std::path::PathBuf;

use serde_json::json;

use crate::{broker::Broker, print::Format};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to send
    #[arg(default_value = ".")]
    folder: PathBuf,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { folder, format }: Args, broker: &Broker) -> anyhow::Result<()> {
    let (digest, sent_bytes) = crate::upload::send(&folder, broker).await?;
    format.one(&json!({"upload": digest, "sent_bytes": sent_bytes}), || digest.to_string())
}
