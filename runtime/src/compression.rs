//! Matrices that are stored as codes. Kernels read their parts, and the evaluator decodes them for everything else.

mod encoding;
mod profile;

use std::ops::Range;
use std::sync::Arc;

use evaluator::Evaluator;
use ir::{Encoding, MatrixType};
use mdh::graph::{Graph, Node};
use mdh::{Affine, Buffer, Combine, Outside, Position, Role, ScalarType, Size, StageBuilder};
use values::{Array, Encoded, Matrix, OutOfMemory, parallel};

pub use profile::Aim;

#[derive(Debug)]
pub struct Compressed {
    pub encoding: Encoding,
    element: ScalarType,
    shape: [usize; 2],
    /// See [`Encoding::parts`].
    pub parts: Vec<Arc<Array>>,
}

impl Compressed {
    /// `None` if the cells, which are on the host and come row by row, do not shrink enough.
    pub fn of(array: &Array, shape: [usize; 2], aim: Aim) -> Result<Option<Self>, OutOfMemory> {
        let Some(choice) = profile::choose(array.cells(), shape, aim) else { return Ok(None) };
        let parts = encoding::parts(array.cells(), shape, &choice)?.into_iter().map(|mut part| {
            part.hints = array.hints.clone();
            Arc::new(part)
        });
        Ok(Some(Self { encoding: choice.encoding, element: array.ty(), shape, parts: parts.collect() }))
    }

    /// The array for which `codes` have a code for each cell.
    pub fn around(codes: Arc<Array>, encoding: Encoding, ty: MatrixType) -> Array {
        let (element, shape, hints) = (ty.element.storage(), ty.as_stored(ty.shape), codes.hints.clone());
        let (form, is_asked_for) =
            (Self { encoding, element, shape, parts: vec![codes] }, matches!(encoding, Encoding::Cells(_, Some(_))));
        let mut array = Array::encoded_by(element, shape.to_vec(), form, is_asked_for);
        array.hints = hints;
        array
    }

    /// Unless the matrix sees the cells in another shape than they were encoded in.
    pub fn encoding_of(Matrix { ty, storage, .. }: &Matrix) -> Option<Encoding> {
        let own = storage.encoded::<Self>()?;
        (matches!(own.encoding, Encoding::Cells(..)) || own.shape == ty.as_stored(ty.shape)).then_some(own.encoding)
    }
}

impl Encoded for Compressed {
    fn columns(&self) -> usize {
        self.shape[1]
    }

    fn stored_bytes(&self) -> usize {
        self.parts.iter().map(|part| part.bytes()).sum()
    }

    fn decode(&self, rows: Range<usize>, cells: &mut [u8]) -> Result<(), String> {
        let (mut graph, mut b, size) =
            (<Graph>::default(), StageBuilder::default(), |extent: usize| Size::from(extent as i64));
        let part = |(ty, shape): (_, Vec<usize>)| {
            graph.add(Buffer::dense("", ty, shape.into_iter().map(size).collect(), Role::Input))
        };
        let parts = Vec::from_iter(self.encoding.parts(self.element, self.shape).into_iter().map(part));
        let at = [Affine { offset: size(rows.start), ..Affine::index(2, 0) }, Affine::index(2, 1)];
        let cell = self.encoding.decode(&mut b, &parts, self.element, at.map(Position::Affine), Outside::Never);
        let mut stage = b.finish([rows.len(), self.shape[1]].map(|extent| (size(extent), Combine::Concat)), &[cell]);
        let result = stage.keep(0, &mut graph.buffers, "");
        graph.buffers[result].role = Role::Output;
        graph.push(Node::Stage(stage));
        let inputs =
            self.parts.iter().map(|part| part.fetch()).collect::<Result<Vec<_>, _>>().map_err(|why| why.to_string())?;
        let evaluator = Evaluator::new(&graph.into_kernel("decompress", 0), &[]);
        evaluator.call(parallel::threads(), &inputs, &mut [cells]).map_err(|why| why.to_string())
    }
}
