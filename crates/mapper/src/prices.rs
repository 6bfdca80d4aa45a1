//! Serves the operations that [`accelbus_prices::Prices`] answers.

use std::mem;

use accelbus_prices::PriceOperation;
use accelbus_protocol::{
    Error,
    api::mapper::{Offers, catalog, tiers},
    resources::Resources,
};
use accelbus_service::Server;

use crate::api::Api;

pub async fn mount(server: &mut Server, api: &Api) -> Result<(), Error> {
    serve::<Offers>(server, api).await?;
    serve::<tiers::Map>(server, api).await?;
    serve::<tiers::Estimate>(server, api).await?;
    serve::<tiers::ListTiers>(server, api).await?;
    serve::<tiers::SetTiers>(server, api).await?;
    serve::<tiers::DeleteTiers>(server, api).await?;
    serve::<catalog::ListCatalogs>(server, api).await?;
    serve::<catalog::ListSkipped>(server, api).await?;
    serve::<catalog::SyncCatalogs>(server, api).await?;
    serve::<catalog::ImportCatalog>(server, api).await?;
    serve::<catalog::DeleteCatalog>(server, api).await
}

/// Fills in the request's profile first, since only the mapper knows those that an admin has added.
async fn serve<O: PriceOperation>(server: &mut Server, api: &Api) -> Result<(), Error> {
    let answer = |Api { prices, view, .. }: Api, _caller, mut request| async move {
        if let Some(resources) = O::resources(&mut request) {
            let filled = mem::take(resources).with_profile(view.lock().await.fleet.profiles())?;
            *resources = Resources { profile: None, ..filled };
        }
        prices.answer::<O>(request).await
    };
    server.handle::<O, _, _>(api, answer).await
}
