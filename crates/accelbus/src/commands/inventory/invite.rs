//! `accelbus invite`

use std::time::Duration;

use accelbus_bus::{Access, join};
use accelbus_deployment::note;
use accelbus_protocol::{
    HostName,
    api::inventory::{HostInvitation, InviteHost, InviteUser, NewUser, TokenTerms, UserInvitation},
    millis,
};
use anyhow::Context;

use super::{credential, user::Person};
use crate::{
    broker::{Target, is_on_loopback},
    print::{self, Format},
    typed,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Invite a machine to run jobs
    #[command(after_help = "Example: accelbus invite host")]
    Host {
        /// Its name as a host; for a known host, the join replaces its credential [default: the machine's host name, unless that is taken]
        name: Option<HostName>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Add a user, and invite one of their machines to log in
    #[command(after_help = "Example: accelbus invite user ann --project vision")]
    User {
        #[command(flatten)]
        person: Person,
        #[command(flatten)]
        terms: Terms,
    },
}

#[derive(clap::Args)]
pub struct Terms {
    /// How long the token works, up to 7d [default: 1h]
    #[arg(long, alias = "ttl", value_name = "DURATION", value_parser = typed::duration)]
    valid_for: Option<Duration>,
    /// The server's address as the invited machine reaches it [default: the one that `up` advertises, or else the one in use here]
    #[arg(long, value_name = "URL", value_parser = credential::address)]
    address: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Terms {
    async fn of_token(&self, access: &Access) -> anyhow::Result<TokenTerms> {
        let mut server =
            self.address.as_deref().unwrap_or(credential::for_others(access)).to_owned();
        if let Some(fingerprint) = access.ca().and_then(join::fingerprint) {
            server = server.replace("nats://", "tls://");
            join::fetch_ca(&access.server, fingerprint).await.context(
                "a token would not work. Add the CA's certificate to the end of the server's cert_file, or use `user add` and `host add`",
            )?;
        }
        let valid_for_ms = self.valid_for.map(millis::of);
        Ok(TokenTerms { server, ca: access.ca().map(Into::into), valid_for_ms })
    }
}

pub async fn run(command: Command, target: &Target) -> anyhow::Result<()> {
    let access = target.user_access()?;
    let broker = &Target::connect_with(&access).await?;
    let (Command::Host { terms, .. } | Command::User { terms, .. }) = &command;
    let (token, format) = (terms.of_token(&access).await?, terms.format);
    let server = token.server.clone();
    let (invited, directions) = match command {
        Command::Host { name, .. } => {
            let invited = broker.call::<InviteHost>(&HostInvitation { name, token }).await?;
            (invited, "On the host, run `sudo accelbus join TOKEN`".into())
        }
        Command::User { person, .. } => {
            let invite = async |new: NewUser| {
                let request = UserInvitation {
                    project: new.project,
                    name: new.name,
                    account: new.account,
                    expires_after_ms: new.expires_after_ms,
                    reuse_name: new.reuse_name,
                    token: token.clone(),
                };
                broker.call::<InviteUser>(&request).await
            };
            let invited = person.admit(broker, invite).await?;
            person.warn_of_limits(broker).await;
            (invited, format!("On their own machine, {} runs `accelbus join TOKEN`", person.name))
        }
    };
    format.one(&invited, || invited.token.clone())?;
    note!(
        "{directions}. The token works once, until {}; hand it over in private.",
        print::local_time(invited.expires_at)
    );
    if is_on_loopback(&server) {
        note!(
            "The token names a loopback address. Another machine needs a tunnel, or a broker with --listen and its address in --address."
        );
    }
    Ok(())
}
