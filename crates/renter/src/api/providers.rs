//! Adding and listing providers, and what they have in stock.

use std::{sync::Arc, time::Duration};

use accelbus_bus::{Access, Bus, ConnectError, credentials::Role, now};
use accelbus_protocol::{
    Caller, Empty, Error,
    api::{inventory::ByName, mapper::OffersRequest, renter::*},
    limits,
    offer::ProviderName,
    rental::{Provider, ProviderKind, RentalState},
};
use tokio::time;

use super::Api;
use crate::{
    account::Account,
    books::{self, Input},
    market::{Shelf, Wish},
    outside::Outside,
    providers::FaultKind,
    reach,
};

const TRIAL: Duration = Duration::from_secs(25);
const DIAL: Duration = Duration::from_secs(3);
const MOST_OFFERS: usize = 1000;

impl Api {
    pub(super) async fn add_provider(
        self: Arc<Self>,
        _: Caller,
        new: NewProvider,
    ) -> Result<AddedProvider, Error> {
        let (renter, name) = (&self.renter, new.name.clone());
        let account =
            Arc::new(Account::new(new, renter.books().accounts.get(&name).map(Arc::as_ref))?);
        account.settings.broker_url.as_deref().map(reach::urls).transpose()?;
        let mut warnings = Vec::new();
        match renter.reach.address(&account.settings) {
            Ok(address) => warnings.extend(self.dial(address).await?),
            Err(problem) => {
                warnings.push(format!("nothing is rented from {name}, since {problem}"))
            }
        }
        let shelf = self.try_out(&account).await?;
        warnings.extend(shelf.error.clone());
        renter.apply(Input::PutAccount((*account).clone().into())).await?;
        renter.sight().market.0.insert(name, shelf);
        renter.nudge.notify_one();
        Ok(AddedProvider { provider: self.shown(&account, true), warnings })
    }

    /// Refuses an address at which no machine could join. This machine may be unable to reach one that
    /// others can, so that gives only a warning.
    async fn dial(&self, server: String) -> Result<Option<String>, Error> {
        let unreached =
            format!("the renter itself cannot reach {server}; check that other machines can");
        let access =
            Access { server, credentials: self.renter.outside.bus.access().credentials.clone() };
        match time::timeout(DIAL, Bus::connect(&access, &Role::Service("renter".into()))).await {
            Ok(Ok(_)) => Ok(None),
            Ok(Err(ConnectError::Unreachable { .. })) | Err(_) => Ok(Some(unreached)),
            Ok(Err(error)) => {
                Err(Error::invalid(format!("a rented machine could not join: {error}"))
                    .at("broker_url"))
            }
        }
    }

    /// Refuses a bad key, and a command that does not work. An API that is down may be back later.
    async fn try_out(&self, account: &Arc<Account>) -> Result<Shelf, Error> {
        let provider = self.renter.outside.open(account)?;
        let books = self.renter.books();
        let is_elsewhere = books.accounts.get(&account.name).is_some_and(|old| {
            let (was, is) = (&old.settings, &account.settings);
            (&was.key, &was.url, &was.command) != (&is.key, &is.url, &is.command)
        });
        // A machine that the new account cannot see would count as gone, and bill on for ever.
        let mut unseen: Vec<_> = (books.open().map(|record| &record.rental))
            .filter(|it| is_elsewhere && it.offer.provider == account.name)
            .filter(|it| it.state == RentalState::Ready)
            .collect();
        let trial = async {
            let machines = provider.list().await?;
            unseen.retain(|it| machines.iter().all(|machine| machine.name != it.name.as_str()));
            provider.offers().await
        };
        let tried = time::timeout(TRIAL, trial).await;
        let is_refused = matches!(&tried, Ok(Err(fault)) if fault.kind == FaultKind::Fatal);
        if let Some(rental) = unseen.first().filter(|_| !is_refused) {
            return Err(Error::invalid(format!(
                "{} is rented from {}, and was not found with the new key, URL or command; give it back first, or add the other account under another name",
                rental.name, account.name
            )));
        }
        let error = match tried {
            Ok(Ok(listings)) => {
                return Ok(Shelf { listings: listings.into(), as_of: Some(now()), error: None });
            }
            Ok(Err(fault))
                if fault.kind == FaultKind::Fatal
                    || account.settings.kind == ProviderKind::Command =>
            {
                return Err(Error::invalid(fault.message));
            }
            Ok(Err(fault)) => fault.message,
            Err(_) => format!("{} has not answered yet", account.name),
        };
        Ok(Shelf { error: Some(error), ..Shelf::default() })
    }

    fn shown(&self, account: &Account, is_for_an_admin: bool) -> Provider {
        let (sight, address) = (self.renter.sight(), self.renter.reach.address(&account.settings));
        let stock = sight.market.stock(&account.name, now());
        let silence =
            sight.market.error(&account.name).filter(|_| stock.is_none()).map(String::from);
        let stored = books::shown(account);
        Provider {
            offers: stock.map(|stock| stock.len() as u64),
            problem: stored.problem.or(address.clone().err()).or(silence),
            broker_url: stored.broker_url.or(address.ok()),
            command: stored.command.filter(|_| is_for_an_admin),
            ..books::shown(account)
        }
    }

    pub(super) async fn list_providers(
        self: Arc<Self>,
        caller: Caller,
        _: Empty,
    ) -> Result<Providers, Error> {
        let books = self.renter.books();
        Ok(Providers {
            providers: books
                .accounts
                .values()
                .map(|it| self.shown(it, caller.is_admin()))
                .collect(),
        })
    }

    pub(super) async fn remove_provider(
        self: Arc<Self>,
        _: Caller,
        ByName { name }: ByName<ProviderName>,
    ) -> Result<Provider, Error> {
        let provider = self.shown(self.renter.books().account(&name)?, true);
        self.renter.apply(Input::RemoveAccount(name.clone())).await?;
        self.renter.sight().market.0.remove(&name);
        Ok(provider)
    }

    /// Those that miss the request fill the page up, so that the mapper can name the nearest.
    pub(super) async fn live_offers(
        self: Arc<Self>,
        (): (),
        request: OffersRequest,
    ) -> Result<Stock, Error> {
        let (books, sight, now) = (self.renter.books(), self.renter.sight(), now());
        let (wish, mut stock, mut all) =
            (Wish::new(&request.resources, false), Stock::default(), Vec::new());
        for account in books.accounts.values() {
            stock.providers.push((account.name.clone(), account.source()));
            let listings = sight.market.stock(&account.name, now);
            if let (None, Some(error)) = (listings, sight.market.error(&account.name)) {
                stock
                    .warnings
                    .push(format!("the live offers of {} are missing: {error}", account.name));
            }
            for listing in listings.unwrap_or_default() {
                let meeting = listing.meeting(&wish);
                let is_exact = meeting
                    .as_ref()
                    .is_some_and(|it| !request.exact || wish.cards(it) == it.gpu_count);
                all.push((!is_exact, meeting.unwrap_or_else(|| listing.sized(&request.resources))));
            }
        }
        all.sort_by_key(|(misses, offer)| (*misses, offer.hourly_cost));
        (stock.offers, _) = limits::fill_page(all.into_iter().map(|(_, offer)| offer), MOST_OFFERS);
        Ok(stock)
    }
}
