//! This process's metrics, for Prometheus.
//!
//! Counters last as long as the process. Gauges are read from a service's own state at each scrape,
//! and only while that service runs, so a standby reports none and none goes stale.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use accelbus_protocol::ErrorCode;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, prometheus_text, text},
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Source = dyn Fn(&mut Gauges) + Send + Sync;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("accelbus");
    registry.register_collector(Box::new(Sources));
    Mutex::new(registry)
});
static SOURCES: Mutex<Vec<Weak<Source>>> = Mutex::new(Vec::new());

static ERRORS: LazyLock<Counters> =
    LazyLock::new(|| Counters::new("request_errors", "Requests that ended in an error"));
static TIMES: LazyLock<Family<Labels, Histogram>> = LazyLock::new(|| {
    let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 8));
    let help = "How long requests took, with any wait that they asked for";
    registered("request_seconds", help, Family::new_with_constructor(buckets))
});

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn registered<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    lock(&REGISTRY).register(name, help, metric.clone());
    metric
}

/// Copies labels and sanitises their values, since the encoder escapes nothing and users name models.
fn owned(labels: &[(&'static str, &dyn fmt::Display)]) -> Labels {
    labels
        .iter()
        .map(|(name, value)| (*name, value.to_string().replace(['"', '\\', '\n'], "_")))
        .collect()
}

/// The content type and the text of all metrics. They are in OpenMetrics for a client that `accepts` that, as
/// Prometheus does, and otherwise in the older format that `promtool` reads.
pub fn scrape(accepts: &str) -> (&'static str, String) {
    let mut text = String::new();
    // Writing to a string cannot fail.
    if accepts.contains("application/openmetrics-text") {
        let _ = text::encode(&mut text, &lock(&REGISTRY));
        return (OPEN_METRICS, text);
    }
    let _ = prometheus_text::encode(&mut text, &lock(&REGISTRY));
    (prometheus_text::CONTENT_TYPE, text)
}

/// The counters named `accelbus_<name>_total`. Create each family once, in a static.
pub struct Counters(Family<Labels, Counter>);

impl Counters {
    pub fn new(name: &str, help: &str) -> Self {
        Self(registered(name, help, Family::default()))
    }

    pub fn count(&self, labels: &[(&'static str, &dyn fmt::Display)]) {
        self.0.get_or_create(&owned(labels)).inc();
    }
}

/// Counts and times the requests for one operation.
pub(crate) struct Requests {
    operation: &'static str,
    times: std::sync::OnceLock<Histogram>,
}

impl Requests {
    pub fn new(operation: &'static str) -> Self {
        Self { operation, times: Default::default() }
    }

    pub fn record(&self, took: Duration, error: Option<ErrorCode>) {
        let labels = || owned(&[("operation", &self.operation)]);
        self.times.get_or_init(|| TIMES.get_or_create_owned(&labels())).observe(took.as_secs_f64());
        if let Some(code) = error {
            ERRORS.count(&[("operation", &self.operation), ("status", &code.http_status())]);
        }
    }
}

/// What one scrape has read.
#[derive(Default)]
pub struct Gauges(BTreeMap<(&'static str, &'static str), BTreeMap<Labels, f64>>);

/// The gauges named `accelbus_<name>`, by their labels.
pub struct Gauge<'a>(&'a mut BTreeMap<Labels, f64>);

impl Gauges {
    pub fn gauge(&mut self, name: &'static str, help: &'static str) -> Gauge<'_> {
        Gauge(self.0.entry((name, help)).or_default())
    }
}

impl Gauge<'_> {
    /// Adds `amount` to the gauge with these labels.
    pub fn add(&mut self, labels: &[(&'static str, &dyn fmt::Display)], amount: f64) {
        *self.0.entry(owned(labels)).or_default() += amount;
    }
}

/// Each scrape calls `read`, until the returned future, which never resolves, is dropped.
pub fn measure<F: Fn(&mut Gauges) + Send + Sync + 'static>(
    read: F,
) -> impl Future<Output = ()> + Send + use<F> {
    let source: Arc<Source> = Arc::new(read);
    let mut sources = lock(&SOURCES);
    sources.retain(|source| source.strong_count() > 0);
    sources.push(Arc::downgrade(&source));
    async move {
        let _source = source;
        std::future::pending().await
    }
}

#[derive(Debug)]
struct Sources;

impl Collector for Sources {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut gauges = Gauges::default();
        lock(&SOURCES).iter().filter_map(Weak::upgrade).for_each(|read| read(&mut gauges));
        for ((name, help), values) in gauges.0 {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in values {
                match labels.is_empty() {
                    true => family.encode_gauge(&value)?,
                    false => family.encode_family(&labels)?.encode_gauge(&value)?,
                }
            }
        }
        Ok(())
    }
}
