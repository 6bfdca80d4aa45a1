//! Projects, users and their credentials.

use std::{sync::Arc, time::Duration};

use accelbus_bus::credentials::Role;
use accelbus_protocol::{
    Caller, Error, ErrorCode, ProjectName, Timestamp,
    api::{
        inventory::*, renter::DeleteProjectBudget, tracker::DeleteProjectSubscriptions,
        web::DeleteProjectWebhooks,
    },
    audit::{Actor, PolicyActor},
    hardware::Host,
    item::Key,
    people::{Project, User},
};

use accelbus_store::unavailable;

use super::{Api, SETTLE_SURELY, ticket, unexpected};
use crate::{
    Authority, db,
    keys::{Keys, RETRY},
    state::{Command, Output, not_found},
};

/// The wall clock may be set, so no sleep until an expiry is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

impl Api {
    pub(super) async fn create_project(
        self: Arc<Self>,
        caller: Caller,
        new: NewProject,
    ) -> Result<Project, Error> {
        let ticket = ticket::<CreateProject>(&caller, new.request_id.as_ref(), &new)?;
        self.write(&caller, Command::CreateProject(new), ticket).await
    }

    pub(super) async fn get_project(
        self: Arc<Self>,
        caller: Caller,
        ByName { name }: ByName<ProjectName>,
    ) -> Result<Project, Error> {
        match (caller.sees(&name), Key::Project(name)) {
            (true, key) => self.read(key).await,
            (false, key) => Err(not_found(&key)),
        }
    }

    pub(super) async fn list_projects(
        self: Arc<Self>,
        caller: Caller,
        page: Page<ProjectName>,
    ) -> Result<ProjectPage, Error> {
        let within = if caller.is_admin() { "" } else { caller.project.as_str() };
        let (mut projects, more) = self.page::<Project>(("project", within), page).await?;
        projects.retain(|project| caller.sees(&project.name));
        let last = projects.last().filter(|_| more && caller.is_admin());
        Ok(ProjectPage { next_marker: last.map(|project| project.name.clone()), projects })
    }

    pub(super) async fn add_user(
        self: Arc<Self>,
        caller: Caller,
        new: NewUser,
    ) -> Result<Enrolled<User>, Error> {
        let role = Role::User(Caller { project: new.project.clone(), user: new.name.clone() });
        let mut keys = self.keys.lock().await;
        let record = self.admit(&caller, new, &mut keys).await?;
        let creds = keys.signer()?.issue_expiring(&role, record.expires_at)?.text().into();
        drop(keys);
        self.queues.create_missing_or_time_out().await;
        Ok(Enrolled { record, creds })
    }

    /// Adds a user to the records and to the keys, and gives the record as it is now.
    pub(super) async fn admit(
        &self,
        caller: &Caller,
        new: NewUser,
        keys: &mut Keys,
    ) -> Result<User, Error> {
        let ticket = ticket::<AddUser>(caller, new.request_id.as_ref(), &new)?;
        // A revocation that was recorded later would hit the user who is added again here.
        self.record_revocations(keys).await?;
        self.revoke_expired(keys).await?;
        let (project, user) = (new.project.clone(), new.name.clone());
        keys.signer()?;
        self.write::<User>(caller, Command::AddUser(new), ticket).await?;
        self.expiry_changed.notify_one();
        let record = self.read::<User>(Key::User(project.clone(), user.clone())).await?;
        // A late copy of the first request must not let a revoked user back in.
        if record.revoked {
            let message = "the user has been revoked since this `request_id` added them";
            return Err(Error::new(ErrorCode::Conflict, message).at("request_id"));
        }
        keys.signer_mut()?.note_added(&Caller { project, user })?;
        Ok(record)
    }

    /// The reply has no seed. So it is of use only to a caller whose own key is the user's present one, and
    /// cannot outlast a revocation.
    pub(super) async fn renew_credential(
        self: Arc<Self>,
        caller: Caller,
        Renewal { public_key }: Renewal,
    ) -> Result<Renewed, Error> {
        let keys = self.keys.lock().await;
        let user =
            self.read::<User>(Key::User(caller.project.clone(), caller.user.clone())).await?;
        if user.revoked {
            return Err(Error::new(ErrorCode::Forbidden, "this user has been revoked"));
        }
        let (signer, role) = (keys.signer()?, Role::User(caller));
        let own = public_key.map(|key| signer.sign_for_joined(&role, &key, user.expires_at));
        let jwt = match own.transpose()?.flatten() {
            Some(jwt) => jwt,
            None => signer.issue_expiring(&role, user.expires_at)?.jwt().unwrap_or_default().into(),
        };
        Ok(Renewed { jwt })
    }

    pub(super) async fn revoke_user(
        self: Arc<Self>,
        caller: Caller,
        which: ByUser,
    ) -> Result<User, Error> {
        self.revoke_another(&caller, &which, &mut *self.keys.lock().await).await?;
        self.read(Key::User(which.project, which.name)).await
    }

    pub(super) async fn remove_user(
        self: Arc<Self>,
        caller: Caller,
        which: ByUser,
    ) -> Result<Departure, Error> {
        let mut keys = self.keys.lock().await;
        if (&which.project, &which.name) == (&Caller::admin().project, &Caller::admin().user) {
            return Err(
                Error::invalid("the first admin cannot be removed, only revoked").at("name")
            );
        }
        self.revoke_another(&caller, &which, &mut keys).await?;
        self.depart(&caller, Command::RemoveUser(which)).await
    }

    /// Other services keep records by the project's name, which a later project of that name would inherit. One of
    /// them may be down, so they are also asked when the project is gone already.
    pub(super) async fn delete_project(
        self: Arc<Self>,
        caller: Caller,
        ByName { name }: ByName<ProjectName>,
    ) -> Result<DeletedProject, Error> {
        let departure = match self.depart(&caller, Command::DeleteProject(name.clone())).await {
            Err(error) if error.code != ErrorCode::NotFound => return Err(error),
            departure => departure,
        };
        let deletion = ProjectDeletion { project: name, by: caller };
        let (webhooks, subscriptions, had_budget) = tokio::join!(
            self.bus.call_within::<DeleteProjectWebhooks>(&(), &deletion, SETTLE_SURELY),
            self.bus.call_within::<DeleteProjectSubscriptions>(&(), &deletion, SETTLE_SURELY),
            self.bus.call_within::<DeleteProjectBudget>(&(), &deletion, SETTLE_SURELY),
        );
        let (webhooks, subscriptions) = (webhooks.ok(), subscriptions.ok());
        let had_budget = had_budget.ok();
        let found_any = webhooks.as_ref().is_some_and(|names| !names.is_empty())
            || subscriptions.as_ref().is_some_and(|names| !names.is_empty())
            || had_budget == Some(true);
        let have_all_answered =
            webhooks.is_some() && subscriptions.is_some() && had_budget.is_some();
        let Departure { bookings, accelerators } = match departure {
            Ok(departure) => departure,
            // The project was gone already, but some of its records were left.
            Err(_) if found_any => Departure::default(),
            Err(not_found) if have_all_answered => return Err(not_found),
            Err(not_found) => {
                return Err(Error::not_found(format!(
                    "{}. A service did not answer, so a deleted project may still have webhooks, subscriptions or a budget; repeat this once all services run",
                    not_found.message
                )));
            }
        };
        Ok(DeletedProject { bookings, accelerators, webhooks, subscriptions, had_budget })
    }

    async fn depart(&self, caller: &Caller, command: Command) -> Result<Departure, Error> {
        let output = self.apply(Some(caller.into()), command, None).await?;
        let _ = self.settle(Default::default(), SETTLE_SURELY).await;
        match output {
            Output::Departure(departure) => Ok(departure),
            other => Err(unexpected(other)),
        }
    }

    async fn revoke_another(
        &self,
        caller: &Caller,
        which: &ByUser,
        keys: &mut Keys,
    ) -> Result<(), Error> {
        if (&which.project, &which.name) == (&caller.project, &caller.user) {
            let message =
                "that is your own user, and you would lock yourself out; have another admin do it";
            return Err(Error::invalid(message).at("name"));
        }
        let key = Key::User(which.project.clone(), which.name.clone());
        if self.read::<User>(key.clone()).await?.removed {
            return Err(not_found(&key));
        }
        self.revoke_as(caller.into(), which.clone(), keys).await
    }

    async fn revoke_as(&self, actor: Actor, which: ByUser, keys: &mut Keys) -> Result<(), Error> {
        let user = Caller { project: which.project.clone(), user: which.name.clone() };
        // The credential is revoked first, so that no record says "revoked" of one that works.
        self.revoke(keys, &Role::User(user)).await?;
        self.record_revocation(actor, which).await?;
        self.record_revocations(keys).await
    }

    /// Revokes the users whose time is up, and gives the time at which the next one's is. A credential expires by
    /// itself, but the user may also have earlier ones, logins to the dashboard, webhooks and queued jobs.
    async fn revoke_expired(&self, keys: &mut Keys) -> Result<Option<Timestamp>, Error> {
        let mut to_come = Vec::new();
        for User { project, name, expires_at, revoked, .. } in
            db::users(self.database.reader()).await.map_err(unavailable)?
        {
            match expires_at.filter(|_| !revoked) {
                Some(time) if time <= accelbus_bus::now() => {
                    self.revoke_as(PolicyActor::Expiry.into(), ByUser { project, name }, keys)
                        .await?
                }
                time => to_come.extend(time),
            }
        }
        Ok(to_come.into_iter().min())
    }

    pub(super) async fn revoke_as_they_expire(self: Arc<Self>) {
        loop {
            let next = self.revoke_expired(&mut *self.keys.lock().await).await;
            let pause = match next {
                Ok(None) => LONGEST_SLEEP,
                Ok(Some(next)) => {
                    let left = next.duration_since(accelbus_bus::now()).try_into();
                    LONGEST_SLEEP.min(left.unwrap_or_default())
                }
                Err(error) => {
                    tracing::warn!("cannot revoke an expired user yet: {error}");
                    RETRY
                }
            };
            let _ = tokio::time::timeout(pause, self.expiry_changed.notified()).await;
        }
    }

    /// Brings the records, by which a login to the dashboard ends, in line with the keys.
    async fn record_revocations(&self, keys: &mut Keys) -> Result<(), Error> {
        let users = keys.authority.as_ref().map_or(&[][..], Authority::unrecorded).to_vec();
        if users.is_empty() {
            return Ok(());
        }
        keys.tell_server().await?;
        for (project, name) in users {
            self.record_revocation(PolicyActor::Recovery.into(), ByUser { project, name }).await?;
        }
        keys.authority
            .iter_mut()
            .try_for_each(Authority::note_all_recorded)
            .map_err(Error::internal)
    }

    async fn record_revocation(&self, actor: Actor, user: ByUser) -> Result<(), Error> {
        match self.write::<User>(actor, Command::RevokeUser(user), None).await {
            // A restore may have brought back a database that never knew them.
            Err(error) if error.code != ErrorCode::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// Runs at each start, so that the keys and the records agree on who is revoked before any request.
    pub(super) async fn align_keys_and_records(&self) -> Result<(), Error> {
        let records = db::users(self.database.reader()).await.map_err(unavailable)?;
        let hosts = db::items(self.database.reader(), "host.", "", i32::MAX as usize).await;
        let hosts = hosts.map_err(unavailable)?.into_iter().flat_map(Host::try_from);
        let mut joined =
            Vec::from_iter(hosts.filter_map(|it| Some((Role::Agent(it.name), it.public_key?))));
        for User { project, name, public_keys, .. } in &records {
            let role = Role::User(Caller { project: project.clone(), user: name.clone() });
            joined.extend(public_keys.iter().map(|key| (role.clone(), key.clone())));
        }
        let mut keys = self.keys.lock().await;
        if let Some(authority) = &mut keys.authority {
            authority.learn_joined(joined)?;
            authority.follow_records(&records).map_err(Error::internal)?;
        }
        // The loops that run from here on try again, and say what is wrong.
        let _ = keys.tell_server().await;
        let _ = self.record_revocations(&mut keys).await;
        Ok(())
    }

    /// Finishes a revocation that a crash, the server or the database has cut short.
    pub(super) async fn keep_revocations_recorded(self: Arc<Self>) {
        loop {
            let recorded = self.record_revocations(&mut *self.keys.lock().await).await;
            if let Err(error) = recorded {
                tracing::warn!("cannot finish a revocation yet: {error}");
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    pub(super) async fn list_users(
        self: Arc<Self>,
        caller: Caller,
        page: Page<String>,
    ) -> Result<UserPage, Error> {
        let within = if caller.is_admin() { String::new() } else { format!("{}.", caller.project) };
        let (mut users, more) = self.page::<User>(("user", &within), page).await?;
        let last = users.last().filter(|_| more);
        let next_marker = last.map(|user| format!("{}.{}", user.project, user.name));
        users.retain(|user| !user.removed);
        Ok(UserPage { next_marker, users })
    }
}
