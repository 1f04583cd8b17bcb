//! Dense, row-major arrays of any rank, in the host's memory, a device's, or both.

use std::sync::OnceLock;

use mdh::{Cells, ScalarType};

use crate::value::Dictionary;
use crate::{CallError, Hints, Memory, OutOfMemory, gpu};

/// Its cells cross to a device or back when they are first needed there, and then stay. With no copy, all are 0.
#[derive(Debug)]
pub struct Array {
    ty: ScalarType,
    shape: Vec<usize>,
    host: OnceLock<Host>,
    device: OnceLock<gpu::Buffer>,
    /// Whether every cell is known to be 1, as in the matrix of a graph without weights.
    holds_ones: bool,
    pub hints: Hints,
    /// If its cells are codes.
    pub dictionary: Option<Dictionary>,
}

#[derive(Debug)]
enum Host {
    Own(Memory),
    /// Another library's, and never written.
    Shared(bytes::Bytes),
}

impl Host {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(memory) => memory,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Array {
    /// Takes no copy of `cells`, until it is written. `None` unless they have the length and the alignment that it needs.
    pub fn sharing(ty: ScalarType, shape: Vec<usize>, cells: impl AsRef<[u8]> + Send + 'static) -> Option<Self> {
        let (blank, cells) = (Self::blank(ty, shape), bytes::Bytes::from_owner(cells));
        let fits = cells.len() == blank.bytes() && cells.as_ptr().addr().is_multiple_of(ty.bytes());
        fits.then(|| Self { host: Host::Shared(cells).into(), ..blank })
    }

    /// On the host.
    pub fn zeroed(ty: ScalarType, shape: Vec<usize>) -> Result<Self, OutOfMemory> {
        let blank = Self::blank(ty, shape);
        Ok(Self { host: Host::Own(Memory::zeroed(blank.bytes())?).into(), ..blank })
    }

    /// Zeros that take no memory until it is known where they are needed.
    pub fn blank(ty: ScalarType, shape: Vec<usize>) -> Self {
        let (host, device, hints) = Default::default();
        Self { ty, shape, host, device, holds_ones: false, hints, dictionary: None }
    }

    /// On the host.
    pub fn copy(&self) -> Result<Self, CallError> {
        let mut copy = Self::zeroed(self.ty, self.shape.clone())?;
        copy.bytes_mut().copy_from_slice(&self.fetch()?.bytes[..self.bytes()]);
        Ok(Self { holds_ones: self.holds_ones, hints: self.hints, dictionary: self.dictionary.clone(), ..copy })
    }

    pub fn ty(&self) -> ScalarType {
        self.ty
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> usize {
        self.shape.iter().copied().fold(self.ty.bytes(), usize::saturating_mul)
    }

    pub fn holds_ones(&self) -> bool {
        self.holds_ones
    }

    /// Finds out [`Self::holds_ones`], which stays until it is written. It must be on the host.
    pub fn look_for_ones(&mut self) {
        let (bytes, one) = (self.cells().bytes, Cells::encode([self.ty.of(1)]));
        self.holds_ones = bytes.starts_with(&one) && bytes[one.len()..] == bytes[..bytes.len() - one.len()];
    }

    /// Whether its cells are another library's.
    pub fn is_borrowed(&self) -> bool {
        matches!(self.host.get(), Some(Host::Shared(_)))
    }

    pub fn is_on_device(&self) -> bool {
        self.device.get().is_some()
    }

    pub fn is_on_host(&self) -> bool {
        self.host.get().is_some()
    }

    /// Panics unless it is on the host, where [`Self::fetch`] brings it.
    pub fn cells(&self) -> Cells<'_> {
        Cells { ty: self.ty, bytes: self.host.get().expect("an array is fetched before the host reads it").bytes() }
    }

    /// Panics unless it is on the host. A device's copy is dropped.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.device.take();
        self.holds_ones = false;
        let host = self.host.get_mut().expect("an array is fetched before the host writes it");
        if let Host::Shared(bytes) = host {
            *host = Host::Own(Memory::copy_of(bytes).expect("the machine holds as much already"));
        }
        let Host::Own(memory) = host else { unreachable!("it was just copied") };
        memory
    }

    /// Adds cells at its end, which gives it `shape`. It must be on the host.
    pub(crate) fn extend(&mut self, more: &[u8], shape: Vec<usize>) -> Result<(), OutOfMemory> {
        self.bytes_mut();
        let Some(Host::Own(memory)) = self.host.get_mut() else { unreachable!("it can be written") };
        memory.extend(more)?;
        self.shape = shape;
        Ok(())
    }

    /// Brings it to the host, unless it is there.
    pub fn fetch(&self) -> Result<Cells<'_>, CallError> {
        if !self.is_on_host() {
            let mut memory = Memory::zeroed(self.bytes())?;
            if let Some(buffer) = self.device.get() {
                buffer.download(&mut memory)?;
            }
            _ = self.host.set(Host::Own(memory));
        }
        Ok(self.cells())
    }

    /// Puts a blank array on the host, with any contents. Every cell must then be written.
    pub fn prepare_overwriting(&mut self) -> Result<(), OutOfMemory> {
        self.host = Host::Own(Memory::stale(self.bytes())?).into();
        Ok(())
    }

    pub fn fetch_mut(&mut self) -> Result<&mut [u8], CallError> {
        self.fetch()?;
        Ok(self.bytes_mut())
    }

    /// Brings it to `device`, unless it is on one.
    pub fn on_device(&self, device: &gpu::Device) -> Result<&gpu::Buffer, gpu::Error> {
        if let Some(buffer) = self.device.get() {
            return Ok(buffer);
        }
        let mut buffer = gpu::Buffer::new(device, self.ty, self.bytes())?;
        match self.host.get() {
            Some(host) => buffer.upload(host.bytes())?,
            None => buffer.fill(0)?,
        }
        Ok(self.device.get_or_init(|| buffer))
    }

    /// For writing `written_cells` of its cells on `device`. The host's copy is dropped.
    pub fn on_device_mut(
        &mut self,
        device: &gpu::Device,
        written_cells: usize,
    ) -> Result<&mut gpu::Buffer, gpu::Error> {
        if self.device.get().is_none() && written_cells >= self.bytes() / self.ty.bytes() {
            self.device = gpu::Buffer::new(device, self.ty, self.bytes())?.into();
        }
        self.on_device(device)?;
        self.host.take();
        self.holds_ones = false;
        Ok(self.device.get_mut().expect("it was just brought there"))
    }
}
