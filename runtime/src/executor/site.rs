//! A block with the plans that were made for it.

use ir::{Block, BlockInput, Fault, Observed, Plan, Program};

use super::arithmetic::Arithmetic;
use super::{Planner, Slots};
use crate::value::Value;

/// Beyond these, the plan that was used longest ago is dropped.
const MAX_PLANS: usize = 16;

pub struct Site<'a, K> {
    pub block: Block<'a>,
    /// The inputs that are not constants, and so tell one plan from another.
    variables: Vec<BlockInput>,
    /// The latest is first.
    plans: Vec<Kept<K>>,
}

pub struct Kept<K> {
    /// Of the site's variables.
    assumed: Vec<Observed>,
    pub plan: Plan<K>,
    /// Those that the plan keeps, from its first run to the end of its loop.
    pub values: Vec<Value>,
    arithmetic: Option<Arithmetic>,
}

impl<'a, K> Site<'a, K> {
    pub fn new(block: Block<'a>, program: &Program) -> Self {
        let variables = block.inputs.iter().filter(|input| program.values[input.value].constant.is_none());
        Self { variables: variables.copied().collect(), block, plans: Vec::new() }
    }

    /// The latest plan with its inputs loaded, if it is on numbers alone and still fits.
    #[inline(always)]
    pub fn arithmetic(&mut self, slots: &Slots) -> Option<&mut Arithmetic> {
        let arithmetic = self.plans.first_mut()?.arithmetic.as_mut()?;
        arithmetic.load(slots).then_some(arithmetic)
    }

    pub fn latest_arithmetic(&self) -> Option<&Arithmetic> {
        self.plans.first()?.arithmetic.as_ref()
    }

    /// Only the latest plan keeps values, so that they take no more memory than one iteration needs.
    pub fn forget(&mut self) {
        self.plans.iter_mut().take(1).for_each(|kept| kept.values.clear());
    }

    pub fn plan(&mut self, slots: &Slots, planner: &mut impl Planner<Kernel = K>) -> Result<&mut Kept<K>, Fault> {
        // Whether a zero stays zero may depend on any scalar, as in `S > k`.
        let is_sparse =
            |input: &BlockInput| matches!(&slots[input.value], Value::Matrix(matrix) if matrix.pattern.is_some());
        let has_sparse = self.variables.iter().any(is_sparse);
        let observe = |input: &BlockInput| {
            let value = &slots[input.value];
            let known = match value {
                Value::Matrix(matrix) if matrix.pattern.is_some() => {
                    matrix.storage.holds_ones().then(|| matrix.storage.ty().of(1))
                }
                Value::Scalar(..) if has_sparse => Some(value.scalar()),
                Value::Text(_) => None,
                _ => input.known.then(|| value.scalar()),
            };
            Observed { ty: value.ty(), value: known }
        };
        let fits =
            |assumed: &[Observed]| self.variables.iter().zip(assumed).all(|(input, then)| observe(input) == *then);
        let found = self.plans.iter().position(|kept| fits(&kept.assumed));
        match found {
            Some(0) => {}
            Some(position) => {
                self.forget();
                self.plans[..=position].rotate_right(1);
            }
            None => {
                self.forget();
                let plan = planner.plan(&self.block, &self.block.inputs.iter().map(observe).collect::<Vec<_>>())?;
                self.plans.truncate(MAX_PLANS - 1);
                let arithmetic =
                    Arithmetic::of(&plan, &self.block, &self.variables, slots).filter(|_| plan.once.is_empty());
                self.plans.insert(
                    0,
                    Kept {
                        assumed: self.variables.iter().map(observe).collect(),
                        plan,
                        values: Vec::new(),
                        arithmetic,
                    },
                );
            }
        }
        Ok(&mut self.plans[0])
    }
}
