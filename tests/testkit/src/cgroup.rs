//! Real cgroups, which take root to make.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// Removed when dropped, so its processes must have ended by then.
pub struct Cgroup {
    top: TempDir,
    leaf: PathBuf,
}

impl Cgroup {
    /// `path` below a new cgroup at the top of the v2 hierarchy.
    pub fn v2(path: &str) -> Option<Self> {
        let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
        Self::under(roots.into_iter().find(|root| root.join("cgroup.controllers").exists())?, path)
    }

    /// The same in a v1 hierarchy, where the machine has one.
    pub fn v1(path: &str) -> Option<Self> {
        Self::under(
            Some(Path::new("/sys/fs/cgroup/pids")).filter(|root| root.join("tasks").exists())?,
            path,
        )
    }

    fn under(root: &Path, path: &str) -> Option<Self> {
        let top = tempfile::Builder::new()
            .prefix("warpgauge_test_")
            .disable_cleanup(true)
            .tempdir_in(root)
            .ok()?;
        let leaf = top.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(&leaf).unwrap();
        Some(Self { top, leaf })
    }

    pub fn path(&self) -> &Path {
        &self.leaf
    }

    pub fn adopt(&self, pid: u32) {
        fs::write(self.leaf.join("cgroup.procs"), pid.to_string()).unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // A process that dies with its parent may not have gone yet.
        let is_in_use = || fs::read(self.leaf.join("cgroup.procs")).is_ok_and(|it| !it.is_empty());
        for _ in (0..200).take_while(|_| is_in_use()) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        for directory in
            self.leaf.ancestors().take_while(|directory| directory.starts_with(self.top.path()))
        {
            let _ = fs::remove_dir(directory);
        }
    }
}
