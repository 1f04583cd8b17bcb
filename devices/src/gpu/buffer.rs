//! Memory on a device.

use std::fmt;

use mdh::{Cells, ScalarType};

use super::device::Block;
use super::{Device, Error};

/// A multiple of any device's alignment for the start of a buffer.
const MARGIN: usize = 4096;
/// Huge in every type, so that a stray read spoils the result too.
const CANARY: u8 = 0x7d;

pub struct Buffer {
    /// `None` only while it is dropped.
    block: Option<Block>,
    device: Device,
    ty: ScalarType,
}

impl Buffer {
    /// Its contents are arbitrary.
    pub fn new(device: &Device, ty: ScalarType, bytes: usize) -> Result<Self, Error> {
        Ok(Self { block: Some(device.take(bytes, 0)?), device: device.clone(), ty })
    }

    /// Between two margins of canaries, since a device has no guard pages to offer.
    pub fn fenced(device: &Device, ty: ScalarType, bytes: usize) -> Result<Self, Error> {
        let buffer = Self { block: Some(device.take(bytes, MARGIN)?), device: device.clone(), ty };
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
        Self::holding(device, cells.ty, cells.bytes.len(), Some(cells.bytes))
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
        if bytes.is_empty() { Ok(()) } else { self.block().allocation.upload(self.block().margin, bytes) }
    }

    /// Panics unless `bytes` is as long as the buffer.
    pub fn download(&self, bytes: &mut [u8]) -> Result<(), Error> {
        assert_eq!(bytes.len(), self.bytes());
        self.device.count(|traffic| traffic.downloaded_bytes += bytes.len());
        if bytes.is_empty() { Ok(()) } else { self.block().allocation.download(self.block().margin, bytes) }
    }

    pub fn fill(&mut self, byte: u8) -> Result<(), Error> {
        let Block { ref allocation, bytes, margin } = *self.block();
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

    pub(super) fn argument(&self) -> u64 {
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
        if let Some(block) = self.block.take() {
            self.device.give_back(block);
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {} on {}", self.bytes(), self.ty, self.device.info().address)
    }
}
