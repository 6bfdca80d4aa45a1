//! What a machine costs: offers from catalogs, and providers' tiers.
//!
//! [`Prices`] answers the same operations inside the service and, with no broker, inside a command.
//! `catalog`, `search`, `market` and `tiers` decide. `storage` holds the files, and a change is made in
//! memory only once it is on disk. Only `download` touches the network, and only `sync` calls it.

mod api;
mod catalog;
mod download;
mod files;
mod market;
mod search;
mod storage;
mod sync;
mod tiers;
mod upload;

use std::{
    collections::BTreeMap,
    panic::resume_unwind,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    thread,
};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error, ErrorCode,
    api::mapper::{
        catalog::{CatalogId, CatalogInfo, ImportRequest, Imported, Origin},
        tiers::Tiers,
    },
    limits,
    offer::ProviderName,
    phrase::listed,
};
pub use api::{PriceOperation, RENTER_TIMEOUT};
use catalog::Catalog;
pub use catalog::Scope;
#[cfg(feature = "checks")]
pub use catalog::checks;
pub use files::CatalogFile;
use market::{Label, LoadedCatalog, Market};
use storage::Storage;
pub use sync::providers_to_sync;
pub use tiers::read_tiers;
use tokio::sync::Notify;
use upload::{Arrival, Uploads};

/// The most catalogs, and the most providers with tiers. A list of either must fit in one message.
const MOST_HELD: usize = 100;
/// The longest source of a catalog. It is short because every offer repeats it.
const SOURCE_BYTES: usize = 512;

/// The catalogs and tiers, and the operations on them. Clones share their state.
#[derive(Clone)]
pub struct Prices(Arc<Shared>);

struct Shared {
    /// None for a folder that is read in place.
    storage: Option<Storage>,
    state: Mutex<State>,
    /// Held from a write until memory agrees with it.
    writing: tokio::sync::Mutex<()>,
    schedule_changed: Notify,
    /// The connection on which to ask the renter for live offers. A command has none.
    bus: OnceLock<Bus>,
}

#[derive(Default)]
struct State {
    market: Market,
    /// The tiers that an admin has set, or why their file cannot be read.
    tiers: BTreeMap<ProviderName, Result<Tiers, Error>>,
    uploads: Uploads,
}

impl Prices {
    /// The folder is made when something is first stored.
    pub async fn open(folder: PathBuf, scope: Scope) -> Result<Self, Error> {
        let storage = Storage(folder);
        let reader = storage.clone();
        Ok(Self::new(Some(storage), blocking(move || reader.load(scope)).await?))
    }

    /// Reads `folder/<provider>/vms.csv` in place. Also says why it left out a file.
    pub fn read_folder(folder: &Path, scope: Scope) -> Result<(Self, Vec<Error>), Error> {
        let (mut state, mut failures) = (State::default(), Vec::new());
        for read in in_parallel(CatalogFile::find(folder, None)?, |file| file?.hold(scope)) {
            match read {
                Ok((id, held)) => state.market.insert(id, held),
                Err(error) => failures.push(error),
            }
        }
        if state.market.iter().next().is_none() {
            return Err(Error::invalid(listed(failures, "and")));
        }
        Ok((Self::new(None, state), failures))
    }

    fn new(storage: Option<Storage>, state: State) -> Self {
        let (writing, schedule_changed, bus) = Default::default();
        Self(Arc::new(Shared { storage, state: state.into(), writing, schedule_changed, bus }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn write(
        &self,
        change: impl FnOnce(&Storage) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let storage = self.0.storage.clone();
        let storage =
            storage.ok_or_else(|| Error::invalid("a folder read in place cannot be changed"))?;
        blocking(move || change(&storage)).await
    }

    async fn import(&self, mut request: ImportRequest) -> Result<Imported, Error> {
        limits::check_size("source", &request.source, SOURCE_BYTES)?;
        limits::check_request_id(request.request_id.as_ref())?;
        let _writing = self.0.writing.lock().await;
        let id = CatalogId { provider: request.provider.clone(), origin: Origin::Imported };
        self.state().market.check_room(&id)?;
        let csv = match self.state().uploads.take(&mut request)? {
            Arrival::Piece => return Ok(Imported { catalog: None }),
            Arrival::Repeat(answer) => return answer,
            Arrival::Whole(csv) => csv,
        };
        let label = Label {
            source: Some(request.source.unwrap_or_else(|| "import".into())),
            as_of: Some(request.as_of.unwrap_or_else(accelbus_bus::now)),
            ..Label::default()
        };
        let stored = async {
            let (csv, catalog) = parse(csv).await?;
            self.store(id, label, csv, catalog).await
        };
        let answer = stored.await.map(|info| Imported { catalog: Some(info) });
        self.state().uploads.remember(&answer);
        answer
    }

    /// Writes a catalog, and then loads it. The caller must hold `writing`.
    async fn store(
        &self,
        id: CatalogId,
        label: Label,
        csv: Vec<u8>,
        catalog: Arc<Catalog>,
    ) -> Result<CatalogInfo, Error> {
        let held = LoadedCatalog::new(&id, label.clone(), Some(catalog));
        let (info, file) = (held.info(&id), id.clone());
        self.write(move |storage| storage.put_catalog(&file, &label, &csv)).await?;
        self.state().market.insert(id, held);
        Ok(info)
    }

    async fn delete_catalog(&self, id: CatalogId) -> Result<CatalogInfo, Error> {
        let _writing = self.0.writing.lock().await;
        let (info, file) = (self.state().market.get(&id)?.info(&id), id.clone());
        self.write(move |storage| storage.remove_catalog(&file)).await?;
        self.state().market.remove(&id);
        Ok(info)
    }

    fn all_tiers(&self) -> Result<BTreeMap<ProviderName, Result<Tiers, Error>>, Error> {
        let (built_in, mut all) = (tiers::built_in()?, self.state().tiers.clone());
        all.entry(built_in.provider.clone()).or_insert(Ok(built_in));
        Ok(all)
    }

    fn tiers(&self, provider: &ProviderName) -> Result<Tiers, Error> {
        let mut all = self.all_tiers()?;
        all.remove(provider).unwrap_or_else(|| {
            let known = listed(all.keys(), "and");
            let message = format!(
                "unknown provider `{provider}`: there are tiers for {known}. An admin adds others with `accelbus tiers set`"
            );
            Err(Error::invalid(message).at("provider"))
        })
    }

    async fn set_tiers(&self, table: Tiers) -> Result<Tiers, Error> {
        let table = tiers::checked(table)?;
        let _writing = self.0.writing.lock().await;
        if self.state().tiers.keys().filter(|&other| *other != table.provider).count() >= MOST_HELD
        {
            let message =
                format!("{MOST_HELD} providers have tiers, which is the limit; delete one");
            return Err(Error::new(ErrorCode::TooLarge, message));
        }
        let stored = table.clone();
        self.write(move |storage| storage.put_tiers(&stored)).await?;
        self.state().tiers.insert(table.provider.clone(), Ok(table.clone()));
        Ok(table)
    }

    async fn delete_tiers(&self, provider: ProviderName) -> Result<Tiers, Error> {
        let _writing = self.0.writing.lock().await;
        let set = self.state().tiers.get(&provider).cloned();
        let none = || {
            Error::not_found(format!(
                "no admin has set tiers for {provider}, and built-in ones stay"
            ))
        };
        // A damaged file is deleted too, and has no tiers to show.
        let empty = Tiers { provider: provider.clone(), tiers: Vec::new(), ..tiers::built_in()? };
        let (table, file) = (set.ok_or_else(none)?.unwrap_or(empty), provider.clone());
        self.write(move |storage| storage.remove_tiers(&file)).await?;
        self.state().tiers.remove(&provider);
        Ok(table)
    }
}

async fn parse(csv: Vec<u8>) -> Result<(Vec<u8>, Arc<Catalog>), Error> {
    blocking(move || Catalog::read(&csv, Scope::All).map(|catalog| (csv, catalog.into()))).await
}

/// Runs `work` on a thread for each item, since reading catalogs is nearly all of a command's time.
fn in_parallel<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|p| resume_unwind(p)))
            .collect()
    })
}

/// Keeps parsing and the disk off the thread that places jobs.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}
