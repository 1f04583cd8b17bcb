//! The one error of the lowering.

/// Why a configuration does not fit a kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the configuration does not fit the kernel: {0}")]
pub struct Refusal(pub String);

pub(crate) fn ensure(holds: bool, why: impl std::fmt::Display) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal(why.to_string())) }
}
