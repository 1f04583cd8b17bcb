//! Rewrites of what a kernel computes in which stages, which no schedule can express.

mod fission;
mod separation;

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use machine::Machine;
use mdh::{Access, Buffer, Combine, Fallback, Kernel, Role, ScalarType, Size, Stage};
use serde::{Deserialize, Serialize};

use crate::collapse::collapse;
use crate::refusal::Refusal;

const MAX_REWRITES: usize = 16;
const MAX_TEMPORARY_CELLS: i64 = 1 << 30;

/// Each makes several stages of the kernel's stage with that number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rewrite {
    Fission(usize),
    Separate(usize),
    /// See [`mdh::Scatter`].
    Scatter(usize),
}

pub(crate) fn rewritten<'a>(kernel: &'a Kernel, rewrites: &[Rewrite]) -> Result<Cow<'a, Kernel>, Refusal> {
    if rewrites.len() > MAX_REWRITES {
        return Err(Refusal(format!("a kernel may be rewritten at most {MAX_REWRITES} times")));
    }
    let mut kernel = Cow::Borrowed(kernel);
    for rewrite in rewrites {
        let (Rewrite::Fission(number) | Rewrite::Separate(number) | Rewrite::Scatter(number)) = *rewrite;
        let stage = kernel.stages.get(number).cloned().ok_or_else(|| Refusal(format!("it has no stage {number}")))?;
        let parts = match rewrite {
            _ if stage.grouping.is_some() => Err("it runs over groups"),
            Rewrite::Fission(_) => fission::split(kernel.to_mut(), &stage).map(Vec::from),
            Rewrite::Separate(_) => separation::split(kernel.to_mut(), &stage).map(Vec::from),
            Rewrite::Scatter(_) => (collapsed(&kernel, &stage).as_scatter())
                .map(|scatter| scatter.stages(&mut kernel.to_mut().buffers, Fallback::Compare))
                .ok_or("it is no sum, minimum or maximum of the terms whose value equals a label"),
        };
        kernel.to_mut().stages.splice(number..=number, parts.map_err(|why| Refusal(why.into()))?);
    }
    Ok(kernel)
}

/// A cell for each index of `dims`.
fn temporary(kernel: &mut Kernel, ty: ScalarType, extents: &[Size], dims: &[usize]) -> Result<Access, &'static str> {
    let shape: Vec<_> = dims.iter().map(|&dim| extents[dim].clone()).collect();
    if shape.iter().filter_map(Size::constant).fold(1, i64::saturating_mul) > MAX_TEMPORARY_CELLS {
        return Err("what would pass between its parts has more than 2^30 cells");
    }
    let buffer =
        kernel.buffers.push(Buffer::dense(format!("pass{}", kernel.buffers.len()), ty, shape, Role::Temporary));
    Ok(Access::of_dims(buffer, extents.len(), dims))
}

/// The stage with its contiguous dimensions joined, so that the pixels of an image count as one run of members.
fn collapsed(kernel: &Kernel, stage: &Stage) -> Stage {
    let mut stage = stage.clone();
    if stage.grouping.is_none()
        && HashSet::<_>::from_iter(stage.combine.iter().filter_map(Combine::operator)).len() == 1
    {
        collapse(&mut stage, &kernel.buffers, None);
    }
    stage
}

/// A member takes about as long to scatter as to compare with two vectors of labels.
pub(crate) fn scattering_pays(kernel: &Kernel, stage: &Stage, sizes: &[i64], machine: &Machine) -> bool {
    let lanes = (machine.vector_bytes / 4) as i64;
    collapsed(kernel, stage)
        .as_scatter()
        .is_some_and(|scatter| scatter.labels() * scatter.width().min(lanes) > 2 * lanes && scatter.is_long(sizes))
}

impl fmt::Display for Rewrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fission(stage) => write!(f, "fission({stage})"),
            Self::Separate(stage) => write!(f, "separate({stage})"),
            Self::Scatter(stage) => write!(f, "scatter({stage})"),
        }
    }
}
