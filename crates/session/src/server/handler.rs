//! Answers a client's requests, and gives each channel a task.

use std::{
    collections::HashMap,
    env::set_current_dir,
    ffi::{OsStr, OsString},
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use accelbus_protocol::{job::TerminalSize, phrase::quoted};
use russh::{
    Channel, ChannelId, ChannelOpenFailure, Error, Pty, Sig,
    server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey},
};
use tokio::{
    net::{TcpListener, TcpStream, UnixStream},
    sync::{mpsc, watch},
    task::AbortHandle,
};

use super::{
    HOME_OR_ROOT, Permit,
    command::{self, CANNOT_EXECUTE, Control, Invocation},
    key_agent::KeyAgent,
    sftp, vs_code,
};
use crate::{terminal, tunnel};

/// The state of one connection.
pub struct Handler {
    permit: Permit,
    /// Why commands cannot start in the job's folder. They must not run in another one.
    folder_fault: Option<String>,
    is_stopping: watch::Sender<bool>,
    /// The channels that have not been told yet what to run.
    opened: HashMap<ChannelId, (Channel<Msg>, Invocation)>,
    /// Signals and sizes go past a channel's data, which waits while the command does not read.
    running: HashMap<ChannelId, mpsc::UnboundedSender<Control>>,
    key_agent: Option<KeyAgent>,
    /// The tasks that listen for `ssh -R`, by port.
    listeners: HashMap<u32, AbortHandle>,
}

impl Handler {
    pub fn new(permit: Permit, folder: PathBuf, is_stopping: watch::Sender<bool>) -> Self {
        let entered = match folder == Path::new(HOME_OR_ROOT) {
            true => set_current_dir(std::env::var_os("HOME").unwrap_or_default())
                .or_else(|_| set_current_dir("/")),
            false => set_current_dir(&folder),
        };
        let folder_fault = entered.err().map(|error| {
            format!("cannot enter the job's folder {}: {error}", quoted(&folder.to_string_lossy()))
        });
        let (opened, running, listeners) = Default::default();
        Self { permit, folder_fault, is_stopping, opened, running, key_agent: None, listeners }
    }

    /// Changes how a channel's command will be started.
    fn prepare(
        &mut self,
        id: ChannelId,
        session: &mut Session,
        change: impl FnOnce(&mut Invocation),
    ) -> Result<(), Error> {
        let Some((_, invocation)) = self.opened.get_mut(&id) else {
            return session.channel_failure(id);
        };
        change(invocation);
        session.channel_success(id)
    }

    /// Takes a channel on which something is about to be started. If nothing can start, the client is told why.
    fn take(
        &mut self,
        id: ChannelId,
        session: &mut Session,
    ) -> Result<Option<(Channel<Msg>, Invocation)>, Error> {
        let Some((channel, invocation)) = self.opened.remove(&id) else {
            return session.channel_failure(id).and(Ok(None));
        };
        session.channel_success(id)?;
        // A command that began now would have missed the job's TERM.
        let is_too_late = self.is_stopping.borrow().then(|| "the job is stopping".into());
        let Some(cause) = is_too_late.or(self.folder_fault.clone()) else {
            return Ok(Some((channel, invocation)));
        };
        tokio::spawn(command::refuse(channel, CANNOT_EXECUTE, cause));
        Ok(None)
    }

    fn run(
        &mut self,
        id: ChannelId,
        words: Vec<OsString>,
        session: &mut Session,
    ) -> Result<(), Error> {
        let Some((channel, mut invocation)) = self.take(id, session)? else { return Ok(()) };
        invocation.words = words;
        invocation.env.extend(self.key_agent.as_ref().map(KeyAgent::variable));
        if self.permit == Permit::Anything && vs_code::may_start_a_server(&invocation) {
            vs_code::show_only_the_jobs_servers();
        }
        let (control, controls) = mpsc::unbounded_channel();
        self.running.retain(|_, control| !control.is_closed());
        self.running.insert(id, control);
        tokio::spawn(command::run(channel, invocation, controls, self.is_stopping.subscribe()));
        Ok(())
    }

    fn control(&self, id: ChannelId, control: Control) -> Result<(), Error> {
        if let Some(command) = self.running.get(&id) {
            // The command may just have ended.
            let _ = command.send(control);
        }
        Ok(())
    }
}

impl server::Handler for Handler {
    type Error = Error;

    async fn auth_none(&mut self, _: &str) -> Result<Auth, Error> {
        Ok(Auth::Accept)
    }

    /// Some libraries never try the method `none`, so whatever they offer is accepted too.
    async fn auth_publickey(&mut self, _: &str, _: VerifiedPublicKey<'_>) -> Result<Auth, Error> {
        Ok(Auth::Accept)
    }

    async fn auth_password(&mut self, _: &str, _: &str) -> Result<Auth, Error> {
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        if let Permit::Forward(_) = self.permit {
            reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
        } else {
            self.opened.insert(channel.id(), (channel, Invocation::default()));
            reply.accept().await;
        }
        Ok(())
    }

    async fn channel_close(&mut self, id: ChannelId, _: &mut Session) -> Result<(), Error> {
        self.opened.remove(&id);
        self.running.remove(&id);
        Ok(())
    }

    async fn pty_request(
        &mut self,
        id: ChannelId,
        kind: &str,
        columns: u32,
        rows: u32,
        _: u32,
        _: u32,
        _: &[(Pty, u32)],
        session: &mut Session,
    ) -> Result<(), Error> {
        self.prepare(id, session, |invocation| {
            invocation.terminal = Some(size(rows, columns));
            if terminal::LOCALE_VARIABLES.iter().all(|name| std::env::var_os(name).is_none()) {
                invocation.env.push(("LANG".into(), terminal::DEFAULT_LOCALE.into()));
            }
            if !kind.is_empty() {
                invocation.env.push(("TERM".into(), kind.into()));
            }
        })
    }

    /// OpenSSH sends the laptop's locale unasked. The job keeps its own, since its host may lack that one.
    async fn env_request(
        &mut self,
        id: ChannelId,
        name: &str,
        value: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        if name == "LANG" || name.starts_with("LC_") {
            return session.channel_failure(id);
        }
        self.prepare(id, session, |invocation| invocation.env.push((name.into(), value.into())))
    }

    async fn x11_request(
        &mut self,
        id: ChannelId,
        _: bool,
        _: &str,
        _: &str,
        _: u32,
        session: &mut Session,
    ) -> Result<(), Error> {
        session.channel_failure(id)
    }

    async fn agent_request(&mut self, _: ChannelId, session: &mut Session) -> Result<bool, Error> {
        if self.key_agent.is_none() {
            self.key_agent = KeyAgent::listen(session.handle()).ok();
        }
        Ok(self.key_agent.is_some())
    }

    async fn shell_request(&mut self, id: ChannelId, session: &mut Session) -> Result<(), Error> {
        let words = match &self.permit {
            Permit::Exec(command) if !command.is_empty() => command.clone(),
            _ => vec![command::shell()],
        };
        self.run(id, words, session)
    }

    async fn exec_request(
        &mut self,
        id: ChannelId,
        line: &[u8],
        session: &mut Session,
    ) -> Result<(), Error> {
        if self.permit != Permit::Anything {
            return session.channel_failure(id);
        }
        self.run(id, vec![command::shell(), "-c".into(), OsStr::from_bytes(line).into()], session)
    }

    async fn subsystem_request(
        &mut self,
        id: ChannelId,
        name: &str,
        session: &mut Session,
    ) -> Result<(), Error> {
        if self.permit != Permit::Anything || name != "sftp" {
            return session.channel_failure(id);
        }
        if let Some((channel, _)) = self.take(id, session)? {
            tokio::spawn(sftp::serve(channel));
        }
        Ok(())
    }

    async fn window_change_request(
        &mut self,
        id: ChannelId,
        columns: u32,
        rows: u32,
        _: u32,
        _: u32,
        _: &mut Session,
    ) -> Result<(), Error> {
        self.control(id, Control::Resize(size(rows, columns)))
    }

    async fn signal(&mut self, id: ChannelId, signal: Sig, _: &mut Session) -> Result<(), Error> {
        self.control(id, Control::Signal(signal))
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        host: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        let (host, port) = match (&self.permit, u16::try_from(port)) {
            (Permit::Forward(port), _) => ("localhost".to_owned(), *port),
            (Permit::Anything, Ok(port)) => (host.to_owned(), port),
            _ => {
                reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
                return Ok(());
            }
        };
        tokio::spawn(async move {
            let Ok(socket) = connect(&host, port).await else {
                return reply.reject(ChannelOpenFailure::ConnectFailed).await;
            };
            reply.accept().await;
            tunnel::carry_tcp(channel, socket).await;
        });
        Ok(())
    }

    /// It listens on the job's loopback address, whichever one the client names.
    async fn tcpip_forward(
        &mut self,
        address: &str,
        port: &mut u32,
        session: &mut Session,
    ) -> Result<bool, Error> {
        let (Permit::Anything, Ok(wanted)) = (&self.permit, u16::try_from(*port)) else {
            return Ok(false);
        };
        let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, wanted)).await else {
            return Ok(false);
        };
        *port = listener.local_addr()?.port().into();
        let (client, address, port) = (session.handle(), address.to_owned(), *port);
        let task = tokio::spawn(async move {
            while let Ok((socket, from)) = listener.accept().await {
                let open = client.channel_open_forwarded_tcpip(
                    &address,
                    port,
                    from.ip().to_string(),
                    from.port().into(),
                );
                if let Ok(channel) = open.await {
                    tokio::spawn(tunnel::carry_tcp(channel, socket));
                }
            }
        });
        self.listeners.insert(port, task.abort_handle());
        Ok(true)
    }

    async fn cancel_tcpip_forward(
        &mut self,
        _: &str,
        port: u32,
        _: &mut Session,
    ) -> Result<bool, Error> {
        Ok(self.listeners.remove(&port).inspect(AbortHandle::abort).is_some())
    }

    async fn channel_open_direct_streamlocal(
        &mut self,
        channel: Channel<Msg>,
        path: &str,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Error> {
        if self.permit != Permit::Anything {
            reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await;
            return Ok(());
        }
        let path = path.to_owned();
        tokio::spawn(async move {
            let Ok(mut socket) = UnixStream::connect(path).await else {
                return reply.reject(ChannelOpenFailure::ConnectFailed).await;
            };
            reply.accept().await;
            let (reader, writer) = socket.split();
            tunnel::carry(channel, reader, writer).await;
        });
        Ok(())
    }
}

fn size(rows: u32, columns: u32) -> TerminalSize {
    let [rows, columns] = [rows, columns].map(|count| count.try_into().unwrap_or(u16::MAX));
    TerminalSize { rows, columns }
}

/// A server on `localhost` may listen on either of its addresses, whichever of them `/etc/hosts` has.
async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    if host != "localhost" {
        return TcpStream::connect((host, port)).await;
    }
    let loopback: [SocketAddr; 2] =
        [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    TcpStream::connect(&loopback[..]).await
}
