//! `accelbus cancel`

use accelbus_deployment::note;
use accelbus_protocol::{Caller, ErrorCode, ProjectName, UserName, job::Outcome, phrase::listed};
use anyhow::bail;
use futures_util::{StreamExt, stream};

use crate::{
    broker::Broker,
    print::{self, Format},
    selection::Selection,
    typed::Ids,
    words::{array_summary, hint_at_the_array, summary},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Args {
    /// Numbers, ranges such as 7-12, or `last`. In a range, other users' jobs are skipped.
    #[arg(group = "which", value_delimiter = ',')]
    ids: Vec<Ids>,
    /// All of your own unfinished jobs
    #[arg(long, group = "which")]
    mine: bool,
    /// All unfinished jobs of this user
    #[arg(long, group = "which", value_name = "NAME")]
    user: Option<UserName>,
    /// The project of --user, if several have a user of that name; or one of your own projects
    #[arg(long, value_name = "NAME")]
    project: Option<ProjectName>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    if let Some(project) = args.project.as_ref().filter(|_| args.user.is_none()) {
        let is_own = broker.own_user().is_some_and(|user| user.project == *project);
        anyhow::ensure!(
            is_own,
            "you have no login for project {project}; to cancel another user's jobs, add --user"
        );
    }
    let owner = match args.user {
        Some(user) => Some(find_user(user, args.project, broker).await?),
        None => args.mine.then(|| broker.caller.clone()),
    };
    let selection = match &owner {
        Some(owner) => Selection::unfinished_of(owner.clone(), broker).await?,
        None => Selection::of(args.ids, broker).await?,
    };
    if let Some(Caller { project, user }) = owner
        && selection.arrays.is_empty()
        && selection.jobs.is_empty()
    {
        note!("{user} of project {project} has no unfinished job");
    }
    let mut refusals = selection.refusals();
    let mut arrays = Vec::new();
    for array in selection.arrays.iter().rev() {
        let answer = broker.cancel_array(array.id).await;
        arrays.extend(refusals.skip_if_forbidden(array.id..=array.last(), answer)?);
    }
    arrays.reverse();
    let cancel = async |id| (id, broker.cancel(id).await);
    // Newest first, so that a queued job does not start on the card that an older one gives up.
    let mut answers = stream::iter(selection.jobs.into_iter().rev()).map(cancel).buffered(64);
    let (mut jobs, mut missing) = (Vec::new(), Vec::new());
    while let Some((id, answer)) = answers.next().await {
        match answer {
            Err(error) if error.code == ErrorCode::NotFound => missing.push(id),
            answer => jobs.extend(refusals.skip_if_forbidden(id..=id, answer)?),
        }
    }
    jobs.reverse();
    if args.format.json {
        jobs.extend(broker.members(&arrays).await?);
        jobs.sort_by_key(|job| job.id);
        print::json(&jobs)?;
    } else {
        for job in &jobs {
            let is_other = job.outcome.is_some_and(|outcome| outcome != Outcome::Cancelled);
            let remark = if is_other { " (it was already complete)" } else { "" };
            print::line(&format!("{}{remark}", summary(job)))?;
        }
        print::lines(arrays.iter().map(array_summary))?;
    }
    hint_at_the_array(&jobs, "cancel");
    refusals.report()?;
    anyhow::ensure!(missing.is_empty(), "there is no job {}", listed(missing.iter().rev(), "or"));
    Ok(())
}

/// A name is unique only within its project, and an admin sees every project.
async fn find_user(
    user: UserName,
    project: Option<ProjectName>,
    broker: &Broker,
) -> anyhow::Result<Caller> {
    let mut projects = broker.projects_with(&user).await?;
    projects.retain(|found| project.as_ref().is_none_or(|project| project == found));
    match (projects.as_slice(), project) {
        ([project], _) => Ok(Caller { project: project.clone(), user }),
        ([], Some(project)) => bail!("you can see no user {user} in project {project}"),
        ([], None) => bail!("you can see no user {user}; `accelbus user list` has their names"),
        (several, _) => bail!(
            "the projects {} each have a user {user}; choose one with --project",
            listed(several, "and")
        ),
    }
}
