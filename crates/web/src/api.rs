//! Turns messages into calls.

use std::sync::Arc;

use accelbus_protocol::{Error, api::web::*, limits};
use accelbus_service::Server;

use crate::{BaseUrl, logins::Logins, webhooks::Webhooks};

pub async fn mount(
    server: &mut Server,
    site: &BaseUrl,
    logins: &Arc<Logins>,
    webhooks: &Arc<Webhooks>,
) -> Result<(), Error> {
    let linking = &(site.clone(), logins.clone());
    server
        .handle::<CreateLink, _, _>(linking, |(site, logins), caller, request| async move {
            limits::check_request_id(request.request_id.as_ref())?;
            let (token, expires_at) = logins.invite(&caller, request.request_id).await?;
            Ok(Link { url: format!("{site}/login?token={token}"), expires_at })
        })
        .await?;
    server.handle::<CreateWebhook, _, _>(webhooks, Webhooks::create).await?;
    server.handle::<ListWebhooks, _, _>(webhooks, Webhooks::list).await?;
    server.handle::<UpdateWebhook, _, _>(webhooks, Webhooks::update).await?;
    server.handle::<TestWebhook, _, _>(webhooks, Webhooks::test).await?;
    server.handle::<DeleteProjectWebhooks, _, _>(webhooks, Webhooks::delete_all_of).await?;
    server.handle::<DeleteWebhook, _, _>(webhooks, Webhooks::delete).await
}
