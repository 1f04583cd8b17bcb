//! Handing values from one thread of a block to another: within a warp directly, else through shared memory.

use machine::Gpu;
use mdh::ScalarType::{self, Ui32, Ui64};

use super::Generator;
use super::storage::SharedUse;
use crate::kir::{Element, Value};

/// All values travel as one of these, so that two memories serve every type.
const WORDS: [ScalarType; 2] = [Ui32, Ui64];

/// How many words of one type a thread hands over between two barriers: about a quarter of the memory in all.
fn slots(gpu: &Gpu, threads: i64) -> i64 {
    (gpu.shared_bytes as i64 / 48 / threads).max(1)
}

/// The most shared memory that the exchanges of a block take.
pub(crate) fn exchange_bytes(gpu: &Gpu, threads: i64) -> i64 {
    WORDS.iter().map(|word| ((slots(gpu, threads) * threads) as usize * word.bytes()).next_multiple_of(16) as i64).sum()
}

impl Generator<'_> {
    /// What the thread `distance` further along `dim` has for `values`. Both lie in the same `group` of
    /// threads along it; groups start at the multiples of their size.
    pub(super) fn exchange(&self, values: &[Value], dim: usize, distance: Value, group: i64) -> Vec<Value> {
        let (b, stride) = (self.b, self.thread_stride(dim));
        let gpu = self.machine.gpu.expect("only a GPU has several threads to a task");
        let source = b.add(b.thread(), b.mul(distance, b.index(stride)));
        let scalars = values.iter().flat_map(|&value| (0..b.lanes(value)).map(move |lane| b.lane(value, lane)));
        let mut words: Vec<_> = scalars.map(|scalar| self.to_word(scalar)).collect();

        let warp = gpu.warp as i64;
        let is_in_warp = self.nest.threads_along(dim) % group == 0 && warp % (group * stride) == 0;
        if gpu.has_shuffles && is_in_warp && self.nest.block_size() % warp == 0 {
            words.iter_mut().for_each(|word| *word = b.in_thread(*word, source));
        } else {
            let slots = slots(&gpu, self.nest.block_size()) as usize;
            words.chunks_mut(slots).for_each(|batch| self.through_memory(batch, source));
        }

        let mut words = words.into_iter();
        let rebuild = |&like: &Value| {
            let lanes: Vec<_> = words.by_ref().take(b.lanes(like)).map(|word| self.typed_like(word, like)).collect();
            if let [scalar] = lanes[..] { scalar } else { b.vector(lanes) }
        };
        values.iter().map(rebuild).collect()
    }

    fn through_memory(&self, words: &mut [Value], source: Value) {
        let (b, threads) = (self.b, self.nest.block_size());
        let cell = |slot: usize, word: Value, thread: Value| {
            let (ty, cells) = (self.number_type(word), (slot + 1) * threads as usize);
            let memory = self.storage.borrow_mut().shared(self.launch, SharedUse::Exchange(ty), ty, cells);
            b.address(memory, b.add(thread, b.index(slot as i64 * threads)))
        };
        // Others may still be reading the last exchange.
        b.barrier();
        words.iter().enumerate().for_each(|(slot, &word)| b.store(cell(slot, word, b.thread()), word, None));
        b.barrier();
        for (slot, word) in words.iter_mut().enumerate() {
            *word = b.load(cell(slot, *word, source), self.number_type(*word), 1, None);
        }
    }

    fn number_type(&self, value: Value) -> ScalarType {
        let Element::Number(ty) = self.b.ty(value).element else { unreachable!("operators combine numbers") };
        ty
    }

    fn to_word(&self, scalar: Value) -> Value {
        let ty = self.number_type(scalar);
        let word = if ty.bytes() == 8 { Ui64 } else { Ui32 };
        if ty.is_float() { self.b.bitcast(scalar, word) } else { self.b.convert(scalar, Element::Number(word)) }
    }

    fn typed_like(&self, word: Value, like: Value) -> Value {
        let ty = self.number_type(like);
        if ty.is_float() { self.b.bitcast(word, ty) } else { self.b.convert(word, Element::Number(ty)) }
    }
}
