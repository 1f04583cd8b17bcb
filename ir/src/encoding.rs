//! Matrices that are stored as codes, and the one definition of how a cell follows from those.

use mdh::{
    Access, BinaryOp, BufferId, Comparison, Function, NodeId, Operand, Outside, Position, ScalarType, StageBuilder,
};

/// Columns that are a multiple of this many cells apart would compete for a few sets of each cache.
const CROWDED_PITCH: usize = 1024;
const PADDING: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// In the order of the cells. A code is converted, or decoded as a user's value type says.
    Cells(ScalarType, Option<&'static CellFormat>),
    /// Column by column, so that a vector of codes shares its base or its dictionary.
    Columns {
        codes: ScalarType,
        meaning: Meaning,
        /// How many columns have no such codes, and are stored as they are.
        uncoded: usize,
    },
}

/// What a code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Value,
    /// From its column's base.
    Offset,
    /// In its column's dictionary, which has so many entries.
    Position(usize),
}

/// The conversions of a user's value type.
#[derive(Debug, PartialEq, Eq)]
pub struct CellFormat {
    pub encode: Function,
    pub decode: Function,
}

impl Encoding {
    /// The cells from one column of codes to the next.
    pub fn pitch(rows: usize) -> usize {
        if rows.is_multiple_of(CROWDED_PITCH) { rows + PADDING } else { rows }
    }

    /// The arrays that hold a matrix: its codes; its bases or dictionaries; and, if it has uncoded columns, the number of each
    /// column among those or -1, and those columns.
    pub fn parts(self, element: ScalarType, [rows, columns]: [usize; 2]) -> Vec<(ScalarType, Vec<usize>)> {
        let (codes, meaning, uncoded) = match self {
            Self::Cells(codes, _) => return vec![(codes, vec![rows, columns])],
            Self::Columns { codes, meaning, uncoded } => (codes, meaning, uncoded),
        };
        let mut parts = vec![(codes, vec![columns, Self::pitch(rows)])];
        parts.extend(match meaning {
            Meaning::Value => None,
            Meaning::Offset => Some((element, vec![columns])),
            Meaning::Position(entries) => Some((element, vec![columns, entries])),
        });
        if uncoded > 0 {
            parts.extend([(ScalarType::Si32, vec![columns]), (element, vec![uncoded, Self::pitch(rows)])]);
        }
        parts
    }

    /// Whether it takes a load for each lane, and so is worth doing only once.
    pub fn looks_up(self) -> bool {
        matches!(self, Self::Columns { meaning: Meaning::Position(_), .. })
    }

    /// Whether [`Self::decode`] can treat positions outside a matrix of so many rows in this way.
    pub fn can_guard(self, outside: Outside, rows: usize) -> bool {
        let is_padded = matches!(self, Self::Columns { .. }) && Self::pitch(rows) > rows;
        outside == Outside::Never || matches!(outside, Outside::Fail(_) | Outside::Nearest) && !is_padded
    }

    /// Computes a cell from the buffers of the [`Self::parts`].
    pub fn decode(
        self,
        b: &mut StageBuilder,
        parts: &[BufferId],
        element: ScalarType,
        at: [Position; 2],
        outside: Outside,
    ) -> NodeId {
        let access = |part: usize, positions: &[&Position], outside| Access {
            buffer: parts[part],
            positions: positions.iter().map(|&position| position.clone()).collect(),
            outside,
        };
        let ([row, column], read) = (&at, |b: &mut StageBuilder, access, ty| b.read(Operand::Read(access), ty));
        let (codes, meaning, uncoded) = match self {
            Self::Cells(codes, format) => {
                let code = read(b, access(0, &[row, column], outside), codes);
                return match format {
                    Some(format) => b.call(&format.decode, &[code])[0],
                    None => b.cast(code, element),
                };
            }
            Self::Columns { codes, meaning, uncoded } => (codes, meaning, uncoded),
        };
        let code = access(0, &[column, row], outside);
        let value = match meaning {
            Meaning::Position(_) => {
                read(b, access(1, &[column, &Position::Indirect(code.into())], Outside::Nearest), element)
            }
            Meaning::Value | Meaning::Offset => {
                let code = read(b, code, codes);
                let value = b.cast(code, element);
                let base = (meaning == Meaning::Offset).then(|| read(b, access(1, &[column], outside), element));
                base.map_or(value, |base| b.binary(BinaryOp::Add, base, value))
            }
        };
        if uncoded == 0 {
            return value;
        }
        let number = access(parts.len() - 2, &[column], outside);
        let own = read(
            b,
            access(parts.len() - 1, &[&Position::Indirect(number.clone().into()), row], Outside::Nearest),
            element,
        );
        let number = read(b, number, ScalarType::Si32);
        let is_uncoded = b.compare_with(Comparison::Ge, number, 0);
        b.select(is_uncoded, own, value)
    }
}
