//! Scripts name their user by the Unix login, which need not be that user's name here.

use accelbus_bus::user::Client;
use accelbus_protocol::{Caller, Error, ProjectName, UserName, job::Job};
use nix::unistd::{Uid, User};

/// A user whose jobs are asked for.
#[derive(Clone, Debug, PartialEq)]
pub enum Whose {
    Own,
    Named(UserName),
}

impl Whose {
    /// They are joined by commas.
    pub fn read_list(text: &str) -> Result<Vec<Self>, Error> {
        let own =
            [login(), Some(Uid::effective().to_string()), std::env::var("SLURM_JOB_USER").ok()];
        let read = |name: &str| match own.iter().flatten().any(|own| own == name) {
            true => Ok(Self::Own),
            false => name
                .parse()
                .map(Self::Named)
                .map_err(|_| Error::invalid(format!("Invalid user: {name}"))),
        };
        text.split(',').filter(|name| !name.is_empty()).map(read).collect()
    }

    /// The filters of a request for a list.
    pub fn filters(&self, client: &Client) -> (Option<ProjectName>, Option<UserName>) {
        match self {
            Self::Own => client.own_user().map(|it| (it.project, it.user)).unzip(),
            Self::Named(name) => (None, Some(name.clone())),
        }
    }
}

pub fn login() -> Option<String> {
    std::env::var("USER").ok().or_else(|| Some(User::from_uid(Uid::effective()).ok()??.name))
}

/// Names the users of jobs. The caller goes by their login, so that `squeue | grep $USER` works.
pub struct UserNames {
    /// `None` inside a job, where all jobs are the caller's.
    caller: Option<Caller>,
    login: Option<String>,
}

impl UserNames {
    pub fn of(client: &Client) -> Self {
        Self { caller: client.own_user(), login: login() }
    }

    pub fn name(&self, job: &Job) -> String {
        let is_own =
            self.caller.as_ref().is_none_or(|it| it.project == job.project && it.user == job.user);
        self.login.clone().filter(|_| is_own).unwrap_or_else(|| job.user.to_string())
    }
}
