//! Names pods from the kubelet's log links, so that no API server is needed. No log is opened.
//!
//! `POD_NAMESPACE_CONTAINER-ID.log` points to `.../NAMESPACE_POD_UID/CONTAINER/RESTARTS.log`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::name::PodContainer;

/// Namespace, pod and container.
pub type ContainerPath = [String; 3];

pub struct Pods {
    directory: PathBuf,
    /// The directory's change time when it was last read in full.
    read_as_of: Option<SystemTime>,
    pub is_readable: bool,
    by_id: HashMap<String, PodContainer>,
    /// The ID of each container's newest run.
    newest: HashMap<ContainerPath, String>,
}

impl Pods {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            read_as_of: None,
            is_readable: false,
            by_id: HashMap::new(),
            newest: HashMap::new(),
        }
    }

    /// Reads the directory again if it has changed, and says whether it did.
    pub fn refresh(&mut self) -> bool {
        let changed = fs::metadata(&self.directory).and_then(|directory| directory.modified()).ok();
        if changed == self.read_as_of && (changed.is_some() || !self.is_readable) {
            return false;
        }
        // File times are coarse, so a fresh one may stay the same through another change.
        self.read_as_of =
            changed.filter(|time| time.elapsed().is_ok_and(|age| age > Duration::from_secs(1)));
        let entries = fs::read_dir(&self.directory);
        self.is_readable = entries.is_ok();
        let read = |entry: fs::DirEntry| {
            let made = entry.metadata().and_then(|link| link.modified()).ok();
            let (container, restarts) =
                parse(entry.file_name().to_str()?, &fs::read_link(entry.path()).ok()?)?;
            Some(((made, restarts), container))
        };
        let mut links: Vec<_> = entries.into_iter().flatten().flatten().filter_map(read).collect();
        links.sort_by_key(|(age, _)| *age);
        let path = |of: &PodContainer| [&of.namespace, &of.pod, &of.container].map(String::clone);
        self.newest = links.iter().map(|(_, of)| (path(of), of.container_id.clone())).collect();
        self.by_id = links.into_iter().map(|(_, of)| (of.container_id.clone(), of)).collect();
        true
    }

    pub fn by_id(&self, container_id: &str) -> Option<&PodContainer> {
        self.by_id.get(container_id)
    }

    /// Only the names, until the container has started.
    pub fn by_path(&self, path: &ContainerPath) -> PodContainer {
        self.newest.get(path).and_then(|id| self.by_id(id)).cloned().unwrap_or_else(|| {
            let [namespace, pod, container] = path.clone();
            PodContainer { namespace, pod, container, ..PodContainer::default() }
        })
    }
}

/// The container and its restart count. Names come from the target, since a long link name is cut short.
fn parse(link: &str, target: &Path) -> Option<(PodContainer, u32)> {
    let (_, container_id) = link.strip_suffix(".log")?.rsplit_once('-')?;
    let mut parts = target.iter().rev().map(|part| part.to_str());
    let restarts = parts.next()??.strip_suffix(".log")?.parse().ok()?;
    let container = parts.next()??;
    let [namespace, pod, pod_uid] =
        parts.next()??.split('_').collect::<Vec<_>>().try_into().ok()?;
    let [namespace, pod, pod_uid, container, container_id] =
        [namespace, pod, pod_uid, container, container_id].map(str::to_owned);
    Some((PodContainer { namespace, pod, pod_uid, container, container_id }, restarts))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn reads_what_the_kubelet_writes(
            namespace in "[a-z0-9-]{1,63}", pod in "[a-z0-9.-]{1,100}", container in "[a-z0-9-]{1,63}",
            pod_uid in "[0-9a-f-]{36}", container_id in "[0-9a-f]{64}", restarts: u32,
        ) {
            let link = format!("{pod}_{namespace}_{container}-{container_id}.log");
            let target = format!("/var/log/pods/{namespace}_{pod}_{pod_uid}/{container}/{restarts}.log");
            let expected = PodContainer { namespace, pod, pod_uid, container, container_id };
            prop_assert_eq!(parse(&link, Path::new(&target)), Some((expected, restarts)));
        }
    }
}
