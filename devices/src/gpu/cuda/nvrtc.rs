//! NVIDIA's run-time compiler, which needs no GPU. It is opened by its path, which `cudarc` cannot do.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, OnceLock};

use libloading::Library;

use super::toolkit::{self, OVERRIDE};
use crate::gpu::Error;
use crate::gpu::driver::c_string;

/// Fused multiply-adds are explicit in the code. Division, roots and denormals are exact by default.
pub const NVRTC_OPTIONS: [&str; 1] = ["--fmad=false"];

const INSTALL: &str = "`pip install nvidia-cuda-nvrtc-cu12`, or install the CUDA toolkit 12 or 13";

type Program = *mut c_void;
type Texts = *const *const c_char;

/// The functions that give the size of one of a program's products, and the product.
type Product = (unsafe extern "C" fn(Program, *mut usize) -> c_int, unsafe extern "C" fn(Program, *mut u8) -> c_int);

pub struct Nvrtc {
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    log: Product,
    ptx: Product,
    cubin: Product,
    version: (i32, i32),
    /// Ascending, with 90 for `sm_90`.
    capabilities: Vec<i32>,
    /// NVRTC and its built-ins.
    _libraries: Vec<Library>,
}

/// A library that is opened when it is first considered, and then stays open.
struct Candidate {
    path: PathBuf,
    opened: OnceLock<Option<Nvrtc>>,
}

impl Nvrtc {
    /// The first that is installed.
    pub fn find() -> Result<&'static Self, Error> {
        Ok(Self::find_where(|_| true)?.expect("any will do"))
    }

    /// The first that knows `arch`, such as `sm_80` or `sm_90a`.
    pub fn find_for(arch: &str) -> Result<&'static Self, Error> {
        let wanted = Self::capability_of(arch);
        match Self::find_where(|nvrtc| wanted.is_some_and(|wanted| nvrtc.capabilities.contains(&wanted)))? {
            Some(nvrtc) => Ok(nvrtc),
            None => {
                let Self { version: (major, minor), capabilities, .. } = Self::find()?;
                let known = Vec::from_iter(capabilities.iter().map(|number| format!("sm_{number}"))).join(", ");
                Err(Error::Unavailable(format!("NVRTC {major}.{minor} does not know {arch}, only {known}")))
            }
        }
    }

    /// 90 for `sm_90` and for its variants, such as `sm_90a`.
    pub fn capability_of(arch: &str) -> Option<i32> {
        let rest = arch.strip_prefix("sm_")?;
        let digits = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
        digits.parse().ok().filter(|number: &i32| *number >= 10 && number.to_string() == digits)
    }

    /// An error if none is installed at all.
    pub(super) fn find_where(fits: impl Fn(&Self) -> bool) -> Result<Option<&'static Self>, Error> {
        static CANDIDATES: LazyLock<Vec<Candidate>> = LazyLock::new(|| {
            toolkit::nvrtc_paths().into_iter().map(|path| Candidate { path, opened: OnceLock::new() }).collect()
        });
        let open = |one: &'static Candidate| one.opened.get_or_init(|| Self::open(&one.path)).as_ref();
        let mut installed = CANDIDATES.iter().filter_map(open).peekable();
        if installed.peek().is_none() {
            return Err(Error::Unavailable(match toolkit::overridden() {
                Some(path) => format!("{OVERRIDE}={} holds no NVRTC 12 or 13: unset it, and {INSTALL}", path.display()),
                None => format!("NVRTC, the CUDA compiler, was not found: {INSTALL}, or set {OVERRIDE} to its folder"),
            }));
        }
        Ok(installed.find(|nvrtc| fits(nvrtc)))
    }

    /// Major and minor.
    pub fn version(&self) -> (i32, i32) {
        self.version
    }

    /// `arch` is such as `sm_80`.
    pub fn ptx(&self, source: &str, arch: &str) -> Result<String, Error> {
        // For a virtual architecture, it stops before assembling.
        let text = self.translate(source, &arch.replacen("sm_", "compute_", 1), self.ptx)?;
        Ok(text_of(&text))
    }

    /// The machine code for `arch`.
    pub fn cubin(&self, source: &str, arch: &str) -> Result<Vec<u8>, Error> {
        self.translate(source, arch, self.cubin)
    }

    /// Whether [`Self::image`] can serve such a device.
    pub(super) fn reaches(&self, capability: i32) -> bool {
        self.capabilities.first().is_some_and(|&oldest| oldest <= capability)
    }

    pub(super) fn knows(&self, capability: i32) -> bool {
        self.capabilities.contains(&capability)
    }

    /// What the driver loads. That is machine code, since a driver refuses the PTX of an NVRTC newer than itself.
    /// A device that NVRTC does not know gets PTX for the nearest older one, and its driver is the newer of the two.
    pub(super) fn image(&self, source: &str, capability: i32) -> Result<Vec<u8>, Error> {
        match self.capabilities.iter().rfind(|&&known| known <= capability) {
            Some(&older) if older != capability => self.translate(source, &format!("compute_{older}"), self.ptx),
            _ => self.translate(source, &format!("sm_{capability}"), self.cubin),
        }
    }

    fn open(path: &Path) -> Option<Self> {
        // NVRTC opens its built-ins by their bare name, which outside the loader's path works only if they are open.
        // SAFETY: NVIDIA's initialisers are trusted, as they would be if the libraries were linked.
        let open = |path: &Path| unsafe { Library::new(path) }.ok();
        let library = open(path)?;
        let (mut version, mut count) = ((0, 0), 0);
        // SAFETY: each symbol has this type in `nvrtc.h`, and its library is kept open. The calls write one number
        // through each pointer, or as many as were counted.
        unsafe {
            type Numbers = unsafe extern "C" fn(*mut c_int) -> c_int;
            type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
            library.get::<Version>("nvrtcVersion").ok()?(&raw mut version.0, &raw mut version.1);
            if !matches!(version.0, 12 | 13) {
                return None;
            }
            library.get::<Numbers>("nvrtcGetNumSupportedArchs").ok()?(&raw mut count);
            let mut capabilities = vec![0; usize::try_from(count).ok()?];
            library.get::<Numbers>("nvrtcGetSupportedArchs").ok()?(capabilities.as_mut_ptr());
            let product = |name: &str| -> Option<Product> {
                Some((*library.get(format!("{name}Size")).ok()?, *library.get(name).ok()?))
            };
            let builtins = path.with_file_name(format!("libnvrtc-builtins.so.{}.{}", version.0, version.1));
            Some(Self {
                create: *library.get("nvrtcCreateProgram").ok()?,
                compile: *library.get("nvrtcCompileProgram").ok()?,
                destroy: *library.get("nvrtcDestroyProgram").ok()?,
                error_string: *library.get("nvrtcGetErrorString").ok()?,
                log: product("nvrtcGetProgramLog")?,
                ptx: product("nvrtcGetPTX")?,
                cubin: product("nvrtcGetCUBIN")?,
                version,
                capabilities,
                _libraries: [library].into_iter().chain(open(&builtins)).collect(),
            })
        }
    }

    fn translate(&self, source: &str, arch: &str, product: Product) -> Result<Vec<u8>, Error> {
        let (source, arch) = (c_string(source)?, format!("--gpu-architecture={arch}"));
        let options = NVRTC_OPTIONS.into_iter().chain([&*arch]).map(c_string).collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: the texts end with a zero byte, and there are no headers.
        self.check(unsafe {
            (self.create)(&raw mut program, source.as_ptr(), c"kernel.cu".as_ptr(), 0, null(), null())
        })?;
        let read = |(size_of, copy): Product| {
            let mut size = 0;
            // SAFETY: the program is alive, and it writes one number.
            self.check(unsafe { size_of(program, &raw mut size) })?;
            let mut bytes = vec![0; size];
            // SAFETY: it writes as many bytes as it said.
            self.check(unsafe { copy(program, bytes.as_mut_ptr()) }).map(|()| bytes)
        };
        // SAFETY: the program is alive, and so are the options.
        let compiled = self.check(unsafe { (self.compile)(program, options.len() as c_int, options.as_ptr()) });
        let outcome = match (compiled, read(self.log).map(|log| text_of(&log))) {
            (Ok(()), _) => read(product),
            (Err(_), Ok(log)) if !log.trim().is_empty() => Err(Error::Compilation(log.trim().to_owned())),
            (Err(error), _) => Err(error),
        };
        let mut ended = program;
        // SAFETY: it is not used again.
        unsafe { (self.destroy)(&raw mut ended) };
        outcome
    }

    fn check(&self, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it returns a static text for any status.
        Err(Error::Compilation(unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy().into_owned()))
    }
}

fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}
