//! The walk over one stage's index space: what its four methods share, and the choice among them.

use mdh::{BufferId, CheckId, Kernel, Stage};

use super::contraction::Contraction;
use super::loops::Plain;
use super::tiling::Tiling;
use super::{Buffers, nested, reduction, scan};
use crate::body::{Body, Points};

pub struct Walk {
    body: Body,
    method: Method,
}

enum Method {
    /// There is no cell to write.
    Nothing,
    Contraction(Contraction),
    /// With a plain operator for each component, or with none if nothing is combined.
    Reduction(Tiling, Vec<Plain>),
    Scan(Tiling, Option<Vec<Plain>>),
    Nested(Tiling),
}

impl Walk {
    pub fn new(kernel: &Kernel, stage: &Stage, sizes: &[i64]) -> Self {
        let body = Body::new(kernel, stage, sizes);
        Self { method: Method::choose(&body), body }
    }

    /// See [`super::Evaluator::work`].
    pub fn work(&self, stage: &Stage, sizes: &[i64]) -> u64 {
        const PER_STAGE: u64 = 1 << 13;
        const PER_ACCESS: usize = 2;
        let operations = stage.function.nodes().len() + PER_ACCESS * (stage.operands.len() + stage.outputs.len());
        let per_point = match &self.method {
            Method::Nothing | Method::Contraction(_) => 1,
            Method::Reduction(..) | Method::Scan(_, Some(_)) => operations,
            Method::Scan(_, None) | Method::Nested(_) => 5 * operations,
        };
        stage.points(sizes).saturating_mul(per_point as u64).saturating_add(PER_STAGE)
    }

    pub fn writes(&self, buffer: BufferId) -> bool {
        self.body.outputs.iter().any(|(_, output)| output.buffer == buffer)
    }

    /// Returns the lowest check that failed.
    pub fn run(&self, Buffers { read, mut written }: Buffers) -> Option<CheckId> {
        let points = |rows, columns| Points::new(&self.body, &read, rows, columns);
        match &self.method {
            Method::Nothing => None,
            Method::Contraction(contraction) => contraction.run(&self.body, &read, &mut written),
            Method::Reduction(tiling, operators) => {
                reduction::run(points(tiling.rows, tiling.columns), tiling, operators, &mut written)
            }
            Method::Scan(tiling, plain) => {
                scan::run(points(tiling.rows, tiling.columns), tiling, plain.as_deref(), &mut written)
            }
            Method::Nested(tiling) => nested::run(points(tiling.rows, tiling.columns), tiling, &mut written),
        }
    }
}

impl Method {
    fn choose(body: &Body) -> Self {
        let is_empty = |dimension: usize| body.space.extents[dimension] == 0;
        if body.concatenated.iter().any(|&dimension| is_empty(dimension)) {
            return Self::Nothing;
        }
        let Some(first) = body.levels.first() else { return Self::Reduction(Tiling::free(body, &[]), Vec::new()) };
        let is_one_reduction = body.levels.iter().all(|level| !level.scans && level.operator == first.operator);
        match Plain::components(&first.operator) {
            _ if body.levels.iter().any(|level| is_empty(level.dimension)) => Self::Nested(Tiling::ordered(body)),
            Some(plain) if is_one_reduction => match Contraction::find(body, &plain) {
                Some(contraction) => Self::Contraction(contraction),
                None => Self::Reduction(Tiling::free(body, &plain), plain),
            },
            plain if first.scans && body.levels.len() == 1 => Self::Scan(Tiling::ordered(body), plain),
            _ => Self::Nested(Tiling::ordered(body)),
        }
    }
}
