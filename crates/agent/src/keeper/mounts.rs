//! Which of a host's paths a job's container may have. This runs under the job's account.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use accelbus_protocol::{
    container::Mount,
    phrase::{listed, quoted},
};
use rustix::{
    fs::{Access, Mode},
    process::geteuid,
};
use serde::{Deserialize, Serialize};

/// A folder under which containers may mount.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllowedMount {
    pub folder: PathBuf,
    pub read_only: bool,
}

/// Gives the mount with its links resolved, or says why it is refused.
///
/// The engine finds the source again by its path, as root. So where the job has another account than
/// the agent, no folder above the source may be one in which that account could put a link meanwhile.
pub fn check(
    mount: &Mount,
    allowed: &[AllowedMount],
    is_another_account: bool,
) -> Result<Mount, String> {
    let name = quoted(&mount.source);
    let source =
        fs::canonicalize(&mount.source).map_err(|error| format!("cannot mount {name}: {error}"))?;
    let roots =
        allowed.iter().filter_map(|root| Some((root.folder.canonicalize().ok()?, root.read_only)));
    let nearest = roots
        .filter(|(root, _)| source.starts_with(root))
        .max_by_key(|(root, _): &(PathBuf, _)| root.clone());
    match nearest {
        None if allowed.is_empty() => {
            return Err(format!(
                "this host allows no mounts, so not {name}; its admin allows a folder with --allow-mount"
            ));
        }
        None => {
            let roots = listed(allowed.iter().map(|root| root.folder.display()), "and");
            return Err(format!(
                "{name} is outside what this host allows to be mounted, which is {roots}"
            ));
        }
        Some((_, true)) if !mount.read_only => {
            return Err(format!("this host allows {name} to be mounted only for reading; add :ro"));
        }
        Some(_) => {}
    }
    let is_loose = |path: &&Path| path.parent().is_some_and(|folder| can_replace(folder, path));
    if is_another_account
        && let Some(folder) = source.ancestors().filter(is_loose).last().and_then(Path::parent)
    {
        return Err(format!(
            "{name} lies in {}, which the job's account can change while the container starts; mount that folder itself",
            folder.display()
        ));
    }
    let source = source
        .into_os_string()
        .into_string()
        .map_err(|_| format!("{name} leads to a path that is not UTF-8"))?;
    Ok(Mount { source, ..mount.clone() })
}

/// In a sticky folder, such as `/tmp`, an account can replace only its own entries.
fn can_replace(folder: &Path, entry: &Path) -> bool {
    let is_own = |path| fs::metadata(path).is_ok_and(|it| it.uid() == geteuid().as_raw());
    let is_sticky = fs::metadata(folder).is_ok_and(|it| it.mode() & Mode::SVTX.bits() != 0);
    let is_writable = rustix::fs::access(folder, Access::WRITE_OK).is_ok();
    is_own(folder) || (is_writable && (!is_sticky || is_own(entry)))
}

/// The engine makes a missing working folder or mount point as root, and within a mount that is on the
/// host. So they are made here first, or the job is refused.
pub fn make_places(mounts: &[Mount], cwd: Option<&str>) -> Result<(), String> {
    let targets: Vec<_> = mounts.iter().map(|mount| (without_dots(&mount.target), mount)).collect();
    let points = targets.iter().map(|(target, mount)| (target.clone(), Some(*mount)));
    for (place, inner) in points.chain(cwd.map(|cwd| (without_dots(cwd), None))) {
        let around = targets.iter().filter(|(_, outer)| Some(*outer) != inner);
        let around =
            around.filter_map(|(target, outer)| Some((place.strip_prefix(target).ok()?, outer)));
        let Some((rest, outer)) = around.min_by_key(|(rest, _)| rest.as_os_str().len()) else {
            continue;
        };
        let path = Path::new(&outer.source).join(rest);
        // In the container a link leads elsewhere than here, perhaps into another mount.
        let mut within = path.ancestors().take(rest.components().count());
        if let Some(link) = within.find(|it| it.is_symlink()) {
            return Err(format!(
                "{} in the container is reached through the link {}; name its target",
                place.display(),
                link.display()
            ));
        }
        if outer.read_only || path.exists() {
            continue;
        }
        let made = match inner.is_some_and(|inner| !Path::new(&inner.source).is_dir()) {
            true => fs::create_dir_all(path.parent().unwrap_or(&path))
                .and_then(|()| fs::File::create_new(&path).map(drop)),
            false => fs::create_dir_all(&path),
        };
        made.map_err(|error| {
            format!(
                "cannot make {} for {} in the container: {error}",
                path.display(),
                place.display()
            )
        })?;
    }
    Ok(())
}

/// As an engine reads a path in a container.
fn without_dots(path: &str) -> PathBuf {
    Path::new(path).components().fold(PathBuf::new(), |mut whole, part| {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
        whole
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_stays_within_what_the_host_allows_wherever_its_links_lead() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["data/sets/a", "data/scratch", "database"] {
            std::fs::create_dir_all(root.join(name)).unwrap();
        }
        std::os::unix::fs::symlink(root.join("database"), root.join("data/door")).unwrap();
        let mount = |text: &str| format!("{}/{text}", root.display()).parse::<Mount>().unwrap();
        let allowed = [("data", true), ("data/scratch", false)]
            .map(|(name, read_only)| AllowedMount { folder: root.join(name), read_only });

        for text in ["data/sets/a:/in:ro", "data/scratch:/out"] {
            assert_eq!(check(&mount(text), &allowed, false), Ok(mount(text)));
        }
        for (text, is_another_account, cause) in [
            ("data/sets", false, "only for reading"),
            ("database:ro", false, "is outside"),
            ("data/door:ro", false, "is outside"),
            ("data/../database:ro", false, "is outside"),
            ("data/none:ro", false, "No such file"),
            ("data/sets/a:ro", true, "can change"),
        ] {
            let refusal = check(&mount(text), &allowed, is_another_account).unwrap_err();
            assert!(refusal.contains(cause), "{text}: {refusal}");
        }
        assert!(check(&mount("data"), &[], false).unwrap_err().contains("--allow-mount"));
    }
}
