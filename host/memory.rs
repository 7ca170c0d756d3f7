//! The process's memory: how much it may use, and how it gets it.

use std::fs::read_to_string;
use std::path::Path;

/// The least of the machine's memory, the process's own limits and those of its control groups.
pub fn limit() -> usize {
    // SAFETY: no preconditions.
    let machine = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
    let process = [Resource::AddressSpace, Resource::Data].map(own_limit);
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let least = of_groups(Path::new("/sys/fs/cgroup"), &groups).chain(process).fold(machine as u64, u64::min);
    least.try_into().unwrap_or(usize::MAX)
}

enum Resource {
    AddressSpace = libc::RLIMIT_AS as isize,
    Data = libc::RLIMIT_DATA as isize,
}

/// What `ulimit` says, in bytes.
fn own_limit(resource: Resource) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is there to be written.
    unsafe { libc::getrlimit(resource as _, &mut limit) };
    limit.rlim_cur
}

/// Readies glibc's allocator for many threads that decode images. It should come before they start.
pub fn prepare_allocator() {
    // It hands freed buffers back to the system, and faulting the next one in costs a third as much as
    // decoding into it. Once it has seen a larger one freed, it keeps them.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(8 << 20)));

    // Each thread's arena reserves 64 MiB of addresses, which `ulimit -v` counts though they are not in use.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if let Ok(gibibytes) = i32::try_from(own_limit(Resource::AddressSpace) >> 30) {
        // SAFETY: no preconditions.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, gibibytes.max(1)) };
    }
}

/// The limits of the groups that `membership` lists, and of all above them.
fn of_groups(root: &Path, membership: &str) -> impl Iterator<Item = u64> {
    let groups = membership.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => Some(("", group, "memory.max")),
        ("memory", group) => Some(("memory", group, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = groups.flat_map(move |(controller, group, file)| {
        Path::new(group).ancestors().map(move |group| root.join(controller).join(group).join(file))
    });
    files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_is_found_in_either_version_and_at_any_level() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/memory.max", "1000\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "2000\n"),
        ] {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        let limits = |membership| Vec::from_iter(of_groups(root.path(), membership));
        assert_eq!(limits("0::/job/step\n"), [1000]);
        assert_eq!(limits("5:cpu:/job\n4:memory:/docker/abc\n"), [2000]);
    }
}
