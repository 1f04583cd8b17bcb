//! Says why a kernel has failed, by following the failure down in the first row that has it.

use relational::{Datum, Expr, HostOp, Op};

use super::flow::Flow;
use super::vector::{POSITION, Position, Vector};
use super::{Outcome, Runner};

impl Runner<'_> {
    /// One of `values` fails in some row.
    pub(crate) fn failure_among(&mut self, flow: &Flow, values: &[Expr]) -> Outcome<String> {
        for value in values {
            if let Some(row) = self.first_failing(flow, value)? {
                return self.cause(&flow.taken(Vector::copy_of(POSITION, &[row as Position])?)?, value);
            }
        }
        unreachable!("a kernel fails only where a value does")
    }

    fn first_failing(&mut self, flow: &Flow, value: &Expr) -> Outcome<Option<usize>> {
        if !flow.may_fail(value) {
            return Ok(None);
        }
        let fails = Expr::new(Op::Fails, vec![value.clone()], ir::ColumnType::Bool);
        Ok(memchr::memchr(1, self.map("failures", flow, &[fails])?[0].slice()))
    }

    /// `value` fails in the only row of `flow`.
    fn cause(&mut self, flow: &Flow, value: &Expr) -> Outcome<String> {
        let operands = value.operands();
        let suspects = match value.op() {
            Op::Column(column) => Vec::from_iter(flow.bindings[&column.id].source()),
            Op::If if self.first_failing(flow, &operands[0])?.is_none() => {
                let holds = self.map("failures", flow, &[operands[0].is_true()])?[0].slice::<u8>()[0];
                vec![operands[2 - usize::from(holds)].clone()]
            }
            Op::Tabulated(_) => operands[2..].to_vec(),
            _ => operands.to_vec(),
        };
        for suspect in &suspects {
            if self.first_failing(flow, suspect)?.is_some() {
                return self.cause(flow, suspect);
            }
        }
        let data: Vec<_> = self.evaluate(flow, &suspects)?.iter().map(|vector| vector.datum(0)).collect();
        let op = match *value.op() {
            Op::Apply(ref applied) => {
                let argument = |at: usize| if let Datum::Number(number) = data[at] { Some(number) } else { None };
                let number = applied
                    .function
                    .with_results(1..2)
                    .fold(argument)
                    .0
                    .and_then(|it| (it.bits() as usize).checked_sub(1));
                let spelt = Vec::from_iter(data.iter().zip(operands).map(|(datum, operand)| datum.spelt(operand.ty())));
                let cause = applied.failures[number.expect("a kernel fails where the function does")];
                return Ok(format!("in {}({}): {cause}", applied.name, spelt.join(", ")));
            }
            Op::Checked(op) => HostOp::Arithmetic(op),
            Op::Convert(_) => HostOp::Convert,
            Op::Tabulated(op) => op,
            _ => unreachable!("nothing else fails by itself"),
        };
        let outcome = op.apply(&data, &Vec::from_iter(suspects.iter().map(Expr::ty)), value.ty());
        Ok(outcome.expect_err("a kernel fails where the host does"))
    }
}
