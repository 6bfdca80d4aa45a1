//! What receivers get, whatever fails on the way.

use serde_json::{Value, json};

use super::{
    HOSTILE, has,
    receiver::{Post, Receiver},
};
use crate::lab::{Lab, eventually};

/// The webhook, once a field of it has this value.
async fn listed(lab: &Lab, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let admin = lab.admin().await;
    eventually(&format!("webhook {name} is as expected"), async || {
        let all = admin.call("web.webhook.list", json!({})).await;
        all["webhooks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name && holds(it))
            .cloned()
    })
    .await
}

fn jobs_of(posts: &[Post]) -> Vec<u64> {
    posts.iter().map(|post| post.json()["data"]["id"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn a_receiver_that_is_down_while_100_jobs_finish_and_web_restarts_gets_all_100_signed_and_in_order()
 {
    let (lab, receiver) = (Lab::with("--without web --cpus 8").await, Receiver::down());
    let web = lab.start("serve web").await;
    let ann = lab.member("vision", "ann").await;
    lab.ok("run --creds ann.creds --name too-early -- true").await;
    let add = format!(
        "webhook add ci --project vision --type job.completed --url {}",
        receiver.url("/ci")
    );
    let secret = lab.ok(&add).await;
    let fifty = async || {
        let first = ann.submit(json!({"command": ["true"], "array": "1-50"})).await;
        assert_eq!(
            ann.outcomes(&Vec::from_iter(first..first + 50)).await,
            json!({"succeeded": 50})
        );
    };

    fifty().await;
    lab.ok("run --name of-another-project -- true").await;
    has(
        &listed(&lab, "ci", |it| it["failing_since"].is_string()).await["problem"].to_string(),
        &["cannot reach the receiver"],
    );
    web.kill().await;
    fifty().await;
    let web = lab.start("serve web").await;
    let posts = receiver.clone().start().await.gets(100, "/ci").await;

    let completed = ann.feed("tracker", &["job.completed"]).await;
    assert_eq!(Vec::from_iter(posts.iter().map(Post::json)), completed[1..]);
    for post in &posts {
        assert!(post.is_signed_by(&secret), "{post:?}");
        assert_eq!(post.headers["webhook-id"], post.json()["id"].as_str().unwrap());
        assert_eq!(post.headers["content-type"], "application/cloudevents+json");
    }
    assert!(!Post { body: posts[1].body.clone(), ..posts[0].clone() }.is_signed_by(&secret));

    // What was delivered is not sent again.
    assert_eq!(listed(&lab, "ci", |it| it["delivered"] == 100).await["problem"], json!(null));
    web.ctrl_c().await;
    lab.start("serve web").await;
    let last = ann.submit(json!({"command": ["true"]})).await;
    assert_eq!(jobs_of(&receiver.gets(101, "/ci").await[100..]), [last]);
}

#[tokio::test]
async fn a_dead_receiver_delays_no_other_and_a_redirect_is_not_followed() {
    let (lab, receiver) = (Lab::with("").await, Receiver::down().start().await);
    for name in ["silent", "moved", "flaky", "well"] {
        lab.ok(&format!(
            "webhook add {name} --project admin --url {}",
            receiver.url(&format!("/{name}"))
        ))
        .await;
    }
    lab.ok("run -- true").await;
    lab.ok("run -- true").await;

    assert_eq!(jobs_of(&receiver.gets(2, "/well").await), [2, 3]);
    assert_eq!(jobs_of(&receiver.gets(4, "/flaky").await), [2, 2, 3, 3]);
    assert_eq!(jobs_of(&receiver.gets(2, "/moved").await[..2]), [2, 2]);
    assert!(jobs_of(&receiver.gets(1, "/silent").await).iter().all(|&id| id == 2));
    has(&lab.ok("webhook list").await, &["307 Temporary Redirect, and redirects are not followed"]);
    let tested = lab.cli("webhook test moved").await;
    assert!(tested.status == 1 && tested.stdout.contains("not delivered"), "{tested:?}");
    assert!(receiver.posts("/elsewhere").is_empty());

    has(&lab.ok("webhook update moved").await, &["is unchanged, and tries again at once"]);
    lab.ok(&format!("webhook update moved --url {}", receiver.url("/new"))).await;
    assert_eq!(jobs_of(&receiver.gets(2, "/new").await), [2, 3]);
    lab.ok(&format!("webhook update silent --skip --url {}", receiver.url("/afresh"))).await;
    lab.ok("webhook remove well").await;
    lab.ok("run -- true").await;
    assert_eq!(jobs_of(&receiver.gets(1, "/afresh").await), [4]);
    assert_eq!(receiver.gets(3, "/new").await.len(), 3);
    assert_eq!(receiver.posts("/well").len(), 2);
}

#[tokio::test]
async fn slack_and_ntfy_get_a_sentence_in_which_a_jobs_name_stays_text() {
    let (lab, receiver) = (Lab::with("").await, Receiver::down().start().await);
    let ann = lab.member("vision", "ann").await;
    let add = async |format: &str, url: String| {
        let types = "job.completed,host.updated";
        lab.ok(&format!(
            "webhook add {format} --project vision --format {format} --type {types} --url {url}"
        ))
        .await
    };
    let secret = add("slack", receiver.url("/slack")).await;
    add("ntfy", receiver.url("/ntfy").replace("//", "//ann:hunter2@")).await;
    ann.submit(json!({"name": format!("{HOSTILE}\r\nTags: skull"), "command": ["false"]})).await;
    receiver.gets(1, "/ntfy").await;
    ann.submit(json!({"name": "sweep", "command": ["true"], "array": "1-5"})).await;
    receiver.gets(2, "/ntfy").await;
    lab.ok("host cordon gpu-1 --reason '<!here> fans'").await;

    let (slack, ntfy) = (receiver.gets(3, "/slack").await, receiver.gets(3, "/ntfy").await);
    let texts: Vec<_> =
        slack.iter().map(|post| post.json()["text"].as_str().unwrap().to_owned()).collect();
    assert!(texts.iter().all(|text| !text.contains(['<', '>', '\x1b', '\r'])), "{texts:?}");
    has(
        &texts[0],
        &[
            "Job 2 failed: &lt;img",
            "&lt;!channel&gt; &lt;@U1&gt; &amp;amp;",
            "by ann of vision, on gpu-1",
            "status 1",
            "/jobs/2",
        ],
    );
    has(
        &texts.concat(),
        &[
            "Array 3-7 completed: sweep, by ann of vision: 5 succeeded",
            "Host gpu-1 updated",
            "&lt;!here&gt; fans",
        ],
    );
    assert!(slack[0].json()["mrkdwn"] == false && slack[0].is_signed_by(&secret));
    let header = |name| {
        ntfy[0].headers.get_all(name).iter().map(|it| it.to_str().unwrap()).collect::<String>()
    };
    assert_eq!(
        ["title", "tags", "authorization"].map(header),
        ["Job 2 failed", "warning", "Basic YW5uOmh1bnRlcjI="]
    );
    assert!(
        ntfy[0].body.starts_with(&HOSTILE.replace('\x1b', "\\u{1b}"))
            && !ntfy[0].body.contains(char::is_control)
    );
    assert_eq!(lab.ok("webhook test ntfy").await, "delivered\n");
    assert_eq!(receiver.posts("/ntfy")[3].headers["title"], "Webhook ntfy tested");
}

#[tokio::test]
async fn only_admins_add_a_projects_destinations_and_nobody_reads_their_secrets_again() {
    let lab = Lab::with("--without agent").await;
    lab.member("vision", "ann").await;
    lab.member("speech", "bob").await;
    let url = Receiver::down().url("/hunter2");
    let add = format!("webhook add chat --project vision --url {url}");
    lab.cli(&format!("{add} --creds bob.creds")).await.failed(1, "only admins");
    lab.cli(&format!("{add} --type job.finished")).await.failed(1, "the types are job.queued");
    lab.cli(&format!("{add} --format irc")).await.failed(2, "cloudevents, slack or ntfy");
    lab.cli(&add.replace("http:", "ftp:")).await.failed(1, "https:// or http://");
    lab.cli(&add.replace("vision", "visoin")).await.failed(1, "visoin");
    let secret = lab.ok(&add).await;
    lab.cli(&add).await.failed(1, "exists already");
    for command in ["remove chat", "test chat", "update chat --skip"] {
        lab.cli(&format!("webhook {command} --creds ann.creds")).await.failed(1, "is not yours");
    }

    let listed = lab.json("webhook list --creds ann.creds").await.to_string();
    assert!(
        listed.contains("chat") && !listed.contains("hunter2") && !listed.contains(secret.trim()),
        "{listed}"
    );
    assert_eq!(lab.json("webhook list --creds bob.creds").await, json!([]));
    lab.cli("webhook remove other").await.failed(1, "no webhook other");
}

#[tokio::test]
async fn a_restore_brings_the_webhooks_back_and_ends_every_login() {
    let (lab, receiver) = (Lab::new(), Receiver::down().start().await);
    let flags = format!("--web-port {}", crate::lab::free_port());
    let up = lab.up(&flags).await;
    let secret =
        lab.ok(&format!("webhook add ci --project admin --url {}", receiver.url("/ci"))).await;
    let visitor = lab.visitor("").await;
    lab.ok("run -- true").await;
    receiver.gets(1, "/ci").await;
    lab.ok("backup all.tgz").await;
    lab.ok("webhook remove ci").await;
    up.ctrl_c().await;

    lab.ok("restore all.tgz --force").await;
    let up = lab.up("--without web").await;
    let id = lab.submit("-- true").await;
    lab.ok(&format!("wait {id}")).await;
    up.ctrl_c().await;
    lab.up(&flags).await;
    let posts = receiver.gets(2, "/ci").await;
    assert!(jobs_of(&posts) == [2, id] && posts[1].is_signed_by(&secret), "{posts:?}");
    assert_eq!(visitor.get("/").await.0, 401);
}
