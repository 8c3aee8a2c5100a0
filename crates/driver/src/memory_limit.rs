//! How much memory this process may use.

use rustix::process::{Resource, getrlimit};

/// The least of the machine's memory, the limit on the address space, and the limits of the
/// process's control group and of those above it.
pub fn memory_limit_bytes() -> usize {
    let limits = [machine_bytes(), getrlimit(Resource::As).current, cgroup_bytes()];
    let least = limits.into_iter().flatten().min().unwrap_or(u64::MAX);
    least.try_into().unwrap_or(usize::MAX)
}

fn machine_bytes() -> Option<u64> {
    // SAFETY: the call takes no pointer, and only reads a figure of the system.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    Some(u64::try_from(pages).ok()? * rustix::param::page_size() as u64)
}

#[cfg(not(target_os = "linux"))]
fn cgroup_bytes() -> Option<u64> {
    None
}

#[cfg(target_os = "linux")]
fn cgroup_bytes() -> Option<u64> {
    use std::fs::read_to_string;
    least_cgroup_limit(&read_to_string("/proc/self/cgroup").ok()?, |path| read_to_string(path).ok())
}

/// `membership` is the text of `/proc/self/cgroup`, whose lines are `ID:CONTROLLERS:PATH`.
///
/// A container may see its own group at the root of the mount, under a path that does not exist
/// there. Walking up to the root finds its limit all the same.
#[cfg(target_os = "linux")]
fn least_cgroup_limit(
    membership: &str,
    read: impl Fn(&std::path::Path) -> Option<String>,
) -> Option<u64> {
    use std::path::Path;
    let mut limits = Vec::new();
    for line in membership.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            // A group without a limit says "max".
            let text = read(&Path::new(root).join(folder).join(file));
            limits.extend(text.and_then(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        least_cgroup_limit(membership, |path| {
            files.iter().find(|file| path.as_os_str() == file.0).map(|file| file.1.to_owned())
        })
    }

    #[test]
    fn a_parent_group_can_have_the_limit() {
        let files = [
            ("/sys/fs/cgroup/pods/a/memory.max", "max\n"),
            ("/sys/fs/cgroup/pods/memory.max", "4096\n"),
            ("/sys/fs/cgroup/memory.max", "8192\n"),
        ];
        assert_eq!(limit("0::/pods/a\n", &files), Some(4096));
        assert_eq!(limit("0::/pods/a\n", &files[..1]), None);
    }

    #[test]
    fn a_container_finds_its_limit_at_the_root_of_the_mount() {
        assert_eq!(limit("0::/\n", &[("/sys/fs/cgroup/memory.max", "4096\n")]), Some(4096));
        let files = [("/sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n")];
        assert_eq!(limit("5:cpu:/docker/f0\n4:memory:/docker/f0\n", &files), Some(4096));
    }
}
