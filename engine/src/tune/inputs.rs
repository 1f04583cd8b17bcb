//! The inputs that candidates run on. They lie in a file in memory that outlives any one worker.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use devices::buffers::{Buffers, Guard};
use mdh::{BinaryOp, Cells, Combine, Kernel, Node, ScalarType};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

/// Generated inputs repeat after this many cells. It is prime, so that no wrong stride reads the right values.
const PERIOD: usize = 65_521;
const LINE: u64 = 64;
const WIDEST_CELL: u64 = 8;

/// A file with no name, which vanishes with the last process that holds it.
pub(crate) fn memory_file() -> io::Result<File> {
    Ok(memfd_create("daphne", MemfdFlags::CLOEXEC)?.into())
}

/// The contents of a kernel's input buffers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Inputs {
    /// Where each starts in a [`Store`].
    Stored { store: PathBuf, offsets: Vec<u64> },
    /// Each worker makes them for itself, which is faster than reading them.
    Generated { values: Values, seed: u64 },
}

/// Whole numbers, so that sums are exact for long and no denormal arises.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Values {
    /// ±1 to ±4: sums stay small, and a missing term shows.
    Signed,
    /// 1 to 4: in the domain of every function, and far from overflow.
    Small,
    /// 1 to 100: a minimum or a maximum still depends on what it is taken over.
    Spread,
    Ones,
}

pub struct Store(File);

impl Store {
    pub fn new() -> io::Result<Self> {
        memory_file().map(Self)
    }

    /// Opens the store of another process, given its [`Store::path`].
    pub fn open(path: &std::path::Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    /// Returns where `bytes` start. That is as far past a cache line as they are now.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let offset = self.0.metadata()?.len().next_multiple_of(LINE) + bytes.as_ptr().addr() as u64 % LINE;
        self.0.write_all_at(bytes, offset)?;
        Ok(offset)
    }
}

impl Inputs {
    pub fn buffers(&self, kernel: &Kernel, sizes: &[i64], guard: Guard) -> anyhow::Result<Buffers> {
        Buffers::new(kernel, sizes, guard, self.skew(kernel, sizes), |number, ty, bytes| {
            Ok(self.fill(number, ty, bytes)?)
        })
    }

    /// How far the user's largest input lay past a cache line. NumPy's arrays do, and other tilings win on those.
    fn skew(&self, kernel: &Kernel, sizes: &[i64]) -> usize {
        let Self::Stored { offsets, .. } = self else { return 0 };
        let passed = kernel.inputs().zip(offsets).filter(|((id, _), _)| !kernel.bound.contains(id));
        let largest = passed.max_by_key(|((_, buffer), _)| buffer.bytes(sizes));
        largest.map_or(0, |(_, offset)| (offset % LINE / WIDEST_CELL * WIDEST_CELL) as usize)
    }

    /// They last as long as the store.
    pub fn stored(inputs: &[Cells], store: &mut Store) -> io::Result<Self> {
        let offsets = inputs.iter().map(|cells| store.append(cells.bytes)).collect::<Result<_, _>>()?;
        Ok(Self::Stored { store: store.path(), offsets })
    }

    /// Generated inputs in the order to try them, should the first make one of the kernel's checks fail.
    pub fn generated(kernel: &Kernel, seed: u64) -> Vec<Self> {
        let best = Values::suited_to(kernel);
        let others = [Values::Small, Values::Ones].into_iter().filter(|&values| values != best);
        [best].into_iter().chain(others).map(|values| Self::Generated { values, seed }).collect()
    }

    /// Writes input number `input` to `buffer`.
    pub fn fill(&self, input: usize, ty: ScalarType, buffer: &mut [u8]) -> io::Result<()> {
        match *self {
            Self::Stored { ref store, ref offsets } => File::open(store)?.read_exact_at(buffer, offsets[input]),
            Self::Generated { values, seed } => {
                let mut random = ChaCha8Rng::seed_from_u64(seed.wrapping_add(input as u64));
                let cells = PERIOD.min(buffer.len() / ty.bytes()).max(1);
                let period = Cells::encode((0..cells).map(|_| ty.of(values.draw(ty, &mut random))));
                buffer.chunks_mut(period.len()).for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
                Ok(())
            }
        }
    }
}

impl Values {
    fn suited_to(kernel: &Kernel) -> Self {
        let operators = || kernel.stages.iter().flat_map(|stage| &stage.combine).filter_map(Combine::operator);
        let functions = kernel.stages.iter().map(|stage| &stage.function).chain(operators().map(|op| &op.0));
        let has_narrow_domain = functions.flat_map(|function| function.nodes()).any(|(_, node, _)| match node {
            Node::Unary(op, _) => op.needs_float(),
            Node::Binary(op, ..) => op == BinaryOp::Pow,
            _ => false,
        });
        let only_sums =
            operators().all(|op| (0..op.components()).all(|part| op.simple_operation(part) == Some(BinaryOp::Add)));
        if has_narrow_domain {
            Self::Small
        } else if only_sums {
            Self::Signed
        } else {
            Self::Spread
        }
    }

    fn draw(self, ty: ScalarType, random: &mut ChaCha8Rng) -> i64 {
        match self {
            Self::Signed if !ty.is_unsigned() && random.random() => -random.random_range(1..=4_i64),
            Self::Signed | Self::Small => random.random_range(1..=4),
            Self::Spread => random.random_range(1..=100),
            Self::Ones => 1,
        }
    }
}
