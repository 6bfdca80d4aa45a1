//! The file operations behind `sftp` and `scp`. Relative paths begin in the job's folder.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions, ReadDir},
    io,
    os::unix::fs::{
        self as unix, DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt,
    },
    path::{Path, PathBuf},
};

use russh::{Channel, ChannelMsg, server::Msg};
use russh_sftp::{
    extensions::{FSYNC, FsyncExtension, HARDLINK, HardlinkExtension},
    protocol::{
        self, Attrs, Data, FileAttributes, Handle, Name, OpenFlags, Packet, Status, StatusCode,
        Version,
    },
    server::{Handler, StatusReply},
};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use tokio::{io::AsyncWriteExt, sync::oneshot};

use super::command;
use crate::read_packet;

const POSIX_RENAME: &str = "posix-rename@openssh.com";
/// OpenSSH's client takes no packet over 256 KiB.
const MOST_READ_BYTES: u32 = 255 << 10;
const NAMES_PER_REPLY: usize = 100;
const PERMISSION_BITS: u32 = 0o7777;

/// Serves a channel until its client has no more requests.
pub async fn serve(channel: Channel<Msg>) {
    let (near, far) = tokio::io::duplex(MOST_READ_BYTES as usize);
    // A disk can hang, and that must not hold up the session's other channels.
    let started = std::thread::Builder::new().spawn(move || {
        let (while_served, served) = oneshot::channel();
        let files = Files { open: HashMap::new(), last_handle: 0, _while_served: while_served };
        tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
            russh_sftp::server::run(far, files).await;
            let _ = served.await;
        });
        io::Result::Ok(())
    });
    let ((mut incoming, outgoing), (mut replies, mut requests)) =
        (channel.split(), tokio::io::split(near));
    let pass_requests = async {
        loop {
            match incoming.wait().await {
                Some(ChannelMsg::Data { data }) => _ = requests.write_all(&data).await,
                Some(ChannelMsg::Eof) => _ = requests.shutdown().await,
                Some(_) => {}
                None => return,
            }
        }
    };
    let pass_replies = async {
        while let Some(data) = read_packet(&mut replies).await.ok().filter(|data| !data.is_empty())
        {
            let _ = outgoing.data_bytes(data).await;
        }
        command::finish(&outgoing, started.is_err().into()).await;
    };
    tokio::select! {
        () = pass_requests => {}
        () = pass_replies => {}
    }
}

/// The files and folders that one client has open.
struct Files {
    open: HashMap<String, Open>,
    last_handle: u64,
    /// The library drops this when the requests have ended.
    _while_served: oneshot::Sender<()>,
}

enum Open {
    File(File),
    Folder(ReadDir),
}

struct Failure(StatusReply);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let code = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => StatusCode::NoSuchFile,
            io::ErrorKind::PermissionDenied => StatusCode::PermissionDenied,
            _ => StatusCode::Failure,
        };
        Self(code.with_message(error.to_string()))
    }
}

impl From<StatusCode> for Failure {
    fn from(code: StatusCode) -> Self {
        Self(code.into())
    }
}

impl From<StatusReply> for Failure {
    fn from(reply: StatusReply) -> Self {
        Self(reply)
    }
}

impl From<Failure> for StatusReply {
    fn from(Failure(reply): Failure) -> Self {
        reply
    }
}

type Reply<T> = Result<T, Failure>;

impl Files {
    fn keep(&mut self, id: u32, open: Open) -> Reply<Handle> {
        self.last_handle += 1;
        let handle = self.last_handle.to_string();
        self.open.insert(handle.clone(), open);
        Ok(Handle { id, handle })
    }

    fn file(&self, handle: &str) -> Reply<&File> {
        match self.open.get(handle) {
            Some(Open::File(file)) => Ok(file),
            _ => Err(StatusCode::Failure.into()),
        }
    }
}

impl Handler for Files {
    type Error = Failure;

    fn unimplemented(&self) -> Failure {
        StatusCode::OpUnsupported.into()
    }

    async fn init(&mut self, _: u32, _: HashMap<String, String>) -> Reply<Version> {
        let extensions = [POSIX_RENAME, HARDLINK, FSYNC].map(|name| (name.into(), "1".into()));
        Ok(Version { extensions: extensions.into(), ..Version::new() })
    }

    async fn open(
        &mut self,
        id: u32,
        path: String,
        flags: OpenFlags,
        attributes: FileAttributes,
    ) -> Reply<Handle> {
        let mode = attributes.permissions.unwrap_or(0o666) & PERMISSION_BITS;
        let file = OpenOptions::from(flags).mode(mode).open(intact(path)?)?;
        self.keep(id, Open::File(file))
    }

    async fn close(&mut self, id: u32, handle: String) -> Reply<Status> {
        match self.open.remove(&handle).ok_or(StatusCode::Failure)? {
            // A file system on the network may report a failed write only now.
            Open::File(file) => done(id, nix::unistd::close(file).map_err(Into::into)),
            Open::Folder(_) => done(id, Ok(())),
        }
    }

    async fn read(&mut self, id: u32, handle: String, offset: u64, length: u32) -> Reply<Data> {
        let mut data = vec![0; length.min(MOST_READ_BYTES) as usize];
        let count = self.file(&handle)?.read_at(&mut data, offset)?;
        data.truncate(count);
        if count == 0 { Err(StatusCode::Eof.into()) } else { Ok(Data { id, data }) }
    }

    async fn write(
        &mut self,
        id: u32,
        handle: String,
        offset: u64,
        data: Vec<u8>,
    ) -> Reply<Status> {
        done(id, self.file(&handle)?.write_all_at(&data, offset))
    }

    async fn stat(&mut self, id: u32, path: String) -> Reply<Attrs> {
        Ok(Attrs { id, attrs: attributes_of(&fs::metadata(path)?) })
    }

    async fn lstat(&mut self, id: u32, path: String) -> Reply<Attrs> {
        Ok(Attrs { id, attrs: attributes_of(&fs::symlink_metadata(path)?) })
    }

    async fn fstat(&mut self, id: u32, handle: String) -> Reply<Attrs> {
        Ok(Attrs { id, attrs: attributes_of(&self.file(&handle)?.metadata()?) })
    }

    async fn setstat(
        &mut self,
        id: u32,
        path: String,
        attributes: FileAttributes,
    ) -> Reply<Status> {
        if let Some(size) = attributes.size {
            File::options().write(true).open(&path)?.set_len(size)?;
        }
        if let Some(mode) = attributes.permissions {
            fs::set_permissions(&path, Permissions::from_mode(mode & PERMISSION_BITS))?;
        }
        if let Some(times) = times_in(&attributes) {
            rustix::fs::utimensat(CWD, &path, &times, AtFlags::empty()).map_err(io::Error::from)?;
        }
        done(id, attributes.uid.map_or(Ok(()), |uid| unix::chown(&path, Some(uid), attributes.gid)))
    }

    async fn fsetstat(
        &mut self,
        id: u32,
        handle: String,
        attributes: FileAttributes,
    ) -> Reply<Status> {
        let file = self.file(&handle)?;
        if let Some(size) = attributes.size {
            file.set_len(size)?;
        }
        if let Some(mode) = attributes.permissions {
            file.set_permissions(Permissions::from_mode(mode & PERMISSION_BITS))?;
        }
        if let Some(times) = times_in(&attributes) {
            rustix::fs::futimens(file, &times).map_err(io::Error::from)?;
        }
        done(id, attributes.uid.map_or(Ok(()), |uid| unix::fchown(file, Some(uid), attributes.gid)))
    }

    async fn opendir(&mut self, id: u32, path: String) -> Reply<Handle> {
        self.keep(id, Open::Folder(fs::read_dir(path)?))
    }

    async fn readdir(&mut self, id: u32, handle: String) -> Reply<Name> {
        let Some(Open::Folder(entries)) = self.open.get_mut(&handle) else {
            return Err(StatusCode::Failure.into());
        };
        let mut files = Vec::new();
        while files.len() < NAMES_PER_REPLY
            && let Some(entry) = entries.next().transpose()?
        {
            match entry.metadata() {
                Ok(about) => files.push(listed(&entry.file_name().to_string_lossy(), &about)),
                // The job has deleted it meanwhile.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        if files.is_empty() { Err(StatusCode::Eof.into()) } else { Ok(Name { id, files }) }
    }

    async fn remove(&mut self, id: u32, path: String) -> Reply<Status> {
        done(id, fs::remove_file(path))
    }

    async fn mkdir(&mut self, id: u32, path: String, attributes: FileAttributes) -> Reply<Status> {
        let mode = attributes.permissions.unwrap_or(0o777) & PERMISSION_BITS;
        done(id, DirBuilder::new().mode(mode).create(intact(path)?))
    }

    async fn rmdir(&mut self, id: u32, path: String) -> Reply<Status> {
        done(id, fs::remove_dir(path))
    }

    /// The last part of the path need not exist, since `scp -r` asks about the folder that it is about to make.
    async fn realpath(&mut self, id: u32, path: String) -> Reply<Name> {
        let path = Path::new(".").join(path);
        let real =
            fs::canonicalize(&path).or_else(|error| match (path.parent(), path.file_name()) {
                (Some(folder), Some(name)) => Ok(fs::canonicalize(folder)?.join(name)),
                _ => Err(error),
            });
        Ok(one_name(id, real?))
    }

    /// Unlike [`POSIX_RENAME`], this replaces nothing.
    async fn rename(&mut self, id: u32, from: String, to: String) -> Reply<Status> {
        if fs::symlink_metadata(&to).is_ok() {
            return Err(io::Error::from(io::ErrorKind::AlreadyExists).into());
        }
        done(id, fs::rename(from, intact(to)?))
    }

    async fn readlink(&mut self, id: u32, path: String) -> Reply<Name> {
        Ok(one_name(id, fs::read_link(path)?))
    }

    /// OpenSSH sends the two paths in the opposite order from the protocol's draft, and other clients follow it.
    async fn symlink(&mut self, id: u32, target: String, link: String) -> Reply<Status> {
        done(id, unix::symlink(target, intact(link)?))
    }

    async fn extended(&mut self, id: u32, request: String, data: Vec<u8>) -> Reply<Packet> {
        let (mut data, garbled) = (data.into(), |_| StatusCode::BadMessage);
        let result = match request.as_str() {
            POSIX_RENAME | HARDLINK => {
                let HardlinkExtension { oldpath, newpath } =
                    russh_sftp::de::from_bytes(&mut data).map_err(garbled)?;
                if request == HARDLINK {
                    fs::hard_link(oldpath, intact(newpath)?)
                } else {
                    fs::rename(oldpath, intact(newpath)?)
                }
            }
            FSYNC => {
                let FsyncExtension { handle } =
                    russh_sftp::de::from_bytes(&mut data).map_err(garbled)?;
                self.file(&handle)?.sync_all()
            }
            _ => return Err(self.unimplemented()),
        };
        done(id, result).map(Packet::Status)
    }
}

fn done(id: u32, result: io::Result<()>) -> Reply<Status> {
    result?;
    Ok(Status {
        id,
        status_code: StatusCode::Ok,
        error_message: "Success".into(),
        language_tag: "en".into(),
    })
}

/// The library replaces the bytes of a name that are not UTF-8, after which two files could get the same name.
fn intact(path: String) -> Reply<String> {
    match path.contains(char::REPLACEMENT_CHARACTER) {
        true => Err(StatusCode::BadMessage.with_message("the name is not UTF-8; use rsync").into()),
        false => Ok(path),
    }
}

fn one_name(id: u32, path: PathBuf) -> Name {
    Name { id, files: vec![protocol::File::dummy(path.to_string_lossy())] }
}

/// The library's own conversion takes every link and device for a plain file.
fn attributes_of(about: &Metadata) -> FileAttributes {
    FileAttributes { permissions: Some(about.mode()), ..about.into() }
}

fn listed(name: &str, about: &Metadata) -> protocol::File {
    let mut file = protocol::File::new(name, attributes_of(about));
    if about.is_symlink() {
        // The library's line for `ls -l` knows only files and folders.
        file.longname.replace_range(..1, "l");
    }
    file
}

fn times_in(attributes: &FileAttributes) -> Option<Timestamps> {
    let at = |seconds: u32| Timespec { tv_sec: seconds.into(), tv_nsec: 0 };
    Some(Timestamps {
        last_access: at(attributes.atime?),
        last_modification: at(attributes.mtime?),
    })
}
