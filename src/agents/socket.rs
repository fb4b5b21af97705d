//! The socket's file. Its folder is never replaced, since running jobs have it mounted.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

use socket2::{Domain, SockAddr, Type};
use warpgauge_wire::daemon::SOCKET;

use crate::reading::Cause;

pub struct Socket(pub UnixListener);

impl Socket {
    pub fn bind(runtime_dir: &Path) -> io::Result<Self> {
        let path = runtime_dir.join(SOCKET);
        let address = SockAddr::unix(&path)?;
        make_open_folder(path.parent().expect("the socket is in a folder"))?;

        let probe = socket2::Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        match probe.connect(&address).map_err(|error| error.kind()) {
            Ok(()) | Err(ErrorKind::WouldBlock) => return Err(ErrorKind::AddrInUse.into()),
            Err(ErrorKind::NotFound) => {}
            // What the last daemon has left.
            Err(_) => fs::remove_file(&path)?,
        }
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }
}

/// Everyone may enter the folders that this makes, whatever the umask. Others keep their mode.
fn make_open_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|up| !up.as_os_str().is_empty() && !up.exists());
    let missing: Vec<_> = missing.collect();
    fs::create_dir_all(folder)?;
    missing.iter().try_for_each(|made| fs::set_permissions(made, Permissions::from_mode(0o755)))
}

pub fn cause(error: io::Error) -> Cause {
    match error.kind() {
        ErrorKind::AddrInUse => Cause::fault(
            "socket_in_use",
            "Another daemon has the agents' socket. Stop it, or give this one its own \
             --runtime-dir.",
        ),
        ErrorKind::InvalidInput => Cause::fault(
            "path_too_long",
            "A socket's path has at most 107 bytes. Give a shorter --runtime-dir.",
        ),
        _ => Cause::fault(
            "no_socket",
            "The agents' socket cannot be made. Give a --runtime-dir that this user can write, or \
             --no-collector.agents if no job has the agent.",
        ),
    }
}
