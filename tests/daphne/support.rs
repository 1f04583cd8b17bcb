//! Running the real binary in a folder of its own, and finding the tools that tests of GPU code need.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use devices::gpu::{Device, Nvrtc};
use machine::Api;
use serde_json::Value;
use tempfile::TempDir;

pub const DAPHNE: &str = env!("CARGO_BIN_EXE_daphne");

/// A working folder with its own database, `tuning.db`, and a copy of the example kernels.
pub struct Sandbox {
    folder: TempDir,
    environment: Vec<(&'static str, OsString)>,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self { folder: tempfile::tempdir().unwrap(), environment: Vec::new() };
        for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap().map(Result::unwrap) {
            if entry.path().extension().is_some_and(|extension| extension == "mdh") {
                fs::copy(entry.path(), sandbox.folder.path().join(entry.file_name())).unwrap();
            }
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs statements on `tuning.db`. What they lock stays so while the connection lives.
    pub fn sql(&self, statements: &str) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(self.path("tuning.db")).unwrap();
        connection.execute_batch(statements).unwrap();
        connection
    }

    /// Runs a shell script that stops at its first error, under `wrapper` if that is not empty. It finds `daphne` on its path.
    pub fn shell(&self, wrapper: &[&str], script: &str) -> Finished {
        let (folder, words) = (PathBuf::from(DAPHNE).with_file_name(""), [wrapper, &["sh", "-ec", script]].concat());
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.folder.path()).env("DAPHNE_DB", self.path("tuning.db"));
        command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        command.envs(self.environment.clone()).stdin(Stdio::null()).output().unwrap().into()
    }

    /// Whether no process works in the folder.
    pub fn is_deserted(&self) -> bool {
        !processes().any(|pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folder == self.path("")))
    }

    /// Sets a variable for every later command.
    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.environment.push((name, value.into()));
    }

    /// Builds the C file `tests/mocks/{source}` into a shared library in the folder.
    pub fn build_mock(&self, source: &str, library: &str) -> PathBuf {
        let (mocks, library) = (PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/mocks"), self.path(library));
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC"]).arg(mocks.join(source)).arg("-o").arg(&library).arg("-ldl");
        assert!(cc.status().unwrap().success());
        library
    }

    /// `daphne` with the words of `line` as its arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(DAPHNE);
        command.args(line.split_whitespace()).current_dir(self.folder.path()).env("DAPHNE_DB", self.path("tuning.db"));
        command.envs(self.environment.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Finished {
        self.command(line).output().unwrap().into()
    }

    #[track_caller]
    pub fn succeed(&self, line: &str) -> Finished {
        let finished = self.run(line);
        assert_eq!(finished.code, Some(0), "daphne {line}\n{}", finished.stderr);
        finished
    }

    /// Also asserts silence on standard error.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        let finished = self.succeed(&format!("{line} --json"));
        assert_eq!(finished.stderr, "", "daphne {line}");
        serde_json::from_str(&finished.stdout).unwrap()
    }

    /// Asserts a clean refusal whose message holds `expected`.
    #[track_caller]
    pub fn refuse(&self, line: &str, expected: &str) {
        let Finished { code, stdout, stderr } = self.run(line);
        assert!(matches!(code, Some(1..=3)) && stdout.is_empty(), "daphne {line}: {code:?}\n{stdout}{stderr}");
        assert!(stderr.starts_with("error: ") && !stderr.starts_with("error: error"), "daphne {line}\n{stderr}");
        assert!(stderr.contains(expected), "daphne {line}\n{stderr}");
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

/// The state and the parent of a process.
pub fn process_status(pid: &str) -> Option<(char, u32)> {
    let line = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = line.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
}

pub fn processes() -> impl Iterator<Item = String> {
    fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap())
}

/// Whether it comes to hold within half a minute.
pub fn soon(mut holds: impl FnMut() -> bool) -> bool {
    (0..3000).any(|_| holds() || (std::thread::sleep(std::time::Duration::from_millis(10)), false).1)
}

/// Says that the running test lacks a device or a tool, and returns `None` for it to end on. With
/// `DAPHNE_REQUIRE_TOOLS=1`, as in CI, the test fails instead.
#[track_caller]
pub fn skip<T>(why: impl Display) -> Option<T> {
    assert!(std::env::var_os("DAPHNE_REQUIRE_TOOLS").is_none_or(|value| value != "1"), "{why}");
    // Past the harness, which hides what a passing test prints.
    _ = writeln!(io::stderr(), "skipped {}: {why}", std::thread::current().name().unwrap_or("a test"));
    None
}

/// Device 0, or a [`skip`].
#[track_caller]
pub fn opencl() -> Option<Device> {
    devices::gpu::devices(Api::OpenCl).map_or_else(skip, |devices| Some(Device::open(devices[0].address).unwrap()))
}

#[track_caller]
pub fn nvrtc() -> Option<&'static Nvrtc> {
    Nvrtc::find().map_or_else(skip, Some)
}

#[track_caller]
pub fn ptxas() -> Option<PathBuf> {
    devices::gpu::find_ptxas().or_else(|| skip("ptxas was not found: run tools/test"))
}

/// A program on the `PATH`, such as `oclgrind`, or a [`skip`].
#[track_caller]
pub fn program(name: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.or_else(|| skip(format_args!("{name} was not found: run tools/test")))
}
