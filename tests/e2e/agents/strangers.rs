//! Processes of other users, in cgroups and namespaces of their own. All this takes root.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use socket2::{Domain, Socket, Type};
use testkit::{Cgroup, FakeAgent, Process, Rig};
use warpgauge_wire::Mode;

/// Connects the socket that is its input, says so, and waits.
const CONNECT: &str =
    "connect(STDIN, pack_sockaddr_un(shift)) or die $!; syswrite(STDOUT, 1); sleep 600";

/// Lets every user into the rig. `None` where the test cannot be run.
pub fn open_rig() -> Option<Rig> {
    use std::os::unix::fs::PermissionsExt;
    if Cgroup::v2("probe").is_none() {
        eprintln!("skipped: this needs root and cgroup v2");
        return None;
    }
    let rig = crate::h100s(1);
    std::fs::set_permissions(rig.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    Some(rig)
}

pub fn container(digit: char) -> Cgroup {
    Cgroup::v2(&format!("docker/{}", digit.to_string().repeat(64))).unwrap()
}

#[derive(Clone, Copy, Default)]
pub struct Who<'a> {
    pub uid: u32,
    pub cgroup: Option<&'a Cgroup>,
    /// A command that makes or enters namespaces.
    pub through: &'a str,
}

pub const NEW_PIDS: &str = "unshare --pid --fork --kill-child";

impl Who<'_> {
    /// The program is opened as root, since it may lie where the user cannot go.
    pub fn command(self, program: &str) -> Command {
        let Self { uid, cgroup, through } = self;
        let enter = cgroup.map(|it| format!("echo $$ >'{}/cgroup.procs';", it.path().display()));
        let script = format!(
            r#"set -e; {} exec 9<"$0"; exec {through} setpriv --reuid={uid} --regid={uid} \
                --clear-groups --pdeathsig=KILL /proc/self/fd/9 "$@""#,
            enter.unwrap_or_default()
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, program]);
        shell
    }

    /// The process makes the connection, and the test then speaks on it.
    pub fn agent(self, rig: &Rig, mode: Mode) -> (Process, FakeAgent) {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
        let mut perl = self.command("/usr/bin/perl");
        perl.args(["-MSocket", "-e", CONNECT]).arg(rig.path("run/agents/agent.sock"));
        perl.stdin(OwnedFd::from(socket.try_clone().unwrap())).stdout(Stdio::piped());
        let mut process = Process::spawn(&mut perl);
        process.0.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let mut agent = FakeAgent(socket.into());
        // The daemon may have refused it.
        let _ = std::io::Write::write_all(&mut agent.0, &FakeAgent::hello(mode));
        (process, agent)
    }
}

pub fn only_child(of: &Process) -> u32 {
    of.proc().task_main_thread().unwrap().children().unwrap()[0]
}

/// `command`, as the last arguments of `wrapper`.
pub fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.envs(command.get_envs().map(|(name, value)| (name, value.unwrap())));
    outer
}
