//! A block with the plans that were made for it.

use ir::{Block, BlockInput, Fault, Observed, Plan, Program};
use values::{Value, remarked};

use super::arithmetic::Arithmetic;
use super::open::{Open, are_alike};
use super::representations::Representations;
use super::{Planner, Slots};

/// Beyond these, the plan that was used longest ago is dropped.
const MAX_PLANS: usize = 16;
/// A block that has had this many other shapes gets a plan for any. A loop's first iterations often differ from the rest.
const SHAPES_TO_OPEN: usize = 3;

pub struct Site<'a, K> {
    pub block: Block<'a>,
    /// The inputs that are not constants, and so tell one plan from another.
    pub variables: Vec<BlockInput>,
    /// The latest is first.
    pub plans: Vec<Kept<K>>,
    /// Their shapes cannot be left open, nor be handed to a compiled loop.
    pub has_tensors: bool,
    /// How often its shapes have called for an open plan since it last got one.
    attempts: u32,
    representations: Representations,
    /// If it [appends](super::blocks::appends): how many rows or columns its first matrix had the last time.
    appended_to: Option<usize>,
}

pub struct Kept<K> {
    /// Of the site's variables. An open plan has its probes there.
    pub assumed: Vec<Observed>,
    pub open: Option<Open>,
    pub uses: u64,
    pub plan: Plan<K>,
    /// Those that the plan keeps, from its first run to the end of its loop.
    pub values: Vec<Value>,
    arithmetic: Option<Arithmetic>,
}

impl<'a, K> Site<'a, K> {
    pub fn new(block: Block<'a>, program: &Program, is_append: bool) -> Self {
        let variables = block.inputs.iter().filter(|input| program.values[input.value].constant.is_none());
        let appended_to = is_append.then_some(usize::MAX);
        let mut values = block.operations.iter().flat_map(|it| it.operands.iter().chain(&it.results));
        Self {
            has_tensors: values.any(|&value| program.values[value].kind == ir::Kind::Tensor),
            variables: variables.copied().collect(),
            representations: Representations::of(&block),
            block,
            plans: Vec::new(),
            attempts: 0,
            appended_to,
        }
    }

    /// Runs an `rbind` or a `cbind` within its first matrix, if that is not needed again. Says whether it has.
    pub fn append_in_place(&mut self, slots: &mut Slots) -> Result<bool, Fault> {
        let (Some(earlier), [operation]) = (&mut self.appended_to, self.block.operations) else { return Ok(false) };
        let (axis, [first, second]) =
            (usize::from(operation.calls(&["cbind"])), [0, 1].map(|at| operation.operands[at]));
        let (own, more) = (slots[first].matrix(), slots[second].matrix().clone());
        // Changing the layout pays only for a matrix that keeps growing.
        let has_grown = std::mem::replace(earlier, own.ty.shape[axis]) < own.ty.shape[axis];
        let spent = Vec::from_iter(self.block.inputs.iter().filter(|input| input.last_use).map(|input| input.value));
        if !(spent.contains(&first) && own.can_append(&more, axis) && (has_grown || own.lies_along(axis))) {
            return Ok(false);
        }
        let own = own.clone();
        spent.into_iter().for_each(|value| slots[value] = Value::Unset);
        slots[operation.results[0]] = own.appended(&more, axis).map_err(|why| Fault::new(operation.span, why))?.into();
        Ok(true)
    }

    /// The latest plan with its inputs loaded, if it is on numbers alone and still fits.
    #[inline(always)]
    pub fn arithmetic(&mut self, slots: &Slots) -> Option<&mut Arithmetic> {
        let arithmetic = self.plans.first_mut()?.arithmetic.as_mut()?;
        arithmetic.load(slots).then_some(arithmetic)
    }

    /// All its inputs, given its variables.
    pub fn with_constants(&self, variables: &[Observed], slots: &Slots) -> Vec<Observed> {
        let observe = |input: &BlockInput| match self.variables.binary_search_by_key(&input.value, |it| it.value) {
            Ok(position) => variables[position],
            Err(_) => {
                let constant = &slots[input.value];
                Observed::new(constant.ty(), matches!(constant, Value::Scalar(..)).then(|| constant.scalar()))
            }
        };
        self.block.inputs.iter().map(observe).collect()
    }

    /// One for shapes near `latest`, if at least so many of its plans are for others that are alike.
    fn open_plan<P: Planner<Kernel = K>>(
        &mut self,
        latest: &[Observed],
        least: usize,
        slots: &Slots,
        planner: &mut P,
    ) -> Option<Kept<K>> {
        let others =
            self.plans.iter().map(|kept| &kept.assumed[..]).filter(|&it| it != latest && are_alike(it, latest));
        (others.clone().count() >= least && !self.has_tensors).then_some(())?;
        self.attempts += 1;
        self.attempts.is_power_of_two().then_some(())?;
        let samples = Vec::from_iter([latest].into_iter().chain(others).map(|it| self.with_constants(it, slots)));
        let (open, inputs, plan) = Open::plan(&self.block, &samples, planner)?;
        let is_variable = |input: &BlockInput| self.variables.iter().any(|own| own.value == input.value);
        let assumed =
            self.block.inputs.iter().zip(inputs).filter(|(input, _)| is_variable(input)).map(|(_, it)| it).collect();
        self.attempts = 0;
        Some(Kept { assumed, open: Some(open), uses: 0, plan, values: Vec::new(), arithmetic: None })
    }

    /// Gives it an open plan if it has had two shapes, and puts the probes back into those that it has.
    pub fn prepare_compiling(&mut self, slots: &Slots, planner: &mut impl Planner<Kernel = K>) {
        let most_used = self.plans.iter().max_by_key(|kept| kept.uses).map(|kept| kept.assumed.clone());
        if let Some(assumed) = most_used.filter(|_| self.plans.iter().all(|kept| kept.open.is_none())) {
            let open = self.open_plan(&assumed, 1, slots, planner);
            self.plans.extend(open);
        }
        for Kept { open, plan, .. } in &mut self.plans {
            open.iter().for_each(|open| open.put_in(&open.probes, plan));
        }
    }

    pub fn stop_speculating(&mut self) {
        self.block.may_speculate = false;
        self.plans.clear();
    }

    pub fn leave_loop(&mut self) {
        self.forget();
        self.representations.leave_loop();
    }

    /// Only the latest plan keeps values, so that they take no more memory than one iteration needs.
    fn forget(&mut self) {
        self.plans.iter_mut().take(1).for_each(|kept| kept.values.clear());
    }

    /// `remaining` counts the iterations of the innermost `for` loop.
    pub fn plan(
        &mut self,
        slots: &Slots,
        remaining: u64,
        planner: &mut impl Planner<Kernel = K>,
    ) -> Result<&mut Kept<K>, Fault> {
        self.representations.advance(
            &self.variables,
            self.plans.first().map(|kept| &kept.plan),
            remaining,
            slots,
            planner,
        );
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
            let (non_zeros, encoding) =
                (self.representations.non_zeros(input.value, slots), self.representations.encoding(input.value, slots));
            Observed { ty: value.ty(), value: known, non_zeros, encoding }
        };
        let observed = || self.variables.iter().map(observe);
        let fitting = |(position, kept): (usize, &Kept<K>)| match &kept.open {
            Some(open) => Some((position, open.extents(&kept.assumed, observed())?)),
            None => observed().eq(kept.assumed.iter().copied()).then_some((position, Vec::new())),
        };
        let extents = match self.plans.iter().enumerate().find_map(fitting) {
            Some((0, extents)) => extents,
            Some((position, extents)) => {
                self.forget();
                self.plans[..=position].rotate_right(1);
                extents
            }
            None => self.plan_anew(observed().collect(), slots, planner)?,
        };
        let kept = &mut self.plans[0];
        kept.uses += 1;
        kept.open.iter().for_each(|open| open.put_in(&extents, &mut kept.plan));
        Ok(kept)
    }

    /// Gives the extents that the new plan leaves open.
    fn plan_anew(
        &mut self,
        observed: Vec<Observed>,
        slots: &Slots,
        planner: &mut impl Planner<Kernel = K>,
    ) -> Result<Vec<usize>, Fault> {
        self.forget();
        let with_extents =
            |kept: Kept<K>| Some((kept.open.as_ref()?.extents(&kept.assumed, observed.iter().copied())?, kept));
        let (extents, kept) = match self.open_plan(&observed, SHAPES_TO_OPEN, slots, planner).and_then(with_extents) {
            Some(open) => open,
            None => {
                let plan = planner.plan(&self.block, &self.with_constants(&observed, slots));
                let remarks = self.block.inputs.iter().flat_map(|input| slots[input.value].remarks());
                let plan = plan.map_err(|fault| Fault { message: remarked(fault.message, remarks), ..fault })?;
                let arithmetic = Arithmetic::of(&plan, &self.block, &self.variables, slots)
                    .filter(|_| plan.once.is_empty() && !plan.speculates);
                (Vec::new(), Kept { assumed: observed, open: None, uses: 0, plan, values: Vec::new(), arithmetic })
            }
        };
        self.plans.truncate(MAX_PLANS - 1);
        self.plans.insert(0, kept);
        Ok(extents)
    }
}
