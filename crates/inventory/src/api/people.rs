//! Projects, users and their credentials.

use std::sync::Arc;

use accelbus_bus::credentials::Role;
use accelbus_protocol::{
    Caller, Empty, Error, ErrorCode, ProjectName,
    api::inventory::*,
    audit::{Actor, PolicyActor},
    item::Key,
    people::{Project, User},
};

use accelbus_store::unavailable;

use super::{Api, ticket};
use crate::{
    Authority, db,
    keys::{Keys, RETRY},
    state::{Command, not_found},
};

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
        let ticket = ticket::<AddUser>(&caller, new.request_id.as_ref(), &new)?;
        let mut keys = self.keys.lock().await;
        // A revocation that was recorded later would hit the user who is added again here.
        self.record_revocations(&mut keys).await?;
        let (project, user) = (new.project.clone(), new.name.clone());
        keys.signer()?;
        let record = self.write(&caller, Command::AddUser(new), ticket).await?;
        // A late copy of the first request must not let a revoked user back in.
        if self.read::<User>(Key::User(project.clone(), user.clone())).await?.revoked {
            let message = "the user has been revoked since this `request_id` added them";
            return Err(Error::new(ErrorCode::Conflict, message).at("request_id"));
        }
        let creds = keys.enrol(Caller { project, user })?;
        drop(keys);
        self.queues.create_missing_or_time_out().await;
        Ok(Enrolled { record, creds })
    }

    /// The reply has no seed. So it is of use only to a caller whose own key is the user's present one, and
    /// cannot outlast a revocation.
    pub(super) async fn renew_credential(
        self: Arc<Self>,
        caller: Caller,
        _: Empty,
    ) -> Result<Renewed, Error> {
        let keys = self.keys.lock().await;
        if self.read::<User>(Key::User(caller.project.clone(), caller.user.clone())).await?.revoked
        {
            return Err(Error::new(ErrorCode::Forbidden, "this user has been revoked"));
        }
        let credentials = keys.signer()?.issue(&Role::User(caller)).map_err(Error::internal)?;
        Ok(Renewed { jwt: credentials.jwt().unwrap_or_default().into() })
    }

    pub(super) async fn revoke_user(
        self: Arc<Self>,
        caller: Caller,
        which: ByUser,
    ) -> Result<User, Error> {
        let user = Caller { project: which.project.clone(), user: which.name.clone() };
        if user == caller {
            return Err(Error::field(
                "name",
                "is your own, and you would lock yourself out; have another admin do it",
            ));
        }
        let mut keys = self.keys.lock().await;
        self.read::<User>(Key::User(which.project.clone(), which.name.clone())).await?;
        // The credential is revoked first, so that no record says "revoked" of one that works.
        self.revoke(&mut keys, &Role::User(user)).await?;
        self.record_revocation((&caller).into(), which.clone()).await?;
        self.record_revocations(&mut keys).await?;
        self.read(Key::User(which.project, which.name)).await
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
        let mut keys = self.keys.lock().await;
        if let Some(authority) = &mut keys.authority {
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
        let (users, more) = self.page::<User>(("user", &within), page).await?;
        let last = users.last().filter(|_| more);
        Ok(UserPage {
            next_marker: last.map(|user| format!("{}.{}", user.project, user.name)),
            users,
        })
    }
}
