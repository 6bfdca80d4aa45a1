//! The ledger, as gauges. No I/O.

use accelbus_protocol::Timestamp;
use accelbus_service::metrics::Gauges;

use crate::ledger::RentalLedger;

pub fn measure(ledger: &RentalLedger, now: Timestamp, gauges: &mut Gauges) {
    for rental in ledger.open().map(|record| &record.rental) {
        let provider = ("provider", &rental.offer.provider as _);
        gauges
            .gauge("rentals", "Rentals that have not ended")
            .add(&[provider, ("state", &rental.state)], 1.0);
        let mut rate =
            gauges.gauge("rented_dollars_per_hour", "What a project's machines cost now");
        rate.add(&[("project", &rental.project)], rental.offer.hourly_cost.into());
    }
    for budget in ledger.budgets.keys().filter_map(|project| ledger.budget(project, now)) {
        let mut dollars =
            gauges.gauge("budget_dollars", "A project's budget in its present period");
        for (part, amount) in
            [("amount", budget.amount), ("spent", budget.spent), ("reserved", budget.reserved)]
        {
            dollars.add(&[("project", &budget.project), ("part", &part)], amount.into());
        }
    }
    for (name, account) in &ledger.accounts {
        let mut stopped =
            gauges.gauge("provider_stopped", "Whether nothing more is rented from a provider");
        stopped.add(&[("provider", name)], account.stopped.is_some().into());
    }
}
