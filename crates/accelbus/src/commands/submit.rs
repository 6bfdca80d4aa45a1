//! `accelbus submit`

use super::job_flags::{JobFlags, submit};
use crate::{
    broker::Target,
    exit::{DONE, Status},
    print::Format,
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
    args.format.one(&submitted, || submitted.id.to_string())?;
    Ok(DONE)
}
