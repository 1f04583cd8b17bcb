//! Computes a stage whose operands are all known.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use evaluator::{EvaluationError, Evaluator};
use mdh::{Buffer, BufferId, Kernel, Role, Size, Stage};
use values::Array;

use crate::error::Outcome;

type Arrays = Vec<Arc<Array>>;

/// A kernel, and where its inputs lie.
type Key = (Kernel, Vec<[usize; 2]>);

/// What follows from a model's weights alone is shared by the traces for all shapes, for as long as a plan holds it.
#[derive(Default)]
pub struct Folded {
    /// By its address, which no other can get while it is weakly held: each weight and each result, with a number.
    lasting: HashMap<usize, (Weak<Array>, [usize; 2])>,
    /// By the numbers of the inputs. A result that is computed again keeps its number.
    results: HashMap<Key, (usize, Vec<Weak<Array>>)>,
}

fn address(array: &Arc<Array>) -> usize {
    Arc::as_ptr(array).addr()
}

impl Folded {
    pub fn new<'a>(weights: impl Iterator<Item = &'a Arc<Array>>) -> Self {
        let mut folded = Self::default();
        folded.note(0, weights);
        folded
    }

    fn note<'a>(&mut self, origin: usize, arrays: impl Iterator<Item = &'a Arc<Array>>) {
        self.lasting.extend(arrays.enumerate().map(|(at, it)| (address(it), (Arc::downgrade(it), [origin, at]))));
    }

    /// Its outputs, in their order, at the graph's typical sizes. A stage without points needs nothing to be `known`.
    pub fn fold(&mut self, graph: &ir::Graph, stage: Stage, known: &HashMap<BufferId, Arc<Array>>) -> Outcome<Arrays> {
        let (mut kernel, mut own, mut inputs) = (Kernel::new(""), HashMap::new(), Arrays::new());
        let typical = |sizes: &[Size]| Vec::from_iter(sizes.iter().map(|size| Size::from(size.evaluate(&graph.sizes))));
        let stage =
            stage.with_sizes(&mut |size| *size = size.evaluate(&graph.sizes).into()).with_accesses(&mut |access| {
                access.buffer = *own.entry(access.buffer).or_insert_with(|| {
                    let (base, buffer) = (graph.base(access.buffer), &graph.buffers[access.buffer]);
                    let is_read = graph.buffers[base].role == Role::Input || graph.producer(base).is_some();
                    let nothing = || Array::zeroed(buffer.ty, vec![0]).expect("it takes no memory").into();
                    inputs.extend(is_read.then(|| known.get(&base).cloned().unwrap_or_else(nothing)));
                    kernel.buffers.push(Buffer::dense(
                        "",
                        buffer.ty,
                        typical(&buffer.shape),
                        if is_read { Role::Input } else { Role::Output },
                    ))
                });
            });
        kernel.stages.push(stage);
        let numbers = inputs.iter().map(|input| Some(self.lasting.get(&address(input))?.1)).collect::<Option<_>>();
        let Some(numbers) = numbers else { return evaluate(graph, &kernel, &inputs) };
        let next = self.results.len() + 1;
        let (origin, held) = self.results.entry((kernel.clone(), numbers)).or_insert((next, vec![Weak::new()]));
        if let Some(results) = held.iter().map(Weak::upgrade).collect() {
            return Ok(results);
        }
        let (results, origin) = (evaluate(graph, &kernel, &inputs)?, *origin);
        *held = results.iter().map(Arc::downgrade).collect();
        self.note(origin, results.iter());
        Ok(results)
    }
}

fn evaluate(graph: &ir::Graph, kernel: &Kernel, inputs: &Arrays) -> Outcome<Arrays> {
    kernel.verify().and_then(|()| kernel.verify_sizes(&[]))?;
    let outputs = kernel.outputs().map(|(_, buffer)| Array::zeroed(buffer.ty, vec![buffer.cells(&[])]));
    let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;
    let inputs = Vec::from_iter(inputs.iter().map(|array| array.cells()));
    let mut written = Vec::from_iter(outputs.iter_mut().map(Array::bytes_mut));
    match Evaluator::new(kernel, &[]).call(values::parallel::threads(), &inputs, &mut written) {
        Err(EvaluationError::Failed(check)) => Err(graph.checks[check].message.into()),
        other => Ok(other.map(|()| outputs.into_iter().map(Arc::new).collect())?),
    }
}
