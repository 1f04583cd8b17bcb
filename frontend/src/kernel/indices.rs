//! Integer expressions: extents, shapes, and positions as functions of the indices.

use mdh::{Affine, BinaryOp, Scalar, Size};

use super::Arguments;
use super::syntax::{BufferView, Definition, Extent, IndexFunction};
use crate::ast::{Expr, ExprKind, Literal, Name, Operator};
use crate::{Diagnostic, Parsed};

/// The index space of a stage. A dimension whose index is divided may be split into digits, which keeps the quotient affine.
#[derive(Clone, Default)]
pub struct Space {
    /// The dimension as it was written, and the extent. Those of one dimension follow each other, the highest first.
    pub digits: Vec<(usize, Size)>,
    /// By written dimension, its extent if that depends on earlier indices. Such a space is never split.
    pub limits: Vec<Option<Affine>>,
}

/// Why an expression is not affine.
pub enum Miss {
    /// It would be, were this digit split into a higher one and one of this extent.
    Unsplit(usize, i64),
    Irregular,
    Mistake(Diagnostic),
}

pub struct Scope<'a> {
    pub arguments: &'a Arguments,
    pub indices: &'a [Name],
    pub space: &'a Space,
}

/// The buffer and the positions of a call such as `P(i, j)`.
pub fn as_list(expression: &Expr) -> Option<(&Name, Vec<Expr>)> {
    let ExprKind::Call(name, arguments) = &expression.kind else { return None };
    let positions = arguments.iter().map(|argument| argument.value.clone()).collect();
    (!["min", "max"].contains(&name.text.as_str())).then_some((name, positions))
}

pub fn as_operation(expression: &Expr) -> Option<(BinaryOp, &Expr, &Expr)> {
    match &expression.kind {
        ExprKind::Binary(Operator::Arithmetic(op), left, right) => Some((*op, left, right)),
        ExprKind::Call(name, arguments) if let [left, right] = &arguments[..] => {
            let op = [("min", BinaryOp::Min), ("max", BinaryOp::Max)].into_iter().find(|(own, _)| *own == name.text)?;
            Some((op.1, &left.value, &right.value))
        }
        _ => None,
    }
}

fn as_size(affine: &Affine) -> Option<&Size> {
    affine.steps.iter().all(Size::is_zero).then_some(&affine.offset)
}

impl From<Diagnostic> for Miss {
    fn from(mistake: Diagnostic) -> Self {
        Self::Mistake(mistake)
    }
}

impl Space {
    /// Only the extents that `is_needed` picks are evaluated. The others count as 1.
    pub fn new(extents: &[Extent], arguments: &Arguments, is_needed: impl Fn(usize) -> bool) -> Parsed<Self> {
        let n = extents.len();
        let mut space = Self { digits: (0..n).map(|dim| (dim, 1.into())).collect(), limits: vec![None; n] };
        for (dim, Extent { length, .. }) in extents.iter().enumerate().filter(|&(dim, _)| is_needed(dim)) {
            let name = |extent: &Extent| extent.index.clone().unwrap_or(Name { text: "_".into(), span: length.span });
            let scope = Scope { arguments, indices: &Vec::from_iter(extents[..dim].iter().map(name)), space: &space };
            let extent = scope.strictly_affine(length)?;
            space.digits[dim].1 = space.range(&extent)[1].clone();
            space.limits[dim] = as_size(&extent).is_none().then_some(extent);
        }
        Ok(space)
    }

    pub fn extents(&self) -> Vec<Size> {
        self.digits.iter().map(|(_, extent)| extent.clone()).collect()
    }

    pub fn is_box(&self) -> bool {
        self.limits.iter().all(Option::is_none)
    }

    pub fn split(&mut self, digit: usize, lower: i64) {
        let (dim, extent) = self.digits[digit].clone();
        self.digits.splice(digit..=digit, [(dim, extent.div_ceil(&lower.into())), (dim, lower.into())]);
    }

    /// Of a written dimension.
    pub fn index(&self, dim: usize) -> Affine {
        let (mut index, mut weight) = (Affine::constant(self.digits.len(), 0), Size::from(1));
        for (digit, (_, extent)) in self.digits.iter().enumerate().rev().filter(|(_, (own, _))| *own == dim) {
            index.steps[digit] = weight.clone();
            weight = weight * extent;
        }
        index
    }

    /// The least and the greatest value. A step that is left open counts as positive.
    pub fn range(&self, affine: &Affine) -> [Size; 2] {
        let n = self.digits.len();
        [false, true].map(|is_greatest| {
            let mut rest = affine.clone();
            for (digit, (dim, extent)) in self.digits.iter().enumerate().rev() {
                let step = std::mem::take(&mut rest.steps[digit]);
                if step.constant().is_none_or(|step| step > 0) == is_greatest {
                    let mut last = self.limits[*dim].clone().unwrap_or_else(|| Affine::constant(n, extent));
                    last.offset = last.offset - 1;
                    rest = rest.plus(&step, &last);
                }
            }
            rest.offset
        })
    }

    /// Rounded down. The terms that `divisor` does not divide must stay between two of its multiples.
    fn quotient(&self, dividend: &Affine, divisor: i64) -> Result<Affine, Miss> {
        let (mut quotient, mut rest) = (Affine::constant(self.digits.len(), 0), dividend.clone());
        for (whole, step) in quotient.steps.iter_mut().zip(&mut rest.steps) {
            if let Some(multiple) = step.constant().filter(|step| step % divisor == 0) {
                (*whole, *step) = ((multiple / divisor).into(), 0.into());
            }
        }
        if let [Some(low), Some(high)] = self.range(&rest).map(|end| Some(end.constant()?.div_euclid(divisor)))
            && low == high
        {
            return Ok(Affine { offset: low.into(), ..quotient });
        }
        let cut = |(digit, step): (usize, &Size)| {
            let lower = divisor / step.constant().filter(|&step| step > 0 && divisor % step == 0)?;
            let extent = self.digits[digit].1.constant()?;
            (extent > lower && extent % lower == 0 && self.is_box()).then_some(Miss::Unsplit(digit, lower))
        };
        Err(rest.steps.iter().enumerate().find_map(cut).unwrap_or(Miss::Irregular))
    }
}

impl Scope<'_> {
    fn constant(&self, value: impl Into<Size>) -> Affine {
        Affine::constant(self.space.digits.len(), value)
    }

    pub fn strictly_affine(&self, expression: &Expr) -> Parsed<Affine> {
        self.affine(expression).map_err(|miss| match miss {
            Miss::Mistake(mistake) => mistake,
            _ => Diagnostic::new(expression.span, "only a position can divide an index, bound it, or read a buffer"),
        })
    }

    pub fn affine(&self, expression: &Expr) -> Result<Affine, Miss> {
        let refuse = |message: &str| Miss::Mistake(Diagnostic::new(expression.span, message));
        let affine = match &expression.kind {
            ExprKind::Literal(Literal::Number(value)) if !value.ty().is_float() => {
                self.constant(i64::try_from(value.to_i128()).unwrap_or(i64::MAX))
            }
            ExprKind::Variable(name) => self.variable(name, expression)?,
            ExprKind::Negate(operand) => self.constant(0).plus(&(-1).into(), &self.affine(operand)?),
            _ if let Some((op, left, right)) = as_operation(expression) => self.binary(op, left, right, expression)?,
            _ if as_list(expression).is_some() && !self.indices.is_empty() => return Err(Miss::Irregular),
            _ => return Err(refuse("expected an integer expression, made with `+ - * / % ^`, `min` and `max`")),
        };
        let mut coefficients = affine.steps.iter().chain([&affine.offset]).flat_map(Size::terms);
        if coefficients.any(|(_, coefficient)| coefficient.unsigned_abs() >= i64::MAX as u64) {
            return Err(refuse("this is too large: it does not fit in 64 bits"));
        }
        drop(coefficients);
        Ok(affine)
    }

    fn variable(&self, name: &str, expression: &Expr) -> Parsed<Affine> {
        if let Some(dim) = self.indices.iter().position(|index| index.text == name && name != "_") {
            return Ok(self.space.index(dim));
        }
        self.arguments.size(name).map(|size| self.constant(size)).ok_or_else(|| {
            let is_plain = self.indices.iter().all(|index| index.text == "_");
            let kinds = if is_plain { "an integer parameter" } else { "an index or an integer parameter" };
            let known = self.indices.iter().map(|index| &index.text).chain(self.arguments.values.keys());
            Diagnostic::new(expression.span, format!("`{name}` is not {kinds}"))
                .suggesting(name, known.map(String::as_str).filter(|&other| other != name))
        })
    }

    fn binary(&self, op: BinaryOp, left: &Expr, right: &Expr, whole: &Expr) -> Result<Affine, Miss> {
        use BinaryOp::{Add, Div, Max, Min, Mul, Rem, Sub};
        let sides = match [self.affine(left), self.affine(right)] {
            [Err(Miss::Mistake(mistake)), _] | [_, Err(Miss::Mistake(mistake))] => return Err(mistake.into()),
            sides => sides,
        };
        let sizes = sides.each_ref().map(|side| as_size(side.as_ref().ok()?).cloned());
        let numbers = sizes.each_ref().map(|size| size.as_ref()?.constant());
        match (op, numbers) {
            (Div | Rem, [_, Some(0)]) => return Err(Diagnostic::new(whole.span, "division by zero").into()),
            (_, [Some(a), Some(b)]) => {
                let is_large = op.on_f64(a as f64, b as f64).abs() >= i64::MAX as f64;
                let value = op.apply(Scalar::Si64(a), Scalar::Si64(b)).to_i128() as i64;
                return Ok(self.constant(if is_large { i64::MAX } else { value }));
            }
            (Add | Sub, _) => {}
            (Mul, _) if sizes.iter().any(Option::is_some) => {}
            (Div | Rem, [_, Some(1..)]) | (Min | Max, _) if sizes.iter().any(Option::is_none) => {}
            _ if sizes.iter().all(Option::is_some) => {
                let message = "a size that is left open may only be added, subtracted and multiplied";
                return Err(Diagnostic::new(whole.span, message).into());
            }
            _ => {
                let help =
                    "an index may be added, subtracted, bounded, and multiplied or divided by numbers and parameters";
                return Err(Diagnostic::new(whole.span, "this is not affine in the indices").with_help(help).into());
            }
        }
        let ([left, right], zero) = (sides, self.constant(0));
        let (left, right) = (left?, right?);
        Ok(match (op, sizes, numbers[1]) {
            (Add | Sub, ..) => left.plus(&if op == Add { 1 } else { -1 }.into(), &right),
            (Mul, [Some(factor), _], _) => zero.plus(&factor, &right),
            (Mul, [_, Some(factor)], _) => zero.plus(&factor, &left),
            (Div, _, Some(divisor)) => self.space.quotient(&left, divisor)?,
            (Rem, _, Some(divisor)) => left.plus(&(-divisor).into(), &self.space.quotient(&left, divisor)?),
            _ => return Err(Miss::Irregular),
        })
    }

    /// Bounds on a position, unless it is read from a buffer, or is irregular and depends on a size that is left open.
    pub fn range(&self, expression: &Expr) -> Parsed<Option<[Size; 2]>> {
        match self.affine(expression) {
            Ok(affine) => return Ok(Some(self.space.range(&affine))),
            Err(Miss::Mistake(mistake)) => return Err(mistake),
            Err(_) => {}
        }
        let ends = |expression| Parsed::Ok(self.range(expression)?.and_then(|[a, b]| a.constant().zip(b.constant())));
        let (op, left, right) = match (&expression.kind, as_operation(expression)) {
            (ExprKind::Negate(operand), _) => (BinaryOp::Sub, Some((0, 0)), ends(operand)?),
            (_, Some((op, left, right))) => (op, ends(left)?, ends(right)?),
            _ => return Ok(None),
        };
        if let (BinaryOp::Rem, Some((divisor, _))) = (op, right) {
            let high = left.filter(|&(low, _)| low >= 0).map_or(i64::MAX, |(_, high)| high);
            return Ok(Some([0.into(), high.min(divisor - 1).into()]));
        }
        let Some(((a, b), (c, d))) = left.zip(right) else { return Ok(None) };
        let corners = [(a, c), (a, d), (b, c), (b, d)].map(|(x, y)| match op {
            BinaryOp::Div => x.div_euclid(y),
            _ => op.on_integers(x.into(), y.into()).clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        });
        Ok(Some([corners.iter().min(), corners.iter().max()].map(|end| end.copied().unwrap_or(0).into())))
    }
}

impl Arguments {
    pub(super) fn integer(&self, expression: &Expr) -> Parsed<Size> {
        Ok(Scope { arguments: self, indices: &[], space: &Space::default() }.strictly_affine(expression)?.offset)
    }

    /// For an extent, or the size of an axis.
    pub(super) fn positive(&self, size: Size, written: &Expr) -> Parsed<Size> {
        match size.constant() {
            Some(size @ ..1) => {
                Err(Diagnostic::new(written.span, format!("this is {size}, but it must be at least 1"))
                    .with_help(format!("the parameters are {self}")))
            }
            _ => Ok(size),
        }
    }
}

impl Definition {
    /// The stated size of an axis, or else the least that holds its accesses. It saturates, and it needs
    /// only the parameters that [`Self::axis_parameters`] lists.
    pub(super) fn axis_size(&self, buffer: &BufferView, axis: usize, arguments: &Arguments) -> Parsed<Size> {
        if let Some(shape) = &buffer.shape {
            return arguments.integer(&shape[axis]);
        }
        let mut size: Option<Size> = None;
        for access in &buffer.accesses {
            let (position, dims) = (&access.positions[axis], dims_behind(access, axis));
            let space = &Space::new(&access.extents, arguments, |dim| dims[dim])?;
            let own = Scope { arguments, indices: &access.indices, space }.range(position)?.map(|[_, last]| last + 1);
            let unknown = || {
                let name = &buffer.name.text;
                Diagnostic::new(position.span, format!("this does not tell how long axis {} of `{name}` is", axis + 1))
                    .with_help(format!("state its shape, as in `{name}[ROWS, COLUMNS]`"))
            };
            let own = own.ok_or_else(unknown)?;
            size = Some(match size {
                Some(size) if (size.clone() - &own).is_never_negative() => size,
                Some(size) if !(own.clone() - &size).is_never_negative() => return Err(unknown()),
                _ => own,
            });
        }
        Ok(size.expect("a buffer has a shape or an access"))
    }

    pub(super) fn axis_parameters(&self, buffer: &BufferView, axis: usize) -> Vec<&Name> {
        let mut names = Vec::new();
        if let Some(shape) = &buffer.shape {
            collect_variables(&shape[axis], &mut names);
        } else {
            for access in &buffer.accesses {
                collect_variables(&access.positions[axis], &mut names);
                let used = access.extents.iter().zip(dims_behind(access, axis)).filter(|(_, is_used)| *is_used);
                used.for_each(|(extent, _)| collect_variables(&extent.length, &mut names));
            }
        }
        self.size_parameters.iter().filter(|parameter| names.contains(&&parameter.text)).collect()
    }
}

/// By dimension, whether its extent has a say in the range of a position.
fn dims_behind(access: &IndexFunction, axis: usize) -> Vec<bool> {
    let (mut in_position, mut in_extents) = (Vec::new(), Vec::new());
    collect_variables(&access.positions[axis], &mut in_position);
    let mut dims = vec![false; access.extents.len()];
    for (dim, (index, extent)) in access.indices.iter().zip(&*access.extents).enumerate().rev() {
        let bounds_later = extent.index.as_ref().is_some_and(|name| in_extents.contains(&&name.text));
        dims[dim] = in_position.contains(&&index.text) || bounds_later;
        if dims[dim] {
            collect_variables(&extent.length, &mut in_extents);
        }
    }
    dims
}

fn collect_variables<'a>(expression: &'a Expr, names: &mut Vec<&'a String>) {
    match &expression.kind {
        ExprKind::Variable(name) => names.push(name),
        kind => kind.children().into_iter().for_each(|child| collect_variables(child, names)),
    }
}
