//! `accelbus usage`

use std::io::{self, Write};

use accelbus_deployment::note;
use accelbus_protocol::{
    ProjectName, UserName,
    api::tracker::{GetUsage, Grouping, UsageKey, UsageRequest, UsageRow},
    money::MicroDollars,
};
use jiff::civil::Date;

use crate::{
    broker::{Broker, PAGE, all_pages},
    print::{self, Format},
    spreadsheet, typed,
};

const GROUPINGS: [(&str, Grouping); 5] = [
    ("month", Grouping::Month),
    ("day", Grouping::Day),
    ("project", Grouping::Project),
    ("user", Grouping::User),
    ("model", Grouping::Model),
];

#[derive(clap::Args)]
pub struct Args {
    /// A row for each: any of month, day, project, user and model [default: all but month]
    #[arg(long, value_name = "FIELDS", value_delimiter = ',', value_parser = grouping)]
    by: Vec<Grouping>,
    /// The first day, in UTC: 2026-03-01, today, or 7d for seven days ago
    #[arg(long, visible_alias = "since", value_name = "DAY", value_parser = typed::day)]
    from: Option<Date>,
    /// The last day
    #[arg(long, visible_alias = "until", value_name = "DAY", value_parser = typed::day)]
    to: Option<Date>,
    /// Only this project's
    #[arg(long)]
    project: Option<ProjectName>,
    /// Only this user's
    #[arg(long)]
    user: Option<UserName>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

fn grouping(typed: &str) -> Result<Grouping, &'static str> {
    let known = GROUPINGS.iter().find(|(name, _)| name.eq_ignore_ascii_case(typed.trim()));
    known.map(|(_, grouping)| *grouping).ok_or("write month, day, project, user or model")
}

pub async fn run(args: Args, broker: &Broker) -> anyhow::Result<()> {
    let Args { by, from, to, project, user, csv, format } = args;
    let request = UsageRequest { from, to, project, user, by, limit: PAGE, marker: None };
    let rows = all_pages(async |marker| {
        let page = broker.call::<GetUsage>(&UsageRequest { marker, ..request.clone() }).await?;
        if page.lacks_costs && marker.is_none() {
            note!("the renter does not answer, so what rented machines have cost is left out");
        }
        Ok((page.usage, page.next_marker))
    })
    .await?;

    let is_grouped = |it: &Grouping| {
        request.by.contains(it) || (request.by.is_empty() && *it != Grouping::Month)
    };
    let named = GROUPINGS.iter().filter(|(_, it)| is_grouped(it));
    let mut header: Vec<_> = named.map(|(name, _)| *name).chain(["gpu_hours"]).collect();
    let has_costs = rows.iter().any(|row| row.cost.is_some());
    let keys = header.len() - 1;
    header.extend(has_costs.then_some("cost"));
    header.extend(["used_gpu_hours", "gpu_load", "core_hours", "used_core_hours", "waiting_hours"]);
    let figures = |row: &UsageRow, decimals, dollars: fn(MicroDollars) -> String| {
        let hours = |hours: f64| format!("{hours:.decimals$}");
        let cost = has_costs.then(|| dollars(row.cost.unwrap_or_default()));
        // Cards that were never read must not look idle.
        let measured =
            |text: String| if row.measured_gpu_hours > 0.0 { text } else { String::new() };
        let load = format!("{:.0}%", 100.0 * row.used_gpu_hours / row.measured_gpu_hours);
        let used = [measured(hours(row.used_gpu_hours)), measured(load)];
        let rest = [row.core_hours, row.used_core_hours, row.waiting_hours].map(hours);
        Vec::from_iter([hours(row.gpu_hours)].into_iter().chain(cost).chain(used).chain(rest))
    };
    let line = |row: &UsageRow, decimals, dollars| {
        [cells(&row.key), figures(row, decimals, dollars)].concat()
    };
    if format.json {
        print::json(&rows)?;
    } else if csv {
        let lines = rows.iter().map(|row| line(row, 6, |it| f64::from(it).to_string()));
        io::stdout().write_all(&spreadsheet::csv(&header, lines)?)?;
    } else if rows.is_empty() {
        let whose = request.user.iter().map(|user| format!(" of a user named {user}"));
        let whose =
            whose.chain(request.project.iter().map(|it| format!(" in a project named {it}")));
        let when = if from.or(to).is_some() { " in that time" } else { "" };
        note!("You can see no usage{}{when}.", whose.collect::<String>());
    } else {
        let mut total = vec![String::new(); keys];
        total[0] = "total".into();
        total.extend(figures(&sum(&rows), 3, |it| it.rounded().to_string()));
        let header = header.iter().map(|name| name.to_uppercase().replace('_', "-")).collect();
        let lines = rows.iter().map(|row| line(row, 3, |it| it.rounded().to_string()));
        print::table([header].into_iter().chain(lines).chain([total]))?;
    }
    Ok(())
}

fn cells(UsageKey { month, day, project, user, model }: &UsageKey) -> Vec<String> {
    let cells = [
        month.clone(),
        day.map(|day| day.to_string()),
        project.as_ref().map(ToString::to_string),
        user.as_ref().map(ToString::to_string),
        model.clone(),
    ];
    cells.into_iter().flatten().collect()
}

fn sum(rows: &[UsageRow]) -> UsageRow {
    let sum = |hours: fn(&UsageRow) -> f64| rows.iter().map(hours).sum();
    UsageRow {
        key: UsageKey::default(),
        gpu_hours: sum(|row| row.gpu_hours),
        measured_gpu_hours: sum(|row| row.measured_gpu_hours),
        used_gpu_hours: sum(|row| row.used_gpu_hours),
        core_hours: sum(|row| row.core_hours),
        used_core_hours: sum(|row| row.used_core_hours),
        waiting_hours: sum(|row| row.waiting_hours),
        cost: Some(rows.iter().filter_map(|row| row.cost).sum()),
    }
}
