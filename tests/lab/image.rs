//! A container image of this machine's own programs, so that no test needs a registry.

use super::{ACCELBUS, Lab, Ran};

const PROGRAMS: &str = "sh cat df flock id ln ls sleep tail head touch";

pub fn engine() -> String {
    std::env::var("ACCELBUS_TEST_ENGINE").unwrap_or("docker".into())
}

/// It is removed on drop, with every container of it.
pub struct Image(pub String);

impl Image {
    pub async fn import(lab: &Lab) -> Self {
        let name = format!("localhost/accelbus-test:{}", lab.port);
        let script = format!(
            r#"for name in {PROGRAMS}; do install -D $(which $name) root/bin/$name; done
            ldd root/bin/* {ACCELBUS} | grep -o '[[:space:]]/[^ ]*' | sort -u | while read file; do install -D $file root$file; done
            install -d -m 1777 root/tmp
            tar -C root -c . | {} import --change 'ENV PATH=/bin OF_THE_IMAGE=yes' - {name} 2>&1"#,
            engine()
        );
        let mut import = lab.program("sh");
        import.args(["-ec", &script]);
        Ran::of(import).await.succeeded();
        Self(name)
    }

    pub async fn containers(&self, lab: &Lab) -> usize {
        let mut list = lab.program(engine());
        list.args(["ps", "-aq", "--filter", &format!("ancestor={}", self.0)]);
        Ran::of(list).await.succeeded().lines().count()
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let script = format!(
            "{0} ps -aq --filter ancestor={1} | xargs -r {0} rm -f; {0} rmi -f {1}",
            engine(),
            self.0
        );
        let _ = std::process::Command::new("sh").args(["-c", &script]).output();
    }
}
