//! Code as one run of bytes, for the database and for other processes: a line of JSON, then the code.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn packed(header: &impl Serialize, code: &[u8]) -> Vec<u8> {
    [&serde_json::to_vec(header).expect("it is plain data")[..], b"\n", code].concat()
}

pub(crate) fn unpacked<T: DeserializeOwned>(object: &[u8]) -> Result<(T, &[u8])> {
    let end = object.iter().position(|&byte| byte == b'\n').context("the object has no header")?;
    Ok((serde_json::from_slice(&object[..end])?, &object[end + 1..]))
}
