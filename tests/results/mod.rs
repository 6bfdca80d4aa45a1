//! Promise 9: a job's results follow it, and their last copy goes only when somebody asks for that.

mod downloads;
mod following;
mod last_copies;
mod leaving_hosts;
mod nodes;
mod pytorch;
mod stores;
mod streams;
mod transfers;

use std::fs;

use crate::lab::Lab;

impl Lab {
    /// Runs `sh -c SCRIPT` in the job's output folder, until the job has succeeded.
    pub async fn produce(&self, flags: &str, script: &str) -> u64 {
        let script = format!("lab={}; cd $ACCELBUS_OUTPUT; {script}", self.path("").display());
        let id =
            self.submit(&format!("{flags} -- sh -ec {}", shlex::try_quote(&script).unwrap())).await;
        self.ok(&format!("wait {id}")).await;
        id
    }

    /// Runs a job whose result is `model`, with so many random bytes. The lab's `model-ID` has the same.
    pub async fn produce_model(&self, flags: &str, size: &str) -> u64 {
        self.produce(
            flags,
            &format!("head -c {size} /dev/urandom | tee model > $lab/model-$ACCELBUS_JOB_ID"),
        )
        .await
    }

    /// Downloads the result of [`Self::produce_model`], and asserts that it is whole.
    pub async fn assert_has_model(&self, id: u64) {
        self.ok(&format!("download {id} --out fetched")).await;
        self.assert_is_model("fetched/model", id);
        fs::remove_dir_all(self.path("fetched")).unwrap();
    }

    #[track_caller]
    pub fn assert_is_model(&self, path: &str, id: u64) {
        let read = |path: &str| fs::read(self.path(path)).unwrap();
        assert!(read(path) == read(&format!("model-{id}")), "{path} is not job {id}'s model");
    }

    /// The paths of the files and links in a folder, in order and with spaces between them.
    pub async fn files_in(&self, folder: &str) -> String {
        let list = format!("find {folder} ! -type d -printf '%P\\n' | LC_ALL=C sort | xargs");
        crate::tracker::files::shell(self, &list).await.trim().into()
    }

    /// Lets the next jobs start on this host, and on none of the others.
    pub async fn open_only(&self, host: &str) {
        for other in self.json("hosts").await.as_array().unwrap() {
            let name = other["name"].as_str().unwrap();
            self.ok(&format!("host {} {name}", if name == host { "uncordon" } else { "cordon" }))
                .await;
        }
    }
}
