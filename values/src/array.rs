//! Dense, row-major arrays of any rank: in the host's memory, a device's, in pieces on several ranks, encoded, or more than one of those.

mod encoded;

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use machine::{DeviceError, Place};
use mdh::{Cells, ScalarType};

pub use self::encoded::Encoded;
use self::encoded::EncodedCopy;
use crate::statistics::Statistics;
use crate::word::{self, Word};
use crate::{Dictionary, Memory, OutOfMemory};

/// Its cells cross to a device or back when they are first needed there, and then stay. With no copy, all are 0.
#[derive(Debug)]
pub struct Array {
    ty: ScalarType,
    shape: Vec<usize>,
    host: OnceLock<Host>,
    device: OnceLock<Box<dyn DeviceCopy>>,
    pieces: OnceLock<Box<dyn Pieces>>,
    encoded: OnceLock<EncodedCopy>,
    /// Where its cells are until they are fetched.
    window: Mutex<Option<Window>>,
    /// The bytes of the array whose cells it shares, if it is a part of one.
    whole_bytes: usize,
    /// Whether every cell is known to be 1, as in the matrix of a graph without weights.
    holds_ones: bool,
    /// The array of which it shares a row, and the number of that.
    pub(crate) line_of: Option<(Arc<Array>, usize)>,
    pub(crate) statistics: OnceLock<Box<Statistics>>,
    pub hints: Hints,
    /// If its cells are codes.
    pub dictionary: Option<Dictionary>,
}

/// Rows that lie apart in another array.
#[derive(Clone, Debug)]
pub struct Window {
    /// From the first cell of the first row to the last of the last.
    pub cells: Arc<Array>,
    /// The cells from one row to the next.
    pub pitch: usize,
}

/// What a script has asked for a matrix's cells.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    pub place: Option<Place>,
    /// Those that share each kernel.
    pub devices: Option<Arc<[Place]>>,
    pub stays_dense: bool,
}

/// An array's cells in the memory of a device.
pub trait DeviceCopy: Any + std::fmt::Debug + Send + Sync {
    fn download(&self, bytes: &mut [u8]) -> Result<(), DeviceError>;
}

/// An array's cells on the ranks that share a run.
pub trait Pieces: Any + std::fmt::Debug + Send + Sync {
    /// Otherwise they are only copies of some cells.
    fn cover_all(&self) -> bool;

    fn gather(&self, cells: Range<usize>) -> Result<Memory, String>;

    /// How often some cells have been gathered.
    fn gathers(&self) -> usize;
}

/// Why cells cannot be brought to the host.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error(transparent)]
    Device(#[from] DeviceError),
    #[error(transparent)]
    Interrupted(#[from] crate::interrupt::Interrupted),
    #[error("{0}")]
    Ranks(String),
    #[error("{0}")]
    Decoding(String),
}

#[derive(Debug)]
enum Host {
    Own(Memory),
    /// Another library's or another array's, and never written.
    Shared(bytes::Bytes),
    /// Another library's, for a result.
    Lent(Box<dyn Writable>),
}

/// Memory that another library lends for writing.
pub trait Writable: AsRef<[u8]> + AsMut<[u8]> + std::fmt::Debug + Send + Sync {}

impl Host {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(memory) => memory,
            Self::Shared(bytes) => bytes,
            Self::Lent(cells) => (**cells).as_ref(),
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

    /// It is written in `cells`, which must have its length and its alignment.
    pub fn within(ty: ScalarType, shape: Vec<usize>, cells: impl Writable + 'static) -> Self {
        Self { host: Host::Lent(Box::new(cells)).into(), ..Self::blank(ty, shape) }
    }

    /// `cells` must have its length.
    pub fn holding(ty: ScalarType, shape: Vec<usize>, cells: Memory) -> Self {
        Self { host: Host::Own(cells).into(), ..Self::blank(ty, shape) }
    }

    /// On the host.
    pub fn zeroed(ty: ScalarType, shape: Vec<usize>) -> Result<Self, OutOfMemory> {
        let blank = Self::blank(ty, shape);
        Ok(Self { host: Host::Own(Memory::zeroed(blank.bytes())?).into(), ..blank })
    }

    /// On the host, with a cell for each of `words`.
    pub fn of_words(
        ty: ScalarType,
        shape: Vec<usize>,
        words: impl IntoIterator<Item = Word>,
    ) -> Result<Self, OutOfMemory> {
        let mut array = Self::zeroed(ty, shape)?;
        word::scatter(ty, array.bytes_mut(), words.into_iter().enumerate());
        Ok(array)
    }

    /// Zeros that take no memory until it is known where they are needed.
    pub fn blank(ty: ScalarType, shape: Vec<usize>) -> Self {
        let (host, device, pieces, encoded, window, statistics, hints) = Default::default();
        Self {
            ty,
            shape,
            host,
            device,
            pieces,
            encoded,
            window,
            whole_bytes: 0,
            holds_ones: false,
            line_of: None,
            statistics,
            hints,
            dictionary: None,
        }
    }

    /// Rows of `length` numbers, `pitch` apart from the cell `start` on. It must be on the host.
    ///
    /// A large part shares its cells, so a write to either copies all of that one. That costs at most a few times the copy that is saved.
    pub fn part(self: &Arc<Self>, start: usize, [rows, length]: [usize; 2], pitch: usize) -> Result<Self, OutOfMemory> {
        const LEAST_SHARED: usize = 1 << 17;
        const LEAST_SHARE: usize = 8;
        let (whole_bytes, unit) = (self.bytes() + self.spare_bytes(), self.ty.bytes());
        let part = Self { whole_bytes, ..Self::blank(self.ty, vec![rows, length]) };
        if part.bytes() < LEAST_SHARED.max(whole_bytes / LEAST_SHARE) {
            let cells = self.cells().bytes.get(start * unit..).unwrap_or_default();
            return Ok(Self::holding(
                self.ty,
                part.shape,
                Memory::of_rows(cells, [rows, length * unit], pitch * unit)?,
            ));
        }
        let span = (rows - 1) * pitch + length;
        let host = self.shared(start..start + span).into();
        if span == rows * length {
            return Ok(Self { host, ..part });
        }
        let cells = Self { host, ..Self::blank(self.ty, vec![span]) }.into();
        Ok(Self { window: Some(Window { cells, pitch }).into(), ..part })
    }

    fn shared(self: &Arc<Self>, cells: Range<usize>) -> Host {
        struct Owner(Arc<Array>);
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                self.0.cells().bytes
            }
        }
        let all = match self.host.get() {
            Some(Host::Shared(bytes)) => bytes.clone(),
            _ => bytes::Bytes::from_owner(Owner(self.clone())),
        };
        Host::Shared(all.slice(cells.start * self.ty.bytes()..cells.end * self.ty.bytes()))
    }

    /// The cells from `first` on that fill `shape`, on the host. It shares them, or gathers or decodes only those.
    pub fn cut(self: &Arc<Self>, first: usize, shape: Vec<usize>) -> Result<Self, FetchError> {
        let cells = first..first + shape.iter().product::<usize>();
        let host = match self.pieces.get().filter(|_| self.is_spread()) {
            Some(pieces) => Host::Own(pieces.gather(cells).map_err(FetchError::Ranks)?),
            None if let Some(copy) = self.encoded.get().filter(|_| !self.is_on_host()) => {
                Host::Own(copy.decode(self.ty, cells)?)
            }
            None => self.fetch().map(|_| self.shared(cells))?,
        };
        Ok(Self { host: host.into(), dictionary: self.dictionary.clone(), ..Self::blank(self.ty, shape) })
    }

    /// Whether its cells are on ranks, and nowhere else.
    pub fn is_spread(&self) -> bool {
        !self.is_on_host() && self.pieces.get().is_some_and(|pieces| pieces.cover_all())
    }

    /// Whether reading it a little at a time has cost as much as gathering all of it would.
    pub fn has_had_many_visits(&self) -> bool {
        const BYTES_A_VISIT: usize = 1 << 17;
        self.pieces.get().is_some_and(|pieces| pieces.gathers() >= self.bytes() / BYTES_A_VISIT)
    }

    pub fn pieces<P: Pieces + Default>(&self) -> &P {
        let pieces: &dyn Any = &**self.pieces.get_or_init(|| Box::new(P::default()));
        pieces.downcast_ref().expect("there is one kind of pieces")
    }

    /// Those of another array that it keeps alive beside its own.
    pub fn spare_bytes(&self) -> usize {
        if self.is_borrowed() || self.window().is_some() { self.whole_bytes.saturating_sub(self.bytes()) } else { 0 }
    }

    /// Unless it has been fetched, or never was such a part.
    pub fn window(&self) -> Option<Window> {
        if self.is_on_host() { None } else { self.lock_window().clone() }
    }

    fn lock_window(&self) -> MutexGuard<'_, Option<Window>> {
        self.window.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// On the host.
    pub fn copy(&self) -> Result<Self, FetchError> {
        let mut copy = Self::zeroed(self.ty, self.shape.clone())?;
        copy.bytes_mut().copy_from_slice(&self.fetch()?.bytes[..self.bytes()]);
        Ok(Self { holds_ones: self.holds_ones, hints: self.hints.clone(), dictionary: self.dictionary.clone(), ..copy })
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

    /// Whether its cells are another library's or another array's.
    pub fn is_borrowed(&self) -> bool {
        matches!(self.host.get(), Some(Host::Shared(_) | Host::Lent(_)))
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

    /// Panics unless it is on the host. All other copies are dropped.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.device.take();
        self.forget_derived();
        let host = self.host.get_mut().expect("an array is fetched before the host writes it");
        if let Host::Shared(bytes) = host {
            *host = Host::Own(Memory::copy_of(bytes).expect("the machine holds as much already"));
        }
        match host {
            Host::Own(memory) => memory,
            Host::Lent(cells) => (**cells).as_mut(),
            Host::Shared(_) => unreachable!("it was just copied"),
        }
    }

    /// Drops what follows from its cells, before the host or a device writes them.
    fn forget_derived(&mut self) {
        self.pieces.take();
        self.encoded.take();
        self.statistics.take();
        self.line_of = None;
        self.holds_ones = false;
    }

    /// Adds cells at its end, which gives it `shape`. It must be on the host.
    pub(crate) fn extend(&mut self, more: &[u8], shape: Vec<usize>) -> Result<(), OutOfMemory> {
        if self.is_borrowed() {
            self.host = Host::Own(Memory::copy_of(self.cells().bytes)?).into();
        }
        self.bytes_mut();
        let Some(Host::Own(memory)) = self.host.get_mut() else { unreachable!("it can be written") };
        memory.extend(more)?;
        self.shape = shape;
        Ok(())
    }

    /// Brings it to the host, unless it is there.
    pub fn fetch(&self) -> Result<Cells<'_>, FetchError> {
        if !self.is_on_host() {
            let (mut window, unit) = (self.lock_window(), self.ty.bytes());
            let mut memory = match (&*window, self.pieces.get().filter(|_| self.is_spread())) {
                (_, Some(pieces)) => pieces.gather(0..self.bytes() / unit).map_err(FetchError::Ranks)?,
                (Some(it), None) => {
                    Memory::of_rows(it.cells.cells().bytes, [self.shape[0], self.shape[1] * unit], it.pitch * unit)?
                }
                (None, None) if let Some(copy) = self.encoded.get() => copy.decode(self.ty, 0..self.bytes() / unit)?,
                (None, None) => Memory::zeroed(self.bytes())?,
            };
            if let Some(buffer) = self.device.get() {
                buffer.download(&mut memory)?;
            }
            (_, *window) = (self.host.set(Host::Own(memory)), None);
        }
        Ok(self.cells())
    }

    /// Puts it on the host with any contents, unless it is there. Every cell must then be written.
    pub fn prepare_overwriting(&mut self) -> Result<(), OutOfMemory> {
        if !self.is_on_host() {
            self.host = Host::Own(Memory::stale(self.bytes())?).into();
        }
        Ok(())
    }

    pub fn fetch_mut(&mut self) -> Result<&mut [u8], FetchError> {
        self.fetch()?;
        Ok(self.bytes_mut())
    }

    /// Its copy on a device. If it has none, `make` is given the cells on the host, or nothing if all are 0.
    pub fn on_device<C: DeviceCopy>(
        &self,
        make: impl FnOnce(Option<&[u8]>) -> Result<C, DeviceError>,
    ) -> Result<&C, DeviceError> {
        if !self.is_on_device() {
            let is_elsewhere = self.window().is_some() || self.is_spread() || self.is_only_encoded();
            assert!(!is_elsewhere, "it is fetched before it goes to a device");
            _ = self.device.set(Box::new(make(self.host.get().map(Host::bytes))?));
        }
        let copy: &dyn Any = &**self.device.get().expect("it was just brought there");
        Ok(copy.downcast_ref().expect("all devices have one kind of buffer"))
    }

    /// The same for writing. The host's copy is dropped.
    pub fn on_device_mut<C: DeviceCopy>(
        &mut self,
        make: impl FnOnce(Option<&[u8]>) -> Result<C, DeviceError>,
    ) -> Result<&mut C, DeviceError> {
        self.on_device(make)?;
        self.host.take();
        self.forget_derived();
        let copy: &mut dyn Any = &mut **self.device.get_mut().expect("it was just brought there");
        Ok(copy.downcast_mut().expect("all devices have one kind of buffer"))
    }
}
