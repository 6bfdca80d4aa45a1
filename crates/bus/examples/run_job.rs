// Runs a command on one card, and shows its output. With `accelbus up` running:
//
//     cargo run --example run_job -- nvidia-smi

use std::{error::Error, io::Write};

use accelbus_bus::user::Client;
use accelbus_protocol::{
    api::tracker::SubmitRequest,
    job::{Outcome, Stream},
    resources::Resources,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::find().await?;
    run(&client, std::env::args().skip(1).collect(), &mut std::io::stdout()).await
}

pub async fn run(
    client: &Client,
    command: Vec<String>,
    output: &mut impl Write,
) -> Result<(), Box<dyn Error>> {
    let resources = Resources { gpu: Some("1".into()), ..Default::default() };
    let submitted =
        client.submit(SubmitRequest { command, resources, ..Default::default() }).await?;
    submitted.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));

    let mut log = client.logs(submitted.id, Stream::Stdout, true);
    while let Some(chunk) = log.next().await? {
        output.write_all(&chunk.data)?;
    }

    let job = client.wait(submitted.id, None).await?.job;
    match job.outcome {
        Some(Outcome::Succeeded) => Ok(()),
        _ => Err(format!("job {}: {}", job.id, job.message.unwrap_or_default()).into()),
    }
}
