//! OpenSSH's own clients and rsync, with the lines of `accelbus ssh-config`.

use super::laptop::Laptop;
use crate::lab::{Lab, eventually, free_port, until};

/// Has the steps of the script that VS Code's Remote-SSH feeds to a shell. Its server is reused if the file
/// `pid.txt` names a process that runs it, and an archive is waited for that the client copies.
const EDITOR_SCRIPT: &str = r#"
VSCODE_AGENT_FOLDER="$HOME/.vscode-server"
server=$VSCODE_AGENT_FOLDER/cli/servers/Stable-1
mkdir -p "$server"
echo "destFolder==$VSCODE_AGENT_FOLDER=="
until [ -f "$VSCODE_AGENT_FOLDER/server.py.done" ]; do sleep 0.05; done
if ! grep -qs server.py "/proc/$(cat "$server/pid.txt")/cmdline"; then
    rm -f "$server/log.txt"
    setsid python3 "$VSCODE_AGENT_FOLDER/server.py" > "$server/log.txt" 2> /dev/null < /dev/null &
    printf $! > "$server/pid.txt"
fi
until grep -s listeningOn "$server/log.txt"; do sleep 0.05; done
while true; do sleep 180; printf ' '; done
"#;
const EDITOR_SERVER: &str = r#"
import http.server, os
class Cards(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ["CUDA_VISIBLE_DEVICES"].encode())
server = http.server.HTTPServer(("127.0.0.1", 0), Cards)
print(f"listeningOn=={server.server_port}==")
server.serve_forever()
"#;

#[tokio::test]
async fn ssh_scp_sftp_and_rsync_work_with_no_key_and_wait_for_a_queued_job_as_root() {
    let lab = Lab::with("--simulate-gpus T4").await;
    let laptop = Laptop::of(&lab).await;
    lab.write("work/code", "");
    lab.ok("hold --gpu 1").await;
    laptop
        .ok(&format!("$0 hold --gpu 1 --cwd {} --env WORD=set", lab.path("work").display()))
        .await;
    // An editor has none of the shell's variables.
    let mut first = laptop.spawn("env -i ssh -F config -o BatchMode=yes -o ConnectTimeout=1 job-3 'echo $WORD $CUDA_VISIBLE_DEVICES *; exit 7'");
    first.says("Job 3 waits").await;
    lab.ok("cancel 2").await;
    assert_eq!(first.ended().await.failed(7, "").stdout, "set 0 code\n");

    let sum = lab.random_file("laptop/data", 10).await;
    let ran = laptop.sh("ssh -F config job-3 cat < data | cksum").await;
    assert_eq!((ran.stderr.as_str(), &ran.stdout), ("", &sum));
    laptop
        .ok("mkdir -p tree/deep 'tree/é mpty'; mv data tree/deep; echo x > tree/run; chmod 751 tree/run; touch -d 2020-01-01 tree/run
            (cd tree; seq -f file%g 250 | xargs touch)
            list() { (cd $1; find . -type f -printf '%p %m %Ts %s\\n' -o -printf '%p %y %l\\n' | sort; cksum deep/data); }
            scp -F config -rp tree job-3:new; scp -F config -rp job-3:new by-scp
            ln -s run tree/link; rsync -a -e 'ssh -F config' tree/ job-3:synced; rsync -a -e 'ssh -F config' job-3:synced/ by-rsync
            diff <(list tree) <(list by-rsync); rm tree/link
            diff <(list tree) <(list by-scp); diff <(list tree) <(list ../work/new)
            echo y > short; scp -F config short job-3:new/deep/data; cmp short ../work/new/deep/data
            scp -F config -O short job-3:legacy; cmp short ../work/legacy")
        .await;
    let batch = "mkdir d\nput short d/a\nrename d/a d/b\nln -s b d/c\nchmod 600 d/b\nget d/c got\nrm d/c\nls -l d";
    let listed =
        laptop.ok(&format!("echo '{batch}' | sftp -F config -b - job-3; cmp short got")).await;
    assert!(
        listed
            .lines()
            .last()
            .is_some_and(|line| line.starts_with("-rw-------") && line.ends_with('b')),
        "{listed}"
    );
    laptop.sh("scp -F config job-3:missing .").await.failed(1, "No such file");
    laptop.sh("scp -F config short job-3:/dev/full").await.failed(1, "/dev/full");

    let keys = "ssh-keygen -q -t ed25519 -N '' -C of-the-laptop -f key; ssh-agent sh -c 'ssh-add -q key; ssh -F config -A job-3 ssh-add -l'";
    assert!(laptop.ok(keys).await.contains("of-the-laptop"));
    let port = free_port();
    let tunnel = format!(
        "exec ssh -F config -L 8000:localhost:{port} job-3 exec python3 -m http.server -b 127.0.0.1 {port}"
    );
    laptop.spawn(&tunnel).says("Serving").await;
    assert_eq!(laptop.ok("curl -fsS http://127.0.0.1:8000/legacy").await, "y\n");
    laptop.sh(&format!("curl -sS http://127.0.0.1:{port}")).await.failed(7, "");

    let back = format!(
        "ssh -F config -R {0}:localhost:8000 job-3 curl -fsS http://127.0.0.1:{0}/legacy",
        free_port()
    );
    assert_eq!(laptop.ok(&back).await, "y\n");

    laptop.sh("ssh -F config job-2 true").await.failed(255, "there is no job 2");
    for other in ["job-server", "job-1.example.org"] {
        assert!(!laptop.ok(&format!("ssh -F config -G {other}")).await.contains("proxycommand"));
    }
}

#[tokio::test]
async fn vs_codes_sequence_reaches_a_server_of_its_own_job_though_two_jobs_share_a_home_as_root() {
    let lab = Lab::with("--simulate-gpus T4:2").await;
    let laptop = Laptop::of(&lab).await;
    lab.write("laptop/script", EDITOR_SCRIPT);
    lab.write("laptop/server.py", EDITOR_SERVER);
    let open_window = async |id: u32, socks: u16| {
        let mut ssh = laptop.spawn(&format!("exec ssh -F config -T -D {socks} -o ConnectTimeout=15 job-{id} sh < <(cat script; exec sleep 1000)"));
        let printed = async |ssh: &crate::lab::Process, name: &str| {
            eventually(name, async || {
                Some(ssh.printed()[0].split_once(name)?.1.split_once("==")?.0.to_owned())
            })
            .await
        };
        ssh.says("destFolder").await;
        let folder = printed(&ssh, "destFolder==").await;
        laptop
            .ok(&format!(
                "touch server.py.done; scp -F config server.py server.py.done job-{id}:{folder}"
            ))
            .await;
        let port = printed(&ssh, "listeningOn==").await;
        let card = laptop
            .ok(&format!("curl -fsS --socks5 127.0.0.1:{socks} http://127.0.0.1:{port}"))
            .await;
        ssh.kill().await;
        (card, port)
    };
    laptop.ok("$0 hold --gpu 1; $0 hold --gpu 1").await;

    let (first, second, again) =
        (open_window(2, 1080).await, open_window(3, 1081).await, open_window(2, 1082).await);

    assert_eq!([&first.0, &second.0], ["0", "1"]);
    assert_eq!(again, first, "a job's own server is reused");
    laptop.ok("$0 cancel 2 3").await;
    until("the servers end with their jobs", async || lab.processes_named("python3").is_empty())
        .await;
}
