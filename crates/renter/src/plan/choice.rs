//! Which offer to rent for a job, or what stands in the way.

use std::{collections::HashMap, sync::Arc, time::Duration};

use accelbus_protocol::{
    HostName, Timestamp,
    api::tracker::JobOutline,
    job::JobId,
    money::MicroDollars,
    offer::{Offer, ProviderName},
    rental::{Budget, Rental, RentalEnd, RentalState, billed},
};

use crate::{
    account::Account,
    books::{Books, Record, Shortfall},
    market::{Market, Shape, Wish},
    reach::Reach,
};

/// For fetching a job's files, saving its results, and the provider's deleting the machine.
pub const MARGIN: Duration = Duration::from_secs(60);
/// For so long after an offer has failed, every other is tried before it.
const GRUDGE: Duration = Duration::from_secs(600);
/// Before it is tried again. It doubles with each failure.
const FIRST_PAUSE: Duration = Duration::from_secs(5);

/// The longest that a job keeps a machine from being idle.
pub fn stay(job: &JobOutline) -> Duration {
    Duration::from_millis(job.time_limit_ms.unwrap_or_default() + job.grace_ms) + MARGIN
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub offer: Offer,
    pub shape: Shape,
    pub account: Arc<Account>,
    /// Booting, the job's stay, and idling.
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
            billing_step_ms: self.account.settings.billing_step_ms,
            cost: MicroDollars(0),
            reserved: self.worst,
            end_cause: None,
            message: None,
        };
        Record {
            number: 0,
            rental,
            shape: self.shape.clone(),
            join_by: now + self.account.settings.boot_timeout(),
            claim: None,
            missed_since: None,
            deleted_at: None,
            is_dearer: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    NoOffer,
    /// With the problem.
    Provider(ProviderName, String),
    /// It has just failed, with this message.
    Failed(String),
    Budget(Shortfall),
}

struct Grudge<'a> {
    failures: u32,
    last: &'a Rental,
}

pub struct Shop<'a> {
    books: &'a Books,
    market: &'a Market,
    reach: &'a Reach,
    now: Timestamp,
    /// By provider, instance type and region.
    grudges: HashMap<(&'a str, &'a str, &'a str), Grudge<'a>>,
}

fn key(offer: &Offer) -> (&str, &str, &str) {
    (offer.provider.as_str(), &offer.instance_type, &offer.region)
}

impl<'a> Shop<'a> {
    pub fn new(books: &'a Books, market: &'a Market, reach: &'a Reach, now: Timestamp) -> Self {
        use RentalEnd::*;
        let mut grudges = HashMap::new();
        for rental in books.rentals.values().map(|record| &record.rental) {
            let has_failed = match rental.end_cause {
                Some(TakenAway) => rental.joined_at.is_none(),
                cause => matches!(cause, Some(Declined | NeverJoined | Unfit)),
            };
            if has_failed && rental.ended_at.is_none_or(|end| end + GRUDGE > now) {
                let grudge = grudges
                    .entry(key(&rental.offer))
                    .or_insert(Grudge { failures: 0, last: rental });
                grudge.failures += 1;
                if rental.requested_at > grudge.last.requested_at {
                    grudge.last = rental;
                }
            }
        }
        Self { books, market, reach, now, grudges }
    }

    /// The cheapest that can be rented now. Failing that, the one that comes nearest.
    pub fn choose(
        &self,
        wish: &Wish,
        stay: Duration,
        budget: Option<&Budget>,
    ) -> Result<Choice, (Option<Box<Choice>>, Obstacle)> {
        let mut best: Option<(_, Choice, Option<Obstacle>)> = None;
        for account in self.books.accounts.values() {
            let settings = &account.settings;
            let problem = account.stopped.clone().or_else(|| self.reach.address(settings).err());
            let span = settings.boot_timeout() + stay + settings.idle();
            for listing in self.market.stock(&account.name, self.now).unwrap_or_default() {
                let Some(offer) = listing.meeting(wish) else { continue };
                let worst = offer.hourly_cost.over(billed(span, settings.billing_step_ms));
                let grudge = self.grudges.get(&key(&listing.offer));
                let (distance, obstacle) = match (&problem, Shortfall::of(budget, worst)) {
                    (Some(problem), _) => {
                        (3, Some(Obstacle::Provider(account.name.clone(), problem.clone())))
                    }
                    (None, Some(short)) => (2, Some(Obstacle::Budget(short))),
                    (None, None) => match grudge.and_then(|grudge| self.pause(grudge)) {
                        Some(message) => (1, Some(Obstacle::Failed(message))),
                        None => (0, None),
                    },
                };
                let rank = (
                    distance,
                    grudge.filter(|_| distance == 0).map(|it| it.failures),
                    offer.hourly_cost,
                    offer.spot,
                );
                if best.as_ref().is_none_or(|(best, ..)| rank < *best) {
                    let (shape, account) = (listing.shape(wish.resources), account.clone());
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
    fn pause(&self, Grudge { failures, last }: &Grudge) -> Option<String> {
        let pause = FIRST_PAUSE * (1 << (failures - 1).min(6));
        let is_too_soon = last.ended_at.is_none_or(|end| end + pause > self.now);
        is_too_soon.then(|| last.message.clone().unwrap_or_default())
    }
}
