//! Hands a draft to the broker.

use accelbus_protocol::api::{
    mapper::{Explain, ExplainRequest},
    tracker::{Submit, SubmitRequest, Submitted},
};

use super::Draft;
use crate::{
    broker::{BRIEFLY, Broker},
    print::warn,
    selection::Selection,
};

/// Fills in what takes a broker and what describes this process, and sends the upload.
pub async fn prepare(
    broker: &Broker,
    Draft { mut request, upload, after, after_any, .. }: Draft,
) -> anyhow::Result<SubmitRequest> {
    request.after = Selection::of(after, broker).await?.into_predecessors();
    request.after_any = Selection::of(after_any, broker).await?.into_predecessors();
    if let Some(folder) = upload {
        request.upload = Some(crate::upload::send(&folder, broker).await?.0);
    }
    super::origin::describe(&mut request);
    Ok(request)
}

/// Submits, and prints the warnings.
pub async fn submit(broker: &Broker, request: &SubmitRequest) -> anyhow::Result<Submitted> {
    let submitted = broker.call::<Submit>(request).await?;
    warn(&submitted.warnings);
    if request.rent_after_ms.is_some() {
        let question = ExplainRequest { id: Some(submitted.id), ..Default::default() };
        let why = broker.call_within::<Explain>(&question, BRIEFLY).await;
        warn(why.ok().and_then(|why| Some(why.cannot_rent?.to_string())).as_slice());
    }
    Ok(submitted)
}
