//! `accelbus submit`

use super::job_flags::{JobFlags, submit};
use crate::{
    broker::Target,
    exit::{DONE, Status},
    print::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, target: &Target) -> Status {
    let request = args.job.into_request()?;
    let submitted = submit(&target.connect().await?, &request).await?;
    match args.format.json {
        true => print::json(&submitted)?,
        false => print::line(&submitted.id.to_string())?,
    }
    Ok(DONE)
}
