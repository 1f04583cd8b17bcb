//! The optimisations, each of which can be turned off.

use elevate::{ExpressionId, Program};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Optimization {
    Inlining,
    Folding,
    Subexpressions,
    Views,
    DeadCode,
    Rewrites,
    Chains,
    Invariants,
    Fusion,
    Sampling,
    Sparsity,
    Buffers,
    Queries,
    Compression,
}

/// The default has them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Optimizations {
    /// A bit for each.
    off: u32,
}

impl Optimization {
    /// Each with its name on the command line, and what it does.
    pub const ALL: [(Self, &str, &str); 14] = [
        (Self::Inlining, "inlining", "Copies small functions into their callers"),
        (Self::Folding, "folding", "Computes with constants, and drops the branches that they rule out"),
        (Self::Subexpressions, "subexpressions", "Computes equal expressions once"),
        (Self::Views, "views", "Reads ranges of rows and columns in place"),
        (Self::DeadCode, "dead-code", "Drops the values that nothing needs, in loops too"),
        (Self::Rewrites, "rewrites", "Applies algebraic rules"),
        (Self::Chains, "chains", "Multiplies a chain of matrices in its cheapest order"),
        (Self::Invariants, "invariants", "Keeps what a loop would compute again"),
        (Self::Fusion, "fusion", "Joins operations into pipelines"),
        (Self::Sampling, "sampling", "Computes a product only where a sparse matrix has entries"),
        (
            Self::Sparsity,
            "sparsity",
            "Compresses a factor that is mostly zeros, and sums by group for an indicator matrix",
        ),
        (Self::Buffers, "buffers", "Gives the memory of a dropped matrix to the next of its size"),
        (
            Self::Queries,
            "queries",
            "Pushes filters down, orders joins, looks dense keys up, and chains relational built-ins",
        ),
        (
            Self::Compression,
            "compression",
            "Stores large comparisons, and small numbers that a loop keeps reading, in fewer bytes",
        ),
    ];
}

impl Optimizations {
    pub const NONE: Self = Self { off: u32::MAX };

    pub fn has(self, optimization: Optimization) -> bool {
        self.off & 1 << optimization as u32 == 0
    }

    #[must_use]
    pub fn without(self, optimization: Optimization) -> Self {
        Self { off: self.off | 1 << optimization as u32 }
    }
}

/// How blocks are planned.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    pub algebra: Option<crate::Order<'a>>,
    /// A strategy's own rules, which come before all others.
    pub equations: &'a [ir::Equation],
    pub optimizations: Optimizations,
    pub purpose: Purpose,
}

/// What the kernels are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    FewThreads,
    /// Too many for each to have a copy of a long result.
    ManyThreads,
    /// They are joined into one, from dense inputs alone.
    OneKernel,
}

/// A strategy's own order for the rules, and its expression that says so.
pub type Order<'a> = (&'a Program, ExpressionId);
