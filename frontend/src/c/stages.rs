//! The stages of the kernel, and their text.

use std::collections::BTreeSet;
use std::rc::Rc;

use mdh::{ScalarType, Size};

use super::indices::{self, End, Range, bounding, counters, extreme, step};
use super::syntax::{Function, Operation, VariableId};
use super::values::{BufferId, Kind, Value};
use crate::Span;

pub struct Buffer {
    pub name: String,
    pub ty: ScalarType,
    pub shape: Vec<Size>,
}

/// A stage or a call.
struct Step {
    reads: Vec<BufferId>,
    writes: Vec<BufferId>,
    /// The functions and the kernels that it needs.
    definitions: Vec<(String, Span)>,
    line: (String, Span),
}

pub struct Stages<'a> {
    function: &'a Function,
    /// The kernel's parameters.
    sizes: Vec<VariableId>,
    pub buffers: Vec<Buffer>,
    steps: Vec<Step>,
}

/// The points of a stage: the cells of its result, and then a box around the loops that its subscripts leave free.
pub struct Space {
    /// Their counters are numbered after the function's variables.
    dimensions: Vec<Range>,
    kept: usize,
    /// Of each counter, in terms of the dimensions.
    values: Vec<(VariableId, Size)>,
    /// They hold at the points that are iterations.
    pub conditions: Vec<Rc<Value>>,
}

impl Space {
    /// `None` if the subscripts do not tell the iteration that reaches a cell.
    pub fn new(function: &Function, loops: &[Range], subscripts: &[Size], shape: &[Size]) -> Option<Self> {
        let (mut space, mut margins) = (Self::whole(function, shape), Vec::new());
        for (subscript, index) in subscripts.iter().zip(space.cell()) {
            let subscript = space.placed(subscript);
            match counters(&subscript, loops)[..] {
                [] => margins.extend([index.clone() - &subscript, subscript - index]),
                [counter] => {
                    let sign = step(&subscript, counter).constant().filter(|step| step.abs() == 1)?;
                    space.values.push((counter, (index - indices::with(&subscript, counter, &0.into())) * sign));
                }
                _ => return None,
            }
        }
        for (at, range) in loops.iter().enumerate() {
            if space.values.iter().all(|(counter, _)| *counter != range.counter) {
                let (start, extent) = bounding(loops, at);
                let index = space.add(function, extent);
                space.values.push((range.counter, index + start));
            }
        }
        for Range { counter, from, to, .. } in loops {
            let counter = Size::argument(*counter);
            margins.extend([counter.clone() - from, to.clone() - 1 - counter].map(|margin| space.placed(&margin)));
        }
        margins.retain(|margin| !extreme(margin, &space.dimensions, End::Least).is_never_negative());
        space.conditions =
            margins.into_iter().map(|margin| Value::new(Kind::Holds(margin), ScalarType::Si32)).collect();
        Some(space)
    }

    fn add(&mut self, function: &Function, extent: Size) -> Size {
        let counter = function.variables.len() + self.dimensions.len();
        self.dimensions.push(Range { counter, from: 0.into(), to: extent, number: 0 });
        Size::argument(counter)
    }

    fn placed(&self, index: &Size) -> Size {
        self.values.iter().fold(index.clone(), |index, (counter, value)| indices::with(&index, *counter, value))
    }

    /// Whether several iterations reach each cell.
    pub fn combines(&self) -> bool {
        self.dimensions.len() > self.kept
    }

    /// The positions of the result's own cell.
    pub fn cell(&self) -> Vec<Size> {
        self.dimensions[..self.kept].iter().map(|range| Size::argument(range.counter)).collect()
    }

    /// All cells of a result, outside any loop.
    pub fn whole(function: &Function, shape: &[Size]) -> Self {
        let mut space = Self { dimensions: Vec::new(), kept: shape.len(), values: Vec::new(), conditions: Vec::new() };
        shape.iter().for_each(|extent| _ = space.add(function, extent.clone()));
        space
    }
}

impl<'a> Stages<'a> {
    pub fn new(function: &'a Function, sizes: Vec<VariableId>) -> Self {
        Self { function, sizes, buffers: Vec::new(), steps: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.steps.len()
    }

    /// A new version of what has this name.
    fn version(&mut self, name: &str, ty: ScalarType, shape: Vec<Size>) -> BufferId {
        self.buffers.push(Buffer { name: format!("{name}__{}", self.buffers.len()), ty, shape });
        self.buffers.len() - 1
    }

    fn name(&self, integer: VariableId) -> String {
        let variables = &self.function.variables;
        variables.get(integer).map_or_else(|| format!("i__{}", integer - variables.len()), |it| it.name.text.clone())
    }

    fn listed(&self, sizes: &[Size]) -> String {
        Vec::from_iter(sizes.iter().map(|size| size.spelt(&|integer| self.name(integer)))).join(", ")
    }

    fn names(&self, buffers: &[BufferId]) -> String {
        Vec::from_iter(buffers.iter().map(|&id| self.buffers[id].name.as_str())).join(", ")
    }

    /// Adds a stage that combines `value` with `operator` along the free dimensions.
    pub fn push(&mut self, name: &str, space: &Space, value: &Value, operator: &str, span: Span) -> BufferId {
        let mut extents = Vec::from_iter(space.dimensions.iter().map(|range| range.to.clone()));
        let result = self.version(name, value.ty, extents[..space.kept].to_vec());
        extents.resize(extents.len().max(1), 1.into());
        let indices = Vec::from_iter((0..extents.len()).map(|dim| self.name(self.function.variables.len() + dim)));
        let operators = Vec::from_iter((0..extents.len()).map(|dim| if dim < space.kept { "++" } else { operator }));
        let (point, mut reads) = (indices.join(", "), Vec::new());
        let body = self.spelt(value, space, &mut reads);
        // A cell that is not chosen may lie outside its array.
        let may_stray =
            value.any(&|kind| matches!(kind, Kind::Apply(Operation::Select | Operation::Infix("&&" | "||"), _)));
        let access = |(buffer, positions): &(BufferId, Vec<Size>)| {
            let Buffer { name, shape, .. } = &self.buffers[*buffer];
            let is_inside = positions
                .iter()
                .zip(shape)
                .all(|(at, extent)| indices::is_surely_within(at, &space.dimensions, extent));
            format!(
                "{name}{}: ({point}) -> ({})",
                if may_stray && !is_inside { " clamp" } else { "" },
                self.listed(positions)
            )
        };
        let views = reads.iter().map(access).chain(indices.iter().map(|index| format!("({point}) -> index({index})")));
        let arguments = (0..reads.len()).map(|number| format!("x__{number}")).chain(indices.iter().cloned());
        let line = format!(
            "out_view({}<{}>: ({point}) -> ({})) o md_hom<{}>(f__{result}, ({})) o inp_view({});",
            self.buffers[result].name,
            value.ty,
            indices[..space.kept].join(", "),
            self.listed(&extents),
            operators.join(", "),
            Vec::from_iter(views).join(", ")
        );
        let definitions = vec![(format!("fn f__{result}({}) = {body};", Vec::from_iter(arguments).join(", ")), span)];
        let reads = reads.into_iter().map(|(buffer, _)| buffer).collect();
        self.steps.push(Step { reads, writes: vec![result], definitions, line: (line, span) });
        result
    }

    fn spelt(&self, value: &Value, space: &Space, reads: &mut Vec<(BufferId, Vec<Size>)>) -> String {
        let (ty, index) = (value.ty, |index: &Size| self.listed(&[space.placed(index)]));
        match &value.kind {
            Kind::Number(number) if ty.is_float() => {
                format!("as.{ty}({})", format!("{:?}", number.to_f64()).to_lowercase())
            }
            Kind::Number(number) => format!("as.{ty}({})", number.cast(ScalarType::Si64)),
            Kind::Integer(integer) => format!("as.{ty}({})", index(&Size::argument(*integer))),
            Kind::Holds(margin) => format!("({} >= 0)", index(margin)),
            Kind::Read(buffer, positions) => {
                let read = (*buffer, positions.iter().map(|position| space.placed(position)).collect());
                let known = reads.iter().position(|known| *known == read).unwrap_or(reads.len());
                reads.extend((known == reads.len()).then_some(read));
                format!("x__{known}")
            }
            Kind::Apply(operation, parts) => {
                let parts = Vec::from_iter(parts.iter().map(|part| self.spelt(part, space, reads)));
                let whole = match operation {
                    Operation::Cast => parts.concat(),
                    Operation::Select => format!("{} ? {} : {}", parts[0], parts[1], parts[2]),
                    Operation::Prefix(symbol) => format!("{symbol}{}", parts[0]),
                    Operation::Infix(symbol) => parts.join(&format!(" {symbol} ")),
                    Operation::Call(name) => format!("{name}({})", parts.join(", ")),
                    Operation::Extremum(name) => format!("f{name}__({})", parts.join(", ")),
                };
                format!("as.{ty}({whole})")
            }
        }
    }

    /// The steps from `first` on that `outputs` need, and the buffers that those read from elsewhere.
    fn needed(&self, first: usize, outputs: &[BufferId]) -> (Vec<&Step>, BTreeSet<BufferId>) {
        let (mut steps, mut wanted) = (Vec::new(), BTreeSet::from_iter(outputs.iter().copied()));
        for step in self.steps[first..].iter().rev() {
            if step.writes.iter().filter(|written| wanted.remove(written)).count() > 0 {
                wanted.extend(&step.reads);
                steps.insert(0, step);
            }
        }
        (steps, wanted)
    }

    pub fn inputs_of(&self, first: usize, outputs: &[BufferId]) -> BTreeSet<BufferId> {
        self.needed(first, outputs).1
    }

    /// The lines of a kernel of the steps from `first` on.
    pub fn kernel(
        &self,
        name: &str,
        first: usize,
        inputs: &[BufferId],
        outputs: &[BufferId],
        span: Span,
    ) -> Vec<(String, Span)> {
        let declared = |&id: &BufferId| {
            let Buffer { name, ty, shape } = &self.buffers[id];
            format!("{name}<{ty}>[{}]", self.listed(shape))
        };
        let sizes = Vec::from_iter(self.sizes.iter().map(|&size| self.name(size))).join(", ");
        let inputs = Vec::from_iter(inputs.iter().map(declared)).join(", ");
        let (head, steps) =
            (format!("{name}<{sizes}>({inputs}) -> ({}) :=", self.names(outputs)), self.needed(first, outputs).0);
        let definitions = steps.iter().flat_map(|step| step.definitions.clone());
        definitions.chain([(head, span)]).chain(steps.iter().map(|step| step.line.clone())).collect()
    }

    /// Makes the steps from `first` on a kernel that runs `rounds` times. It turns the first of each pair into the second.
    pub fn repeat(&mut self, first: usize, carried: &[[BufferId; 2]], rounds: Size, span: Span) -> Vec<BufferId> {
        let [mut inputs, outputs] = [0, 1].map(|side| Vec::from_iter(carried.iter().map(|pair| pair[side])));
        inputs.extend(Vec::from_iter(
            self.inputs_of(first, &outputs).into_iter().filter(|input| !inputs.contains(input)),
        ));
        let name = format!("Round__{}", self.buffers.len());
        let definitions = self.kernel(&name, first, &inputs, &outputs, span);
        let writes = Vec::from_iter(
            outputs.iter().map(|&id| self.version("round", self.buffers[id].ty, self.buffers[id].shape.clone())),
        );
        let sizes = String::from_iter(self.sizes.iter().map(|&size| format!(", {0}={0}", self.name(size))));
        let line =
            format!("({}) = {name}^({})({}{sizes});", self.names(&writes), self.listed(&[rounds]), self.names(&inputs));
        self.steps.truncate(first);
        self.steps.push(Step { reads: inputs, writes: writes.clone(), definitions, line: (line, span) });
        writes
    }
}

/// Those that [`Operation::Extremum`] calls.
pub fn extrema() -> [String; 2] {
    ["min", "max"].map(|name| format!("fn f{name}__(a, b) = isNan(a) ? b : (isNan(b) ? a : {name}(a, b));"))
}
