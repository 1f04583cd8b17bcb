//! Images at other sizes and at given coordinates.

use ir::ValueType;
use mdh::BinaryOp::{Max, Min, Rem};
use mdh::Comparison::{Gt, Le};
use mdh::Outside;
use mdh::UnaryOp::{Abs, Floor};
use mdh::operation::Formula;

use super::arithmetic::rounded;
use super::shapes::listed_axes;
use crate::builder::{Space, row_major};
use crate::call::{Call, Family, one};
use crate::error::{Outcome, require};
use crate::view::{At, View};

pub const ALL: Family =
    &[("Resize", resize), ("Upsample", resize), ("GridSample", sample), ("AffineGrid", affine_grid)];

const TRANSFORMS: [&str; 7] = [
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

/// One axis of a `Resize`.
struct Stretch {
    axis: usize,
    size: i64,
    scale: f64,
    region: [f64; 2],
}

fn stretches(c: &Call, is_upsample: bool) -> Outcome<Vec<Stretch>> {
    let (x, floats) = (c.operand(0)?, |at| c.optional(at).map_or(Ok(Vec::new()), |it| c.values(it)));
    let (mut axes, mut scales) =
        (listed_axes(x, c.attributes.integers("axes"))?, floats(if is_upsample { 1 } else { 2 })?);
    let mut sizes = c.sizes(3, "sizes")?.unwrap_or_default();
    require!(
        scales.len() + sizes.len() == axes.len() && scales.len() * sizes.len() == 0,
        "it needs a scale or a size for each of {} axes",
        axes.len()
    );
    let crops = c.attributes.text("coordinate_transformation_mode").is_some_and(|mode| mode == "tf_crop_and_resize");
    let policy = c.attributes.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    // The trace need not depend on the size of an axis that stays as it is.
    for at in (0..axes.len()).rev().filter(|_| !crops && policy == "stretch") {
        if sizes.get(at).map_or_else(|| scales[at].to_f64() == 1.0, |&size| size == x.shape[axes[at]]) {
            axes.remove(at);
            if sizes.is_empty() { _ = scales.remove(at) } else { _ = sizes.remove(at) }
        }
    }
    let (mut sizes, old) = (crate::dim::fixed(&sizes), |at: usize| x.shape[axes[at]].fixed() as f64);
    let mut scales = Vec::from_iter(scales.iter().map(|scale| scale.to_f64()));
    if scales.is_empty() {
        scales = (0..axes.len()).map(|at| sizes[at] as f64 / old(at)).collect();
        let common = scales.iter().copied().reduce(if policy == "not_larger" { f64::min } else { f64::max });
        if let Some(common) = common.filter(|_| policy != "stretch") {
            scales.fill(common);
            sizes = (0..axes.len()).map(|at| (common * old(at) + 0.5) as i64).collect();
        }
    } else {
        sizes = (0..axes.len()).map(|at| (scales[at] as f32 * old(at) as f32) as i64).collect();
    }
    let region = if crops { floats(1)? } else { Vec::new() };
    let bound = |at: usize, default| region.get(at).map_or(default, |it| it.to_f64());
    let stretch = |at| Stretch {
        axis: axes[at],
        size: sizes[at],
        scale: scales[at],
        region: [bound(at, 0.0), bound(axes.len() + at, 1.0)],
    };
    Ok((0..axes.len()).map(stretch).filter(|it| it.scale != 1.0 || it.region != [0.0, 1.0]).collect())
}

impl Stretch {
    /// Where the result's cell at `place` lies among the `old` ones.
    fn source(&self, transform: &str, old: f64, place: f64) -> f64 {
        let (exact, [start, end]) = (self.scale * old, self.region);
        // A scale that follows from two sizes is rounded, which would move a result that lies exactly on a cell.
        let back = |place: f64| {
            if self.scale == self.size as f64 / old { place * old / self.size as f64 } else { place / self.scale }
        };
        match transform {
            "asymmetric" => back(place),
            "align_corners" | "pytorch_half_pixel" if self.size == 1 => 0.0,
            "align_corners" => place * (old - 1.0) / (self.size - 1) as f64,
            "tf_crop_and_resize" if self.size == 1 => (start + end) * (old - 1.0) / 2.0,
            "tf_crop_and_resize" => start * (old - 1.0) + place * (end - start) * (old - 1.0) / (self.size - 1) as f64,
            "half_pixel_symmetric" => old / 2.0 * (1.0 - self.size as f64 / exact) + back(place + 0.5) - 0.5,
            "tf_half_pixel_for_nn" => back(place + 0.5),
            _ => back(place + 0.5) - 0.5,
        }
    }
}

/// Keys's kernel, at a distance that is not negative.
fn cubic(x: f64, a: f64) -> f64 {
    match x {
        ..=1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * a,
        _ => 0.0,
    }
}

/// One axis after another, each with a table of positions and one of weights.
fn resize(c: &Call) -> Outcome<Vec<View>> {
    let (input, is_upsample) = (c.operand(0)?, c.opset < 11);
    let mode = c.attributes.choice("mode", &["nearest", "linear", "cubic"])?;
    let transform =
        if is_upsample { "asymmetric" } else { c.attributes.choice("coordinate_transformation_mode", &TRANSFORMS)? };
    let rounding = if is_upsample {
        "floor"
    } else {
        c.attributes.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?
    };
    let mut x = if mode == "nearest" || input.ty.is_float() { input.clone() } else { c.cast(input, ValueType::F64)? };
    let mut is_outside = Vec::new();
    for stretch in stretches(c, is_upsample)? {
        let (axis, old) = (stretch.axis, x.shape[stretch.axis].fixed() as f64);
        require!(stretch.scale > 0.0 && stretch.scale.is_finite(), "axis {axis} cannot be scaled by {}", stretch.scale);
        let sources = || (0..stretch.size).map(|place| stretch.source(transform, old, place as f64));
        if transform == "tf_crop_and_resize" {
            let flags = sources().map(|source| u8::from(source < 0.0 || source > old - 1.0));
            is_outside.push(c.table(ValueType::Bool, &[stretch.size], flags)?.extended(x.rank() - axis));
        }
        let nearest = |source: f64| match rounding {
            "round_prefer_floor" => (source - 0.5).ceil(),
            "round_prefer_ceil" => (source + 0.5).floor(),
            "floor" => source.floor(),
            _ => source.ceil(),
        };
        x = match mode {
            "nearest" => {
                c.take(&x, axis, &c.table(ValueType::SI64, &[stretch.size], sources().map(nearest))?, Outside::Nearest)?
            }
            _ => interpolated(c, &x, &stretch, mode == "cubic", sources)?,
        };
    }
    for flags in is_outside {
        x = c.map_to(x.ty, &[&x, &flags], |x| x[0].unless(x[1], c.attributes.float("extrapolation_value", 0.0)))?;
    }
    one(if x.ty.is_float() && !input.ty.is_float() {
        c.map_to(input.ty, &[&x], |x| rounded(x[0]))
    } else {
        c.cast(&x, input.ty)
    })
}

fn interpolated<S: Iterator<Item = f64>>(
    c: &Call,
    x: &View,
    stretch: &Stretch,
    is_cubic: bool,
    sources: impl Fn() -> S,
) -> Outcome<View> {
    let (axis, rank, ty) = (stretch.axis, x.rank(), x.ty.storage().computed());
    let narrowing = if c.attributes.flag("antialias", false) { stretch.scale.min(1.0) } else { 1.0 };
    let (radius, a) = (
        (f64::from(1 + u8::from(is_cubic)) / narrowing).ceil().min(1e12) as i64,
        c.attributes.float("cubic_coeff_a", -0.75),
    );
    let taps = move |source: f64| (1 - radius..=radius).map(move |offset| source.floor() + offset as f64);
    let weight = |source: f64, tap: f64| match (source - tap).abs() * narrowing {
        _ if c.attributes.flag("exclude_outside", false) && !(0.0..x.shape[axis].fixed() as f64).contains(&tap) => 0.0,
        distance if is_cubic => cubic(distance, a),
        distance => (1.0 - distance).max(0.0),
    };
    let weights = |source: f64| {
        let total = taps(source).map(|tap| weight(source, tap)).sum::<f64>();
        taps(source).map(move |tap| if total == 0.0 { 0.0 } else { weight(source, tap) / total })
    };
    let table = [stretch.size, 2 * radius];
    let positions = c.table(ValueType::SI64, &table, sources().flat_map(taps))?;
    let weights = c.table(ValueType::Number(ty), &table, sources().flat_map(weights))?;
    let mut shape = x.shape.clone();
    shape[axis] = stretch.size.into();
    let at = (0..rank).map(|own| if own == axis { positions.listed([axis, rank]) } else { At::index(own) });
    let reads = [x.read(at, Outside::Nearest), weights.along([axis, rank])];
    c.contract(Space::map(&shape, x.order()), &table[1..], &reads, ty)
}

/// `x` reflected in `low` and `high` until it lies between them.
fn reflected(x: Formula, [low, high]: [f64; 2]) -> Formula {
    let span = (high - low).max(1e-9);
    x.constant(high) - ((x - low).apply(Abs).with(Rem, 2.0 * span) - span).apply(Abs)
}

fn sample(c: &Call) -> Outcome<Vec<View>> {
    let x = c.floats(0)?.with_rank(3..)?;
    let (count, ty) = (x.rank() - 2, x.ty.storage().computed());
    let grid = c.cast(&c.floats(1)?.with_rank(x.rank()..=x.rank())?, ValueType::Number(ty))?;
    grid.permuted(&[0, count + 1]).with_shape(&[x.shape[0], (count as i64).into()])?;
    let mode =
        c.attributes.choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])?.trim_start_matches("bi");
    let (padding, margin) = (
        c.attributes.choice("padding_mode", &["zeros", "border", "reflection"])?,
        if c.attributes.flag("align_corners", false) { 0.0 } else { 0.5 },
    );
    let offsets: &[i64] = if mode == "nearest" {
        &[0]
    } else if mode == "linear" {
        &[0, 1]
    } else {
        &[-1, 0, 1, 2]
    };
    let (mut at, mut reads, offset) = (
        vec![At::index(0), At::index(1)],
        Vec::new(),
        c.table(grid.ty, &[offsets.len() as i64], offsets.iter().copied())?,
    );
    for (axis, size) in crate::dim::fixed(&x.shape[2..]).into_iter().enumerate() {
        let ends = [-margin, size as f64 - 1.0 + margin];
        let source = c.map(&[&grid.sliced(count + 1, (count - 1 - axis) as i64, 1)], |x| {
            let source = (x[0] + 1.0) * ((ends[1] - ends[0]) / 2.0) + ends[0];
            match padding {
                "border" if mode != "cubic" => source.with(Max, 0.0).with(Min, size as f64 - 1.0),
                "reflection" if mode != "cubic" => reflected(source, ends),
                _ => source,
            }
        })?;
        let taps =
            c.map(&[&source, &offset], |x| if mode == "nearest" { rounded(x[0]) } else { x[0].apply(Floor) + x[1] })?;
        let positions = c.map_to(ValueType::SI64, &[&taps], |x| {
            if padding == "reflection" { rounded(reflected(x[0], ends)) } else { x[0] }
        })?;
        let weights = c.map(&[&source, &taps], |x| match (mode, (x[0] - x[1]).apply(Abs)) {
            ("nearest", distance) => distance.constant(1.0),
            ("linear", distance) => distance.constant(1.0) - distance,
            (_, x) => ((((x - 5.0) * x + 8.0) * x - 4.0) * -0.75)
                .unless(x.is(Le, 1.0), (x * 1.25 - 2.25) * x * x + 1.0)
                .unless(x.is(Gt, 2.0), 0.0),
        })?;
        let dims = || [0].into_iter().chain(2..2 + count).chain([2 + count + axis]);
        at.push(positions.listed(dims()));
        reads.push(weights.along(dims()));
    }
    reads.push(x.read(at, if padding == "zeros" { Outside::Fill(x.ty.storage().of(0)) } else { Outside::Nearest }));
    let shape = [&x.shape[..2], &grid.shape[1..=count]].concat();
    let sum = c.contract(Space::map(&shape, row_major(shape.len())), &vec![offsets.len() as i64; count], &reads, ty)?;
    one(c.cast(&sum, x.ty))
}

fn affine_grid(c: &Call) -> Outcome<Vec<View>> {
    let (sizes, has_corners) = (c.required_list(1, "size")?, c.attributes.flag("align_corners", false));
    require!([4, 5].contains(&sizes.len()), "`size` must have 4 or 5 numbers");
    let count = sizes.len() - 2;
    let theta = c.floats(0)?.with_shape(&[sizes[0], count as i64, count as i64 + 1])?;
    let column = |at: usize| (0..count).fold(theta.at(2, at as i64), |view, _| view.inserted(1));
    let mut grid = c.widened(&column(count))?;
    for (axis, &size) in sizes[2..].iter().enumerate() {
        let centre = |place: i64| if has_corners { 2.0 * place as f64 / (size - 1).max(1) as f64 } else { (2 * place + 1) as f64 / size as f64 } - 1.0;
        let coordinates = c.table(grid.ty, &[size], (0..).map(centre))?.extended(count + 1 - axis);
        grid = c.map_to(grid.ty, &[&grid, &column(count - 1 - axis), &coordinates], |x| x[0] + x[1] * x[2])?;
    }
    one(c.cast(&grid, theta.ty))
}
