//! Tells which user a browser belongs to. A link's token is exchanged once for a login's token, which
//! the browser keeps as a cookie.
//!
//! Links live in memory. Logins are stored by the digest of their token, so that they outlast a
//! restart and a copy of the database signs nobody in.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use accelbus_protocol::{Caller, Error, ErrorCode, ProjectName, Timestamp, UserName};
use accelbus_service::clock::{Clock, moved};
use accelbus_store::commit::Writer;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    db::{Stored, Write},
    directory::{Directory, Welcome},
    lock, random_secret,
};

const LINK_LASTS: Duration = Duration::from_secs(10 * 60);
pub const LOGIN_LASTS: Duration = Duration::from_secs(14 * 24 * 3600);
/// The most links, and the most logins, of one user. One more ends the user's oldest.
const MOST_PER_USER: usize = 100;

/// A sign-in link or a login.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Login {
    project: ProjectName,
    user: UserName,
    welcome: Welcome,
    expires_at: Timestamp,
    /// The `request_id` that asked for a link.
    #[serde(skip)]
    request_id: Option<String>,
}

impl Login {
    fn caller(&self) -> Caller {
        Caller { project: self.project.clone(), user: self.user.clone() }
    }
}

#[derive(Default)]
struct Table(HashMap<String, Login>);

impl Table {
    fn get(&self, key: &str, now: Timestamp) -> Option<&Login> {
        self.0.get(key).filter(|login| now < login.expires_at)
    }

    fn of(&self, caller: &Caller) -> impl Iterator<Item = (&String, &Login)> {
        self.0.iter().filter(move |(_, it)| it.project == caller.project && it.user == caller.user)
    }

    /// Gives the keys of those that have expired or had to make way.
    fn insert(&mut self, key: String, login: Login, now: Timestamp) -> Vec<String> {
        let caller = login.caller();
        let is_full = self.of(&caller).count() >= MOST_PER_USER;
        let oldest = self.of(&caller).min_by_key(|(_, it)| it.expires_at).filter(|_| is_full);
        let oldest = oldest.map(|(key, _)| key.clone());
        let ended =
            self.0.extract_if(|key, it| it.expires_at <= now || Some(key) == oldest.as_ref());
        let ended = ended.map(|(key, _)| key).collect();
        self.0.insert(key, login);
        ended
    }
}

/// All sign-in links and logins.
pub struct Logins {
    links: Mutex<Table>,
    /// Links last for minutes and are not stored, so their times ignore every step of the wall clock.
    link_clock: Clock,
    logins: Mutex<Table>,
    directory: Directory,
    writer: Writer<Stored>,
}

impl Logins {
    pub fn new(
        stored: HashMap<String, Login>,
        directory: Directory,
        writer: Writer<Stored>,
    ) -> Self {
        Self {
            links: Mutex::default(),
            link_clock: Clock::default(),
            logins: Mutex::new(Table(stored)),
            directory,
            writer,
        }
    }

    /// Makes a sign-in link, and returns its token and its expiry.
    pub async fn invite(
        &self,
        caller: &Caller,
        request_id: Option<String>,
    ) -> Result<(String, Timestamp), Error> {
        let Caller { project, user } = caller.clone();
        let welcome = self.directory.await_welcome(caller).await?.ok_or_else(|| {
            let message = format!(
                "project {project} has no user {user}, or has revoked them; see `accelbus user add`"
            );
            Error::new(ErrorCode::Forbidden, message)
        })?;
        let (mut links, now) = (lock(&self.links), self.link_clock.steady_now());
        let step = self.link_clock.read().1.unwrap_or_default();
        let is_repeat = |link: &Login| {
            request_id.is_some() && link.request_id == request_id && now < link.expires_at
        };
        if let Some((token, link)) = links.of(caller).find(|(_, link)| is_repeat(link)) {
            return Ok((token.clone(), moved(link.expires_at, step)));
        }
        let (token, expires_at) = (new_token()?, now + LINK_LASTS);
        links.insert(token.clone(), Login { project, user, welcome, expires_at, request_id }, now);
        Ok((token, moved(expires_at, step)))
    }

    /// Spends a link's token on a login's. `None` if the link is used, too old, or of a revoked user.
    pub async fn sign_in(&self, link: &str) -> Result<Option<String>, Error> {
        let (now, steady_now) = (accelbus_bus::now(), self.link_clock.steady_now());
        let link = lock(&self.links).0.remove(link).filter(|link| steady_now < link.expires_at);
        let Some(link) = self.if_welcome(link).await? else { return Ok(None) };
        let (token, login) = (new_token()?, Login { expires_at: now + LOGIN_LASTS, ..link });
        self.writer.apply(Write::Login(digest(&token), json!(login))).await?;
        let ended = lock(&self.logins).insert(digest(&token), login, now);
        self.writer.apply(Write::EndLogins(ended)).await?;
        Ok(Some(token))
    }

    pub async fn caller(&self, token: &str) -> Result<Option<Caller>, Error> {
        let login = lock(&self.logins).get(&digest(token), accelbus_bus::now()).cloned();
        Ok(self.if_welcome(login).await?.map(|login| login.caller()))
    }

    pub async fn sign_out(&self, token: &str) -> Result<(), Error> {
        if lock(&self.logins).0.contains_key(&digest(token)) {
            self.writer.apply(Write::EndLogins(vec![digest(token)])).await?;
            lock(&self.logins).0.remove(&digest(token));
        }
        Ok(())
    }

    async fn if_welcome(&self, login: Option<Login>) -> Result<Option<Login>, Error> {
        let Some(login) = login else { return Ok(None) };
        let welcome = self.directory.welcome(&login.caller()).await?;
        Ok(Some(login).filter(|login| Some(login.welcome) == welcome))
    }
}

fn new_token() -> Result<String, Error> {
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random_secret()?))
}

fn digest(token: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(token))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: usize) -> Timestamp {
        Timestamp::from_second(second as i64).unwrap()
    }

    fn login(user: &str, ends: usize) -> Login {
        let welcome = json!({"generation": uuid::Uuid::nil(), "revocations": 0});
        let login =
            json!({"project": "lab", "user": user, "welcome": welcome, "expires_at": at(ends)});
        serde_json::from_value(login).unwrap()
    }

    #[test]
    fn a_login_ends_at_its_time_and_is_then_forgotten() {
        let mut table = Table::default();
        table.insert("a".into(), login("ann", 10), at(0));
        assert!(table.get("a", at(9)).is_some() && table.get("a", at(10)).is_none());
        assert_eq!(table.insert("b".into(), login("bob", 20), at(10)), ["a"]);
    }

    #[test]
    fn a_user_with_too_many_logins_loses_their_own_oldest() {
        let mut table = Table::default();
        table.insert("bob's".into(), login("bob", 5), at(0));
        for number in 0..MOST_PER_USER {
            assert!(table.insert(number.to_string(), login("ann", 10 + number), at(0)).is_empty());
        }
        assert_eq!(table.insert("new".into(), login("ann", 999), at(0)), ["0"]);
    }
}
