//! Dollars and budgets, as the renter has them.

use std::collections::HashMap;

use accelbus_protocol::{
    Error, ProjectName,
    api::{
        inventory::{ByName, GetHost},
        renter::ListBudgets,
    },
    job::Job,
    rental::{Budget, Period},
};

use super::{
    Visit,
    row::Bar,
    words::{dollars, percent},
};

pub async fn budgets(visit: &Visit) -> Result<HashMap<ProjectName, Bar>, Error> {
    let budgets = visit.all::<ListBudgets>().await?;
    Ok(budgets.iter().map(|budget| (budget.project.clone(), meter(budget))).collect())
}

fn meter(budget: &Budget) -> Bar {
    let [amount, spent, reserved] = [budget.amount, budget.spent, budget.reserved].map(f64::from);
    let class = if spent + reserved >= 0.8 * amount { "warn" } else { "busy" };
    let period = if budget.per == Period::Day { "today" } else { "this month" };
    let mut text = format!("{} of {} {period}", dollars(spent), dollars(amount));
    text.extend((reserved > 0.0).then(|| format!(", and {} reserved", dollars(reserved))));
    Bar { parts: vec![(class, percent(spent, amount)), ("calm", percent(reserved, amount))], text }
}

/// What it has cost, or else at what price its machine runs.
pub async fn of_job(visit: &Visit, job: &Job) -> String {
    let mut rented = None;
    if let Some(name) =
        job.host.clone().filter(|_| job.outcome.is_none() && job.rent_after_ms.is_some())
    {
        rented = visit.ask::<GetHost>(&ByName { name }).await.ok().and_then(|host| host.rented);
    }
    let price = rented.map(|rented| format!("{}/h", dollars(rented.hourly_cost.into())));
    match (job.cost.map(|cost| dollars(cost.into())), price) {
        (Some(cost), Some(price)) => format!("{cost} + {price}"),
        (Some(text), None) | (None, Some(text)) => text,
        (None, None) if job.host.is_some() => "$0, own host".into(),
        (None, None) => "–".into(),
    }
}
