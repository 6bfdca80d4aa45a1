//! `sacctmgr`, as far as tools use it to learn the caller's account. That is their project.

use accelbus_input::job::slurm::getopt::Table;
use accelbus_protocol::{
    Error,
    api::tracker::{List, ListRequest},
};

use super::Use::{self, Read, Unneeded};
use crate::{
    Cluster, Report,
    layout::{Layout, Separation},
    users,
};

const OPTIONS: Table<Use> = Table {
    rows: &[&[
        (Read, "noheader/n parsable/p parsable2/P"),
        (Unneeded, "associations/s immediate/i quiet/Q readonly/r verbose/v"),
    ]],
    aliases: &[],
};

#[derive(Clone, Copy)]
enum Field {
    User,
    Account,
    Fixed(&'static str),
}

const FIELDS: &[(&str, Field, i32)] = &[
    ("Account", Field::Account, 10),
    ("Cluster", Field::Fixed("accelbus"), 10),
    ("DefaultAccount", Field::Account, 10),
    ("DefaultQOS", Field::Fixed("normal"), 9),
    ("MaxJobs", Field::Fixed(""), 7),
    ("MaxSubmit", Field::Fixed(""), 9),
    ("MaxWall", Field::Fixed(""), 11),
    ("Name", Field::Fixed("normal"), 10),
    ("Partition", Field::Fixed(""), 10),
    ("QOS", Field::Fixed("normal"), 20),
    ("User", Field::User, 10),
];

pub async fn sacctmgr(words: Vec<String>, cluster: &impl Cluster) -> Result<Report, Error> {
    let (options, operands) = super::read(&OPTIONS, words)?;
    let has = |option| options.iter().any(|(name, _)| *name == option);
    let words: Vec<_> = operands.iter().map(|word| word.to_lowercase()).collect();
    let kinds = [
        ("users", "User,DefaultAccount"),
        ("associations", "Cluster,Account,User"),
        ("accounts", "Account"),
        ("clusters", "Cluster"),
        ("qos", "Name"),
    ];
    let kind = match &words[..] {
        [verb, kind, ..] if verb == "list" || verb == "show" => {
            kinds.into_iter().find(|(name, _)| name.starts_with(kind.as_str()))
        }
        _ => None,
    };
    let (_, default_format) = kind.ok_or_else(|| {
        Error::invalid("only `list` of user, association, account, cluster or qos works here. Projects and users are managed with `accelbus project` and `accelbus user`")
    })?;
    let format =
        words.iter().find_map(|word| word.strip_prefix("format=")).unwrap_or(default_format);
    let separation = Separation {
        is_parsable: has("parsable") || has("parsable2"),
        has_last_delimiter: has("parsable"),
        delimiter: None,
    };
    let layout = Layout::of_accounting(format, FIELDS, &separation)?;

    let client = cluster.client().await?;
    let project = match client.own_user() {
        Some(caller) => Some(caller.project),
        // All jobs that a job can list are its owner's.
        None => client
            .call::<List>(&ListRequest { limit: Some(1), ..Default::default() })
            .await?
            .jobs
            .pop()
            .map(|job| job.project),
    };
    let line = layout.line(|field| match field {
        Field::User => users::login().unwrap_or_default(),
        Field::Account => project.iter().map(ToString::to_string).collect(),
        Field::Fixed(text) => text.into(),
    });
    let header = if has("noheader") { Vec::new() } else { layout.header() };
    Ok(Report::of(header.into_iter().chain([line])))
}
