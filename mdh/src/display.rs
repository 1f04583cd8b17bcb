//! A kernel as text, for people.

use std::fmt;

use cranelift_entity::SecondaryMap;

use crate::{
    Access, Affine, Combine, Function, Grouping, Kernel, Node, NodeId, Operand, Operator, Outside, Position, Role,
    Stage,
};

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, buffer) in &self.buffers {
            let role = match buffer.role {
                Role::Input if self.bound.contains(&id) => "bound input",
                Role::Input => "input",
                Role::Output => "output",
                Role::Temporary => "temporary",
                Role::Constant(_) => "constant",
                Role::View(_) => "view",
            };
            write!(f, "{role} {}: {}[{}]", buffer.name, buffer.ty, list(&buffer.shape))?;
            if buffer.strides != crate::Buffer::dense("", buffer.ty, buffer.shape.clone(), Role::Input).strides {
                write!(f, " with strides [{}]", list(&buffer.strides))?;
            }
            writeln!(f)?;
        }
        self.stages.iter().try_for_each(|stage| self.write_stage(f, stage))
    }
}

impl Kernel {
    fn write_stage(&self, f: &mut fmt::Formatter<'_>, stage: &Stage) -> fmt::Result {
        write!(f, "md_hom<{}>({})", list(&stage.extents), list(&stage.combine))?;
        match stage.grouping.zip(stage.group_buffer()) {
            Some((Grouping::Runs(_), starts)) => writeln!(f, " over the runs in {}", self.buffers[starts].name)?,
            Some((Grouping::Keys(_), keys)) => writeln!(f, " by the keys in {}", self.buffers[keys].name)?,
            None => writeln!(f)?,
        }
        let operand = |index: usize| match &stage.operands[index] {
            Operand::Read(access) => self.access(access),
            Operand::Index(affine) => format!("({affine})"),
        };
        let (steps, results) = written_out(&stage.function, operand);
        steps.iter().try_for_each(|step| writeln!(f, "  {step}"))?;
        let outputs = stage.outputs.iter().map(|output| output.as_ref().map_or("_".into(), |write| self.access(write)));
        writeln!(f, "  {} = {results}", list(outputs))
    }

    fn access(&self, access: &Access) -> String {
        let positions = access.positions.iter().map(|position| match position {
            Position::Affine(affine) => affine.to_string(),
            Position::Indirect(inner) => self.access(inner),
        });
        let cell = format!("{}[{}]", self.buffers[access.buffer].name, list(positions));
        match access.outside {
            Outside::Never => cell,
            Outside::Nearest => format!("nearest({cell})"),
            Outside::Mirror => format!("mirror({cell})"),
            Outside::Wrap => format!("wrap({cell})"),
            Outside::Fill(value) => format!("({cell} else {value})"),
            Outside::Fail(check) => format!("({cell} else fail {check})"),
        }
    }
}

impl fmt::Display for Affine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.steps.iter().enumerate().filter(|(_, step)| !step.is_zero());
        let term = |(dim, step): (usize, &crate::Size)| match step.constant() {
            Some(1) => format!("d{dim}"),
            Some(step) => format!("{step}*d{dim}"),
            None => format!("({step})*d{dim}"),
        };
        let mut terms: Vec<_> = steps.map(term).collect();
        if terms.is_empty() || !self.offset.is_zero() {
            terms.push(self.offset.to_string());
        }
        f.write_str(&terms.join(" + "))
    }
}

impl fmt::Display for Combine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Concat => f.write_str("++"),
            Self::Reduce(operator) => operator.fmt(f),
            Self::Scan(operator) => write!(f, "scan({operator})"),
        }
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.components();
        if let Some(op) = self.simple_operation(0).filter(|_| count == 1 && self.0.checks().is_empty()) {
            return f.write_str(op.definition().name);
        }
        let (steps, results) = written_out(&self.0, |index| format!("{}{}", ["a", "b"][index / count], index % count));
        write!(f, "{{{}}}", [steps, vec![results]].concat().join("; "))
    }
}

/// The definitions of the values that are used more than once and the checks, then the results.
fn written_out(function: &Function, argument: impl Fn(usize) -> String) -> (Vec<String>, String) {
    let mut uses = SecondaryMap::<NodeId, usize>::new();
    let roots = function.results().iter().copied().chain(function.checks().iter().map(|&(node, _)| node));
    function.nodes().flat_map(|(_, node, _)| node.operands()).chain(roots).for_each(|used| uses[used] += 1);
    let (mut texts, mut steps) = (SecondaryMap::<NodeId, String>::new(), Vec::new());
    for (id, node, ty) in function.nodes() {
        let text = match node {
            Node::Argument(index) => argument(index),
            Node::Constant(value) => value.to_string(),
            Node::Unary(op, a) => format!("{}({})", op.definition().name, texts[a]),
            Node::Binary(op, a, b) if op.definition().summary.is_some() => {
                format!("{}({}, {})", op.definition().name, texts[a], texts[b])
            }
            Node::Binary(op, a, b) => format!("({} {} {})", texts[a], op.definition().name, texts[b]),
            Node::Compare(op, a, b) => format!("({} {} {})", texts[a], op.symbol(), texts[b]),
            Node::Select(condition, a, b) => format!("({} ? {} : {})", texts[condition], texts[a], texts[b]),
            Node::Cast(a) => format!("as.{ty}({})", texts[a]),
            Node::Bitcast(a) => format!("bits.{ty}({})", texts[a]),
        };
        texts[id] = if uses[id] > 1 && !node.operands().is_empty() {
            steps.push(format!("v{} = {text}", steps.len()));
            format!("v{}", steps.len() - 1)
        } else {
            text
        };
    }
    steps.extend(function.checks().iter().map(|&(node, check)| format!("fail {check} if {}", texts[node])));
    (steps, list(function.results().iter().map(|&result| &texts[result])))
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
