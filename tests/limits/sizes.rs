//! Each size and count: taken at its limit, and refused one past it.

use accelbus_bus::{
    Access, Bus,
    credentials::{Credentials, Role},
};
use accelbus_protocol::{
    Caller, ErrorCode,
    api::tracker::{Submit, SubmitRequest},
    digest::Digest,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::Capped;
use crate::lab::{Client, Lab, Ran};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// `shape`, with its `*` drawn out so that it takes `bytes` as JSON.
fn sized(shape: Value, bytes: usize) -> Value {
    let shape = shape.to_string();
    serde_json::from_str(&shape.replace('*', &"x".repeat(bytes + 1 - shape.len()))).unwrap()
}

fn job(mut fields: Value) -> Value {
    fields.as_object_mut().unwrap().entry("command").or_insert(json!(["true"]));
    fields
}

fn nested(depth: usize) -> String {
    format!("{}{}", "[".repeat(depth), "]".repeat(depth))
}

/// `refusal` is the error's code, its field, and how its message gives the limit if not as a plain number.
async fn holds<B: ToString>(
    client: &Client,
    operation: &str,
    limit: usize,
    (code, field, worded): (&str, &str, Option<&str>),
    body: impl Fn(usize) -> B,
) {
    let error = client.refusal(operation, body(limit + 1)).await;
    let named = worded.map_or(limit.to_string(), Into::into);
    assert!(error["message"].as_str().unwrap().contains(&named), "{field}: {error}");
    assert_eq!(
        (&error["code"], error["field"].as_str().unwrap_or("")),
        (&json!(code), field),
        "{error}"
    );
    client.ask(operation, body(limit)).await.unwrap_or_else(|error| panic!("{field}: {error}"));
}

#[tokio::test]
async fn each_field_of_a_job_and_its_properties_holds_up_to_its_limit() {
    let lab = Lab::new();
    let up = Capped::up(&lab, "--without agent,mapper,renter,web").await;
    let ann = &lab.member("vision", "ann").await;
    let first = ann.submit(job(json!({"array": "1-50001"}))).await;
    let ids = |count: usize| Vec::from_iter(first + 1..=first + count as u64);

    for (field, limit, shape) in [
        ("command", 128 * KIB, json!(["echo", "*"])),
        ("env", 256 * KIB, json!({"A": "*"})),
        ("script", 256 * KIB, json!("#!*")),
        ("keep_env", 16 * KIB, json!(["*"])),
        ("name", 256, json!("*")),
        ("cwd", 4 * KIB, json!("/*")),
        ("request_id", 4 * KIB, json!("*")),
        ("completion_key", 4 * KIB, json!("*")),
        ("stdout_file", 4 * KIB, json!("*")),
        ("stderr_file", 4 * KIB, json!("*")),
    ] {
        let body = |bytes| job(json!({field: sized(shape.clone(), bytes)}));
        holds(ann, "tracker.submit", limit, ("too_large", field, None), body).await;
    }
    let mounts = |bytes| {
        let mut mounts: Vec<_> = (0..4).map(|it| format!("/a:/{it}{}", "x".repeat(4000))).collect();
        mounts.push("/a:/*".into());
        job(json!({"image": "a", "mounts": sized(json!(mounts), bytes)}))
    };
    holds(ann, "tracker.submit", 16 * KIB, ("too_large", "mounts", None), mounts).await;
    let resources = |bytes| job(json!({"resources": sized(json!({"regions": ["*"]}), bytes)}));
    holds(ann, "tracker.submit", 16 * KIB, ("too_large", "resources", None), resources).await;
    let array = |count| job(json!({"array": format!("1-{count}")}));
    holds(ann, "tracker.submit", 250_000, ("invalid", "array", None), array).await;
    let after = |count| job(json!({"after": ids(count)[..5], "after_any": ids(count)[5..]}));
    holds(ann, "tracker.submit", 10_000, ("too_large", "after", None), after).await;
    let retries = |count| job(json!({"retries": count}));
    holds(ann, "tracker.submit", 100, ("invalid", "retries", None), retries).await;
    let wait = |count| json!({"ids": ids(count), "timeout_ms": 0});
    holds(ann, "tracker.wait_many", 50_000, ("too_large", "ids", None), wait).await;

    let set = "tracker.property.set";
    let value = |bytes| json!({"id": first, "name": "a", "value": sized(json!("*"), bytes)});
    holds(ann, set, 64 * KIB, ("too_large", "value", None), value).await;
    let name = |bytes| json!({"id": first, "name": sized(json!("*"), bytes), "value": 1});
    holds(ann, set, 256, ("too_large", "name", None), name).await;
    let deep = |depth| format!(r#"{{"id": {first}, "name": "a", "value": {}}}"#, nested(depth));
    holds(ann, set, 64, ("invalid", "value", None), deep).await;
    let bottomless = ann.refusal(set, deep(500_000)).await;
    assert!(bottomless["message"].as_str().unwrap().ends_with("which is 64"), "{bottomless}");

    // Each counts as the JSON `[name, value]`.
    let eighth = |name: usize, bytes| json!({"id": first + 1, "name": name.to_string(), "value": sized(json!("*"), bytes - 6)});
    for name in 1..8 {
        ann.call(set, eighth(name, 64 * KIB)).await;
    }
    holds(ann, set, 512 * KIB, ("too_large", "", None), |bytes| eighth(8, bytes - 448 * KIB)).await;
    let numbered = |name: usize| json!({"id": first + 2, "name": name.to_string(), "value": 1});
    futures_util::future::join_all((1..=256).map(|name| ann.call(set, numbered(name)))).await;
    holds(ann, set, 256, ("too_large", "", None), numbered).await;
    up.has_kept_within_it();
}

#[tokio::test]
async fn messages_uploads_and_catalogs_hold_up_to_their_limits() {
    let lab = Lab::new();
    let up = Capped::up(&lab, "--without renter,web").await;
    let admin = &lab.admin().await;

    let padded = |bytes: usize| format!("{{{}}}", " ".repeat(bytes - 2));
    admin.ask("tracker.list", padded(MIB)).await.unwrap();
    // Of all bodies of that size, this takes the most memory to read.
    let zeros = format!(r#"{{"command": [{}0]}}"#, "0,".repeat(MIB / 2 - 8));
    assert_eq!(admin.refusal("tracker.submit", zeros).await["field"], "command[0]");
    let credentials = Credentials::read(&lab.path("state/admin.creds")).ok();
    let bus =
        Bus::connect(&Access { server: lab.url(), credentials }, &Role::User(Caller::admin()))
            .await;
    let request = SubmitRequest { command: vec!["x".repeat(MIB)], ..Default::default() };
    let error = bus.unwrap().call::<Submit>(&Caller::admin(), &request).await.unwrap_err();
    assert!(error.code == ErrorCode::TooLarge && error.message.ends_with("1048576"), "{error}");

    // Both are refused by the size that they announce, before any of it is sent.
    let upload =
        |size| json!({"digest": Digest::of("a"), "size": size, "offset": 0, "data": "AAAA"});
    holds(
        admin,
        "tracker.upload",
        1024 * MIB,
        ("too_large", "size", Some("limit is 1 GB")),
        upload,
    )
    .await;
    let catalog = |size| json!({"provider": "a", "request_id": "r", "size": size, "data": "AAAA"});
    holds(admin, "mapper.catalog.import", 64 * MIB, ("too_large", "", Some("64 MB")), catalog)
        .await;
    let part = |bytes| json!({"digest": Digest::of("b"), "size": MIB, "offset": 0, "data": BASE64_STANDARD.encode(vec![0; bytes])});
    holds(admin, "tracker.upload", 512 * KIB, ("too_large", "data", None), part).await;

    // The beginning of an archive is enough, since a file's header has its size.
    let mut shell = lab.program("sh");
    shell.args(["-c", "truncate -s 17179869185 big; tar -c big | head -c 10240 | gzip > big.tgz"]);
    Ran::of(shell).await.succeeded();
    let archive = std::fs::read(lab.path("big.tgz")).unwrap();
    let (digest, data) = (Digest::of(&archive), BASE64_STANDARD.encode(&archive));
    admin
        .call(
            "tracker.upload",
            json!({"digest": digest, "size": archive.len(), "offset": 0, "data": data}),
        )
        .await;
    let job = admin.wait(admin.submit(job(json!({"upload": digest}))).await, "completed").await;
    assert!(job["message"].as_str().unwrap().contains("unpacks to more than 16 GB"), "{job}");
    up.has_kept_within_it();
}

#[tokio::test]
async fn a_user_who_fills_the_queue_leaves_room_for_others() {
    let lab = Lab::new();
    let up = Capped::up(&lab, "--without agent,mapper,renter,web").await;
    // An admin's credential may publish as anyone.
    let user = async |name: &str| {
        Client::connect(&lab.url(), &lab.path("state/admin.creds"), "vision", name).await
    };
    let (array, single) =
        (|count: u32| job(json!({"array": format!("1-{count}")})), job(json!({})));
    let is_busy = async |client: &Client, limit: &str| {
        let error = client.refusal("tracker.submit", &single).await;
        assert!(
            error["code"] == "busy" && error["message"].as_str().unwrap().contains(limit),
            "{error}"
        );
    };

    let ann = user("ann").await;
    for count in [250_000, 250_000, 250_000, 150_000] {
        ann.submit(array(count)).await;
    }
    is_busy(&ann, "900000 of them yours. The limit is 900000").await;

    let bob = user("bob").await;
    bob.submit(array(9_999)).await;
    let last = bob.submit(single.clone()).await;
    is_busy(&bob, "10000 for each user").await;
    bob.call("tracker.cancel", json!({"id": last})).await;
    bob.submit(single.clone()).await;

    for number in 1..10 {
        user(&format!("user-{number}")).await.submit(array(10_000)).await;
    }
    is_busy(&user("late").await, "the limit is 1000000").await;
    up.has_kept_within_it();
}

#[tokio::test]
async fn a_user_cannot_fill_the_memory_with_large_jobs() {
    let lab = Lab::new();
    let up = Capped::up(&lab, "--without agent,mapper,renter,web").await;
    let (ann, bob) = (lab.member("vision", "ann").await, lab.member("vision", "bob").await);
    let large = job(json!({"command": sized(json!(["echo", "*"]), 128 * KIB)}));

    let submits = stream::iter(0..1040).map(|_| ann.ask("tracker.submit", &large));
    let replies: Vec<_> = submits.buffered(8).collect().await;

    // Each counts for a little over 127 KiB.
    let taken = replies.iter().take_while(|reply| reply.is_ok()).count();
    assert!((1024..=1032).contains(&taken), "{taken}");
    for error in replies[taken..].iter().map(|reply| reply.as_ref().unwrap_err()) {
        let message = error["message"].as_str().unwrap();
        assert!(error["code"] == "busy" && message.contains("limit is 134217728"), "{error}");
    }
    bob.submit(large.clone()).await;
    ann.submit(job(json!({"env": {"A": "x".repeat(200 * KIB)}}))).await;
    ann.call("tracker.cancel", json!({"id": 2})).await;
    ann.submit(large).await;
    up.has_kept_within_it();
}
