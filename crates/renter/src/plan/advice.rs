//! What renting would mean for a job, in numbers and in words. No I/O.

use std::{sync::Arc, time::Duration};

use accelbus_protocol::{
    ProjectName, Timestamp,
    api::{
        mapper::Cause,
        renter::{Advice, Enquiry},
        tracker::JobOutline,
    },
    money::MicroDollars,
    offer::{Offer, ProviderName},
    phrase::{listed, quoted, span},
    rental::{Budget, CannotRent, Quote, RentalState, billed},
};

use super::{
    Observations,
    choice::{Choice, MARGIN, Obstacle, OfferChooser, longest_stay},
    filter_of, rent_deadline,
};
use crate::{
    broker_address::BrokerAddress,
    ledger::{Record, RentalLedger},
    market::OfferFilter,
};

/// How many of a provider's last rentals tell its start-up time.
const SAMPLES: usize = 9;

pub fn advise(
    ledger: &RentalLedger,
    observed: &Observations,
    broker: &BrokerAddress,
    enquiry: &Enquiry,
    now: Timestamp,
) -> Advice {
    let (project, filter, job, can_move) = match enquiry {
        Enquiry::Job { job, can_move } => (&job.project, filter_of(job), Some(&**job), *can_move),
        Enquiry::Request { project, resources } => {
            (project, OfferFilter::new(resources, false), None, true)
        }
    };
    let renting = job.filter(|job| job.rent_after_ms.is_some());
    let bound = renting.and_then(|job| {
        let is_its = |record: &&Arc<Record>| {
            record.is_live() && record.rental.job == job.id && record.rental.attempts == 0
        };
        let planned = observed.bound.get(&job.id).and_then(|host| ledger.rentals.get(host));
        Some((
            job,
            planned.filter(|record| record.is_live()).or_else(|| ledger.open().find(is_its))?,
        ))
    });
    if let Some((job, record)) = bound {
        return on_its_way(ledger, observed, job, record, now);
    }

    let (budget, limit) = (ledger.budget(project, now), job.and_then(time_limit));
    let chooser = OfferChooser::new(ledger, &observed.market, broker, now);
    let (choice, obstacle) =
        match chooser.choose(&filter, job.map_or(MARGIN, longest_stay), budget.as_ref()) {
            Ok(choice) => (Some(choice), None),
            Err((choice, obstacle)) => (choice.map(|choice| *choice), Some(obstacle)),
        };
    let quote = choice.map(|Choice { offer, worst, account, .. }| Quote {
        startup_ms: startup(ledger, &offer.provider).as_millis() as u64,
        cost: cost(&offer, limit, account.settings.billing_step),
        reserves: limit.map(|_| worst),
        rentable: obstacle.is_none() && can_move && (limit.is_some() || job.is_none()),
        offer,
    });
    let lead = if renting.is_some() { "The cheapest rental" } else { "Or rent now" };
    let mut reasons: Vec<_> =
        quote.iter().map(|quote| format!("{lead}: {}.", quote.describe(limit))).collect();
    let mut cannot_rent = None;
    match (&obstacle, renting) {
        (Some(Obstacle::NoOffer), None) => {}
        (Some(obstacle), _) => {
            let message =
                describe(obstacle, &filter, ledger, observed, project, budget.as_ref(), now);
            cannot_rent = Some(CannotRent { code: obstacle.code(), message });
        }
        (None, Some(job)) => {
            reasons.push(match rent_deadline(job).duration_since(now).try_into() {
                Ok(left) => format!(
                    "That is rented in {}, or as soon as its wait is known to be longer.",
                    span(left)
                ),
                Err(_) => "That is about to be rented.".into(),
            })
        }
        (None, None) => {
            let limit = if limit.is_none() { " and a --time-limit" } else { "" };
            let files = if can_move { "" } else { ", and with --upload or --image" };
            reasons.push(format!("For that, submit it with --rent now{limit}{files}."));
        }
    }
    let is_budget = matches!(obstacle, Some(Obstacle::Budget(_)));
    Advice {
        quote,
        cause: renting.filter(|_| is_budget).map(|_| Cause::Budget),
        cannot_rent,
        reasons,
    }
}

fn on_its_way(
    ledger: &RentalLedger,
    observed: &Observations,
    job: &JobOutline,
    record: &Record,
    now: Timestamp,
) -> Advice {
    let rental = record.shown(now);
    let (name, usual) = (&rental.name, startup(ledger, &rental.offer.provider));
    let quote = Quote {
        offer: rental.offer.clone(),
        startup_ms: usual.as_millis() as u64,
        cost: cost(&rental.offer, time_limit(job), rental.billing_step()),
        reserves: Some(rental.cost + rental.reserved),
        rentable: true,
    };
    let refusal = observed.idle.get(name).and_then(|idle| idle.refusal.as_ref());
    let age = span(now.duration_since(rental.requested_at).try_into().unwrap_or_default());
    let status = match (rental.state, &rental.message, refusal) {
        (RentalState::Ready, _, Some(refusal)) => {
            format!("It has joined, and cannot take the job yet: {refusal}.")
        }
        (RentalState::Ready, ..) => "It has joined.".into(),
        (_, Some(doubt), _) => {
            format!("Whether it was made is in doubt, until its provider's list says: {doubt}.")
        }
        _ => format!("It was asked for {age} ago."),
    };
    let reasons =
        vec![format!("{name} is rented for it: {}.", quote.describe(time_limit(job))), status];
    Advice { quote: Some(quote), cause: Some(Cause::Renting), cannot_rent: None, reasons }
}

fn time_limit(job: &JobOutline) -> Option<Duration> {
    job.time_limit_ms.map(Duration::from_millis)
}

fn cost(offer: &Offer, limit: Option<Duration>, step: Duration) -> Option<MicroDollars> {
    Some(offer.hourly_cost.over(billed(limit?, step)))
}

fn startup(ledger: &RentalLedger, provider: &ProviderName) -> Duration {
    let mut joined: Vec<_> =
        ledger.at(provider).filter(|record| record.rental.joined_at.is_some()).collect();
    joined.sort_by_key(|record| std::cmp::Reverse(record.number));
    let took =
        joined.iter().take(SAMPLES).map(|record| &record.rental).filter_map(|rental| {
            rental.joined_at?.duration_since(rental.requested_at).try_into().ok()
        });
    let mut took: Vec<Duration> = took.collect();
    took.sort();
    let guess = || Some(ledger.accounts.get(provider)?.settings.timings().startup);
    took.get(took.len() / 2).copied().or_else(guess).unwrap_or_default()
}

fn describe(
    obstacle: &Obstacle,
    filter: &OfferFilter,
    ledger: &RentalLedger,
    observed: &Observations,
    project: &ProjectName,
    budget: Option<&Budget>,
    now: Timestamp,
) -> String {
    let named = &filter.resources.providers;
    let is_known = |name: &String| name.parse().is_ok_and(|name| ledger.account(&name).is_ok());
    match obstacle {
        Obstacle::Budget(short) => short.describe(project, budget),
        Obstacle::Provider(name, problem) => {
            format!("nothing is rented from {name}, since {problem}")
        }
        Obstacle::Failed(message) => {
            format!("the last try failed, and is made again shortly: {message}")
        }
        Obstacle::NoOffer if ledger.accounts.is_empty() => {
            "no provider is configured. An admin adds one with `accelbus provider add`".into()
        }
        Obstacle::NoOffer if !named.is_empty() && !named.iter().any(is_known) => format!(
            "it names {}, and the providers here are {}",
            listed(named.iter().map(|name| quoted(name)), "or"),
            listed(ledger.accounts.keys(), "and"),
        ),
        Obstacle::NoOffer => {
            let silent =
                ledger.accounts.keys().filter(|name| observed.market.stock(name, now).is_none());
            let causes = silent.map(|name| {
                format!(
                    "; {name} has given no offers: {}",
                    observed.market.error(name).unwrap_or("it is being asked")
                )
            });
            format!(
                "no provider that is configured has such a machine in stock, within any price and region that the job names{}",
                causes.collect::<String>()
            )
        }
    }
}
