//! `accelbus project`

use accelbus_protocol::{
    ProjectName,
    api::inventory::{CreateProject, ListProjects, NewProject},
};
use uuid::Uuid;

use crate::{
    broker::Broker,
    exit::{DONE, Status},
    print::{Format, or_dash},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a project, which can then own accelerators
    #[command(alias = "add")]
    Create {
        name: ProjectName,
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List the projects
    List(Format),
}

pub async fn run(command: Command, broker: &Broker) -> Status {
    match command {
        Command::Create { name, description, format } => {
            let request_id = Some(Uuid::new_v4().to_string());
            let project =
                broker.call::<CreateProject>(&NewProject { name, description, request_id }).await?;
            format
                .one(&project, || format!("created project {} ({})", project.name, project.uuid))?;
        }
        Command::List(format) => {
            let (projects, header) =
                (broker.all::<ListProjects>().await?, ["PROJECT", "UUID", "DESCRIPTION"]);
            format.list(&projects, "There are no projects.", header, |project| {
                [
                    project.name.to_string(),
                    project.uuid.to_string(),
                    or_dash(project.description.as_ref()),
                ]
            })?;
        }
    }
    Ok(DONE)
}
