//! Values with any number of axes. Those that work cell by cell are the built-ins of matrices.

use mdh::Scalar;
use mdh::einsum::Subscripts;

use super::aggregates::{AGGREGATES, Aggregate, POSITIONS, addition, over_all};
use super::cellwise::promoted;
use crate::Accepts::{Array, Matrix, Shaping, Tensor};
use crate::builtin::Returns;
use crate::{Builtin, Graph, Shape, Term, Type, ValueType, extent};

const ARG: (&str, crate::Accepts) = ("arg", Tensor);

pub(super) fn all() -> Vec<Builtin> {
    let count = |graph: &mut Graph, count: usize| graph.constant(ValueType::Size, Scalar::Si64(count as i64));
    let mut table = vec![
        Builtin::homs("as.tensor", &[("arg", Array)], Returns::Tensor, |graph, x| {
            shaped(graph, x[0], &x[0].ty.extents())
        })
        .gives("A scalar as a tensor with no axis, or a matrix as one with two"),
        Builtin::homs("as.matrix", &[ARG], Returns::Matrix, |_, x| Ok(x[0].reshaped(x[0].shape())))
            .gives("A matrix whose rows are its first axis, and whose columns are all the others"),
        Builtin::homs("as.scalar", &[ARG], Returns::Scalar, |_, x| match x[0].shape() {
            [1, 1] => Ok(x[0].as_scalar()),
            _ => Err(format!("a tensor of the shape {:?} cannot be cast to a scalar", x[0].ty.extents())),
        })
        .gives("Its only cell"),
        Builtin::homs("rank", &[("arg", Array)], Returns::Scalar, move |graph, x| {
            Ok(count(graph, x[0].ty.extents().len()))
        })
        .gives("The number of axes"),
        Builtin::homs("ncell", &[ARG], Returns::Scalar, move |graph, x| {
            Ok(count(graph, x[0].shape().iter().product()))
        })
        .gives("The number of cells"),
        Builtin::homs("extent", &[("arg", Array), ("axis", Shaping)], Returns::Scalar, move |graph, x| {
            let axis = axes(graph, x)?[0];
            Ok(count(graph, x[0].ty.extents()[axis]))
        })
        .gives("The length of an axis. A negative one counts from the last"),
        Builtin::homs("permute", &[ARG, ("axes", Shaping)], Returns::Tensor, permute)
            .variadic()
            .gives("The tensor with its axes in this order"),
        Builtin::homs("[einsum]", &[("length", Shaping), ("rest", Array)], Returns::Tensor, einsum)
            .variadic()
            .labelled("einsum")
            .gives("`einsum`, from the length of its subscripts, a constant for each of their bytes, and its operands"),
    ];
    table.extend([Matrix, Tensor].map(|kind| {
        Builtin::homs("reshape", &[("arg", kind), ("extents", Shaping)], Returns::Tensor, reshape)
            .variadic()
            .gives("A tensor of the same cells. One extent may be -1, for all that are left")
    }));
    for (name, _, what, rule) in AGGREGATES {
        let along = over_axes(name, "axes", rule).variadic();
        table.push(over_all(name, what, Tensor, rule));
        table.push(along.gives(format!("The {what} along these axes, which the result lacks")));
    }
    table.extend(POSITIONS.map(|(name, what, rule)| {
        over_axes(name, "axis", rule).gives(format!("The {what} along this axis, which the result lacks"))
    }));
    table
}

fn over_axes(name: &str, parameter: &'static str, rule: Aggregate) -> Builtin {
    Builtin::homs(name, &[ARG, (parameter, Shaping)], Returns::Tensor, move |graph, x| {
        let axes = axes(graph, x)?;
        rule(graph, x[0], &Vec::from_iter((0..x[0].ty.extents().len()).map(|axis| axes.contains(&axis))))
    })
}

/// Those of the first operand that the others name.
fn axes(graph: &Graph, operands: &[Term]) -> Result<Vec<usize>, String> {
    let (rank, mut axes) = (operands[0].ty.extents().len(), Vec::new());
    for given in operands[1..].iter().map(|&term| graph.shaping(term)) {
        let number = given.to_f64() + if given.to_f64() < 0.0 { rank as f64 } else { 0.0 };
        let axis = (0..rank).find(|&axis| axis as f64 == number);
        let axis = axis.ok_or_else(|| format!("there is no axis {given} among {rank}, counted from 0"))?;
        if axes.contains(&axis) {
            return Err(format!("the axis {axis} is named twice"));
        }
        axes.push(axis);
    }
    Ok(axes)
}

fn shaped(graph: &mut Graph, x: Term, extents: &[usize]) -> Result<Term, String> {
    let element = if x.element() == ValueType::Size { ValueType::SI64 } else { x.element() };
    if graph.is_from_sparse(x.buffer) {
        let copy = graph.generate(x.shape(), &[x.at([0, 1])], |_, x| x[0]);
        return Ok(graph.dense_tensor(copy, Shape::new(extents)?));
    }
    Ok(Term { ty: Type::Tensor(element, Shape::new(extents)?), ..graph.row_major(x) })
}

fn reshape(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let (given, cells) =
        (Vec::from_iter(x[1..].iter().map(|&it| graph.shaping(it))), x[0].shape().iter().product::<usize>());
    let open = given.iter().position(|extent| extent.to_f64() == -1.0);
    let known = |(at, &value): (usize, _)| if Some(at) == open { Ok(1) } else { extent("extents", value) };
    let mut extents = given.iter().enumerate().map(known).collect::<Result<Vec<_>, _>>()?;
    let product = |extents: &[usize]| extents.iter().fold(1, |all, &extent| extent.saturating_mul(all));
    if let Some(at) = open {
        extents[at] = cells / product(&extents).max(1);
    }
    if product(&extents) != cells {
        let given = Vec::from_iter(given.iter().map(Scalar::to_string)).join(", ");
        return Err(format!("cannot arrange {cells} cells in the shape [{given}]"));
    }
    shaped(graph, x[0], &extents)
}

fn permute(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let (order, extents) = (axes(graph, x)?, x[0].ty.extents());
    if order.len() != extents.len() {
        return Err(format!("`permute` needs all {} axes, but is given {}", extents.len(), order.len()));
    }
    let operand = x[0].along(&places(&order));
    graph.of_axes(&Vec::from_iter(order.iter().map(|&axis| extents[axis])), None, &[operand], |_, x| x.into())
}

/// Where each axis is in `order`.
fn places(order: &[usize]) -> Vec<usize> {
    (0..order.len()).filter_map(|axis| order.iter().position(|&own| own == axis)).collect()
}

/// With the operands that follow them. A rule can know only numbers, so it is given their length and their bytes.
fn subscripts<'a>(graph: &Graph, x: &'a [Term]) -> Option<(String, &'a [Term])> {
    let (bytes, operands) = x[1..].split_at_checked(graph.shaping(x[0]).to_f64() as usize)?;
    let letters = bytes.iter().map(|&byte| Some(char::from(graph.known(byte)?.to_f64() as u8)));
    Some((letters.collect::<Option<_>>()?, operands))
}

fn einsum(graph: &mut Graph, x: &[Term]) -> Result<Term, String> {
    let (text, given) = subscripts(graph, x).ok_or("the subscripts of `einsum` must be constants")?;
    let shapes = Vec::from_iter(given.iter().map(|term| term.ty.extents()));
    let (mut terms, ty) = (given.to_vec(), promoted(given).arithmetic());
    for step in Subscripts::parse(&text, given.len())?.of_shapes(&shapes)?.steps(usize::MAX) {
        let operands =
            Vec::from_iter(step.operands.iter().zip(&step.dimensions).map(|(&at, own)| terms[at].along(own)));
        let (kept, reduced) = step.extents.split_at(step.kept);
        terms.push(graph.of_axes(kept, Some((reduced, addition(ty))), &operands, |f, x| {
            vec![x[1..].iter().fold(f.cast(x[0], ty), |product, &factor| f.multiply(product, factor))]
        })?);
    }
    Ok(terms[terms.len() - 1])
}
