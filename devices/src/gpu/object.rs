//! Code for a device as one run of bytes, for the database and for other processes: a line of JSON, then the code.

use lowering::HostPlan;
use serde::{Deserialize, Serialize};

use super::driver::Code;

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub plan: HostPlan,
    /// See [`super::driver::Driver::compiler`].
    pub compiler: Option<String>,
    is_source: bool,
}

pub(super) fn pack(plan: &HostPlan, compiler: Option<String>, code: Code<'_>) -> Vec<u8> {
    let (is_source, bytes) = match code {
        Code::Source(text) => (true, text.as_bytes()),
        Code::Binary(bytes) => (false, bytes),
    };
    let header = serde_json::to_vec(&Header { plan: plan.clone(), compiler, is_source }).expect("a plan is plain data");
    [&header, &b"\n"[..], bytes].concat()
}

pub(super) fn unpack(object: &[u8]) -> Option<(Header, Code<'_>)> {
    let mut parts = object.splitn(2, |&byte| byte == b'\n');
    let header: Header = serde_json::from_slice(parts.next()?).ok()?;
    let bytes = parts.next()?;
    let code = if header.is_source { Code::Source(str::from_utf8(bytes).ok()?) } else { Code::Binary(bytes) };
    Some((header, code))
}
