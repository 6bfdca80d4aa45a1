//! The saved login, and the same person's logins for their other projects.

use std::{fs, io, path::PathBuf};

use accelbus_bus::{
    credentials::{Credentials, Role},
    user::OTHER_LOGINS_FOLDER,
};
use accelbus_protocol::{Caller, ProjectName};

use crate::{
    files::{role_in, write_credentials},
    home::Home,
};

fn user_of(credentials: &Credentials) -> Option<Caller> {
    if let Role::User(user) = credentials.role()? { Some(user) } else { None }
}

fn other_login(home: &Home, project: &ProjectName) -> PathBuf {
    home.path().join(OTHER_LOGINS_FOLDER).join(format!("{project}.creds"))
}

/// The file of the login for `project`, if one is saved.
pub fn of_project(home: &Home, project: &ProjectName) -> Option<PathBuf> {
    let is_its =
        |file: &PathBuf| matches!(role_in(file), Some(Role::User(it)) if it.project == *project);
    [home.login(), other_login(home, project)].into_iter().find(is_its)
}

/// The projects that have a login here, apart from the usual one.
pub fn other_projects(home: &Home) -> Vec<ProjectName> {
    let files = fs::read_dir(home.path().join(OTHER_LOGINS_FOLDER)).into_iter().flatten().flatten();
    let users = files.filter_map(|file| user_of(&Credentials::read(&file.path()).ok()?));
    let mut projects = Vec::from_iter(users.map(|user| user.project));
    projects.sort();
    projects
}

/// Makes this the usual login. The earlier ones are kept if they are for other projects of the same deployment.
pub fn save(home: &Home, credentials: &Credentials) -> anyhow::Result<()> {
    home.folder("")?;
    let earlier =
        Credentials::read(&home.login()).ok().filter(|it| it.issuer() == credentials.issuer());
    let user = user_of(credentials);
    match (earlier.as_ref().and_then(|it| Some((it, user_of(it)?))), &user) {
        (Some((earlier, theirs)), Some(user)) => {
            if theirs.project != user.project {
                home.folder(OTHER_LOGINS_FOLDER)?;
                write_credentials(&other_login(home, &theirs.project), earlier)?;
            }
        }
        _ => if_there(fs::remove_dir_all(home.path().join(OTHER_LOGINS_FOLDER))).map(drop)?,
    }
    write_credentials(&home.login(), credentials)?;
    if let Some(user) = user {
        if_there(fs::remove_file(other_login(home, &user.project)))?;
    }
    Ok(())
}

/// Deletes all logins, and says whether there was one.
pub fn forget(home: &Home) -> io::Result<bool> {
    if_there(fs::remove_dir_all(home.path().join(OTHER_LOGINS_FOLDER)))?;
    if_there(fs::remove_file(home.login()))
}

fn if_there(removed: io::Result<()>) -> io::Result<bool> {
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        removed => removed.and(Ok(true)),
    }
}
