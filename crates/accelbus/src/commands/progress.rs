//! `accelbus progress`

use accelbus_bus::user;
use accelbus_protocol::job::Steps;

use crate::{broker::Target, exit::usage, print::warn};

#[derive(clap::Args)]
pub struct Args {
    /// Such as 40/100
    #[arg(value_name = "DONE/TOTAL", value_parser = steps)]
    steps: Steps,
    /// A few words to show beside the bar
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    text: Vec<String>,
}

fn steps(typed: &str) -> Result<Steps, &'static str> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    match typed.split_once('/').and_then(|(done, total)| number(done).zip(number(total))) {
        Some((done, total @ 1..)) if done <= total => Ok(Steps { done, total, text: None }),
        Some(_) => Err("the total must be 1 or more, and no less than what is done"),
        None => Err("write two whole numbers, as in 40/100"),
    }
}

pub async fn run(Args { mut steps, text }: Args, target: &Target) -> anyhow::Result<()> {
    let own = user::own_job()
        .map_err(|_| usage("this is for a job to run, to say how far it has come"))?;
    let broker = target.connect_even_inside().await?;
    steps.text = Some(text.join(" ")).filter(|text| !text.is_empty());
    match broker.progress(own, &steps).await {
        Err(error) if error.is_transient() => {
            warn(&[format!("progress was not recorded: {error}")])
        }
        set => set?,
    }
    Ok(())
}
