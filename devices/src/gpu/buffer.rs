//! Memory on a device.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use mdh::{Cells, ScalarType};

use super::device::Block;
use super::{Device, Error};

/// A multiple of any device's alignment for the start of a buffer.
const MARGIN: usize = 4096;
/// Huge in every type, so that a stray read spoils the result too.
const CANARY: u8 = 0x7d;
/// Generated code relies on it.
const ALIGNMENT: u64 = 16;

pub struct Buffer {
    /// `None` only while it is dropped.
    block: Option<Block>,
    device: Device,
    ty: ScalarType,
    is_borrowed: bool,
}

impl Buffer {
    /// Its contents are arbitrary.
    pub fn new(device: &Device, ty: ScalarType, bytes: usize) -> Result<Self, Error> {
        Ok(Self { block: Some(device.take(bytes, 0)?), device: device.clone(), ty, is_borrowed: false })
    }

    /// The memory of another library.
    ///
    /// # Safety
    ///
    /// The device must have so many bytes at `address`, until all that is enqueued on them has run.
    pub unsafe fn borrowed(device: &Device, ty: ScalarType, address: u64, bytes: usize) -> Result<Self, Error> {
        if !address.is_multiple_of(ALIGNMENT) {
            return Err(Error::Unavailable(format!(
                "an array on the device must start at a multiple of {ALIGNMENT} bytes"
            )));
        }
        let block = Block { allocation: device.driver().borrow(address)?, bytes, margin: 0, lent_on: 0.into() };
        Ok(Self { block: Some(block), device: device.clone(), ty, is_borrowed: true })
    }

    /// Between two margins of canaries, since a device has no guard pages to offer.
    pub fn fenced(device: &Device, ty: ScalarType, bytes: usize) -> Result<Self, Error> {
        let buffer = Self { block: Some(device.take(bytes, MARGIN)?), device: device.clone(), ty, is_borrowed: false };
        for start in buffer.margins() {
            buffer.block().allocation.fill(start..start + MARGIN, CANARY)?;
        }
        Ok(buffer)
    }

    /// With the cells on the `host` or else zeros.
    pub(super) fn holding(device: &Device, ty: ScalarType, bytes: usize, host: Option<&[u8]>) -> Result<Self, Error> {
        let mut buffer = Self::new(device, ty, bytes)?;
        match host {
            Some(cells) => buffer.upload(cells),
            None => buffer.fill(0),
        }
        .map(|()| buffer)
    }

    pub fn copy_of(device: &Device, cells: Cells) -> Result<Self, Error> {
        Self::uploaded(device, cells, false)
    }

    pub(crate) fn uploaded(device: &Device, Cells { ty, bytes }: Cells, is_fenced: bool) -> Result<Self, Error> {
        let allocate = if is_fenced { Self::fenced } else { Self::new };
        let mut buffer = allocate(device, ty, bytes.len())?;
        buffer.upload(bytes).map(|()| buffer)
    }

    /// Another library uses it on this CUDA stream, or on one that is not known, and may still do so when it is dropped.
    pub fn lend(&self, stream: Option<u64>) {
        const ANY_STREAM: u64 = u64::MAX;
        let (lent_on, stream) = (&self.block().lent_on, stream.unwrap_or(ANY_STREAM));
        if lent_on.compare_exchange(0, stream, Relaxed, Relaxed).is_err_and(|earlier| earlier != stream) {
            lent_on.store(ANY_STREAM, Relaxed);
        }
    }

    pub fn ty(&self) -> ScalarType {
        self.ty
    }

    pub fn bytes(&self) -> usize {
        self.block().bytes
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Panics unless `bytes` is as long as the buffer.
    pub fn upload(&mut self, bytes: &[u8]) -> Result<(), Error> {
        assert_eq!(bytes.len(), self.bytes());
        self.device.count(|traffic| traffic.uploaded_bytes += bytes.len());
        let Block { allocation, margin, .. } = self.block();
        match bytes.as_chunks() {
            // A copy would wait for the kernels before it, and most kernels of a script take a scalar.
            (words @ ([] | [_] | [_, _]), []) => words
                .iter()
                .zip([0, 4])
                .try_for_each(|(&word, at)| allocation.set(margin + at, u32::from_le_bytes(word))),
            _ => allocation.upload(*margin, bytes),
        }
    }

    /// Panics unless `bytes` is as long as the buffer.
    pub fn download(&self, bytes: &mut [u8]) -> Result<(), Error> {
        assert_eq!(bytes.len(), self.bytes());
        self.device.count(|traffic| traffic.downloaded_bytes += bytes.len());
        if bytes.is_empty() { Ok(()) } else { self.block().allocation.download(self.block().margin, bytes) }
    }

    pub fn fill(&mut self, byte: u8) -> Result<(), Error> {
        let Block { ref allocation, bytes, margin, .. } = *self.block();
        if bytes == 0 { Ok(()) } else { allocation.fill(margin..margin + bytes, byte) }
    }

    pub(super) fn is_fenced(&self) -> bool {
        self.block().margin > 0
    }

    /// Whether its canaries are alive, if it has any.
    pub(super) fn is_intact(&self) -> Result<bool, Error> {
        if self.is_fenced() {
            let mut margin = [0; MARGIN];
            for start in self.margins() {
                self.block().allocation.download(start, &mut margin)?;
                if margin != [CANARY; MARGIN] {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// What a kernel is passed: under CUDA, its address.
    pub fn argument(&self) -> u64 {
        self.block().allocation.argument()
    }

    fn margins(&self) -> [usize; 2] {
        [0, MARGIN + self.bytes()]
    }

    fn block(&self) -> &Block {
        self.block.as_ref().expect("it is taken only on drop")
    }
}

impl values::DeviceCopy for Buffer {
    fn download(&self, bytes: &mut [u8]) -> Result<(), Error> {
        self.download(bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(block) = self.block.take().filter(|_| !self.is_borrowed) {
            self.device.give_back(block);
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {} on {}", self.bytes(), self.ty, self.device.info().address)
    }
}
