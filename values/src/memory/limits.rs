//! How much more memory this process may take. The system grants more than that, and then punishes it with a signal.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::process::{Resource, getrlimit};

/// Kept free for what is not asked for first, such as stacks, the compiler and the error message.
const MARGIN: usize = 160 << 20;

/// For each version of cgroups: its folder, its controller, the files with the limit and the usage, and the prefix of its statistics.
const CGROUPS: [[&str; 5]; 2] = [
    ["sys/fs/cgroup", "", "memory.max", "memory.current", ""],
    ["sys/fs/cgroup/memory", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    name: &'static str,
    total: usize,
    pub free: usize,
}

/// One that this process is in, directly or not.
struct Cgroup {
    folder: PathBuf,
    version: [&'static str; 5],
}

impl Limit {
    fn new(name: &'static str, total: usize, used: usize) -> Self {
        Self { name, total, free: (total - MARGIN.min(total / 8)).saturating_sub(used) }
    }

    /// The one with the least room. `granted` bytes count as used, even if their pages have not been touched yet.
    pub fn tightest(granted: usize) -> Self {
        static OWN: LazyLock<Vec<Cgroup>> = LazyLock::new(|| Cgroup::limited(Path::new("/")));
        let cgroups = OWN.iter().filter_map(|cgroup| cgroup.limit(granted));
        let processes = [
            of_process("the address-space limit (ulimit -v)", Resource::As, "VmSize:"),
            of_process("the data limit (ulimit -d)", Resource::Data, "VmData:"),
        ];
        let all = cgroups.chain(processes.into_iter().flatten()).chain(of_machine(granted));
        all.min_by_key(|limit| limit.free).unwrap_or(Self::new("the address space", isize::MAX as usize, 0))
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {} bytes, of which {} are free", self.name, self.total, self.free)
    }
}

/// The number after `key`, in a text with a pair on each line.
fn field(text: &str, key: &str) -> Option<usize> {
    let mut words = text.lines().map(str::split_whitespace).find(|words| words.clone().next() == Some(key))?.skip(1);
    Some(words.next()?.parse::<usize>().ok()? << if words.next() == Some("kB") { 10 } else { 0 })
}

fn of_process(name: &'static str, resource: Resource, usage: &str) -> Option<Limit> {
    let total = getrlimit(resource).current? as usize;
    Some(Limit::new(name, total, field(&fs::read_to_string("/proc/self/status").ok()?, usage)?))
}

fn of_machine(granted: usize) -> Option<Limit> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let with_swap = |memory, swap| Some(field(&text, memory)? + field(&text, swap).unwrap_or(0));
    let (total, free) = (with_swap("MemTotal:", "SwapTotal:")?, with_swap("MemAvailable:", "SwapFree:")?);
    Some(Limit::new("the machine's memory", total, total.saturating_sub(free).max(granted)))
}

impl Cgroup {
    /// A container sees its own at the top of the folder, under whichever name.
    fn limited(root: &Path) -> Vec<Self> {
        let (memberships, mut all) =
            (fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default(), Vec::new());
        for (controllers, path) in memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")) {
            for version in CGROUPS.into_iter().filter(|version| controllers.split(',').any(|own| own == version[1])) {
                all.extend(
                    Path::new(path).ancestors().map(|part| Self { folder: root.join(version[0]).join(part), version }),
                );
            }
        }
        all.retain(|cgroup| cgroup.limit(0).is_some());
        all
    }

    /// Cached files do not count, as they make way.
    fn limit(&self, granted: usize) -> Option<Limit> {
        let [.., limit, usage, prefix] = self.version;
        let read = |name| fs::read_to_string(self.folder.join(name)).ok();
        let [total, used] = [limit, usage].map(|name| read(name)?.trim().parse::<usize>().ok());
        let statistics = read("memory.stat").unwrap_or_default();
        let cached =
            ["active_file", "inactive_file"].map(|key| field(&statistics, &format!("{prefix}{key}")).unwrap_or(0));
        Some(Limit::new("the cgroup's memory limit", total?, used?.saturating_sub(cached[0] + cached[1]).max(granted)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_on_an_outer_cgroup_counts_in_either_version_and_cached_files_do_not() {
        for (membership, [folder, _, limit, usage, prefix]) in ["0::/a/b", "4:cpu,memory:/a/b"].into_iter().zip(CGROUPS)
        {
            let root = tempfile::tempdir().unwrap();
            let write = |name: String, text: &str| {
                let path = root.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
            };
            write("proc/self/cgroup".into(), membership);
            write(format!("{folder}/a/b/{limit}"), "max\n");
            write(format!("{folder}/a/{limit}"), "8000\n");
            write(format!("{folder}/a/{usage}"), "5000\n");
            write(format!("{folder}/a/memory.stat"), &format!("anon 2000\n{prefix}inactive_file 3000\n"));
            let [cgroup] = &Cgroup::limited(root.path())[..] else { panic!("{membership}") };
            assert_eq!([0, 6000].map(|granted| cgroup.limit(granted).unwrap().free), [5000, 1000]);
        }
    }
}
