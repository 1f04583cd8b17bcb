//! Control flow. What a loop carries, or a branch yields, lives in variables declared before it.

use lowering::kir::{Block, Statement, Value};

use super::Printer;
use super::expressions::type_name;

impl Printer<'_> {
    pub(super) fn statements(&mut self, block: &Block) {
        block.statements.iter().for_each(|statement| self.statement(statement));
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Let(value, op) => self.define(*value, op),
            Statement::Store { to, value, mask } => self.store(to, *value, *mask),
            Statement::For { counter, count, carried, initial, body, results } => {
                self.declare(results, Some(initial));
                self.lanes.insert(*counter, vec![counter.to_string()]);
                let header = format!("for (idx {counter} = 0; {counter} < {}; ++{counter})", self.lane(*count, 0));
                // The configuration has said how far to unroll, and so how many registers to use.
                self.line("#pragma unroll 1");
                self.nested(header, |printer| {
                    // Copies, so that assigning one variable cannot change what another is given.
                    for (&value, result) in carried.iter().zip(results) {
                        let names = printer.bind(value, &printer.lanes[result].clone());
                        printer.lanes.insert(value, names);
                    }
                    printer.yielding(body, results);
                });
            }
            Statement::If { condition, then, otherwise, results } => {
                self.declare(results, None);
                self.nested(format!("if ({})", self.lane(*condition, 0)), |printer| printer.yielding(then, results));
                if !otherwise.statements.is_empty() || !results.is_empty() {
                    self.nested("else", |printer| printer.yielding(otherwise, results));
                }
            }
            Statement::Fail { when, check } => {
                let (any, record) = (self.lanes[when].join(" | "), self.dialect.atomic_min());
                self.line(format!("if ({any}) {record}(status, {}U);", check.as_u32()));
            }
            Statement::Stream { .. } | Statement::Prefetch(_) => unreachable!("they are for a CPU's caches"),
            Statement::Jump { .. } => unreachable!("only a CPU runs the loops of scripts"),
            Statement::Barrier => self.line(self.dialect.barrier()),
            Statement::Copy { to, from, bytes, mask } => {
                let reads = mask.map_or("true", |mask| self.lane(mask, 0));
                self.line(format!("copy_async<{bytes}>(&{}, &{}, {reads});", self.cell(to, 0), self.cell(from, 0)));
            }
            Statement::CommitCopies => self.line("commit_copies();"),
            Statement::AwaitCopies(but) => self.line(format!("await_copies<{but}>();")),
        }
    }

    fn declare(&mut self, variables: &[Value], initial: Option<&[Value]>) {
        for (number, &value) in variables.iter().enumerate() {
            let ty = self.launch.types[value];
            let names: Vec<_> = (0..ty.lanes).map(|lane| self.variable(value, lane)).collect();
            let declarator = |(lane, name): (usize, &String)| match initial {
                Some(initial) => format!("{name} = {}", self.lane(initial[number], lane)),
                None => name.clone(),
            };
            let declarators: Vec<_> = names.iter().enumerate().map(declarator).collect();
            self.line(format!("{} {};", type_name(ty.element), declarators.join(", ")));
            self.lanes.insert(value, names);
        }
    }

    fn yielding(&mut self, block: &Block, results: &[Value]) {
        self.statements(block);
        for (result, &value) in results.iter().zip(&block.yields) {
            let assign = |(lane, name): (usize, &String)| format!("{name} = {};", self.lane(value, lane));
            self.line(self.lanes[result].iter().enumerate().map(assign).collect::<Vec<_>>().join(" "));
        }
    }
}
