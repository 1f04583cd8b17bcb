//! The HDF5 library, which is loaded when it is first needed.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsString, c_char, c_int, c_uint, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use libloading::Library;

/// `hid_t`, since version 1.10.
pub type Id = i64;
pub type Outcome<T> = Result<T, String>;

/// `H5P_DEFAULT`, `H5S_ALL` and `H5E_DEFAULT`.
const DEFAULT: Id = 0;
/// `H5T_VARIABLE`.
const VARIABLE: usize = usize::MAX;
/// Of `H5T_class_t`.
pub const COMPOUND: c_int = 6;
/// Of `H5I_type_t`.
const GROUP: c_int = 2;
const DATASET: c_int = 5;
const POINTER_BYTES: usize = size_of::<usize>();
const NAMES: [&str; 2] = ["libhdf5_serial.so", "libhdf5.so"];
const VERSIONS: [&str; 5] = [".320", ".310", ".200", ".103", ""];

/// Those of the first list take only numbers, which the library checks.
macro_rules! functions {
    ({ $($plain:ident($($given:ty),*) -> $gives:ty;)* } { $($name:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        pub struct Functions {
            $(pub $plain: extern "C" fn($($given),*) -> $gives,)*
            $($name: unsafe extern "C" fn($($parameter),*) -> $result,)*
            library: Library,
        }

        impl Functions {
            fn of(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the signatures of the library's headers, and it stays open beside the pointers.
                unsafe {
                    Ok(Self {
                        $($plain: *library.get(stringify!($plain))?,)*
                        $($name: *library.get(stringify!($name))?,)*
                        library,
                    })
                }
            }
        }
    };
}

type Visitor = unsafe extern "C" fn(c_uint, *const ErrorRecord, *mut c_void) -> c_int;

functions!({
    H5open() -> c_int;
    H5Idec_ref(Id) -> c_int;
    H5Iget_type(Id) -> c_int;
    H5Fflush(Id, c_int) -> c_int;
    H5Dget_type(Id) -> Id;
    H5Dget_space(Id) -> Id;
    H5Sget_simple_extent_type(Id) -> c_int;
    H5Sget_simple_extent_npoints(Id) -> i64;
    H5Tcopy(Id) -> Id;
    H5Tcreate(c_int, usize) -> Id;
    H5Tenum_create(Id) -> Id;
    H5Tget_class(Id) -> c_int;
    H5Tget_size(Id) -> usize;
    H5Tget_sign(Id) -> c_int;
    H5Tget_ebias(Id) -> usize;
    H5Tget_super(Id) -> Id;
    H5Tget_strpad(Id) -> c_int;
    H5Tget_nmembers(Id) -> c_int;
    H5Tget_member_type(Id, c_uint) -> Id;
    H5Tis_variable_str(Id) -> c_int;
    H5Tset_size(Id, usize) -> c_int;
    H5Tset_cset(Id, c_int) -> c_int;
    H5Tset_ebias(Id, usize) -> c_int;
    H5Tset_fields(Id, usize, usize, usize, usize, usize) -> c_int;
    H5Pcreate(Id) -> Id;
    H5Pset_shuffle(Id) -> c_int;
    H5Pset_deflate(Id, c_uint) -> c_int;
    H5Pset_char_encoding(Id, c_int) -> c_int;
    H5Pset_create_intermediate_group(Id, c_uint) -> c_int;
} {
    H5get_libversion(*mut c_uint, *mut c_uint, *mut c_uint) -> c_int;
    H5free_memory(*mut c_void) -> c_int;
    H5Eset_auto2(Id, *const c_void, *mut c_void) -> c_int;
    H5Ewalk2(Id, c_int, Visitor, *mut c_void) -> c_int;
    H5Fopen(*const c_char, c_uint, Id) -> Id;
    H5Fcreate(*const c_char, c_uint, Id, Id) -> Id;
    H5Oopen(Id, *const c_char, Id) -> Id;
    H5Ldelete(Id, *const c_char, Id) -> c_int;
    H5Lget_name_by_idx(Id, *const c_char, c_int, c_int, u64, *mut c_char, usize, Id) -> isize;
    H5Screate_simple(c_int, *const u64, *const u64) -> Id;
    H5Sget_simple_extent_dims(Id, *mut u64, *mut u64) -> c_int;
    H5Pset_chunk(Id, c_int, *const u64) -> c_int;
    H5Tinsert(Id, *const c_char, usize, Id) -> c_int;
    H5Tenum_insert(Id, *const c_char, *const c_void) -> c_int;
    H5Tget_member_name(Id, c_uint) -> *mut c_char;
    H5Dcreate2(Id, *const c_char, Id, Id, Id, Id, Id) -> Id;
    H5Dread(Id, Id, Id, Id, Id, *mut c_void) -> c_int;
    H5Dwrite(Id, Id, Id, Id, Id, *const c_void) -> c_int;
});

/// `H5E_error2_t`.
#[repr(C)]
struct ErrorRecord {
    codes: [Id; 3],
    line: c_uint,
    place: [*const c_char; 2],
    description: *const c_char,
}

/// The sole right to call the library, which is seldom built for several threads.
pub struct Hdf5(MutexGuard<'static, Functions>);

/// A file, a group, a dataset, a type, a shape or a list of properties.
pub struct Object<'a> {
    pub id: Id,
    pub library: &'a Hdf5,
}

fn load() -> Outcome<Functions> {
    let named = std::env::var_os("DAPHNE_HDF5").filter(|path| !path.is_empty());
    let usual = NAMES.iter().flat_map(|name| VERSIONS.map(|version| OsString::from(format!("{name}{version}"))));
    let candidates = named.clone().map_or_else(|| usual.collect(), |path| vec![path]);
    // SAFETY: it is the system's HDF5, or the one that the user has named.
    let library = candidates.iter().find_map(|name| unsafe { Library::new(name) }.ok()).ok_or_else(|| match named {
        Some(path) => format!("DAPHNE_HDF5 names {}, which cannot be loaded", path.display()),
        None => "the HDF5 library was not found; install it (`tools/setup --hdf5`), or name it in DAPHNE_HDF5".into(),
    })?;
    let functions = Functions::of(library).map_err(|error| format!("the HDF5 library cannot be used: {error}"))?;
    let [mut major, mut minor, mut release] = [0; 3];
    // SAFETY: it writes three numbers.
    unsafe { (functions.H5get_libversion)(&mut major, &mut minor, &mut release) };
    match (major, minor) >= (1, 10) && (functions.H5open)() >= 0 {
        true => Ok(functions),
        false => Err(format!("the HDF5 library has the version {major}.{minor}, and 1.10 or later is needed")),
    }
}

fn c_text(text: &[u8]) -> Outcome<CString> {
    CString::new(text).map_err(|_| "HDF5 cannot hold a name or a string with a zero character".into())
}

impl std::ops::Deref for Hdf5 {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.0
    }
}

impl Hdf5 {
    pub fn lock() -> Outcome<Self> {
        static FUNCTIONS: LazyLock<Outcome<Mutex<Functions>>> = LazyLock::new(|| load().map(Mutex::new));
        let library = Self(FUNCTIONS.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner));
        // SAFETY: null pointers stop it from printing its errors, which each thread must ask for.
        unsafe { (library.H5Eset_auto2)(DEFAULT, std::ptr::null(), std::ptr::null_mut()) };
        Ok(library)
    }

    /// A negative status is a failure of the latest call.
    pub fn check<T: PartialOrd + Default>(&self, status: T) -> Outcome<T> {
        unsafe extern "C" fn note(_: c_uint, record: *const ErrorRecord, causes: *mut c_void) -> c_int {
            // SAFETY: the library passes a record, and the list below.
            unsafe {
                let description = (*record).description.as_ref().map(|start| CStr::from_ptr(start).to_string_lossy());
                (*causes.cast::<Vec<String>>()).extend(description.map(String::from));
            }
            0
        }
        if status >= T::default() {
            return Ok(status);
        }
        let mut causes = Vec::<String>::new();
        // SAFETY: `note` expects this list, which outlives the call. The deepest cause comes first.
        unsafe { (self.H5Ewalk2)(DEFAULT, 0, note, (&raw mut causes).cast()) };
        let cause = causes.iter().find(|cause| cause.contains("required filter")).or(causes.first());
        Err(format!("HDF5 says: {:.200}", cause.map_or("it failed".into(), |it| it.replace(char::is_control, " "))))
    }

    pub fn object(&self, id: Id) -> Outcome<Object<'_>> {
        Ok(Object { id: self.check(id)?, library: self })
    }

    /// One of the library's own objects, such as `H5T_NATIVE_DOUBLE`.
    pub fn predefined(&self, name: &str) -> Outcome<Id> {
        // SAFETY: each such name has a global `hid_t`, which `H5open` has set.
        unsafe { self.library.get::<*const Id>(format!("{name}_g")).map(|id| **id).map_err(|error| error.to_string()) }
    }

    pub fn open(&self, path: &Path, is_writable: bool) -> Outcome<Object<'_>> {
        let path = c_text(path.as_os_str().as_bytes())?;
        // SAFETY: the path ends in a zero.
        self.object(unsafe { (self.H5Fopen)(path.as_ptr(), is_writable.into(), DEFAULT) })
    }

    pub fn create(&self, path: &Path) -> Outcome<Object<'_>> {
        const TRUNCATE: c_uint = 2;
        let path = c_text(path.as_os_str().as_bytes())?;
        // SAFETY: the path ends in a zero.
        self.object(unsafe { (self.H5Fcreate)(path.as_ptr(), TRUNCATE, DEFAULT, DEFAULT) })
    }

    pub fn space(&self, shape: &[usize]) -> Outcome<Object<'_>> {
        let shape = Vec::from_iter(shape.iter().map(|&extent| extent as u64));
        // SAFETY: it reads so many extents, and needs no greatest ones.
        self.object(unsafe { (self.H5Screate_simple)(shape.len() as c_int, shape.as_ptr(), std::ptr::null()) })
    }

    /// Of these fields, with no gaps between them.
    pub fn compound(&self, fields: &[(&str, &Object)]) -> Outcome<Object<'_>> {
        let (compound, mut offset) =
            (self.object((self.H5Tcreate)(COMPOUND, fields.iter().map(|(_, ty)| ty.size()).sum()))?, 0);
        for (name, ty) in fields {
            let name = c_text(name.as_bytes())?;
            // SAFETY: the name ends in a zero.
            self.check(unsafe { (self.H5Tinsert)(compound.id, name.as_ptr(), offset, ty.id) })?;
            offset += ty.size();
        }
        Ok(compound)
    }

    /// As h5py stores them.
    pub fn booleans(&self) -> Outcome<Object<'_>> {
        let ty = self.object((self.H5Tenum_create)(self.predefined("H5T_NATIVE_INT8")?))?;
        for (name, value) in [(c"FALSE", 0_i8), (c"TRUE", 1)] {
            // SAFETY: it copies the name, and the one byte of the value.
            self.check(unsafe { (self.H5Tenum_insert)(ty.id, name.as_ptr(), (&raw const value).cast()) })?;
        }
        Ok(ty)
    }

    /// UTF-8 of any length.
    pub fn strings(&self) -> Outcome<Object<'_>> {
        let ty = self.object((self.H5Tcopy)(self.predefined("H5T_C_S1")?))?;
        self.check((self.H5Tset_size)(ty.id, VARIABLE)).and_then(|_| self.check((self.H5Tset_cset)(ty.id, 1)))?;
        Ok(ty)
    }
}

impl<'a> Object<'a> {
    pub fn is_group(&self) -> bool {
        (self.library.H5Iget_type)(self.id) == GROUP
    }

    pub fn is_dataset(&self) -> bool {
        (self.library.H5Iget_type)(self.id) == DATASET
    }

    /// Of a type.
    pub fn size(&self) -> usize {
        (self.library.H5Tget_size)(self.id)
    }

    /// Of a compound type, or an enumeration.
    pub fn member_names(&self) -> Outcome<Vec<String>> {
        let library = self.library;
        let name = |number| {
            // SAFETY: it gives null, or a string that is the caller's to free.
            unsafe {
                let start = (library.H5Tget_member_name)(self.id, number as c_uint);
                let name = start.as_ref().map(|start| CStr::from_ptr(start).to_string_lossy().into_owned());
                (library.H5free_memory)(start.cast());
                name.ok_or_else(|| "a field has no name".to_owned())
            }
        };
        (0..library.check((library.H5Tget_nmembers)(self.id))?).map(name).collect()
    }

    /// Of a file or a group.
    pub fn child(&self, name: &str) -> Outcome<Self> {
        let name = c_text(name.as_bytes())?;
        // SAFETY: the name ends in a zero.
        self.library.object(unsafe { (self.library.H5Oopen)(self.id, name.as_ptr(), DEFAULT) })
    }

    pub fn child_names(&self) -> impl Iterator<Item = String> {
        let mut name = [0_u8; 4096];
        (0..).map_while(move |number| {
            let (start, get) = (name.as_mut_ptr().cast(), self.library.H5Lget_name_by_idx);
            // SAFETY: it writes at most so many bytes. It fails past the last name, in their ascending order.
            let length = unsafe { get(self.id, c".".as_ptr(), 0, 0, number, start, name.len(), DEFAULT) };
            Some(String::from_utf8_lossy(&name[..usize::try_from(length).ok()?.min(name.len() - 1)]).into_owned())
        })
    }

    pub fn remove(&self, name: &str) -> Outcome<()> {
        let name = c_text(name.as_bytes())?;
        // SAFETY: the name ends in a zero.
        self.library.check(unsafe { (self.library.H5Ldelete)(self.id, name.as_ptr(), DEFAULT) }).map(drop)
    }

    /// With the groups on its way. It is deflated if it has `chunks` of this shape.
    pub fn create_dataset(&self, name: &str, ty: &Object, shape: &[usize], chunks: Option<&[u64]>) -> Outcome<Self> {
        let (library, name) = (self.library, c_text(name.as_bytes())?);
        let properties = |class| library.object((library.H5Pcreate)(library.predefined(class)?));
        let (link, layout) = (properties("H5P_CLS_LINK_CREATE_ID")?, properties("H5P_CLS_DATASET_CREATE_ID")?);
        library.check((library.H5Pset_create_intermediate_group)(link.id, 1))?;
        library.check((library.H5Pset_char_encoding)(link.id, 1))?;
        if let Some(chunks) = chunks {
            // SAFETY: it reads so many extents.
            library.check(unsafe { (library.H5Pset_chunk)(layout.id, chunks.len() as c_int, chunks.as_ptr()) })?;
            library.check((library.H5Pset_shuffle)(layout.id))?;
            library.check((library.H5Pset_deflate)(layout.id, 1))?;
        }
        let space = library.space(shape)?;
        // SAFETY: the name ends in a zero.
        library.object(unsafe {
            (library.H5Dcreate2)(self.id, name.as_ptr(), ty.id, space.id, link.id, layout.id, DEFAULT)
        })
    }

    /// Of a dataset.
    pub fn shape(&self) -> Outcome<Vec<usize>> {
        const NULL: c_int = 2;
        const MOST_AXES: usize = 32;
        let (library, mut extents) = (self.library, [0; MOST_AXES]);
        let space = library.object((library.H5Dget_space)(self.id))?;
        if (library.H5Sget_simple_extent_type)(space.id) == NULL {
            return Err("the dataset has no shape and no values".into());
        }
        // SAFETY: no shape has more axes.
        let rank = unsafe { (library.H5Sget_simple_extent_dims)(space.id, extents.as_mut_ptr(), std::ptr::null_mut()) };
        Ok(extents[..library.check(rank)? as usize].iter().map(|&extent| extent as usize).collect())
    }

    fn check_length(&self, ty: &Object, bytes: usize) -> Outcome<()> {
        let space = self.library.object((self.library.H5Dget_space)(self.id))?;
        let cells = self.library.check((self.library.H5Sget_simple_extent_npoints)(space.id))? as usize;
        if cells.checked_mul(ty.size()) == Some(bytes) { Ok(()) } else { Err("its shape is damaged".into()) }
    }

    /// All values of a dataset, converted to `ty`.
    pub fn read(&self, ty: &Object, cells: &mut [u8]) -> Outcome<()> {
        self.check_length(ty, cells.len())?;
        // SAFETY: there is room for all of them.
        let status =
            unsafe { (self.library.H5Dread)(self.id, ty.id, DEFAULT, DEFAULT, DEFAULT, cells.as_mut_ptr().cast()) };
        self.library.check(status).map(drop)
    }

    /// `ty` has no strings.
    pub fn write(&self, ty: &Object, cells: &[u8]) -> Outcome<()> {
        self.check_length(ty, cells.len())?;
        // SAFETY: all values are there, and any pointers among them are those of `write_strings`.
        let status =
            unsafe { (self.library.H5Dwrite)(self.id, ty.id, DEFAULT, DEFAULT, DEFAULT, cells.as_ptr().cast()) };
        self.library.check(status).map(drop)
    }

    /// Gives `take` each string of a dataset, or of one field. `ty` is theirs, and of variable length.
    pub fn read_strings(&self, field: Option<&str>, ty: &Object, mut take: impl FnMut(&[u8])) -> Outcome<()> {
        assert!((self.library.H5Tis_variable_str)(ty.id) > 0, "the cells are pointers");
        let within = field.map(|name| self.library.compound(&[(name, ty)])).transpose()?;
        let count = self.shape()?.into_iter().fold(1, usize::saturating_mul);
        values::memory::admit(count, POINTER_BYTES).map_err(|error| error.to_string())?;
        let mut starts = vec![0_usize; count];
        self.read(within.as_ref().unwrap_or(ty), bytemuck::cast_slice_mut(&mut starts))?;
        for start in starts.into_iter().map(std::ptr::with_exposed_provenance_mut::<c_char>) {
            // SAFETY: each is null, or a string that is the caller's to free.
            unsafe {
                take(start.as_ref().map_or(&[], |start| CStr::from_ptr(start).to_bytes()));
                (self.library.H5free_memory)(start.cast());
            }
        }
        Ok(())
    }

    pub fn write_strings<'t>(&self, field: Option<&str>, texts: impl Iterator<Item = &'t str>) -> Outcome<()> {
        let (ty, texts) = (self.library.strings()?, texts.map(|text| c_text(text.as_bytes())));
        let within = field.map(|name| self.library.compound(&[(name, &ty)])).transpose()?;
        let texts = texts.collect::<Outcome<Vec<_>>>()?;
        let starts = Vec::from_iter(texts.iter().map(|text| text.as_ptr().expose_provenance()));
        self.write(within.as_ref().unwrap_or(&ty), bytemuck::cast_slice(&starts))
    }
}

impl Drop for Object<'_> {
    fn drop(&mut self) {
        (self.library.H5Idec_ref)(self.id);
    }
}
