//! Turns the operations on prices into calls.

use std::{iter, mem, time::Duration};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Empty, Error, Operation,
    api::mapper::{
        Offers, OffersRequest,
        catalog::{
            Catalogs, DeleteCatalog, ImportCatalog, ListCatalogs, ListSkipped, SyncCatalogs,
        },
        tiers::{AllTiers, DeleteTiers, Estimate, ListTiers, Map, SetTiers},
    },
    api::renter::{LiveOffers, Stock},
    resources::Resources,
};

use super::{Prices, tiers};

pub const RENTER_TIMEOUT: Duration = Duration::from_secs(2);

/// An operation that [`Prices`] answers.
pub trait PriceOperation: Operation {
    fn resources(_request: &mut Self::Request) -> Option<&mut Resources> {
        None
    }

    fn answer(
        prices: &Prices,
        request: Self::Request,
    ) -> impl Future<Output = Result<Self::Reply, Error>> + Send;
}

impl Prices {
    /// Every request comes through here, from a message or from a command.
    pub async fn answer<O: PriceOperation>(
        &self,
        mut request: O::Request,
    ) -> Result<O::Reply, Error> {
        if let Some(resources) = O::resources(&mut request) {
            *resources = mem::take(resources).with_profile(iter::empty())?.for_offer()?;
        }
        O::answer(self, request).await
    }

    /// Asks the renter for live offers. A deployment need not have a renter, and then there are none.
    async fn stock(&self, request: &OffersRequest) -> Stock {
        let Some(bus) = self.0.bus.get() else { return Stock::default() };
        bus.call_within::<LiveOffers>(&(), request, RENTER_TIMEOUT).await.unwrap_or_default()
    }

    /// From now on, the renter's live offers join those of the catalogs.
    pub fn with_stock_from(self, bus: &Bus) -> Self {
        self.0.bus.get_or_init(|| bus.clone());
        self
    }
}

/// `Operation(the field that holds resources) => |prices, request| reply;`
macro_rules! answers {
    ($($operation:ident $(($field:ident))? => |$prices:ident, $request:pat_param| $reply:expr;)*) => {
        $(impl PriceOperation for $operation {
            $(fn resources(request: &mut Self::Request) -> Option<&mut Resources> {
                Some(&mut request.$field)
            })?

            async fn answer($prices: &Prices, $request: Self::Request) -> Result<Self::Reply, Error> {
                $reply
            }
        })*
    };
}

answers! {
    Offers(resources) => |prices, request| {
        let stock = prices.stock(&request).await;
        prices.state().market.offers(request, stock, accelbus_bus::now())
    };
    Map(resources) => |prices, request| {
        tiers::map(&prices.tiers(&request.provider)?, &request.resources)
    };
    Estimate => |prices, request| {
        tiers::estimate(&prices.tiers(&request.provider)?, &request.instance_type)
    };

    ListTiers => |prices, Empty {}| {
        Ok(AllTiers { providers: prices.all_tiers()?.into_values().collect::<Result<_, _>>()? })
    };
    SetTiers => |prices, table| prices.set_tiers(table).await;
    DeleteTiers => |prices, request| prices.delete_tiers(request.provider).await;

    ListCatalogs => |prices, Empty {}| Ok(Catalogs { catalogs: prices.state().market.infos() });
    ListSkipped => |prices, request| prices.state().market.skipped(request);
    SyncCatalogs => |prices, request| prices.sync(request).await;
    ImportCatalog => |prices, request| prices.import(request).await;
    DeleteCatalog => |prices, id| prices.delete_catalog(id).await;
}
