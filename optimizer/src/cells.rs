//! What an operand reads, in terms of the loops of the stage that it ends up in.

use ir::{Graph, Hom, HomOperand, Layout, NodeId, Outside, Position, Term};
use mdh::ScalarType;

/// `offset + Σ step * index`, over the dimensions of a stage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Linear {
    pub offset: i64,
    pub steps: Vec<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: usize,
    pub at: Linear,
    /// If so, the position is the cell of this column at `at`.
    pub list: Option<Term>,
}

/// For each dimension of an md_hom, its index as the digits of a number, the slowest first. A reader that sees one
/// dimension as several gives several.
pub type Point = Vec<Vec<Axis>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Cells {
    pub node: NodeId,
    pub ty: ScalarType,
    /// They make up all of the node, the slowest in memory first.
    pub axes: Vec<Axis>,
    pub outside: Outside,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Index(Linear),
    Cells(Cells),
}

impl Linear {
    fn constant(dimensions: usize, offset: i64) -> Self {
        Self { offset, steps: vec![0; dimensions] }
    }

    fn plus(mut self, factor: i64, other: &Self) -> Self {
        self.offset += factor * other.offset;
        self.steps.iter_mut().zip(&other.steps).for_each(|(step, other)| *step += factor * other);
        self
    }

    /// The dimension whose index it is.
    pub fn dimension(&self) -> Option<usize> {
        let mut moving = self.steps.iter().enumerate().filter(|(_, step)| **step != 0);
        if let (Some((dim, 1)), None, 0) = (moving.next(), moving.next(), self.offset) { Some(dim) } else { None }
    }

    fn of_digits(dimensions: usize, digits: &[Axis]) -> Self {
        digits.iter().fold(Self::constant(dimensions, 0), |sum, digit| digit.at.clone().plus(digit.extent as i64, &sum))
    }
}

/// Where an md_hom runs as a stage of its own.
pub fn own_point(hom: &Hom) -> Point {
    let n = hom.dimensions.len();
    let at = |dim: usize| Linear { offset: 0, steps: (0..n).map(|own| (own == dim).into()).collect() };
    hom.dimensions
        .iter()
        .enumerate()
        .map(|(dim, &(extent, _))| vec![Axis { extent, at: at(dim), list: None }])
        .collect()
}

/// The dimensions along which its result is laid out, the slowest first.
pub fn result_dimensions(hom: &Hom) -> Vec<usize> {
    if hom.is_tensor { hom.kept().map(|(dim, _)| dim).collect() } else { hom.output.into_iter().flatten().collect() }
}

impl Source {
    /// `operand` of an md_hom that is at `point` of a stage with so many `dimensions`.
    pub fn of(graph: &Graph, operand: HomOperand, point: &Point, dimensions: usize) -> Self {
        let index = |dim: usize| Linear::of_digits(dimensions, &point[dim]);
        let axis = |extent: usize, at: Linear| vec![Axis { extent, at, list: None }];
        let along = |extent: usize, dim: usize| match point[dim].iter().map(|digit| digit.extent).product::<usize>()
            == extent
        {
            true => point[dim].clone(),
            false => axis(extent, index(dim)),
        };
        let (term, mut sides, outside) = match operand {
            HomOperand::Index(dim) => return Self::Index(index(dim)),
            HomOperand::Read(term, indexing) => {
                let side = |side: usize| match (term.shape()[side], indexing[side]) {
                    (extent, Some(dim)) => along(extent, dim),
                    (extent, None) => axis(extent, Linear::constant(dimensions, 0)),
                };
                (term, [0, 1].map(side), Outside::Never)
            }
            HomOperand::View(view) => {
                let view = &graph.views[view];
                let of = |&ir::Axis { extent, ref position }: &ir::Axis| match *position {
                    Position::Listed(list, dim) => vec![Axis { extent, at: index(dim), list: Some(list) }],
                    Position::Affine { offset, ref steps } => match steps[..] {
                        [(dim, 1)] if offset == 0 && view.outside == Outside::Never => along(extent, dim),
                        _ => axis(
                            extent,
                            steps.iter().fold(Linear::constant(dimensions, offset), |sum, &(dim, step)| {
                                sum.plus(step, &index(dim))
                            }),
                        ),
                    },
                };
                (view.term, view.axes.each_ref().map(|axes| axes.iter().flat_map(of).collect()), view.outside)
            }
        };
        if term.ty.as_matrix().layout == Layout::ColumnMajor {
            sides.reverse();
        }
        Self::Cells(Cells { node: term.node, ty: term.element().storage(), axes: sides.concat(), outside })
    }
}

impl Cells {
    /// What a stage writes.
    pub fn written(node: NodeId, hom: &Hom) -> Self {
        let point = own_point(hom);
        let axes = result_dimensions(hom).into_iter().flat_map(|dim| point[dim].clone()).collect();
        Self { node, ty: hom.function.result_types()[0], axes, outside: Outside::Never }
    }

    /// The reads of its lists of positions.
    pub fn lists(&self) -> impl Iterator<Item = Self> {
        self.axes.iter().filter_map(Axis::list_cells)
    }

    pub fn bytes(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).fold(self.ty.bytes(), usize::saturating_mul)
    }

    pub fn is_guarded(&self) -> bool {
        self.outside != Outside::Never
    }

    /// Those with more than one position.
    pub fn long_axes(&self) -> impl DoubleEndedIterator<Item = &Axis> {
        self.axes.iter().filter(|axis| axis.extent != 1)
    }

    /// Whether each axis is walked whole by a dimension of its own.
    pub fn is_plain(&self, extents: &[usize]) -> bool {
        let mut is_free = vec![true; extents.len()];
        let mut is_walked = |axis: &Axis| {
            axis.at.dimension().is_some_and(|dim| extents[dim] == axis.extent && std::mem::take(&mut is_free[dim]))
        };
        !self.is_guarded() && self.long_axes().all(&mut is_walked)
    }

    /// The point of `producer` that gives these cells, unless one of its dimensions ends in the middle of an axis.
    pub fn point_of(&self, producer: &Hom, dimensions: usize) -> Option<Point> {
        let mut point =
            vec![vec![Axis { extent: 1, at: Linear::constant(dimensions, 0), list: None }]; producer.dimensions.len()];
        let mut axes = self.long_axes().rev();
        for dim in result_dimensions(producer).into_iter().rev().filter(|&dim| producer.dimensions[dim].0 != 1) {
            let (mut digits, mut covered) = (Vec::new(), 1);
            while covered < producer.dimensions[dim].0 {
                let axis = axes.next()?;
                covered *= axis.extent;
                digits.insert(0, axis.clone());
            }
            point[dim] = (covered == producer.dimensions[dim].0).then_some(digits)?;
        }
        (!self.is_guarded()).then_some(point)
    }

    /// Whether each index along `dim` reads only its own part of the node, of as many equal parts as it has indices.
    pub fn keeps_to_its_row(&self, dim: usize, extents: &[usize]) -> bool {
        let mut moving = self.long_axes().enumerate().filter(|(_, axis)| axis.at.steps[dim] != 0);
        let (Some((0, axis)), None) = (moving.next(), moving.next()) else { return false };
        axis.at.dimension() == Some(dim) && axis.extent == extents[dim] && axis.list.is_none()
    }
}

impl Axis {
    pub fn list_cells(&self) -> Option<Cells> {
        let list = self.list?;
        let axes = vec![Axis { extent: list.shape()[0], at: self.at.clone(), list: None }];
        Some(Cells { node: list.node, ty: list.element().storage(), axes, outside: Outside::Never })
    }
}
