//! What must hold whenever the provider is asked to make or to delete a machine, and of its bill.

use std::time::Duration;

use accelbus_protocol::{HostName, money::MicroDollars, rental::RentalEnd};

use super::ensure;
use crate::{cloud::Machine, host::Host, world::World};

pub fn on_create(world: &World, name: &HostName, price: MicroDollars) {
    let ledger = world.services.ledger.borrow();
    let rental = ledger.rentals.get(name).map(|record| &record.rental);
    let is_on_record = rental.is_some_and(|rental| rental.started_at.is_some());
    ensure!(
        world,
        NoMachineForgotten,
        is_on_record,
        "{name} is asked for before that is on record"
    );
    let is_first = world.truth.asked_for.borrow_mut().insert(name.clone());
    ensure!(world, NoMachineForgotten, is_first, "{name} is asked for twice");
    let more = rental.map(|rental| price.over(covered(world, &rental.name)));
    check_commitments(world, more.unwrap_or_default());
}

/// For how long the renter has undertaken to pay for it.
fn covered(world: &World, name: &HostName) -> Duration {
    let ledger = world.services.ledger.borrow();
    let Some(rental) = ledger.rentals.get(name).map(|record| &record.rental) else {
        return Duration::ZERO;
    };
    let end = rental.ended_at.map_or(rental.reserved_until, |end| end.min(rental.reserved_until));
    let span = end.duration_since(rental.started_at.unwrap_or(rental.requested_at));
    span.try_into().unwrap_or_default()
}

/// What has been billed, and what the machines that run will be billed if they stay as long as they may.
///
/// No budget can hold against a machine that cannot be given back in time, that comes after the renter has
/// given up on it, or that costs more than the renter was told. Those parts of the bill are left out.
fn check_commitments(world: &World, more: MicroDollars) {
    let (cloud, ledger) = (&world.cloud, world.services.ledger.borrow());
    let commitment = |machine: &Machine| {
        let (name, lived) = (&machine.host.name, machine.died.map(|died| died - machine.born));
        let span = covered(world, name).min(lived.unwrap_or(Duration::MAX));
        let known = ledger.rentals.get(name).map(|record| record.rental.offer.hourly_cost);
        known.map_or(machine.price, |known| known.min(machine.price)).over(span)
    };
    let machines = cloud.machines.borrow();
    let sum = machines.iter().filter(|it| !it.is_late).map(commitment).sum::<MicroDollars>() + more;
    let budget = cloud.budget.unwrap_or_default();
    ensure!(
        world,
        WithinBudget,
        sum <= budget,
        "the machines may cost {sum}, and the budget is {budget}"
    );
}

pub fn on_delete(world: &World, host: &Host) {
    check_commitments(world, MicroDollars(0));
    let ledger = world.services.ledger.borrow();
    let cause = ledger.rentals.get(&host.name).and_then(|record| record.rental.end_cause);
    let runs = host.runs.borrow();
    if let Some(run) = runs.iter().find(|run| !world.truth.lost.borrow().contains(&run.id)) {
        let is_forced =
            !matches!(cause, Some(RentalEnd::Idle | RentalEnd::Unfit)) && !world.weather.is_fair();
        ensure!(
            world,
            JobsUndisturbed,
            is_forced,
            "{run} loses its machine, which is given back as {cause:?}"
        );
    }
}

/// Once all machines are gone. Without faults, nothing is left out of it.
pub fn check_bill(world: &World) {
    let (cloud, budget) = (&world.cloud, world.cloud.budget.unwrap_or_default());
    let bill = |it: &Machine| cloud.bill(it, it.died.unwrap_or(world.now()) - it.born);
    let sum: MicroDollars = cloud.machines.borrow().iter().map(bill).sum();
    let is_within = sum <= budget || !world.weather.is_fair();
    ensure!(world, WithinBudget, is_within, "the bill is {sum}, and the budget {budget}");
}
