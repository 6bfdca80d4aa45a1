//! `accelbus budget`

use accelbus_deployment::note;
use accelbus_protocol::{
    ProjectName,
    api::renter::{ListBudgets, NewBudget, SetBudget},
    phrase::counted,
    rental::{Budget, Period},
};

use crate::{
    broker::Broker,
    commands::inventory::project::{is_unknown, why_none},
    print::Format,
    typed,
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
struct Listing {
    /// Only this project's
    #[arg(long)]
    project: Option<ProjectName>,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Set what a project may spend; 0 stops its renting
    #[command(after_help = "Example: accelbus budget set 200 --project vision --per month")]
    Set {
        /// In US dollars
        #[arg(value_parser = typed::dollars, allow_negative_numbers = true)]
        dollars: f64,
        /// Whose jobs may spend it
        #[arg(long)]
        project: ProjectName,
        /// A day or a calendar month, in UTC
        #[arg(long, value_name = "day|month", value_parser = period)]
        per: Period,
        /// The most machines at once [default: as it was, or 10]
        #[arg(long, value_name = "N")]
        max_machines: Option<u32>,
        #[command(flatten)]
        format: Format,
    },
    /// List the budgets, and what is left of each; this is the default
    #[command(alias = "show", after_help = "Example: accelbus budget list --project vision")]
    List(Listing),
}

fn period(typed: &str) -> Result<Period, &'static str> {
    serde_json::from_value(typed.to_lowercase().into()).map_err(|_| "write day or month")
}

pub async fn run(Args { command, listing }: Args, broker: &Broker) -> anyhow::Result<()> {
    match command.unwrap_or(Command::List(listing)) {
        Command::Set { dollars, project, per, max_machines, format } => {
            let new = NewBudget { project, amount: dollars.try_into()?, per, max_machines };
            let budget = broker.call::<SetBudget>(&new).await?;
            if is_unknown(broker, &budget.project).await {
                note!("warning: there is no project {} yet", budget.project);
            }
            format.one(&budget, || {
                let Budget { project, amount, per, left, .. } = &budget;
                let machines = counted(budget.max_machines, "machine");
                format!(
                    "{project} may spend {amount} a {per}, on {machines} at once; {} is left",
                    left.rounded()
                )
            })
        }
        Command::List(Listing { project, format }) => {
            let mut budgets = broker.all::<ListBudgets>().await?;
            budgets
                .retain(|budget| project.as_ref().is_none_or(|project| budget.project == *project));
            let none = "There is no budget, so nothing is rented. An admin sets one with `accelbus budget set`.";
            let header = ["PROJECT", "BUDGET", "SPENT", "RESERVED", "LEFT", "MACHINES"];
            let none =
                why_none(broker, project.as_ref().filter(|_| budgets.is_empty()), none).await;
            format.list(&budgets, &none, header, |budget| {
                [
                    budget.project.to_string(),
                    format!("{} a {}", budget.amount, budget.per),
                    budget.spent.rounded().to_string(),
                    budget.reserved.rounded().to_string(),
                    budget.left.rounded().to_string(),
                    format!("{} of {}", budget.machines, budget.max_machines),
                ]
            })
        }
    }
}
