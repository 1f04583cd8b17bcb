//! The kernel IR: loops, explicit vectors and masks in SSA form, with every decision already made.

mod builder;
mod inline;
mod prune;

pub use builder::Builder;
use cranelift_entity::{PrimaryMap, entity_impl};
use machine::Dot;
use mdh::{CheckId, Comparison, Scalar, ScalarType, Size, UnaryOp};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(u32);
entity_impl!(Value, "v");

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemoryId(u32);
entity_impl!(MemoryId, "m");

#[derive(Clone, Debug, Hash)]
pub struct Program {
    pub memories: PrimaryMap<MemoryId, Memory>,
    pub size_arguments: usize,
    /// The scratch space starts on a cache line, and needs no initial value.
    pub scratch_bytes: Size,
    /// Of the space that outlasts a call. It starts on a cache line too.
    pub kept_bytes: Size,
    /// At most this many tasks may run at once.
    pub workers: usize,
    /// The widest vector that the machine has.
    pub vector_bytes: usize,
    /// Whether every index is known to fit in 32 bits.
    pub has_short_indices: bool,
    /// Each ends before the next starts.
    pub launches: Vec<Launch>,
    /// Only on a CPU.
    pub loops: Vec<Loop>,
    /// A call runs only the launches of the first that serves its sizes, or else of the last. A GPU has one.
    pub variants: Vec<Variant>,
}

#[derive(Clone, Debug, Hash)]
pub struct Variant {
    pub launches: std::ops::Range<usize>,
    /// It serves sizes up to these.
    pub sizes: Vec<i64>,
}

/// Launches that run several times.
#[derive(Clone, Debug, Hash)]
pub struct Loop {
    pub launches: std::ops::Range<usize>,
    pub passes: usize,
    /// A memory that they read, one that they write, and a spare. After the first pass, the first stands for what the pass
    /// before wrote. The second and the spare take turns, so that the last pass writes the second.
    pub carried: Vec<[MemoryId; 3]>,
    /// They are skipped if the `si32` there is 0.
    pub only_if: Option<MemoryId>,
}

/// Memories that are written never overlap any other, unless both are [`Place::Anywhere`].
#[derive(Clone, Debug, Hash)]
pub struct Memory {
    pub ty: ScalarType,
    pub place: Place,
}

#[derive(Clone, Debug, Hash)]
pub enum Place {
    /// The kernel's inputs are numbered first, then its outputs.
    Argument(usize),
    Constant(Vec<Scalar>),
    /// At `offset + worker * per_worker` bytes into the scratch space.
    Scratch {
        offset: Size,
        per_worker: Size,
    },
    /// So many bytes into the space in which preparing launches leave their results. Only on a CPU.
    Kept(Size),
    /// All of the host's memory, which may overlap any other such. An index counts cells from the address that is passed as
    /// the scratch space.
    Anywhere,
    /// Each block of one launch has its own. It starts on 16 bytes, and has no initial value.
    Shared {
        launch: usize,
        cells: usize,
    },
}

/// `body` runs once for each thread of each task. Tasks run in any order.
#[derive(Clone, Debug, Hash)]
pub struct Launch {
    pub tasks: Size,
    /// 1, except on a GPU.
    pub threads: usize,
    /// Whether it writes the same in every call, to memory that nothing else does. It need then run only once.
    pub prepares: bool,
    pub types: PrimaryMap<Value, Type>,
    pub body: Block,
    /// What a [`Statement::Jump`] leads to. Each comes after those whose values it uses. Only on a CPU.
    pub targets: Vec<Target>,
}

/// A basic block. The task ends with it, unless it jumps on.
#[derive(Clone, Debug, Default, Hash)]
pub struct Target {
    pub parameters: Vec<Value>,
    pub body: Block,
}

/// One lane is a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub element: Element,
    pub lanes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Bool,
    /// A signed integer as wide as an address.
    Index,
    Number(ScalarType),
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Block {
    pub statements: Vec<Statement>,
    pub yields: Vec<Value>,
}

#[derive(Clone, Debug, Hash)]
pub enum Statement {
    Let(Value, Op),
    Store {
        to: Address,
        value: Value,
        mask: Option<Value>,
    },
    /// A store of a whole vector that goes past the caches. Its address is a multiple of `alignment` bytes.
    /// Other threads see it after a [`Self::Barrier`]. Only on a CPU.
    Stream {
        to: Address,
        value: Value,
        alignment: u64,
    },
    /// A hint that the cell will be needed. It may lie outside its memory. Only on a CPU.
    Prefetch(Address),
    /// `counter` runs from 0 to below `count`. `carried` starts as `initial`, then is what the body last yielded.
    For {
        counter: Value,
        count: Value,
        carried: Vec<Value>,
        initial: Vec<Value>,
        body: Block,
        results: Vec<Value>,
    },
    If {
        condition: Value,
        then: Block,
        otherwise: Block,
        results: Vec<Value>,
    },
    /// Records the check as failed if any lane of `when` is set, and carries on.
    Fail {
        when: Value,
        check: CheckId,
    },
    /// Goes on with that of the launch's targets, always or if a condition holds. It is in no `For` or `If`.
    Jump {
        when: Option<Value>,
        to: usize,
        arguments: Vec<Value>,
    },
    /// Waits for all threads of the block, which must all get here, and shows each what the others stored.
    Barrier,
    /// Starts to copy 4, 8 or 16 aligned bytes from global to shared memory, or zeros if the mask is not set.
    Copy {
        to: Address,
        from: Address,
        bytes: usize,
        mask: Option<Value>,
    },
    /// Makes a group of the copies that this thread has started since the last one.
    CommitCopies,
    /// Waits for all of this thread's groups but so many of the latest.
    AwaitCopies(usize),
}

/// The lanes of a vector lie at `index + offsets[lane]`, or side by side if there are no offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub memory: MemoryId,
    pub index: Value,
    pub offsets: Option<Value>,
    /// A power of two that divides `index`.
    pub alignment: u64,
}

/// Operands of an element-wise operation have as many lanes as its result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The bits of each lane.
    Constant(Vec<u64>),
    SizeArgument(usize),
    Task,
    /// The address of a memory's first byte, as an index. Only on a CPU.
    Start(MemoryId),
    /// The thread's number in its block.
    Thread,
    /// The first value, a `ui32` or `ui64` scalar, as the thread with that number has it. That thread is in the
    /// same warp, all of whose threads must get here.
    FromThread(Value, Value),
    /// Of a float.
    Unary(UnaryOp, Value),
    Binary(Arithmetic, Value, Value),
    /// `a * b + c`, rounded once.
    MultiplyAdd(Value, Value, Value),
    /// The first value plus the products in the words of the others. It has at least four lanes, and fits a register.
    Dot(Dot, Value, Value, Value),
    /// Four matrices of 8 rows of 16 bytes from shared memory, as `ldmatrix` deals them to a warp. Each thread names a row.
    LoadMatrices {
        row: Address,
        is_transposed: bool,
    },
    /// A warp's 16 x 8 totals plus a product of factors of these types, in the fragments of `mma.sync`: four totals, four
    /// words and two words in each thread. `F32` stands for TF32.
    MultiplyMatrices([ScalarType; 2], Value, Value, Value),
    Compare(Comparison, Value, Value),
    /// The condition may be a scalar.
    Select(Value, Value, Value),
    /// As in C: a float must fit the integer type that it is converted to.
    Convert(Value),
    /// Only on a CPU may the number of lanes change.
    Bitcast(Value),
    Broadcast(Value),
    /// Whether any lane of a condition is set. Only on a CPU.
    Any(Value),
    /// Sets that many of the first lanes.
    FirstLanes(Value),
    /// Picks from the lanes of the first vector, then the second.
    Shuffle(Value, Value, Vec<usize>),
    /// Picks from two vectors of 64 bytes, as the low seven bits in each lane of a third say. Only on a CPU that permutes bytes.
    Permute(Value, Value, Value),
    Lane(Value, usize),
    FromLanes(Vec<Value>),
    /// Lanes outside the mask touch no memory, and are 0. Only on a GPU may a scalar have a mask.
    Load {
        from: Address,
        mask: Option<Value>,
    },
}

/// Signed, unsigned or floating-point, as the type says. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    /// An integer quotient must exist and fit its type. Indices must not be negative.
    Div,
    Rem,
    /// Of floats.
    Pow,
    /// Of integers.
    Min,
    Max,
    And,
    Or,
    Xor,
    ShiftLeft,
    /// Of unsigned integers.
    ShiftRight,
}

impl Program {
    /// Whether what its launches prepare serves all size arguments, since none enters it. It then has a fixed size and place.
    pub fn prepares_for_all_sizes(&self) -> bool {
        let ignores_sizes = |statement: &Statement| !matches!(statement, Statement::Let(_, Op::SizeArgument(_)));
        let mut preparing = self.launches.iter().filter(|launch| launch.prepares);
        self.variants.len() == 1
            && preparing
                .all(|launch| launch.tasks.constant().is_some() && launch.body.walk().into_iter().all(ignores_sizes))
    }

    /// The memories that the blocks of a launch share, with their cells.
    pub fn shared(&self, of_launch: usize) -> impl Iterator<Item = (MemoryId, usize)> {
        self.memories.iter().filter_map(move |(id, memory)| match memory.place {
            Place::Shared { launch, cells } if launch == of_launch => Some((id, cells)),
            _ => None,
        })
    }
}

impl Statement {
    /// The one that it accesses, or takes the address of.
    pub fn memory(&self) -> Option<MemoryId> {
        match *self {
            Self::Let(_, Op::Load { from: at, .. } | Op::LoadMatrices { row: at, .. })
            | Self::Copy { from: at, .. }
            | Self::Store { to: at, .. }
            | Self::Stream { to: at, .. }
            | Self::Prefetch(at) => Some(at.memory),
            Self::Let(_, Op::Start(memory)) => Some(memory),
            _ => None,
        }
    }
}

impl Block {
    /// Its statements and all those inside them.
    pub fn walk(&self) -> Vec<&Statement> {
        let mut all = Vec::new();
        for statement in &self.statements {
            all.push(statement);
            match statement {
                Statement::For { body, .. } => all.extend(body.walk()),
                Statement::If { then, otherwise, .. } => all.extend([then.walk(), otherwise.walk()].concat()),
                _ => {}
            }
        }
        all
    }
}

impl Address {
    fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        [&mut self.index].into_iter().chain(&mut self.offsets)
    }
}

impl Op {
    pub fn operands(&self) -> Vec<Value> {
        self.clone().operands_mut().into_iter().map(|operand| *operand).collect()
    }

    fn operands_mut(&mut self) -> Vec<&mut Value> {
        match self {
            Op::Constant(_) | Op::SizeArgument(_) | Op::Task | Op::Start(_) | Op::Thread => Vec::new(),
            Op::Any(a)
            | Op::Unary(_, a)
            | Op::Convert(a)
            | Op::Bitcast(a)
            | Op::Broadcast(a)
            | Op::FirstLanes(a)
            | Op::Lane(a, _) => vec![a],
            Op::Binary(_, a, b) | Op::Compare(_, a, b) | Op::Shuffle(a, b, _) | Op::FromThread(a, b) => vec![a, b],
            Op::MultiplyAdd(a, b, c)
            | Op::Permute(a, b, c)
            | Op::Dot(_, a, b, c)
            | Op::MultiplyMatrices(_, a, b, c)
            | Op::Select(a, b, c) => {
                vec![a, b, c]
            }
            Op::LoadMatrices { row, .. } => vec![&mut row.index],
            Op::FromLanes(lanes) => lanes.iter_mut().collect(),
            Op::Load { from, mask } => from.values_mut().chain(mask).collect(),
        }
    }
}

/// Halves are carried as their bits.
pub(crate) fn carrier(ty: ScalarType) -> ScalarType {
    if ty.is_half() { ScalarType::Ui16 } else { ty }
}

impl Element {
    pub fn is_float(self) -> bool {
        matches!(self, Self::Number(ty) if ty.is_float())
    }

    pub fn is_signed(self) -> bool {
        match self {
            Self::Bool => false,
            Self::Index => true,
            Self::Number(ty) => !ty.is_unsigned(),
        }
    }
}
