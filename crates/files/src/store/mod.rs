//! The broker's file store: blocks by owner and hash, in a folder or an S3 bucket.
//!
//! Each user has blocks of their own, so a hash tells nobody anything about another user's files. The
//! store does not know which sets of files use a block. The tracker records that, and asks for the blocks
//! that no set uses to be deleted. Until a set is on record, its transfer keeps its blocks pinned.

mod location;
mod pins;
mod sink;
mod source;

use std::{
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use accelbus_protocol::{Caller, Error, api::tracker::DiskSpace};
use futures_util::{StreamExt, TryStreamExt, stream};
pub use location::Location;
use object_store::{
    ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder,
    local::LocalFileSystem, prefix::PrefixStore,
};
use pins::PinTable;
pub use pins::Pins;
pub use sink::StoreSink;
pub use source::StoreSource;
use tokio::{runtime::Handle, sync::oneshot, task::JoinHandle};

use crate::{
    Hash,
    listing::{self, Manifest},
    transfer::{Content, lower_thread_priority},
};

/// How many small requests are made of the store at a time.
const REQUESTS_AT_ONCE: usize = 16;
/// The tracker tries again by itself, and meanwhile tells users what is wrong.
const RETRY_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// The name of a block within a deployment's part of the store.
pub fn key(Caller { project, user }: &Caller, hash: Hash) -> String {
    format!("{project}/{user}/{:.2}/{hash}", hash.to_hex().as_str())
}

/// An open file store. Clones share it.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    location: Location,
    deployment: String,
    objects: Arc<dyn ObjectStore>,
    pins: PinTable,
    /// The store's I/O runs on a thread of its own, so that it delays none of the tracker's requests.
    runtime: Handle,
    _stop_runtime: oneshot::Sender<()>,
}

impl Store {
    /// Opens a deployment's part of a store. It sends no request yet.
    pub fn open(location: &Location, deployment: &str) -> Result<Self, Error> {
        let unusable = |error: &dyn std::fmt::Display| {
            Error::invalid(format!("cannot use {location} as the file store: {error}"))
        };
        let objects: Arc<dyn ObjectStore> = match location {
            Location::Folder(folder) => {
                let own = folder.join(deployment);
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(&own)
                    .map_err(|it| unusable(&it))?;
                let objects = LocalFileSystem::new_with_prefix(own).map_err(|it| unusable(&it))?;
                Arc::new(objects.with_fsync(true))
            }
            Location::S3 { bucket, prefix } => {
                let objects = s3(bucket).map_err(|it| unusable(&it))?;
                Arc::new(PrefixStore::new(objects, format!("{prefix}/{deployment}")))
            }
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .on_thread_start(lower_thread_priority)
            .build();
        let runtime = runtime.map_err(|it| unusable(&it))?;
        let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("file-store".into());
        thread
            .spawn(move || {
                lower_thread_priority();
                runtime.block_on(stopped)
            })
            .map_err(|it| unusable(&it))?;
        Ok(Self(Arc::new(Shared {
            location: location.clone(),
            deployment: deployment.into(),
            objects,
            pins: PinTable::default(),
            runtime: handle,
            _stop_runtime: stop,
        })))
    }

    pub fn location(&self) -> &Location {
        &self.0.location
    }

    /// The name of the deployment's own part of the store.
    pub fn deployment(&self) -> &str {
        &self.0.deployment
    }

    /// The folder that holds the deployment's blocks, unless the store is a bucket.
    pub fn folder(&self) -> Option<PathBuf> {
        match &self.0.location {
            Location::Folder(folder) => Some(folder.join(&self.0.deployment)),
            Location::S3 { .. } => None,
        }
    }

    /// The state of the disk under the store. A bucket has none that can be seen.
    pub fn space(&self) -> Option<DiskSpace> {
        crate::disk_space(&self.folder()?)
    }

    /// Starts a request on the store's own thread.
    fn start<T: Send + 'static, F>(
        &self,
        request: impl FnOnce(Arc<dyn ObjectStore>) -> F,
    ) -> Pending<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        Pending(self.0.runtime.spawn(request(self.0.objects.clone())))
    }

    /// Waits for the store from a thread that may block.
    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.runtime.block_on(future)
    }

    /// Stores an object. It refuses to take the last of a disk, which the broker's records need.
    pub fn put(&self, key: String, bytes: Vec<u8>) -> Result<Pending<()>, Error> {
        if let Some(space) = self.space().filter(|space| !space.has_room_for(bytes.len() as u64)) {
            return Err(Error::unavailable(format!(
                "the broker's file store is full, with {space}"
            )));
        }
        Ok(self.put_anyway(key, bytes))
    }

    /// For the small objects without which the blocks that are stored already would be of no use.
    pub fn put_anyway(&self, key: String, bytes: Vec<u8>) -> Pending<()> {
        self.start(|objects| async move { objects.put(&key.into(), bytes.into()).await.map(drop) })
    }

    /// Reads a block. It gives `None` for one that is missing, and deletes one that is damaged.
    pub fn get(&self, owner: &Caller, hash: Hash) -> Pending<Option<Content>> {
        let key = key(owner, hash).into();
        self.start(|objects| async move {
            let Some(object) = if_found(objects.get(&key).await)? else { return Ok(None) };
            let content = Content::checked(object.bytes().await?.into(), hash);
            if content.is_none() {
                if_found(objects.delete(&key).await)?;
            }
            Ok(content)
        })
    }

    /// Says which of these objects exist.
    pub fn has(&self, keys: Vec<String>) -> Pending<Vec<bool>> {
        if let Some(folder) = self.folder() {
            // For thousands of files, one task is several times faster than a request for each.
            let look = move || Ok(keys.iter().map(|key| folder.join(key).is_file()).collect());
            return Pending(self.0.runtime.spawn_blocking(look));
        }
        self.start(|objects| async move {
            let look = |key: String| {
                let objects = objects.clone();
                async move { Ok(if_found(objects.head(&key.into()).await)?.is_some()) }
            };
            stream::iter(keys).map(look).buffered(REQUESTS_AT_ONCE).try_collect().await
        })
    }

    /// `None` if the store has lost it.
    pub async fn manifest(&self, owner: &Caller, hash: Hash) -> Result<Option<Manifest>, Error> {
        let Some(content) = self.get(owner, hash).result().await? else { return Ok(None) };
        let decoded = self.0.runtime.spawn_blocking(move || listing::decode(&content.bytes));
        decoded.await.map_err(Error::internal)?.map(Some).map_err(Error::internal)
    }

    /// Deletes those of `keys` that no transfer has pinned and that `unused` then picks.
    pub async fn delete_unused<F: Future<Output = Result<Vec<String>, Error>>>(
        &self,
        mut keys: Vec<String>,
        unused: impl FnOnce(Vec<String>) -> F,
    ) -> Result<(), Error> {
        let _no_new_pins = self.0.pins.gate.write().await;
        // The pins come first, since a transfer puts its set on record before it lets go of them.
        keys.retain(|key| !self.0.pins.contains(key));
        let keys = unused(keys).await?;
        let deletion = self.start(|objects| async move {
            let paths = stream::iter(keys).map(|key| Ok(key.into())).boxed();
            let each = objects.delete_stream(paths).map(if_found);
            each.try_for_each(|_| std::future::ready(Ok(()))).await
        });
        deletion.result().await
    }

    /// The keys of the blocks that were stored before `time`.
    pub fn blocks_before(&self, time: SystemTime) -> tokio::sync::mpsc::Receiver<String> {
        let (keys, found) = tokio::sync::mpsc::channel(1000);
        self.start(|objects| async move {
            let mut all = objects.list(None);
            while let Some(object) = all.try_next().await? {
                let is_block =
                    object.location.filename().is_some_and(|it| Hash::from_hex(it).is_ok());
                let is_old = SystemTime::from(object.last_modified) < time;
                if is_block && is_old && keys.send(object.location.into()).await.is_err() {
                    break;
                }
            }
            Ok(())
        });
        found
    }
}

/// A request that the store is working on.
pub struct Pending<T>(JoinHandle<object_store::Result<T>>);

impl<T> Pending<T> {
    /// Every failure counts as transient, since an admin can mend it without a restart.
    pub async fn result(self) -> Result<T, Error> {
        let result = self.0.await.map_err(|error| error.to_string());
        let result = result.and_then(|result| result.map_err(|error| error.to_string()));
        result.map_err(|cause| Error::unavailable(format!("the file store failed: {cause}")))
    }
}

fn if_found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// Takes the keys, the region and the endpoint from the usual `AWS_` variables.
fn s3(bucket: &str) -> object_store::Result<impl ObjectStore> {
    // This fails only if a provider is installed already.
    #[allow(deprecated, reason = "NATS uses ring too, and its successor needs a large C library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let retries = RetryConfig { retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() };
    // Plain HTTP is used only if the admin's own endpoint says so.
    let client = ClientOptions::new().with_allow_http(true).with_timeout(REQUEST_TIMEOUT);
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_retry(retries)
        .with_client_options(client);
    // Compose passes a variable that is not set as an empty one, which `from_env` would take as given.
    for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let name = name.to_string_lossy().to_ascii_lowercase();
        if let Some(key) = name.parse().ok().filter(|_| name.starts_with("aws_")) {
            builder = builder.with_config(key, value.to_string_lossy());
        }
    }
    builder.build()
}
