//! The stages at which a script can be shown.

use optimizer::Optimization;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    /// DaphneIR as it comes from the text
    Parsing,
    /// DaphneIR after each pass
    Inlining,
    Folding,
    Views,
    Subexpressions,
    #[value(alias = "parsing_simplified")]
    DeadCode,
    /// Each algebraic rule, as a block is planned
    Rewrites,
    /// Each kernel as md_homs, as a block is planned
    #[value(aliases = ["vectorized", "kernels"])]
    Fusion,
    /// The loops of each kernel, as it gets its code
    #[value(alias = "llvm")]
    Schedule,
    /// Stages of upstream DAPHNE that have no counterpart here.
    #[value(hide = true, name = "sql", aliases = UPSTREAM_ONLY)]
    Absent,
}

const UPSTREAM_ONLY: [&str; 11] = [
    "columnar",
    "property_inference",
    "select_matrix_repr",
    "transfer_data_props",
    "phy_op_selection",
    "type_adaptation",
    "obj_ref_mgnt",
    "mlir_codegen",
    "mlir_codegen_sparsity_exploiting_op_fusion",
    "mlir_codegen_daphneir_to_mlir",
    "mlir_codegen_mlir_specific",
];

impl Stage {
    pub(super) fn after(pass: Optimization) -> Option<Self> {
        match pass {
            Optimization::Inlining => Some(Self::Inlining),
            Optimization::Folding => Some(Self::Folding),
            Optimization::Views => Some(Self::Views),
            Optimization::Subexpressions => Some(Self::Subexpressions),
            Optimization::DeadCode => Some(Self::DeadCode),
            _ => None,
        }
    }

    pub(super) fn listing(self, program: &ir::Program) -> String {
        let name = clap::ValueEnum::to_possible_value(&self).expect("each has a name");
        format!("DaphneIR after {}:\n{program}", name.get_name())
    }
}
