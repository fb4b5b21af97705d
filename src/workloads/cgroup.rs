//! Reads whose a process is from `/proc/PID/cgroup`.
//!
//! Paths are matched segment by segment, since in a cgroup namespace they begin with `/..` and
//! lack their upper part. The outermost match wins: what lies below it, its owner may name freely.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// From the least to the most telling.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    #[default]
    User,
    Unit(String),
    Container {
        id: String,
        rootless: bool,
    },
    Slurm(Job),
    Pod {
        uid: String,
        container_id: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Number(String),
    /// Slurm 26.05 and later name the directory by this ID, and not by the job's number.
    Sluid(String),
}

/// Under cgroup v1 each controller has a line, and only some are managed by the workload's owner.
pub fn parse(file: &str, sysfs: &Path) -> Owner {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        Some(of_path(path, |cgroup| is_delegated(sysfs, controllers, cgroup)))
    };
    file.lines().filter_map(of_line).max().unwrap_or_default()
}

/// Whether a user other than root can make cgroups in this one, as far as sysfs shows.
fn is_delegated(sysfs: &Path, controllers: &str, cgroup: &str) -> bool {
    let mounts = match controllers.trim_start_matches("name=") {
        "" => &["", "unified"][..],
        named => &[named],
    };
    // From the top, since the user can remove the lower ones meanwhile.
    mounts.iter().any(|mount| {
        let mut path = sysfs.join("fs/cgroup").join(mount);
        let mut owners = cgroup.split('/').skip(1).map_while(|name| {
            path.push(name);
            path.metadata().ok().map(|folder| folder.uid())
        });
        owners.any(|owner| owner != 0)
    })
}

fn of_path(path: &str, is_delegated: impl Fn(&str) -> bool) -> Owner {
    let path = path.strip_suffix(" (deleted)").unwrap_or(path);
    // Each segment with the path of the cgroup in which it was made.
    let folders = path.match_indices('/').map(|(slash, _)| path.split_at(slash));
    let named = folders.flat_map(|(parent, rest)| {
        let folder = rest[1..].split('/').next().unwrap_or_default();
        folder.split(':').filter(|s| !["", ".."].contains(s)).map(move |s| (parent, s))
    });
    let (parents, segments): (Vec<_>, Vec<_>) = named.unzip();
    // Nothing that a user can make may pass for a pod, a job or a container of root's.
    let rootless = |own| first_container(own).map(|id| Owner::Container { id, rootless: true });
    let mut believed = &segments[..];
    for (position, segment) in segments.iter().enumerate() {
        let below = &segments[position + 1..];
        if segment.starts_with("user@") && segment.ends_with(".service") {
            return rootless(below).or_else(|| first_service(below)).unwrap_or_default();
        }
        let pod =
            pod_uid(segment).map(|uid| Owner::Pod { uid, container_id: first_container(below) });
        let job = || slurm_job(segment, below).map(Owner::Slurm);
        let container = || container_id(segment).map(|id| Owner::Container { id, rootless: false });
        let Some(owner) = pod.or_else(job).or_else(container) else { continue };
        if !is_delegated(parents[position]) {
            return owner;
        }
        if let Some(container) = rootless(&segments[position..]) {
            return container;
        }
        believed = &segments[..position];
        break;
    }
    first_service(believed).or_else(|| transient_unit(believed)).unwrap_or_default()
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `pod<UID>`, or `kubepods-burstable-pod<UID>.slice` with underscores for the UID's dashes.
fn pod_uid(segment: &str) -> Option<String> {
    let uid = match segment.strip_suffix(".slice") {
        Some(slice) => {
            slice.rsplit_once("-pod").filter(|(parent, _)| parent.contains("kubepods"))?.1
        }
        None => segment.strip_prefix("pod")?,
    };
    is_hex(&uid.replace(['-', '_'], ""), 32).then(|| uid.replace('_', "-"))
}

/// Conmon's scopes carry a container's ID too, but hold only its monitor.
fn container_id(segment: &str) -> Option<String> {
    let name = segment.strip_suffix(".scope").unwrap_or(segment);
    let (runtime, id) = name.rsplit_once('-').unwrap_or(("", name));
    let runtimes = ["", "docker", "cri-containerd", "crio", "libpod", "libpod-payload", "nerdctl"];
    (runtimes.contains(&runtime) && is_hex(id, 64)).then(|| id.to_owned())
}

fn first_container(segments: &[&str]) -> Option<String> {
    segments.iter().find_map(|segment| container_id(segment))
}

fn slurm_job(segment: &str, below: &[&str]) -> Option<Job> {
    let is_v1_root = segment == "slurm" || segment.starts_with("slurm_");
    let job = match below {
        [uid, job, ..] if is_v1_root && uid.starts_with("uid_") => job,
        [job, ..] if segment.ends_with("slurmstepd.scope") => job,
        _ => return None,
    };
    if let Some(number) = job.strip_prefix("job_") {
        return number.parse::<u64>().is_ok().then(|| Job::Number(number.to_owned()));
    }
    let is_sluid =
        job.len() == 14 && job.starts_with('s') && job.bytes().all(|b| b.is_ascii_alphanumeric());
    is_sluid.then(|| Job::Sluid((*job).to_owned()))
}

fn first_service(segments: &[&str]) -> Option<Owner> {
    segments
        .iter()
        .find(|segment| segment.ends_with(".service"))
        .map(|unit| Owner::Unit((*unit).to_owned()))
}

/// A scope that root has started with `systemd-run`. A login session's scope says less than its user.
fn transient_unit(segments: &[&str]) -> Option<Owner> {
    let scope = segments.iter().find(|segment| segment.ends_with(".scope"))?;
    let is_plain =
        *scope == "init.scope" || scope.starts_with("session-") || scope.contains("-conmon-");
    (!is_plain).then(|| Owner::Unit((*scope).to_owned()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UID: &str = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
    const ID: &str = "[0-9a-f]{64}";
    /// What a cgroup namespace puts in front, and what a workload may make below itself.
    const ABOVE: &str = r"(/\.\.){0,4}";
    const BELOW: &str = r"(/[a-z_]{1,8}(\.service)?|/user@0\.service|/docker/[0-9a-f]{64}|/slurmstepd\.scope/job_1){0,3}";

    fn parse(file: &str) -> Owner {
        super::parse(file, Path::new("/nonexistent"))
    }

    /// The path among the lines of a v1, hybrid or v2 host.
    fn file(path: &str, style: u8) -> String {
        match style % 3 {
            0 => format!("0::{path}\n"),
            1 => format!(
                "12:pids:/\n5:cpu,cpuacct:{path}\n1:name=systemd:/system.slice/runtime.service\n"
            ),
            _ => format!("3:devices:{path}\n2:blkio:/\n0::/system.slice/runtime.service\n"),
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn finds_pods(
            uid in UID, id in ID, qos in "(burstable|besteffort)?", runtime in "cri-containerd|crio|docker",
            above in ABOVE, below in BELOW, shape in 0..4, style: u8,
        ) {
            let dashed = if qos.is_empty() { String::new() } else { format!("-{qos}") };
            let slice = format!("kubepods{dashed}-pod{}.slice", uid.replace('-', "_"));
            let path = match shape {
                0 => format!("{above}/kubepods/{qos}/pod{uid}/{id}{below}"),
                1 => format!("{above}/pod{uid}/crio-{id}{below}"),
                2 => format!("{above}/kubepods{dashed}.slice/{slice}/{runtime}-{id}.scope{below}"),
                _ => format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
            };
            prop_assert_eq!(parse(&file(&path, style)), Owner::Pod { uid, container_id: Some(id) });
        }

        #[test]
        fn finds_jobs(job: u32, node in "[a-z0-9-]{1,9}", above in ABOVE, below in BELOW, shape in 0..4, style: u8) {
            let root = ["slurm/uid_7".to_owned(), format!("slurm_{node}/uid_7"),
                "system.slice/slurmstepd.scope".to_owned(), format!("{node}_slurmstepd.scope")];
            let path = format!("{above}/{}/job_{job}/step_batch{below}", root[shape as usize]);
            prop_assert_eq!(parse(&file(&path, style)), Owner::Slurm(Job::Number(job.to_string())));
        }

        #[test]
        fn a_user_cannot_pose_as_a_pod_or_job(uid in UID, id in ID, below in BELOW, as_pod: bool) {
            let pose = if as_pod { format!("kubepods/pod{uid}/{id}") } else { "slurmstepd.scope/job_5".to_owned() };
            let owner = parse(&format!("0::/user.slice/user-7.slice/user@7.service/{pose}{below}\n"));
            let is_own = matches!(owner, Owner::User | Owner::Unit(_) | Owner::Container { rootless: true, .. });
            prop_assert!(is_own, "{:?}", owner);
        }

        #[test]
        fn nor_can_a_service_that_has_cgroups_of_its_own(uid in UID, id in ID, below in BELOW, shape in 0..4_usize) {
            let pose = [format!("pod{uid}/{id}"), format!("a:pod{uid}:{id}"), id, "slurm/uid_7/job_5".to_owned()];
            let service = "/system.slice/notebook.service";
            let owner = of_path(&format!("{service}/{}{below}", pose[shape]), |it| it.starts_with(service));
            let is_own = matches!(owner, Owner::Container { rootless: true, .. });
            prop_assert!(is_own || owner == Owner::Unit("notebook.service".into()), "{:?}", owner);
        }

        #[test]
        fn noise_is_nobodys(noise in "[^.]{0,200}") {
            prop_assert_eq!(parse(&format!("0::{noise}")), Owner::User);
        }
    }
}
