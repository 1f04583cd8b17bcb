//! What is stored of a GPU's code.

use lowering::HostPlan;
use serde::{Deserialize, Serialize};

use super::driver::Code;
use crate::framing::{packed, unpacked};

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
    packed(&Header { plan: plan.clone(), compiler, is_source }, bytes)
}

pub(super) fn unpack(object: &[u8]) -> Option<(Header, Code<'_>)> {
    let (header, bytes) = unpacked::<Header>(object).ok()?;
    let code = if header.is_source { Code::Source(str::from_utf8(bytes).ok()?) } else { Code::Binary(bytes) };
    Some((header, code))
}
