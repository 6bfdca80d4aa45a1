//! `accelbus ssh-config`, and the `accelbus ssh-proxy` that it has OpenSSH run.

use std::{ffi::OsString, io::Write, path::absolute};

use accelbus_bus::user::HOME_VARIABLE;
use accelbus_input::forward::{SSH_HOST_PREFIX, job_of_ssh_host};
use accelbus_protocol::{
    api::tracker::{OpenSessionRequest, SessionKind},
    job::JobId,
};
use accelbus_session::SERVER_ID;
use anyhow::{Context, ensure};
use itertools::Itertools;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::{
    broker::{BRIEFLY, Broker, Target},
    session::{
        self,
        stdio::{self, OutputStream, Printer},
    },
};

#[derive(clap::Args)]
pub struct ProxyArgs {
    /// Such as job-41
    #[arg(value_parser = job_of_ssh_host, value_name = "HOST")]
    id: JobId,
}

pub fn config(target: &Target) -> anyhow::Result<()> {
    let hosts = (1..=9).map(|digit| format!("{SSH_HOST_PREFIX}{digit}*")).join(" ");
    let proxy = proxy_command(target)?;
    // It begins with a line end, in case the file that it is added to lacks its last one.
    let config = format!(
        "
# Accelbus: `ssh job-41` leads inside job 41. The broker has authenticated both ends, so no keys are needed.
Host {hosts} !*.*
    ProxyCommand {proxy} ssh-proxy %h
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR
"
    );
    Ok(std::io::stdout().write_all(config.as_bytes())?)
}

/// Names this binary, and the broker as this command would find it. An editor has neither this shell's `PATH`
/// nor its variables.
fn proxy_command(target: &Target) -> anyhow::Result<String> {
    let mut words: Vec<OsString> = Vec::new();
    if let Some(home) = std::env::var_os(HOME_VARIABLE) {
        let mut setting = OsString::from(format!("{HOME_VARIABLE}="));
        setting.push(absolute(home)?);
        words.extend(["env".into(), setting]);
    }
    words.push(std::env::current_exe()?.into());
    if let Some(server) = &target.server {
        words.extend(["--server".into(), server.into()]);
    }
    if let Some(file) = &target.creds {
        words.extend(["--creds".into(), absolute(file)?.into()]);
    }
    if let Some(project) = &target.project {
        words.extend(["--project".into(), project.name.as_str().into()]);
    }
    let quote = |word: &OsString| {
        let text = word.to_str().with_context(|| format!("{} is not UTF-8", word.display()))?;
        ensure!(
            !text.contains(char::is_control),
            "a line of SSH's configuration cannot hold {text:?}"
        );
        // OpenSSH would take a single `%` for one of its tokens.
        Ok(shlex::try_quote(text)?.replace('%', "%%"))
    };
    Ok(words.iter().map(quote).collect::<anyhow::Result<Vec<_>>>()?.join(" "))
}

/// Joins standard input and output to an SSH server inside the job.
pub async fn proxy(ProxyArgs { id }: ProxyArgs, broker: &Broker) -> anyhow::Result<()> {
    let printer = Printer::start()?;
    // OpenSSH's ConnectTimeout, which VS Code sets, ends with the server's first line. With that line given
    // ahead, it waits for a job that is still queued.
    printer.print(OutputStream::Stdout, format!("{SERVER_ID}\r\n").into()).await;
    let request = OpenSessionRequest::new(id, 0, SessionKind::Ssh);
    let mut chunks = stdio::read_stdin()?;
    let (session, stream) = session::open(broker, &request).await?;
    let closer = stream.closer();
    let (from_job, mut to_job) = tokio::io::split(stream.into_duplex());

    let send = async {
        while let Some(Ok(chunk)) = chunks.next().await {
            // If the stream has broken, the other half says so.
            let _ = to_job.write_all(&chunk).await;
        }
    };
    let receive = async {
        let mut from_job = BufReader::with_capacity(64 << 10, from_job);
        // Drops the server's first line, which was sent ahead.
        let _ = from_job.read_until(b'\n', &mut Vec::new()).await;
        while let Ok(data @ [_, ..]) = from_job.fill_buf().await {
            let data = bytes::Bytes::copy_from_slice(data);
            from_job.consume(data.len());
            printer.print(OutputStream::Stdout, data).await;
        }
    };
    let is_broken = tokio::select! {
        () = send => false,
        () = receive => closer.fault().is_some(),
        error = broker.revoked() => return Err(error.into()),
    };
    if is_broken {
        return Err(session::explain_break(broker, id, &session, &closer).await);
    }
    let _ = tokio::time::timeout(BRIEFLY, closer.close()).await;
    // If OpenSSH has gone, it wants no more.
    let _ = printer.finish().await;
    Ok(())
}
