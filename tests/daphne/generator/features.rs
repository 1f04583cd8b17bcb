//! What a case exercises, so that a test can tell whether its seeds cover everything.

use std::collections::BTreeSet;

use mdh::{
    Access, Affine, BinaryOp, Combine, Kernel, Node, Operand, Operator, Outside, Role, ScalarType, Size, Stage, UnaryOp,
};

use super::{COMPARISONS, Case};

const LABELS: [&str; 6] = [
    "extreme values",
    "arg-reduction",
    "composed maps",
    "last value",
    "check that a masked lane's zero would fail",
    "check that an index past the end would fail",
];

type Test = fn(&Kernel, &Stage) -> bool;

const OF_A_STAGE: &[(&str, Test)] = &[
    ("no dimensions", |_, s| s.dimensions() == 0),
    ("four dimensions", |_, s| s.dimensions() >= 4),
    ("extent 1", |_, s| s.extents.contains(&1.into())),
    ("long extent", |_, s| s.extents.iter().any(|extent| extent.constant() > Some(4096))),
    ("tuple operator", |_, s| operators(s).any(|operator| operator.components() > 1)),
    ("operator that does not commute", |_, s| operators(s).any(|operator| !operator.is_commutative())),
    ("operator without identity", |_, s| operators(s).any(|operator| operator.identity().is_none())),
    ("different operators", |_, s| operators(s).any(|operator| Some(operator) != operators(s).next())),
    ("scan beside a reduction", |_, s| scans(s) && reduces(s)),
    ("two scans", |_, s| s.combine.iter().filter(|c| matches!(c, Combine::Scan(_))).count() > 1),
    ("dropped result", |_, s| s.outputs.contains(&None)),
    ("strided read", |_, s| steps(s.reads()).any(|step| step.constant() > Some(1))),
    ("reversed read", |_, s| steps(s.reads()).any(|step| step.constant() == Some(-1))),
    ("window", |_, s| positions(s.reads()).any(|p| p.steps.iter().filter(|step| !step.is_zero()).count() > 1)),
    ("strided write", |_, s| steps(s.writes()).any(|step| step.constant() > Some(1))),
    ("reversed write", |_, s| steps(s.writes()).any(|step| step.constant() == Some(-1))),
    ("permuted write", |_, s| {
        s.writes()
            .any(|w| !positions([w].into_iter()).is_sorted_by_key(|p| p.steps.iter().position(|step| !step.is_zero())))
    }),
    ("constant", |k, s| s.reads().any(|read| matches!(k.buffers[read.buffer].role, Role::Constant(_)))),
    ("index operand", |_, s| s.operands.iter().any(|operand| matches!(operand, Operand::Index(_)))),
    ("run-time extent", |_, s| s.extents.iter().any(varies)),
    ("run-time step", |_, s| steps(s.reads()).any(varies)),
    ("run-time offset", |_, s| positions(s.reads()).any(|position| varies(&position.offset))),
    ("run-time stride", |k, s| s.reads().any(|read| k.buffers[read.buffer].strides.last().is_some_and(varies))),
    ("run-time scalar", |k, s| s.reads().any(|r| r.positions.is_empty() && k.buffers[r.buffer].role == Role::Input)),
    ("padded read", |_, s| s.reads().any(|r| !is_indirect(r) && matches!(r.outside, Outside::Fill(_)))),
    ("checked read", |_, s| s.reads().any(|r| !is_indirect(r) && matches!(r.outside, Outside::Fail(_)))),
    ("padded indirect read", |_, s| s.reads().any(|r| is_indirect(r) && matches!(r.outside, Outside::Fill(_)))),
    ("checked indirect read", |_, s| s.reads().any(|r| is_indirect(r) && matches!(r.outside, Outside::Fail(_)))),
    ("two stages", |k, _| k.stages.len() == 2),
    ("three stages", |k, _| k.stages.len() == 3),
    ("element-wise producer", |k, s| produces(k, s) && operators(s).count() == 0),
    ("reducing producer", |k, s| produces(k, s) && reduces(s)),
    ("scanning producer", |k, s| produces(k, s) && scans(s)),
    ("producer that can fail", |k, s| produces(k, s) && s.can_fail()),
    ("stencil consumer", |k, s| {
        let temporaries = || s.reads().filter(|read| k.buffers[read.buffer].role == Role::Temporary);
        temporaries().any(|a| temporaries().any(|b| a.buffer == b.buffer && a != b))
    }),
];

pub fn all_features() -> BTreeSet<String> {
    let names = LABELS.into_iter().chain(OF_A_STAGE.iter().map(|(name, _)| *name)).chain(["Select", "Cast", "Bitcast"]);
    (names.chain(ScalarType::ALL.map(|ty| ty.computed().name())).map(String::from))
        .chain(UnaryOp::ALL.iter().map(|op| format!("{op:?}")))
        .chain(BinaryOp::ALL.iter().map(|op| format!("{op:?}")))
        .chain(COMPARISONS.map(|op| format!("{op:?}")))
        .collect()
}

pub fn features(Case { kernel, labels, .. }: &Case) -> BTreeSet<String> {
    let mut found: BTreeSet<_> = labels.iter().map(ToString::to_string).collect();
    found.extend(kernel.outputs().map(|(_, buffer)| buffer.ty.to_string()));
    for stage in &kernel.stages {
        found.extend(OF_A_STAGE.iter().filter(|(_, test)| test(kernel, stage)).map(|(name, _)| name.to_string()));
        found.extend(stage.function.nodes().filter_map(|(_, node, _)| match node {
            Node::Argument(_) | Node::Constant(_) => None,
            Node::Unary(op, _) => Some(format!("{op:?}")),
            Node::Binary(op, ..) => Some(format!("{op:?}")),
            Node::Compare(op, ..) => Some(format!("{op:?}")),
            Node::Select(..) => Some("Select".into()),
            Node::Cast(_) => Some("Cast".into()),
            Node::Bitcast(_) => Some("Bitcast".into()),
        }));
    }
    found
}

fn operators(stage: &Stage) -> impl Iterator<Item = &Operator> {
    stage.combine.iter().filter_map(Combine::operator)
}

fn scans(stage: &Stage) -> bool {
    stage.combine.iter().any(|combine| matches!(combine, Combine::Scan(_)))
}

fn reduces(stage: &Stage) -> bool {
    stage.combine.iter().any(Combine::collapses)
}

fn produces(kernel: &Kernel, stage: &Stage) -> bool {
    stage.writes().any(|write| kernel.buffers[write.buffer].role == Role::Temporary)
}

fn positions<'a>(accesses: impl Iterator<Item = &'a Access>) -> impl Iterator<Item = &'a Affine> {
    accesses.filter_map(Access::affine_positions).flatten()
}

fn steps<'a>(accesses: impl Iterator<Item = &'a Access>) -> impl Iterator<Item = &'a Size> {
    positions(accesses).flat_map(|position| &position.steps)
}

fn is_indirect(access: &Access) -> bool {
    access.affine_positions().is_none()
}

fn varies(size: &Size) -> bool {
    size.constant().is_none()
}
