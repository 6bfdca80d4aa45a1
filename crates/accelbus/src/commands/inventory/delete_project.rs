//! `accelbus project delete`

use accelbus_protocol::{
    Empty, Error, ErrorCode, ProjectName,
    api::{
        inventory::{ByName, DeleteProject},
        renter::{ListBudgets, NewBudget, SetBudget},
        tracker::{BySubscription, DeleteSubscription, ListSubscriptions},
        web::{DeleteWebhook, ListWebhooks},
    },
    phrase::{counted, listed},
};

use crate::{
    broker::Broker,
    print::{self, Format},
};

pub async fn run(name: ProjectName, format: Format, broker: &Broker) -> anyhow::Result<()> {
    let (departure, absence) =
        match broker.call::<DeleteProject>(&ByName { name: name.clone() }).await {
            Ok(departure) => (departure, None),
            // An earlier try may have left what other services keep.
            Err(error) if error.code == ErrorCode::NotFound => (Default::default(), Some(error)),
            Err(error) => return Err(error.into()),
        };
    let mut done = vec![format!("deleted project {name}")];
    if !departure.bookings.is_empty() {
        done.push(format!("deleted its bookings: {}", listed(&departure.bookings, "and")));
    }
    if !departure.accelerators.is_empty() {
        done.push(format!(
            "gave its {} to the shared pool",
            counted(departure.accelerators.len(), "card")
        ));
    }
    // Other services keep these by the project's name, so a later project of that name would inherit them.
    let (webhooks, subscriptions, budget) = tokio::join!(
        delete_webhooks(&name, broker),
        delete_subscriptions(&name, broker),
        end_budget(&name, broker)
    );
    for (command, outcome) in
        [("webhook list", webhooks), ("subscription list", subscriptions), ("budget", budget)]
    {
        match outcome {
            Ok(lines) => done.extend(lines),
            Err(error) => print::warn(&[format!(
                "see `accelbus {command}` for what may be left of it: {error}"
            )]),
        }
    }
    if let Some(absence) = absence.filter(|_| done.len() == 1) {
        return Err(absence.into());
    }
    format.one(&departure, || done.join("\n"))
}

async fn delete_webhooks(project: &ProjectName, broker: &Broker) -> Result<Vec<String>, Error> {
    let mut done = Vec::new();
    for webhook in
        broker.all::<ListWebhooks>().await?.into_iter().filter(|it| it.project == *project)
    {
        broker.call::<DeleteWebhook>(&ByName { name: webhook.name.clone() }).await?;
        done.push(format!("deleted its webhook {}", webhook.name));
    }
    Ok(done)
}

async fn delete_subscriptions(
    project: &ProjectName,
    broker: &Broker,
) -> Result<Vec<String>, Error> {
    let (all, mut done) =
        (broker.call::<ListSubscriptions>(&Empty {}).await?.subscriptions, Vec::new());
    for subscription in all.into_iter().filter(|it| it.project == *project) {
        let which = BySubscription { name: subscription.name, project: Some(subscription.project) };
        broker.call::<DeleteSubscription>(&which).await?;
        done.push(format!("deleted its subscription {}", which.name));
    }
    Ok(done)
}

async fn end_budget(project: &ProjectName, broker: &Broker) -> Result<Vec<String>, Error> {
    let budgets = broker.all::<ListBudgets>().await?;
    let Some(budget) =
        budgets.into_iter().find(|it| it.project == *project && it.amount != Default::default())
    else {
        return Ok(Vec::new());
    };
    let none = NewBudget {
        project: budget.project,
        amount: Default::default(),
        per: budget.per,
        max_machines: None,
    };
    broker.call::<SetBudget>(&none).await?;
    Ok(vec!["set its budget to 0".into()])
}
