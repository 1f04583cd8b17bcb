//! The types of HDF5 that a cell can have.

use std::ffi::c_int;

use ir::ValueType;
use mdh::{Kind, ScalarType};

use super::library::{COMPOUND, Hdf5, Object, Outcome};
use crate::Halves;

/// Of `H5T_class_t`.
const INTEGER: c_int = 0;
const FLOAT: c_int = 1;
const STRING: c_int = 3;
const ENUMERATION: c_int = 8;
/// The bits of the exponent and of the fraction.
const F16_FIELDS: [usize; 2] = [5, 10];
const BF16_FIELDS: [usize; 2] = [8, 7];

pub fn is_compound(ty: &Object) -> bool {
    (ty.library.H5Tget_class)(ty.id) == COMPOUND
}

/// The type that holds all values of `stored`.
pub fn element_of(stored: &Object, halves: Halves) -> Outcome<ValueType> {
    let (library, size) = (stored.library, stored.size());
    let is_kept = |bytes| bytes != 2 || halves == Halves::Kept;
    let bytes = Some(size.next_power_of_two()).filter(|&bytes| is_kept(bytes)).unwrap_or(4);
    let number = match (library.H5Tget_class)(stored.id) {
        STRING => return Ok(ValueType::Text),
        ENUMERATION if size == 1 && matches!(&stored.member_names()?[..], [a, b] if a == "FALSE" && b == "TRUE") => {
            return Ok(ValueType::Bool);
        }
        ENUMERATION => return element_of(&library.object((library.H5Tget_super)(stored.id))?, halves),
        INTEGER if (library.H5Tget_sign)(stored.id) == 0 => ScalarType::of_kind(Kind::Unsigned, bytes),
        INTEGER => ScalarType::of_kind(Kind::Signed, bytes),
        FLOAT if bytes == 2 && (library.H5Tget_ebias)(stored.id) == bias(F16_FIELDS) => Some(ScalarType::F16),
        FLOAT if bytes == 2 && (library.H5Tget_ebias)(stored.id) == bias(BF16_FIELDS) => Some(ScalarType::Bf16),
        FLOAT => ScalarType::of_kind(Kind::Float, bytes.max(4)),
        _ => return Err("its values are neither numbers nor booleans nor strings".into()),
    };
    number.map(ValueType::Number).ok_or_else(|| format!("its numbers have {} bits, and no type has over 64", 8 * size))
}

/// How cells lie in memory, and how they are written.
pub fn native(library: &Hdf5, element: ValueType) -> Outcome<Object<'_>> {
    let (ty, copy) = (element.storage(), |name: &str| library.object((library.H5Tcopy)(library.predefined(name)?)));
    match (element, ty.kind()) {
        (ValueType::Text, _) => library.strings(),
        (ValueType::Bool, _) => library.booleans(),
        _ if ty.is_half() => {
            let fields @ [exponent, fraction] = if ty == ScalarType::F16 { F16_FIELDS } else { BF16_FIELDS };
            let half = copy("H5T_NATIVE_FLOAT")?;
            library.check((library.H5Tset_fields)(half.id, exponent + fraction, fraction, exponent, 0, fraction))?;
            library.check((library.H5Tset_size)(half.id, 2))?;
            library.check((library.H5Tset_ebias)(half.id, bias(fields))).map(|_| half)
        }
        (_, Kind::Float) => copy(if ty == ScalarType::F32 { "H5T_NATIVE_FLOAT" } else { "H5T_NATIVE_DOUBLE" }),
        (_, Kind::Signed) => copy(&format!("H5T_NATIVE_INT{}", 8 * ty.bytes())),
        (_, Kind::Unsigned) => copy(&format!("H5T_NATIVE_UINT{}", 8 * ty.bytes())),
    }
}

fn bias([exponent, _]: [usize; 2]) -> usize {
    (1 << (exponent - 1)) - 1
}
