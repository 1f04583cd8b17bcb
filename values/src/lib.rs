//! What programs compute on: arrays, dense and sparse matrices, frames, strings and lists, and the memory behind them.
//! It knows nothing of files or kernels.

mod adjacency;
mod appending;
mod array;
mod conversion;
mod dictionary;
mod frame;
pub mod interrupt;
mod matrix;
pub mod memory;
pub mod parallel;
mod pattern;
mod recoding;
mod share;
mod spelling;
mod statistics;
mod strings;
mod summary;
pub mod table;
mod table_file;
mod text;
mod value;
mod vector;
pub mod word;

pub use self::array::{Array, DeviceCopy, Encoded, FetchError, Hints, Pieces, Window, Writable};
pub use self::dictionary::{Dictionary, Opaque};
pub use self::frame::{Column, Frame};
pub use self::matrix::Matrix;
pub use self::memory::{Memory, MemoryReuse, OutOfMemory};
pub use self::pattern::{Pattern, vector};
pub use self::share::Share;
pub use self::statistics::Summary;
pub use self::strings::Strings;
pub use self::table_file::{BaseTable, TableFile, TableReader};
pub use self::text::Text;
pub use self::value::{Element, Frames, List, Pending, Value, remarked, single_cell};
pub use self::vector::{Vector, marks, missing_cell};
pub use parallel::RUN;
pub use recoding::share_strings;
