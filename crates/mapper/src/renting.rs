//! Adds the cheapest rental to an explanation: the renter's quote, or else an offer from the catalogs.

use std::time::Duration;

use accelbus_bus::Bus;
use accelbus_prices::{Prices, RENTER_TIMEOUT};
use accelbus_protocol::{
    api::{
        mapper::{Cause, Explanation, Offers, OffersRequest},
        renter::{Advice, Advise, Enquiry},
    },
    rental::{CannotRent, Quote, RentObstacle},
    resources::Resources,
};

/// A guess, for a provider that nothing has been rented from.
const USUAL_STARTUP_MS: u64 = 300_000;

pub async fn add_rental(answer: &mut Explanation, enquiry: Enquiry, bus: &Bus, prices: &Prices) {
    let (resources, limit, has_asked) = match &enquiry {
        Enquiry::Job { job, .. } => (
            &job.resources,
            job.time_limit_ms.map(Duration::from_millis),
            job.rent_after_ms.is_some(),
        ),
        Enquiry::Request { resources, .. } => (&**resources, None, false),
    };
    let Resources { hosts, labels, accelerators, .. } = resources;
    let is_tied = !(hosts.is_empty() && labels.is_empty() && accelerators.is_empty());
    if is_tied || matches!(answer.cause, Cause::Fits | Cause::ArrayCap | Cause::Preempting) {
        return;
    }
    let advice = bus.call_within::<Advise>(&(), &enquiry, RENTER_TIMEOUT).await;
    let Advice { quote, cause, cannot_rent, reasons } = advice.unwrap_or_else(|error| {
        let unanswered = CannotRent { code: RentObstacle::Unavailable, message: error.message };
        Advice { cannot_rent: has_asked.then_some(unanswered), ..Advice::default() }
    });
    answer.reasons.extend(reasons);
    answer.reasons.extend(cannot_rent.as_ref().map(CannotRent::to_string));
    answer.cause = cause.unwrap_or(answer.cause);
    answer.rental = quote;
    answer.cannot_rent = cannot_rent;
    if answer.rental.is_none()
        && let Some(quote) = from_the_catalogs(prices, resources, limit).await
    {
        answer.reasons.push(format!(
            "The cheapest in the catalogs, which is not for Accelbus to rent: {}.",
            quote.describe(limit)
        ));
        answer.rental = Some(quote);
    }
}

async fn from_the_catalogs(
    prices: &Prices,
    resources: &Resources,
    limit: Option<Duration>,
) -> Option<Quote> {
    let mut resources = Resources { profile: None, ..resources.clone() };
    resources.gpu_count.take_if(|count| *count == 0);
    let request = OffersRequest { resources, exact: false, limit: Some(1) };
    let offer = prices.answer::<Offers>(request).await.ok()?.offers.pop()?;
    let cost = limit.map(|limit| offer.hourly_cost.over(limit));
    Some(Quote { offer, startup_ms: USUAL_STARTUP_MS, cost, reserves: None, rentable: false })
}
