//! Which offer to rent for a job, or what stands in the way.

use std::{collections::HashMap, sync::Arc, time::Duration};

use accelbus_protocol::{
    HostName, Timestamp,
    api::tracker::JobOutline,
    job::JobId,
    millis,
    money::MicroDollars,
    offer::{Offer, ProviderName},
    rental::{Budget, RentObstacle, Rental, RentalEnd, RentalState, billed},
};

use crate::{
    account::Account,
    broker_address::{BrokerAddress, ProviderProblem},
    ledger::{Record, RentalLedger, Shortfall},
    market::{Market, OfferFilter, Shape},
};

/// Time for fetching a job's files, saving its results, and deleting the machine.
pub const MARGIN: Duration = Duration::from_secs(60);
/// For this long after an offer has failed, every other offer is tried before it.
const FAILURE_COOLDOWN: Duration = Duration::from_secs(600);
/// The pause before a failed offer is tried again. It doubles with each failure.
const FIRST_PAUSE: Duration = Duration::from_secs(5);

/// The longest that a job keeps a machine from being idle.
pub fn longest_stay(job: &JobOutline) -> Duration {
    Duration::from_millis(job.time_limit_ms.unwrap_or_default() + job.grace_ms) + MARGIN
}

/// An offer that is chosen for a job, with its worst-case cost.
#[derive(Clone, Debug)]
pub struct Choice {
    pub offer: Offer,
    pub shape: Shape,
    pub account: Arc<Account>,
    /// The time to reserve for: booting, the job's longest stay, and idling.
    pub span: Duration,
    pub worst: MicroDollars,
}

impl Choice {
    pub fn record(&self, name: HostName, id: JobId, job: &JobOutline, now: Timestamp) -> Record {
        let rental = Rental {
            name,
            project: job.project.clone(),
            user: job.user.clone(),
            offer: self.offer.clone(),
            state: RentalState::Requested,
            machine_id: None,
            job: id,
            attempts: 0,
            requested_at: now,
            started_at: None,
            joined_at: None,
            ended_at: None,
            reserved_until: now + self.span,
            billing_step_ms: millis::of(self.account.settings.billing_step),
            cost: MicroDollars(0),
            reserved: self.worst,
            end_cause: None,
            message: None,
        };
        Record {
            number: 0,
            rental,
            shape: self.shape.clone(),
            join_by: now + self.account.settings.boot_timeout,
            claim: None,
            missed_since: None,
            deleted_at: None,
            is_dearer: false,
        }
    }
}

/// Why no offer can be rented for a job.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    NoOffer,
    Provider(ProviderName, ProviderProblem),
    /// The offer has just failed, with this message.
    Failed(String),
    Budget(Shortfall),
}

impl Obstacle {
    pub fn code(&self) -> RentObstacle {
        match self {
            Self::NoOffer => RentObstacle::NoOffer,
            Self::Provider(..) => RentObstacle::Provider,
            Self::Failed(_) => RentObstacle::RecentFailure,
            Self::Budget(_) => RentObstacle::Budget,
        }
    }
}

struct RecentFailures<'a> {
    failures: u32,
    last: &'a Rental,
}

/// Chooses among the providers' offers, and avoids those that have failed recently.
pub struct OfferChooser<'a> {
    ledger: &'a RentalLedger,
    market: &'a Market,
    broker: &'a BrokerAddress,
    now: Timestamp,
    /// The offers that have failed, by provider, instance type and region.
    failed: HashMap<(&'a str, &'a str, &'a str), RecentFailures<'a>>,
}

fn key(offer: &Offer) -> (&str, &str, &str) {
    (offer.provider.as_str(), &offer.instance_type, &offer.region)
}

impl<'a> OfferChooser<'a> {
    pub fn new(
        ledger: &'a RentalLedger,
        market: &'a Market,
        broker: &'a BrokerAddress,
        now: Timestamp,
    ) -> Self {
        use RentalEnd::*;
        let mut failed = HashMap::new();
        for rental in ledger.rentals.values().map(|record| &record.rental) {
            let has_failed = match rental.end_cause {
                Some(TakenAway) => rental.joined_at.is_none(),
                cause => matches!(cause, Some(Declined | NeverJoined | Unfit)),
            };
            if has_failed && rental.ended_at.is_none_or(|end| end + FAILURE_COOLDOWN > now) {
                let recent = failed
                    .entry(key(&rental.offer))
                    .or_insert(RecentFailures { failures: 0, last: rental });
                recent.failures += 1;
                if rental.requested_at > recent.last.requested_at {
                    recent.last = rental;
                }
            }
        }
        Self { ledger, market, broker, now, failed }
    }

    /// The cheapest offer that can be rented now. Otherwise the obstacle, with the offer that came nearest.
    pub fn choose(
        &self,
        filter: &OfferFilter,
        longest_stay: Duration,
        budget: Option<&Budget>,
    ) -> Result<Choice, (Option<Box<Choice>>, Obstacle)> {
        let mut best: Option<(_, Choice, Option<Obstacle>)> = None;
        for account in self.ledger.accounts.values() {
            let settings = &account.settings;
            let problem = self.broker.for_renting(account).err();
            let span = settings.boot_timeout + longest_stay + settings.idle;
            for listing in self.market.stock(&account.name, self.now).unwrap_or_default() {
                let Some(offer) = listing.meeting(filter) else { continue };
                let worst = offer.hourly_cost.over(billed(span, settings.billing_step));
                let recent = self.failed.get(&key(&listing.offer));
                let (distance, obstacle) = match (&problem, Shortfall::of(budget, worst)) {
                    (Some(problem), _) => {
                        (3, Some(Obstacle::Provider(account.name.clone(), problem.clone())))
                    }
                    (None, Some(short)) => (2, Some(Obstacle::Budget(short))),
                    (None, None) => match recent.and_then(|recent| self.pause(recent)) {
                        Some(message) => (1, Some(Obstacle::Failed(message))),
                        None => (0, None),
                    },
                };
                let rank = (
                    distance,
                    recent.filter(|_| distance == 0).map(|it| it.failures),
                    offer.hourly_cost,
                    offer.spot,
                );
                if best.as_ref().is_none_or(|(best, ..)| rank < *best) {
                    let (shape, account) = (listing.shape(filter.resources), account.clone());
                    best = Some((rank, Choice { offer, shape, account, span, worst }, obstacle));
                }
            }
        }
        match best {
            Some((_, choice, None)) => Ok(choice),
            Some((_, choice, Some(obstacle))) => Err((Some(choice.into()), obstacle)),
            None => Err((None, Obstacle::NoOffer)),
        }
    }

    /// What went wrong, if it is too soon to try again.
    fn pause(&self, RecentFailures { failures, last }: &RecentFailures) -> Option<String> {
        let pause = FIRST_PAUSE * (1 << (failures - 1).min(6));
        let is_too_soon = last.ended_at.is_none_or(|end| end + pause > self.now);
        is_too_soon.then(|| last.message.clone().unwrap_or_default())
    }
}
