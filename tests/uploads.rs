//! Which files `--upload` sends, and how they arrive. The repositories are made by real Git.

use crate::{
    lab::{Lab, Ran},
    tracker::files::shell,
};

const GIT_SETTINGS: &str =
    "[user]\nname = Ann\nemail = ann@example.org\n[protocol \"file\"]\nallow = always\n";

async fn lab_with_git() -> Lab {
    let lab = Lab::with("").await;
    lab.write(".gitconfig", GIT_SETTINGS);
    lab
}

/// Runs a job that prints the files and links of its copy of `folder` on one line.
async fn upload(lab: &Lab, folder: &str) -> Ran {
    let list = "find . ! -type d -printf %P\\\\n | LC_ALL=C sort | paste -s -d \" \"";
    lab.cli(&format!("run --upload --cwd {folder} -- sh -c '{list}'")).await
}

#[tokio::test]
async fn an_upload_holds_what_git_tracks_and_what_it_does_not_ignore() {
    let lab = lab_with_git().await;
    shell(
        &lab,
        "git init -q library; cd library; echo '*.tmp' >.gitignore; touch table.csv kept.tmp
         git add -f .; git commit -qm first; cd ..

         git init -q project; cd project; mkdir data logs src
         printf '*.csv\\n*.log\\ndata/\\n' >.gitignore; echo notes >>.git/info/exclude
         touch labels.csv data/tracked deleted.py src/main.py; ln -s ../shared outside
         git add -f .; git submodule -q add ../library; git commit -qm first
         rm deleted.py; touch new.py ':(odd)*' big.csv data/raw logs/old.log notes library/new.tmp
         git init -q nested; echo '*.o' >nested/.gitignore; touch nested/a.o nested/a.csv",
    )
    .await;

    let ran = upload(&lab, "project").await;

    let ignored = "what Git ignores: big.csv, notes, data/raw, library/new.tmp, logs/old.log and nested/a.o\n";
    let ran = ran.failed(0, ignored).failed(0, "without their targets: outside\n");
    assert_eq!(
        ran.stdout,
        ".gitignore .gitmodules :(odd)* data/tracked labels.csv library/.gitignore library/kept.tmp \
         library/table.csv nested/.gitignore nested/a.csv new.py outside src/main.py\n"
    );
    assert_eq!(lab.ok("run --upload --cwd project -- ls -d logs").await, "logs\n");
    assert_eq!(upload(&lab, "project/data").await.succeeded(), "tracked\n");
}

#[tokio::test]
async fn a_parent_that_ignores_everything_does_not_empty_an_upload() {
    let lab = lab_with_git().await;
    shell(
        &lab,
        "mkdir -p home/plain; cd home; echo '*' >.gitignore; git init -q repository
         for folder in plain repository; do
             echo '*.pt' >$folder/.gitignore; touch $folder/train.py $folder/model.pt
         done",
    )
    .await;
    let expected = ".gitignore train.py\n";
    for folder in ["home/plain", "home/repository"] {
        assert_eq!(upload(&lab, folder).await.succeeded(), expected, "{folder}");
    }

    shell(&lab, "cd home; git init -q; git add -f .gitignore; git commit -qm dotfiles").await;

    assert_eq!(upload(&lab, "home/repository").await.succeeded(), expected);
    let ran = upload(&lab, "home/plain").await.failed(0, "ignores this whole folder");
    assert_eq!(ran.stdout, expected);
}

#[tokio::test]
async fn git_is_needed_only_in_a_repository_and_a_hooks_variables_do_not_mislead_it() {
    let lab = lab_with_git().await;
    shell(&lab, "git init -q project; git init -q other; cd project; echo '*' >.gitignore; touch a; git add -f a").await;
    lab.write("plain/a", "");
    lab.write("copied/a", "");
    lab.write("copied/.git", "gitdir: /no/such/repository\n");
    let with = async |folder: &str, name: &str, value: &str| {
        let mut command =
            lab.command(&format!("run --upload --clean-env --cwd {folder} -- /bin/ls -A"));
        command.env(name, lab.path(value));
        Ran::of(command).await
    };

    assert_eq!(with("plain", "PATH", "bin").await.succeeded(), "a\n");
    with("project", "PATH", "bin").await.failed(125, "install Git");
    assert_eq!(with("project", "GIT_DIR", "other/.git").await.succeeded(), "a\n");
    assert_eq!(upload(&lab, "copied").await.succeeded(), "a\n");
}

#[tokio::test]
async fn an_empty_upload_is_refused() {
    let lab = lab_with_git().await;
    shell(
        &lab,
        "mkdir -p empty/folder; git init -q ignored; echo '*' >ignored/.gitignore; touch ignored/a",
    )
    .await;
    lab.write("secret/.env", "A=1");

    for (folder, cause) in [
        ("empty", "it has no files"),
        ("ignored", "git check-ignore"),
        ("secret", "all its files are secrets"),
        ("state", "the keys and records of Accelbus"),
    ] {
        upload(&lab, folder).await.failed(125, cause);
        lab.cli(&format!("submit --dry-run --upload --cwd {folder} -- true"))
            .await
            .failed(1, cause);
    }
    assert_eq!(lab.json("jobs --all").await, serde_json::json!([]));
}

#[tokio::test]
async fn make_rebuilds_what_is_stale_and_nothing_else_and_modes_are_kept() {
    let lab = lab_with_git().await;
    lab.write("project/Makefile", "all: stale.out fresh.out\n%.out: %.in\n\tcp $< $@\n");
    // Each source and its product were written within one second.
    shell(
        &lab,
        "cd project; mkdir -m 700 private; touch private/notes; chmod 600 private/notes
         echo new >stale.in; echo old >stale.out; touch fresh.in fresh.out; chmod 750 fresh.in
         touch -d @1700000000.2 stale.out fresh.in; touch -d @1700000000.7 stale.in fresh.out",
    )
    .await;
    let job = "sh -c 'stat -c \"%n %a %y\" fresh.in private private/notes; make; cat stale.out'";

    let remote = lab.ok(&format!("run --upload --cwd project -- {job}")).await;

    assert!(remote.ends_with("\ncp stale.in stale.out\nnew\n"), "{remote}");
    assert_eq!(remote, shell(&lab, &format!("cd project; {job}")).await);
}

#[tokio::test]
async fn keys_credentials_and_backups_are_left_out_under_any_name_and_are_named() {
    let lab = lab_with_git().await;
    shell(&lab, "git init -q project").await;
    lab.ok("user add ann --project vision --out project/ann.txt").await;
    lab.ok("backup project/monday").await;
    shell(
        &lab,
        r#"cd project; mkdir .ssh unpacked venv venv/.env tracked; mkdir -p old/inventory
         ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a -keyout tls -out cert.pem
         openssl pkey -in tls -outform DER -out tls.bin; openssl x509 -in cert.pem -outform DER -out cert.bin
         openssl pkcs12 -export -inkey tls -in cert.pem -passout pass: -out bundle
         printf '{"private_key": "%s"}' "$(sed 's/$/\\n/' tls | tr -d '\n')" >cloud.json
         cp ../state/inventory/keys.json settings.json; cp settings.json old/inventory/keys.json; touch old/db
         tar -xf monday -C unpacked; gunzip <monday >monday.tar; tar -czf data.tgz cert.pem
         touch .netrc .env .env.local .env.example tracked/.env venv/.env/python; git add tracked tls"#,
    )
    .await;

    let mut ran = upload(&lab, "project").await;

    assert_eq!(
        ran.stdout,
        ".env.example .ssh/id_ed25519.pub cert.bin cert.pem data.tgz tracked/.env venv/.env/python\n"
    );
    for (names, secret) in [
        (".ssh/id_ed25519 tls tls.bin bundle cloud.json", "a private key"),
        ("ann.txt .netrc", "a credential"),
        ("settings.json", "a deployment's signing keys"),
        ("monday monday.tar unpacked", "a backup"),
        ("old", "the keys and records of Accelbus"),
        (".env .env.local", "variables that Git does not track"),
    ] {
        for name in names.split(' ') {
            ran = ran.failed(0, &format!("leaves out {name}, which holds {secret}"));
        }
    }
}

#[tokio::test]
async fn a_laptop_is_told_that_its_variables_do_not_follow_an_upload() {
    let lab = Lab::with("").await;
    lab.write("project/job.sh", "echo inherited=$INHERITED named=$NAMED");
    let run = async |prelude: &str, flags: &str| {
        let line = format!("run --upload --cwd project --env NAMED=2 {flags} -- sh job.sh");
        Ran::of(lab.elsewhere(&format!("{prelude} export INHERITED=1"), &line)).await
    };

    let warning = "laptop is no host, so your variables are not passed on";
    assert_eq!(run("hostname laptop;", "").await.failed(0, warning).stdout, "inherited= named=2\n");

    for (prelude, flags, expected) in [
        ("hostname laptop;", "--clean-env", "inherited= named=2\n"),
        ("", "", "inherited=1 named=2\n"),
    ] {
        let ran = run(prelude, flags).await;
        assert!(!ran.stderr.contains("not passed on"), "{ran:?}");
        assert_eq!(ran.succeeded(), expected);
    }
}
