//! One set of buffers that candidates are checked and timed on.

use std::ops::{Deref, DerefMut};

use anyhow::Result;
use mdh::reference::Expected;
use mdh::{Cells, Kernel, ScalarType};
use values::Memory;

use crate::cpu::{Flush, Guarded};
use crate::gpu;

/// Room for a buffer to be shifted by up to 15 cells.
const SLACK: usize = 128;
const LINE: usize = 64;
const PAGE: usize = 4096;

/// How a stray access is made to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guard {
    /// Not at all. None is aligned to more than a cache line: some tilings are fast only from the start of a page.
    None,
    /// Between guard pages, at first against the later one. On a GPU, between margins of canaries.
    Pages,
}

/// Where guarded buffers lie between their guard pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Position {
    Against(Flush),
    /// Each an odd number of cells past a page, and neighbours by different numbers. Against a guard page, a buffer of
    /// whole cache lines would be aligned.
    Unaligned,
}

/// A buffer within a larger allocation.
struct Bytes {
    room: Box<dyn DerefMut<Target = [u8]>>,
    start: usize,
    length: usize,
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.room[self.start..][..self.length]
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.room[self.start..][..self.length]
    }
}

pub struct Buffers {
    /// Empty once they are on a GPU.
    inputs: Vec<(ScalarType, Bytes)>,
    outputs: Vec<(ScalarType, Bytes)>,
    on_gpu: Option<OnGpu>,
}

struct OnGpu {
    inputs: Vec<gpu::Buffer>,
    outputs: Vec<gpu::Buffer>,
}

impl Buffers {
    /// On the host. Unless they are guarded, all start `skew` bytes past a cache line. `fill` is given each input with its number.
    pub fn new(
        kernel: &Kernel,
        sizes: &[i64],
        guard: Guard,
        skew: usize,
        fill: impl Fn(usize, ScalarType, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let allocate = |(id, buffer): (mdh::BufferId, &mdh::Buffer)| {
            let length = buffer.bytes(sizes);
            let bytes = match guard {
                Guard::None => {
                    let start = (2 * id.as_u32() as usize + 1) * LINE % PAGE + skew;
                    Bytes { room: Box::new(Memory::zeroed(length.saturating_add(start))?), start, length }
                }
                Guard::Pages => {
                    let room = (length + SLACK).next_multiple_of(PAGE);
                    Bytes { room: Box::new(Guarded::new(room, Flush::End)?), start: room - length, length }
                }
            };
            Ok((buffer.ty, bytes))
        };
        let mut inputs: Vec<_> = kernel.inputs().map(allocate).collect::<Result<_>>()?;
        for (number, (ty, buffer)) in inputs.iter_mut().enumerate() {
            fill(number, *ty, buffer)?;
        }
        Ok(Self { inputs, outputs: kernel.outputs().map(allocate).collect::<Result<_>>()?, on_gpu: None })
    }

    pub(crate) fn move_to(&mut self, device: &gpu::Device, guard: Guard) -> Result<()> {
        let copy = |cells| gpu::Buffer::uploaded(device, cells, guard == Guard::Pages);
        self.on_gpu = Some(OnGpu {
            inputs: self.inputs().into_iter().map(copy).collect::<Result<_, _>>()?,
            outputs: self.outputs().into_iter().map(copy).collect::<Result<_, _>>()?,
        });
        self.inputs.clear();
        Ok(())
    }

    /// Only for guarded buffers on the host. The inputs keep their contents.
    pub fn shift(&mut self, position: Position) {
        let inputs = self.inputs.len();
        for (number, (ty, bytes)) in self.inputs.iter_mut().chain(&mut self.outputs).enumerate() {
            let start = match position {
                Position::Against(Flush::Start) => 0,
                Position::Against(Flush::End) => bytes.room.len() - bytes.length,
                Position::Unaligned => (2 * number + 1) % 16 * ty.bytes(),
            };
            if number < inputs && start != bytes.start {
                bytes.room.copy_within(bytes.start..bytes.start + bytes.length, start);
            }
            bytes.start = start;
        }
    }

    pub fn inputs(&self) -> Vec<Cells<'_>> {
        cells(&self.inputs)
    }

    /// As they were last on the host.
    pub fn outputs(&self) -> Vec<Cells<'_>> {
        cells(&self.outputs)
    }

    pub(crate) fn host_arguments(&mut self) -> (Vec<Cells<'_>>, Vec<&mut [u8]>) {
        (cells(&self.inputs), self.outputs.iter_mut().map(|(_, bytes)| &mut **bytes).collect())
    }

    pub(crate) fn device_arguments(&mut self) -> (Vec<&gpu::Buffer>, Vec<&mut gpu::Buffer>) {
        let OnGpu { inputs, outputs } = self.on_gpu.as_mut().expect("the device has adopted them");
        (Vec::from_iter(&*inputs), Vec::from_iter(outputs))
    }

    /// Puts `poison` in every byte of the outputs.
    pub fn poison(&mut self, poison: u8) -> Result<()> {
        match &mut self.on_gpu {
            Some(on_gpu) => on_gpu.outputs.iter_mut().try_for_each(|buffer| buffer.fill(poison))?,
            None => self.outputs.iter_mut().for_each(|(_, bytes)| bytes.fill(poison)),
        }
        Ok(())
    }

    /// The same on the host, but only in the cells that are `expected`.
    pub fn poison_expected(&mut self, poison: u8, expected: &Expected) {
        for (number, (ty, bytes)) in self.outputs.iter_mut().enumerate() {
            expected.cells(number).iter().for_each(|cell| bytes[cell.index * ty.bytes()..][..ty.bytes()].fill(poison));
        }
    }

    /// Brings the outputs to the host.
    pub fn fetch(&mut self) -> Result<()> {
        let mut pairs = self.on_gpu.iter().flat_map(|on_gpu| &on_gpu.outputs).zip(&mut self.outputs);
        Ok(pairs.try_for_each(|(buffer, (_, bytes))| buffer.download(bytes))?)
    }
}

pub fn total_bytes(kernel: &Kernel, sizes: &[i64]) -> usize {
    kernel.buffers.values().map(|buffer| buffer.bytes(sizes)).fold(0, usize::saturating_add)
}

fn cells(buffers: &[(ScalarType, Bytes)]) -> Vec<Cells<'_>> {
    buffers.iter().map(|(ty, bytes)| Cells { ty: *ty, bytes }).collect()
}

#[cfg(test)]
mod tests {
    use mdh::{Buffer, Role};

    use super::*;

    #[test]
    fn buffers_of_whole_cache_lines_take_every_position_with_their_contents() {
        let mut kernel = Kernel::new("k");
        for role in [Role::Input, Role::Output] {
            kernel.buffers.push(Buffer::dense("b", ScalarType::F32, vec![1024.into()], role));
        }
        let fill = |_, _, bytes: &mut [u8]| {
            bytes.iter_mut().zip(0..).for_each(|(byte, at)| *byte = (at % 251) as u8);
            Ok(())
        };
        let mut buffers = Buffers::new(&kernel, &[], Guard::Pages, 0, fill).unwrap();
        let before = buffers.inputs()[0].bytes.to_vec();
        for (position, offsets) in [
            (Position::Unaligned, [4, 12]),
            (Position::Against(Flush::Start), [0, 0]),
            (Position::Against(Flush::End), [0, 0]),
        ] {
            buffers.shift(position);
            assert_eq!([buffers.inputs()[0], buffers.outputs()[0]].map(|b| b.bytes.as_ptr().addr() % PAGE), offsets);
            assert_eq!(buffers.inputs()[0].bytes, before);
        }
    }
}
