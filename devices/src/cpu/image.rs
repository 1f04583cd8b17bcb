//! Loads one ELF object of code and constants into executable memory.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;

use memmap2::{Mmap, MmapMut};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionKind};

use super::relocation::{ARCHITECTURE, Reference, STUB_BYTES, STUB_CODE};

#[derive(Debug, thiserror::Error)]
#[error("cannot load compiled code: {0}")]
pub struct LoadError(String);

fn refusal(cause: impl ToString) -> LoadError {
    LoadError(cause.to_string())
}

pub(super) struct Image {
    code: Mmap,
    /// From the start of `code`.
    symbols: HashMap<String, usize>,
}

impl Image {
    pub fn load(object: &[u8]) -> Result<Self, LoadError> {
        let file = ElfFile64::<LittleEndian>::parse(object).map_err(refusal)?;
        if file.architecture() != ARCHITECTURE {
            return Err(refusal("it is for another architecture"));
        }
        let is_loaded =
            |kind| matches!(kind, SectionKind::Text | SectionKind::ReadOnlyData | SectionKind::ReadOnlyString);
        let sections: Vec<_> = file.sections().filter(|section| is_loaded(section.kind())).collect();
        let (mut contents, mut starts) = (Vec::new(), HashMap::new());
        for section in &sections {
            contents.resize(contents.len().next_multiple_of(section.align().clamp(1, 4096) as usize), 0);
            starts.insert(section.index(), contents.len());
            contents.extend_from_slice(section.data().map_err(refusal)?);
        }

        let (mut offsets, mut symbols) = (HashMap::new(), HashMap::new());
        for symbol in file.symbols() {
            let name = symbol.name().map_err(refusal)?;
            if symbol.is_undefined() {
                contents.resize(contents.len().next_multiple_of(STUB_BYTES), 0);
                offsets.insert(symbol.index(), (contents.len(), true));
                contents.extend(STUB_CODE.into_iter().chain(library_function(name)?.to_le_bytes()));
            } else if let Some(start) = symbol.section_index().and_then(|section| starts.get(&section)) {
                offsets.insert(symbol.index(), (start + symbol.address() as usize, false));
                symbols.insert(name.to_owned(), start + symbol.address() as usize);
            }
        }

        let mut code = MmapMut::map_anon(contents.len().max(1)).map_err(refusal)?;
        code[..contents.len()].copy_from_slice(&contents);
        for section in &sections {
            for (offset, relocation) in section.relocations() {
                let target = match relocation.target() {
                    RelocationTarget::Symbol(symbol) => offsets.get(&symbol),
                    _ => None,
                };
                let &(target, is_stub) = target.ok_or_else(|| refusal("it refers to a section that is not loaded"))?;
                let (base, place) = (code.as_ptr().addr() as i64, starts[&section.index()] + offset as usize);
                let target = base + target as i64 + relocation.addend();
                let reference = Reference { place: base + place as i64, target, is_stub };
                let patched = match (relocation.flags(), code.get_mut(place..)) {
                    (RelocationFlags::Elf { r_type }, Some(bytes)) => reference.patch(r_type, bytes),
                    _ => None,
                };
                patched.ok_or_else(|| refusal(format!("its relocation {:?} cannot be made", relocation.flags())))?;
            }
        }
        Ok(Self { code: code.make_exec().map_err(refusal)?, symbols })
    }

    /// Valid for as long as the image lives.
    pub fn function(&self, name: &str) -> Result<*const u8, LoadError> {
        let start = self.symbols.get(name).and_then(|&offset| self.code.get(offset));
        start.map(std::ptr::from_ref).ok_or_else(|| refusal(format!("it has no function {name}")))
    }
}

/// The address of a function of the C library.
fn library_function(name: &str) -> Result<usize, LoadError> {
    let symbol = CString::new(name).map_err(refusal)?;
    // SAFETY: both strings end in a zero. libm, which brings libc, is never closed, so the address stays valid.
    let address = unsafe { libc::dlsym(libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW), symbol.as_ptr()) };
    if address.is_null() { Err(refusal(format!("the C library has no function {name}"))) } else { Ok(address.addr()) }
}
