//! Sends committed orders to agents. It reads each job's environment and script here, outside the
//! commit loop.

use std::collections::{BTreeMap, HashMap};

use accelbus_bus::Bus;
use accelbus_protocol::{
    Error,
    api::agent::{Action, SendOrder, Start},
    digest::Digest,
};
use accelbus_store::{Database, unavailable};
use tokio::sync::mpsc;

use crate::{
    db,
    state::{Dispatch, Texts},
};

pub async fn run(bus: Bus, database: Database, mut orders: mpsc::UnboundedReceiver<Dispatch>) {
    // The jobs of a burst share their texts.
    let mut last = HashMap::new();
    while let Some(Dispatch { host, mut order, texts }) = orders.recv().await {
        if let Action::Start(start) = &mut order.action {
            match fill_in(start, texts, &database, &mut last).await {
                Ok(true) => {}
                // The job has completed since.
                Ok(false) => continue,
                Err(error) => {
                    tracing::error!(
                        job = start.id.job.get(),
                        "cannot read the environment, and will try again: {error}"
                    );
                    continue;
                }
            }
        }
        bus.tell::<SendOrder>(&host, &order).await;
    }
}

/// Puts the job's environment, script and list of code back into its process. Returns false if they are gone.
async fn fill_in(
    start: &mut Start,
    Texts { environment, only, script, code_files }: Texts,
    database: &Database,
    last: &mut HashMap<Digest, String>,
) -> Result<bool, Error> {
    let wanted: Vec<_> = environment.iter().chain(&script).chain(&code_files).collect();
    last.retain(|digest, _| wanted.contains(&digest));
    for digest in wanted {
        if !last.contains_key(digest) {
            let Some(text) = db::text(database.reader(), digest).await.map_err(unavailable)? else {
                return Ok(false);
            };
            last.insert(digest.clone(), text);
        }
    }
    if let Some(digest) = environment {
        let mut env: BTreeMap<String, String> =
            serde_json::from_str(&last[&digest]).map_err(Error::internal)?;
        env.retain(|name, _| only.as_ref().is_none_or(|only| only.contains(name)));
        start.process.env.append(&mut env);
    }
    if let Some(digest) = code_files {
        start.process.code_files = serde_json::from_str(&last[&digest]).map_err(Error::internal)?;
    }
    start.process.script = script.map(|digest| last[&digest].clone());
    Ok(true)
}
