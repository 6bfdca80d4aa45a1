//! `docker-compose.yml` with the TLS that its ports have beyond loopback.

use super::stack::Stack;
use crate::lab::{Lab, Ran};

#[tokio::test]
#[ignore = "needs images: scripts/dev compose"]
async fn with_tls_a_laptop_joins_by_a_token_runs_a_job_and_opens_the_dashboard() {
    let (stack, laptop) = (Stack::new(&[]), Lab::new());
    stack.lab.write("env", "ACCELBUS_TLS=true\nACCELBUS_WEB_TLS=true\n");
    stack.up().await;
    let token = stack.lab.ok("invite user ann --project vision").await;

    let greeting = laptop.ok(&format!("join {token}")).await;

    assert!(greeting.contains(" at tls://"), "{greeting}");
    assert_eq!(laptop.ok("run --gpu 1 -- echo hello").await, "hello\n");
    laptop.write("ca.pem", stack.ok("run --rm -T admin cat /var/lib/accelbus/tls/ca.pem").await);
    let (link, mut curl) = (laptop.ok("web").await, laptop.program("curl"));
    curl.args(["--silent", "--show-error", "--include", "--cacert", "ca.pem", link.trim()]);
    let reply = Ran::of(curl).await.succeeded();
    assert!(link.starts_with("https://") && reply.contains(" 303"), "{link} {reply}");
}
