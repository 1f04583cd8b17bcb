//! Gives every buffer and private copy its memory.

use std::collections::HashMap;

use cranelift_entity::PrimaryMap;
use mdh::{Buffer, BufferId, Kernel, Role, Scalar, ScalarType, Size};

use crate::kir::{Memory, MemoryId, Place, carrier};

/// Two cache lines, because neighbouring lines are fetched together and workers must share none.
const SCRATCH_ALIGNMENT: i64 = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum SharedUse {
    Operand(usize, ScalarType),
    Tile(BufferId),
    Exchange(ScalarType),
}

pub(super) struct Storage {
    memories: PrimaryMap<MemoryId, Memory>,
    of_buffer: HashMap<BufferId, MemoryId>,
    /// By launch.
    shared: HashMap<(usize, SharedUse), MemoryId>,
    /// By the buffer that a nest writes, and its operand.
    prepared: HashMap<(BufferId, usize), MemoryId>,
    /// Private memories whose contents are no longer needed.
    vacant: Vec<MemoryId>,
    lasting: Vec<MemoryId>,
    /// Of each memory in the scratch space, whose offsets are chosen at the end.
    bytes: Vec<(MemoryId, Size)>,
    workers: usize,
}

impl Storage {
    pub fn new(kernel: &Kernel, workers: usize) -> Self {
        let (memories, of_buffer, shared, prepared, vacant, lasting, bytes) = Default::default();
        let mut storage = Self { memories, of_buffer, shared, prepared, vacant, lasting, bytes, workers };
        for (index, (id, buffer)) in kernel.inputs().chain(kernel.outputs()).enumerate() {
            storage
                .of_buffer
                .insert(id, storage.memories.push(Memory { ty: buffer.ty, place: Place::Argument(index) }));
        }
        storage
    }

    /// For another schedule, which shares only the arguments.
    pub fn start_over(&mut self) {
        self.of_buffer.retain(|_, memory| matches!(self.memories[*memory].place, Place::Argument(_)));
        self.prepared.clear();
    }

    /// A temporary gets its memory when it is first asked for, so one that lives in tiles never does.
    pub fn whole(&mut self, id: BufferId, buffer: &Buffer) -> MemoryId {
        if let Some(&memory) = self.of_buffer.get(&id) {
            return memory;
        }
        let memory = match &buffer.role {
            Role::Constant(values) => {
                self.memories.push(Memory { ty: buffer.ty, place: Place::Constant(values.clone()) })
            }
            _ => self.in_scratch(buffer.ty, buffer.span(), false),
        };
        *self.of_buffer.entry(id).or_insert(memory)
    }

    /// For the copy of an operand that outlasts a call.
    pub fn prepared(&mut self, owner: BufferId, operand: usize, ty: ScalarType, cells: Size) -> MemoryId {
        if !self.prepared.contains_key(&(owner, operand)) {
            let memory = self.in_scratch(ty, cells, false);
            self.prepared.insert((owner, operand), memory);
        }
        self.prepared[&(owner, operand)]
    }

    /// Lets a private memory serve again, which keeps a chain of stages in fewer cache lines.
    pub fn vacate(&mut self, memory: MemoryId) {
        self.vacant.extend((!self.lasting.contains(&memory)).then_some(memory));
    }

    /// Private memory that keeps its contents from one tile to the next.
    pub fn lasting(&mut self, ty: ScalarType, cells: Size) -> MemoryId {
        let memory = self.in_scratch(ty, cells, true);
        self.lasting.push(memory);
        memory
    }

    /// Memory of which each worker has its own.
    pub fn private(&mut self, ty: ScalarType, cells: Size) -> MemoryId {
        let per_worker = aligned_bytes(ty, cells.clone());
        let fits = |&memory: &MemoryId| match &self.memories[memory] {
            Memory { ty: own, place: Place::Scratch { per_worker: room, .. } } => {
                *own == ty && (room.clone() - &per_worker).is_never_negative()
            }
            _ => false,
        };
        if let Some(found) = self.vacant.iter().rposition(fits) {
            return self.vacant.remove(found);
        }
        self.in_scratch(ty, cells, true)
    }

    fn in_scratch(&mut self, ty: ScalarType, cells: Size, is_private: bool) -> MemoryId {
        let bytes = aligned_bytes(ty, cells);
        let (per_worker, copies) = if is_private { (bytes.clone(), self.workers) } else { (0.into(), 1) };
        self.bytes.push((self.memories.next_key(), bytes * copies as i64));
        self.memories.push(Memory { ty, place: Place::Scratch { offset: 0.into(), per_worker } })
    }

    /// A block has one memory for each use, as large as the most that is asked of it.
    pub fn shared(&mut self, launch: usize, usage: SharedUse, ty: ScalarType, wanted: usize) -> MemoryId {
        let new = || self.memories.push(Memory { ty, place: Place::Shared { launch, cells: 0 } });
        let memory = *self.shared.entry((launch, usage)).or_insert_with(new);
        if let Place::Shared { cells, .. } = &mut self.memories[memory].place {
            *cells = wanted.max(*cells);
        }
        memory
    }

    /// A tile of a buffer, for one block. One whose size is not known asks for more than any device has.
    pub fn shared_tile(&mut self, launch: usize, of: BufferId, tile: &Buffer) -> MemoryId {
        let cells = tile.span().constant().unwrap_or(i64::MAX).min(i32::MAX.into());
        self.shared(launch, SharedUse::Tile(of), tile.ty, cells as usize)
    }

    pub fn is_global(&self, memory: MemoryId) -> bool {
        matches!(self.memories[memory].place, Place::Argument(_) | Place::Scratch { .. })
    }

    /// Also gives the bytes of the scratch space and of the kept space. What `is_kept` goes to the latter, unless it is private.
    pub fn finish(mut self, is_kept: impl Fn(MemoryId) -> bool) -> (PrimaryMap<MemoryId, Memory>, [Size; 2]) {
        // What has a fixed size comes first, so that it keeps its place when the size arguments change.
        self.bytes.sort_by_key(|(_, bytes)| bytes.constant().is_none());
        let [mut scratch, mut kept]: [Size; 2] = Default::default();
        for (memory, bytes) in self.bytes {
            let take = |end: &mut Size| std::mem::replace(end, end.clone() + &bytes);
            match &mut self.memories[memory].place {
                Place::Scratch { offset, per_worker } if !per_worker.is_zero() || !is_kept(memory) => {
                    *offset = take(&mut scratch)
                }
                place => *place = Place::Kept(take(&mut kept)),
            }
        }
        for memory in self.memories.values_mut() {
            memory.ty = carrier(memory.ty);
            if let Place::Constant(values) = &mut memory.place {
                values.iter_mut().for_each(|value| *value = Scalar::from_bits(memory.ty, value.bits()));
            }
        }
        (self.memories, [scratch, kept])
    }
}

fn aligned_bytes(ty: ScalarType, cells: Size) -> Size {
    (cells * ty.bytes() as i64).div_ceil(&SCRATCH_ALIGNMENT.into()) * SCRATCH_ALIGNMENT
}
