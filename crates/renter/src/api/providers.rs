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
    broker_address,
    ledger::{self, Input},
    market::{OfferFilter, ProviderStock},
    outside::Outside,
    providers::FaultKind,
};

const TRIAL: Duration = Duration::from_secs(25);
const DIAL: Duration = Duration::from_secs(3);
const MOST_OFFERS: usize = 1000;

impl Api {
    pub(super) async fn add_provider(
        self: Arc<Self>,
        caller: Caller,
        new: NewProvider,
    ) -> Result<AddedProvider, Error> {
        let (renter, name) = (&self.renter, new.name.clone());
        let account =
            Arc::new(Account::new(new, renter.ledger().accounts.get(&name).map(Arc::as_ref))?);
        account.settings.broker_url.as_deref().map(broker_address::urls).transpose()?;
        let mut warnings = Vec::new();
        match renter.broker.address(&account.settings) {
            Ok(address) => warnings.extend(self.dial(address).await?),
            Err(problem) => {
                warnings.push(format!("nothing is rented from {name}, since {problem}"))
            }
        }
        let stock = self.try_out(&account).await?;
        warnings.extend(stock.error.clone());
        self.apply_for(caller, Input::PutAccount((*account).clone().into())).await?;
        renter.observed().market.0.insert(name, stock);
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
    async fn try_out(&self, account: &Arc<Account>) -> Result<ProviderStock, Error> {
        let provider = self.renter.outside.open(account)?;
        let ledger = self.renter.ledger();
        let is_elsewhere = ledger.accounts.get(&account.name).is_some_and(|old| {
            let (was, is) = (&old.settings, &account.settings);
            (&was.key, &was.url, &was.command) != (&is.key, &is.url, &is.command)
        });
        // A machine that the new account cannot see would count as gone, and bill on for ever.
        let mut unseen: Vec<_> = (ledger.open().map(|record| &record.rental))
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
                return Ok(ProviderStock {
                    listings: listings.into(),
                    as_of: Some(now()),
                    error: None,
                });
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
        Ok(ProviderStock { error: Some(error), ..ProviderStock::default() })
    }

    fn shown(&self, account: &Account, is_for_an_admin: bool) -> Provider {
        let (observed, address) =
            (self.renter.observed(), self.renter.broker.address(&account.settings));
        let stock = observed.market.stock(&account.name, now());
        let silence =
            observed.market.error(&account.name).filter(|_| stock.is_none()).map(String::from);
        let stored = ledger::shown(account);
        Provider {
            offers: stock.map(|stock| stock.len() as u64),
            problem: stored.problem.or(address.as_ref().err().map(ToString::to_string)).or(silence),
            broker_url: stored.broker_url.or(address.ok()),
            command: stored.command.filter(|_| is_for_an_admin),
            ..ledger::shown(account)
        }
    }

    pub(super) async fn list_providers(
        self: Arc<Self>,
        caller: Caller,
        _: Empty,
    ) -> Result<Providers, Error> {
        let ledger = self.renter.ledger();
        Ok(Providers {
            providers: ledger
                .accounts
                .values()
                .map(|it| self.shown(it, caller.is_admin()))
                .collect(),
        })
    }

    pub(super) async fn remove_provider(
        self: Arc<Self>,
        caller: Caller,
        ByName { name }: ByName<ProviderName>,
    ) -> Result<Provider, Error> {
        let provider = self.shown(self.renter.ledger().account(&name)?, true);
        self.apply_for(caller, Input::RemoveAccount(name.clone())).await?;
        self.renter.observed().market.0.remove(&name);
        Ok(provider)
    }

    /// Offers that miss the request fill up the page, so that the mapper can name the nearest.
    pub(super) async fn live_offers(
        self: Arc<Self>,
        (): (),
        request: OffersRequest,
    ) -> Result<Stock, Error> {
        let (ledger, observed, now) = (self.renter.ledger(), self.renter.observed(), now());
        let (filter, mut stock, mut all) =
            (OfferFilter::new(&request.resources, false), Stock::default(), Vec::new());
        for account in ledger.accounts.values() {
            stock.providers.push((account.name.clone(), account.source()));
            let listings = observed.market.stock(&account.name, now);
            if let (None, Some(error)) = (listings, observed.market.error(&account.name)) {
                stock
                    .warnings
                    .push(format!("the live offers of {} are missing: {error}", account.name));
            }
            for listing in listings.unwrap_or_default() {
                let meeting = listing.meeting(&filter);
                let is_exact = meeting
                    .as_ref()
                    .is_some_and(|it| !request.exact || filter.cards(it) == it.gpu_count);
                all.push((!is_exact, meeting.unwrap_or_else(|| listing.sized(&request.resources))));
            }
        }
        all.sort_by_key(|(misses, offer)| (*misses, offer.hourly_cost));
        (stock.offers, _) = limits::fill_page(all.into_iter().map(|(_, offer)| offer), MOST_OFFERS);
        Ok(stock)
    }
}
