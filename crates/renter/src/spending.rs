//! What rentals have cost, by day, project, user and model. No I/O.

use std::{collections::BTreeMap, time::Duration};

use accelbus_protocol::{
    Timestamp,
    api::tracker::{UsageKey, UsageRequest},
    gpu::Model,
    money::MicroDollars,
    rental::Rental,
};
use jiff::{civil::Date, tz::TimeZone};

const DAY: Duration = Duration::from_secs(24 * 3600);

pub fn midnight(day: Date) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(day.into()).ok()
}

/// Sums the rentals' costs. Each rental must have its `cost` as of `now`.
pub fn spending(
    rentals: &[Rental],
    request: &UsageRequest,
    now: Timestamp,
) -> Vec<(UsageKey, MicroDollars)> {
    let mut sums = BTreeMap::<_, MicroDollars>::new();
    for rental in
        rentals.iter().filter(|it| request.user.as_ref().is_none_or(|user| it.user == *user))
    {
        // As the tracker names the cards.
        let named = rental.offer.gpu_model.as_deref().unwrap_or(UsageKey::NO_MODEL);
        let model =
            named.parse::<Model>().ok().and_then(|it| it.spec()).map_or(named, |spec| spec.name);
        let first = midnight(TimeZone::UTC.to_datetime(rental.requested_at).date());
        let starts = std::iter::successors(first, |start| Some(*start + DAY));
        for start in starts.take_while(|start| *start <= rental.ended_at.unwrap_or(now)) {
            let day = TimeZone::UTC.to_datetime(start).date();
            let cost = rental.cost_before(start + DAY) - rental.cost_before(start);
            if cost.0 > 0 && request.from <= Some(day) && request.to.is_none_or(|to| day <= to) {
                let key = UsageKey::new(&request.by, day, &rental.project, &rental.user, model);
                let sum = sums.entry(key).or_default();
                *sum = *sum + cost;
            }
        }
    }
    sums.into_iter().collect()
}
