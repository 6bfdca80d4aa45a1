//! The usage page: GPU-hours and dollars by day, project and user, beside quotas and budgets.

use std::{collections::BTreeMap, time::Duration};

use accelbus_bus::user::{PAGE, all_pages};
use accelbus_protocol::{
    Error, ProjectName, UserName,
    api::{
        inventory::ListProjects,
        tracker::{CardsHeld, GetUsage, Grouping, Holder, UsageKey, UsageRequest, UsageRow},
    },
    people::Project,
    phrase::counted,
    share::Share,
};
use askama::Template;
use jiff::{ToSpan, civil::Date, tz::TimeZone};
use serde::Deserialize;

use super::{
    Page, Visit, filled,
    plot::{Legend, Linear, Tick},
    row::Bar,
    spending,
    words::{amount, dollars, percent, sentence},
};

const LASTS: Duration = Duration::from_secs(5);
const SPANS: [u16; 3] = [7, 30, 90];
const MOST_USERS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    days: String,
    project: String,
}

/// One user's day, in GPU-hours or in dollars.
#[derive(Clone)]
struct Used {
    day: Date,
    project: ProjectName,
    user: UserName,
    amount: f64,
}

#[derive(Template)]
#[template(path = "usage.html")]
struct Usage {
    /// Each with its link, and whether it is the chosen one.
    spans: Vec<(u16, String, bool)>,
    project: Option<ProjectName>,
    is_admin: bool,
    /// No GPU was held, and nothing was rented.
    is_empty: bool,
    warning: Option<String>,
    charts: [Chart; 2],
    legend: Legend,
    projects: Vec<Account>,
    users: Vec<Account>,
}

struct Chart {
    title: &'static str,
    total: String,
    up: Vec<Tick>,
    across: Vec<Tick>,
    /// Each day's description, and its parts' colours and heights.
    days: Vec<(String, Vec<(usize, f64)>)>,
}

impl Chart {
    fn is_empty(&self) -> bool {
        self.days.iter().all(|(_, parts)| parts.is_empty())
    }
}

#[derive(Default)]
struct Account {
    name: String,
    project: String,
    link: String,
    totals: Totals,
    /// Of the GPU-hours, in percent.
    part: f64,
    quota: Option<Bar>,
    budget: Option<Bar>,
}

/// The sums of some rows of the report.
#[derive(Clone, Copy, Default)]
struct Totals {
    gpu_hours: f64,
    measured_gpu_hours: f64,
    used_gpu_hours: f64,
    core_hours: f64,
    used_core_hours: f64,
    waiting_hours: f64,
    dollars: f64,
}

impl Totals {
    fn and(mut self, row: &UsageRow) -> Self {
        self.gpu_hours += row.gpu_hours;
        self.measured_gpu_hours += row.measured_gpu_hours;
        self.used_gpu_hours += row.used_gpu_hours;
        self.core_hours += row.core_hours;
        self.used_core_hours += row.used_core_hours;
        self.waiting_hours += row.waiting_hours;
        self.dollars += row.cost.map_or(0.0, f64::from);
        self
    }

    /// "12 (40% of 30 measured)". The hours whose load is unknown count neither as used nor as idle.
    fn gpu_use(&self) -> String {
        let (used, measured) = (self.used_gpu_hours, self.measured_gpu_hours);
        if measured <= 0.0 {
            return "–".into();
        }
        format!(
            "{} ({:.0}% of {} measured)",
            amount(used),
            percent(used, measured),
            amount(measured)
        )
    }
}

pub async fn usage(visit: Visit) -> Result<Page, Error> {
    let query: Query = visit.query()?;
    let length = filled(&query.days).ok().map(|days| days.unwrap_or(30_u16));
    let length = length.filter(|days| (1..=366).contains(days));
    let length = length.ok_or_else(|| Error::field("days", "must be from 1 to 366"))?;
    let is_admin = visit.caller.is_admin();
    let project =
        if is_admin { filled(&query.project)? } else { Some(visit.caller.project.clone()) };
    let today = TimeZone::UTC.to_datetime(accelbus_bus::now()).date();
    let first = today.saturating_sub(i32::from(length - 1).days());
    let days: Vec<_> = first.series(1.day()).take(length.into()).collect();

    let holders = async {
        let gpus = visit.hardware().await?.uuids(|card| card.device.is_gpu());
        visit.holders(gpus).await
    };
    let (rows, projects, holders, budgets) = tokio::join!(
        rows(&visit, days[0], &project),
        visit.all::<ListProjects>(),
        holders,
        spending::budgets(&visit),
    );
    let warning = budgets
        .as_ref()
        .err()
        .map(|error| sentence(&format!("dollars and budgets are left out: {error}")));
    let (rows, holders, mut budgets) = (rows?, holders?, budgets.unwrap_or_default());
    let hours = used(&rows, |row| row.gpu_hours);
    let spent = used(&rows, |row| row.cost.map_or(0.0, f64::from));
    let mut projects = projects?;
    projects.retain(|it| project.as_ref().is_none_or(|one| it.name == *one));
    if let Some(name) = project.as_ref().filter(|_| projects.is_empty() && rows.is_empty()) {
        return Err(Error::not_found(format!("there is no project {name}")));
    }

    let series = |used: &'_ Used| -> String {
        if project.is_some() { used.user.to_string() } else { used.project.to_string() }
    };
    let weights: Vec<_> =
        hours.iter().chain(&spent).map(|used| (series(used), used.amount)).collect();
    let legend = Legend::of(weights.iter().map(|(name, weight)| (name.as_str(), *weight)));
    let colour = |used: &Used| legend.colour(&series(used));
    let charts = [
        chart("GPU-hours", &hours, &days, &legend, colour, amount),
        chart("Spent on renting", &spent, &days, &legend, colour, dollars),
    ];

    let users = users(&rows);
    let account = |project: Project| {
        let own = rows.iter().filter(|row| row.key.project.as_ref() == Some(&project.name));
        Account {
            name: project.name.to_string(),
            link: visit.link("project", &project.name),
            totals: own.fold(Totals::default(), Totals::and),
            quota: Some(quota(&project, &holders)),
            budget: budgets.remove(&project.name),
            ..Default::default()
        }
    };
    let mut projects: Vec<_> = projects.into_iter().map(account).collect();
    projects.sort_by(|a, b| b.totals.gpu_hours.total_cmp(&a.totals.gpu_hours));
    let page = Usage {
        spans: SPANS.map(|days| (days, visit.link("days", days), days == length)).into(),
        is_empty: hours.is_empty() && spent.is_empty(),
        users: users.into_iter().take(MOST_USERS).collect(),
        project,
        is_admin,
        warning,
        charts,
        legend,
        projects,
    };
    Page::new("Usage", LASTS, &page)
}

/// One for each day of each user.
async fn rows(
    visit: &Visit,
    from: Date,
    project: &Option<ProjectName>,
) -> Result<Vec<UsageRow>, Error> {
    let by = vec![Grouping::Day, Grouping::Project, Grouping::User];
    let request = &UsageRequest {
        from: Some(from),
        project: project.clone(),
        by,
        limit: PAGE,
        ..Default::default()
    };
    let rows = all_pages(|marker| async move {
        let page = visit.ask::<GetUsage>(&UsageRequest { marker, ..request.clone() }).await?;
        Ok((page.usage, page.next_marker))
    });
    rows.await
}

/// The days that have some of an amount. A user whose jobs held no GPU is in no plot of GPU-hours.
fn used(rows: &[UsageRow], amount: fn(&UsageRow) -> f64) -> Vec<Used> {
    let used = rows.iter().filter(|row| amount(row) > 0.0).filter_map(|row| {
        let UsageKey { day, project, user, .. } = row.key.clone();
        Some(Used { day: day?, project: project?, user: user?, amount: amount(row) })
    });
    used.collect()
}

fn chart(
    title: &'static str,
    used: &[Used],
    days: &[Date],
    legend: &Legend,
    colour: impl Fn(&Used) -> usize,
    figure: fn(f64) -> String,
) -> Chart {
    let mut stacks = vec![vec![0.0; legend.names().len()]; days.len()];
    for used in used {
        if let Ok(day) = days.binary_search(&used.day) {
            stacks[day][colour(used)] += used.amount;
        }
    }
    let totals: Vec<f64> = stacks.iter().map(|stack| stack.iter().sum()).collect();
    let scale = Linear::up_to(totals.iter().copied().fold(0.0, f64::max));
    let date = |day: &Date| day.strftime("%-d %b").to_string();
    let bar = |(day, stack): (&Date, &Vec<f64>)| {
        let parts = || stack.iter().copied().enumerate().filter(|(_, amount)| *amount > 0.0);
        let lines = parts()
            .map(|(colour, amount)| format!("\n{}: {}", legend.names()[colour], figure(amount)));
        (
            date(day) + &lines.collect::<String>(),
            parts().map(|(colour, amount)| (colour, scale.place(amount))).collect(),
        )
    };
    let labelled = days.iter().enumerate().rev().step_by(days.len().div_ceil(5));
    Chart {
        title,
        total: figure(totals.iter().sum()),
        up: scale.ticks(|value| {
            if value >= 1.0 { figure(value).replace(".00", "") } else { figure(value) }
        }),
        across: labelled
            .map(|(index, day)| Tick {
                at: percent(index as f64 + 0.5, days.len() as f64),
                label: date(day),
            })
            .collect(),
        days: days.iter().zip(&stacks).map(bar).collect(),
    }
}

/// By GPU-hours, from the most.
fn users(rows: &[UsageRow]) -> Vec<Account> {
    let mut totals = BTreeMap::<_, Totals>::new();
    for row in rows {
        if let UsageKey { project: Some(project), user: Some(user), .. } = &row.key {
            let sum = totals.entry((project, user)).or_default();
            *sum = sum.and(row);
        }
    }
    let all = rows.iter().map(|row| row.gpu_hours).sum();
    let account = |((project, user), totals): ((&ProjectName, &UserName), Totals)| Account {
        name: user.to_string(),
        project: project.to_string(),
        link: format!("/jobs?project={project}&user={user}"),
        totals,
        part: percent(totals.gpu_hours, all),
        ..Default::default()
    };
    let mut users: Vec<_> = totals.into_iter().map(account).collect();
    users.sort_by(|a, b| b.totals.gpu_hours.total_cmp(&a.totals.gpu_hours));
    users
}

fn quota(project: &Project, holders: &[Holder]) -> Bar {
    let cards = CardsHeld::by(&project.name, holders);
    let held = cards.against_quota;
    let (parts, text) = match project.policy.quota {
        Some(quota) => {
            let class = if held >= Share::cards(quota as usize) { "warn" } else { "busy" };
            (
                vec![(class, percent(held.into(), quota.into()))],
                format!("{held} of {}", counted(quota, "card")),
            )
        }
        None => (Vec::new(), format!("{}, with no quota", counted(held, "card"))),
    };
    Bar { parts, text: cards.describe(text) }
}
