//! Serves the operations that [`Prices`] answers.

use std::{mem, sync::Arc};

use accelbus_prices::{PriceOperation, Prices};
use accelbus_protocol::{
    Error,
    api::mapper::{Offers, catalog, tiers},
    resources::Resources,
};
use accelbus_service::Server;
use tokio::sync::Mutex;

use crate::view::View;

type State = (Prices, Arc<Mutex<View>>);

pub async fn mount(server: &mut Server, state: &State) -> Result<(), Error> {
    serve::<Offers>(server, state).await?;
    serve::<tiers::Map>(server, state).await?;
    serve::<tiers::Estimate>(server, state).await?;
    serve::<tiers::ListTiers>(server, state).await?;
    serve::<tiers::SetTiers>(server, state).await?;
    serve::<tiers::DeleteTiers>(server, state).await?;
    serve::<catalog::ListCatalogs>(server, state).await?;
    serve::<catalog::ListSkipped>(server, state).await?;
    serve::<catalog::SyncCatalogs>(server, state).await?;
    serve::<catalog::ImportCatalog>(server, state).await?;
    serve::<catalog::DeleteCatalog>(server, state).await
}

/// Fills in the request's profile first, since only the mapper knows those that an admin has added.
async fn serve<O: PriceOperation>(server: &mut Server, state: &State) -> Result<(), Error> {
    let answer = |(prices, view): State, _caller, mut request| async move {
        if let Some(resources) = O::resources(&mut request) {
            let filled = mem::take(resources).with_profile(view.lock().await.fleet.profiles())?;
            *resources = Resources { profile: None, ..filled };
        }
        prices.answer::<O>(request).await
    };
    server.handle::<O, _, _>(state, answer).await
}
