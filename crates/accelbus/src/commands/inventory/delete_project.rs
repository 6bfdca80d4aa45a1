//! `accelbus project delete`

use accelbus_protocol::{
    ProjectName,
    api::inventory::{ByName, DeleteProject, DeletedProject},
    phrase::{counted, listed},
};

use crate::{
    broker::Broker,
    print::{self, Format},
};

pub async fn run(name: ProjectName, format: Format, broker: &Broker) -> anyhow::Result<()> {
    let deleted = broker.call::<DeleteProject>(&ByName { name: name.clone() }).await?;
    let DeletedProject { bookings, accelerators, webhooks, subscriptions, had_budget } = &deleted;
    let mut done = vec![format!("deleted project {name}")];
    if !bookings.is_empty() {
        done.push(format!("deleted its bookings: {}", listed(bookings, "and")));
    }
    if !accelerators.is_empty() {
        done.push(format!("gave its {} to the shared pool", counted(accelerators.len(), "card")));
    }
    done.extend(webhooks.iter().flatten().map(|it| format!("deleted its webhook {it}")));
    done.extend(subscriptions.iter().flatten().map(|it| format!("deleted its subscription {it}")));
    if *had_budget == Some(true) {
        done.push("deleted its budget".into());
    }
    if format.json { print::json(&deleted) } else { print::lines(done) }?;
    for (service, records, is_silent) in [
        ("web", "webhooks", webhooks.is_none()),
        ("tracker", "subscriptions", subscriptions.is_none()),
        ("renter", "budget", had_budget.is_none()),
    ] {
        if is_silent {
            print::warn(&[format!(
                "the {service} service did not answer. To delete the project's {records}, run this again once it does"
            )]);
        }
    }
    Ok(())
}
