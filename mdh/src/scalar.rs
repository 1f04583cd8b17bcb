//! The table of element types, and single values of them.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::Number;

/// Calls the macro `$callback` with its arguments in braces, and then with the row of each type: its variant, its name,
/// its type in Rust and its [`Kind`]. They are in DaphneDSL's order of promotion: of two, the later is the result's.
#[macro_export]
macro_rules! element_types {
    ($($callback:ident)::+ ! $arguments:tt) => {
        $($callback)::+! { $arguments
            Si8 "si8" i8, Signed,
            Ui8 "ui8" u8, Unsigned,
            Si16 "si16" i16, Signed,
            Ui16 "ui16" u16, Unsigned,
            Si32 "si32" i32, Signed,
            Ui32 "ui32" u32, Unsigned,
            Si64 "si64" i64, Signed,
            Ui64 "ui64" u64, Unsigned,
            F16 "f16" mdh::f16, Float,
            Bf16 "bf16" mdh::bf16, Float,
            F32 "f32" f32, Float,
            F64 "f64" f64, Float,
        }
    };
}

/// Evaluates `$body` with `$T` standing for the Rust type of the [`ScalarType`] `$ty`.
#[macro_export]
macro_rules! with_type {
    ({ $ty:expr, $T:ident => $body:expr } $($variant:ident $name:literal $rust:ty, $kind:ident,)*) => {
        match $ty {
            $($crate::ScalarType::$variant => {
                type $T = $rust;
                $body
            })*
        }
    };
    ($ty:expr, $T:ident => $body:expr) => {
        $crate::element_types!(mdh::with_type! { $ty, $T => $body })
    };
}

/// Evaluates `$body` with the constant `$N` standing for the bytes of a cell of `$ty`.
#[macro_export]
macro_rules! with_width {
    ($ty:expr, $N:ident => $body:expr) => {
        $crate::with_type!($ty, Element => {
            const $N: usize = size_of::<Element>();
            $body
        })
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Signed,
    Unsigned,
    Float,
}

macro_rules! define {
    ({} $($variant:ident $name:literal $rust:ty, $kind:ident,)*) => {
        /// Of two operand types, the greater is the result's.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum ScalarType {
            $($variant),*
        }

        /// Equality, hashing and serialisation go by the bits, so that NaN and -0 are constants like any other.
        #[derive(Clone, Copy, Debug, Serialize, Deserialize)]
        #[serde(into = "(ScalarType, u64)", from = "(ScalarType, u64)")]
        pub enum Scalar {
            $($variant($rust)),*
        }

        impl ScalarType {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            #[inline]
            pub fn bytes(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$rust>()),*
                }
            }

            #[inline]
            pub fn kind(self) -> Kind {
                match self {
                    $(Self::$variant => Kind::$kind),*
                }
            }
        }

        impl Scalar {
            #[inline]
            pub fn ty(self) -> ScalarType {
                match self {
                    $(Self::$variant(_) => ScalarType::$variant),*
                }
            }
        }

        $(impl From<$rust> for Scalar {
            #[inline]
            fn from(number: $rust) -> Self {
                Self::$variant(number)
            }
        })*
    };
}
element_types!(define! {});

impl ScalarType {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|ty| ty.name() == name)
    }

    pub fn of_kind(kind: Kind, bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|ty| (ty.kind(), ty.bytes()) == (kind, bytes))
    }

    pub fn c_name(self) -> String {
        match (self.kind(), 8 * self.bytes()) {
            (Kind::Signed, bits) => format!("int{bits}_t"),
            (Kind::Unsigned, bits) => format!("uint{bits}_t"),
            (Kind::Float, 16) => "uint16_t".into(),
            (Kind::Float, 32) => "float".into(),
            (Kind::Float, _) => "double".into(),
        }
    }

    #[inline]
    pub fn is_float(self) -> bool {
        self.kind() == Kind::Float
    }

    /// Whether it is a float of 16 bits. Those are for storage: they are computed with as `f32`.
    #[inline]
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16)
    }

    /// The type that its values are computed with.
    #[inline]
    #[must_use]
    pub fn computed(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }

    #[inline]
    pub fn is_unsigned(self) -> bool {
        self.kind() == Kind::Unsigned
    }

    /// The least value; minus infinity for floats.
    pub fn lowest(self) -> Scalar {
        Scalar::F64(f64::NEG_INFINITY).cast(self)
    }

    /// The greatest value; infinity for floats.
    pub fn highest(self) -> Scalar {
        Scalar::F64(f64::INFINITY).cast(self)
    }

    /// `value` in this type, wrapping or rounding as a cast does.
    pub fn of(self, value: i64) -> Scalar {
        Scalar::Si64(value).cast(self)
    }
}

impl fmt::Display for ScalarType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Evaluates `$body` with `$x` bound to the number in a [`Scalar`], whatever its type.
macro_rules! with_number {
    ({ $scalar:expr, $x:ident => $body:expr } $($variant:ident $name:literal $rust:ty, $kind:ident,)*) => {
        match $scalar {
            $(Scalar::$variant($x) => $body),*
        }
    };
    ($scalar:expr, $x:ident => $body:expr) => {
        element_types!(with_number! { $scalar, $x => $body })
    };
}

impl Scalar {
    /// Integers wrap. Floats are truncated towards zero and saturate, and NaN gives 0. A half is rounded from an `f32`.
    pub fn cast(self, to: ScalarType) -> Self {
        with_type!(to, T => match self.ty().kind() {
            _ if self.ty() == to => self,
            Kind::Signed => T::of_signed(self.to_i128() as i64).into(),
            Kind::Unsigned => T::of_unsigned(self.to_i128() as u64).into(),
            Kind::Float => T::of_float(self.to_f64()).into(),
        })
    }

    /// The nearest value of the float type `ty`.
    pub fn parse_float(text: &str, ty: ScalarType) -> Option<Self> {
        if ty == ScalarType::F64 {
            text.parse().ok().map(Self::F64)
        } else {
            text.parse().ok().map(|x| Self::F32(x).cast(ty))
        }
    }

    pub fn to_f64(self) -> f64 {
        with_number!(self, x => x.as_float())
    }

    /// Exact for every integer type.
    pub fn to_i128(self) -> i128 {
        with_number!(self, x => x.as_integer())
    }

    /// Whether it is true as a condition: anything but zero is, NaN too.
    pub fn is_true(self) -> bool {
        self.to_f64() != 0.0
    }

    /// The value's bytes as a little-endian number.
    pub fn bits(self) -> u64 {
        let mut bytes = [0; 8];
        with_number!(self, x => bytes[..size_of_val(&x)].copy_from_slice(&x.to_le_bytes()));
        u64::from_le_bytes(bytes)
    }

    pub fn from_bits(ty: ScalarType, bits: u64) -> Self {
        match ty {
            ScalarType::F16 => Self::F16(mdh::f16::from_bits(bits as u16)),
            ScalarType::Bf16 => Self::Bf16(mdh::bf16::from_bits(bits as u16)),
            ScalarType::F32 => Self::F32(f32::from_bits(bits as u32)),
            ScalarType::F64 => Self::F64(f64::from_bits(bits)),
            _ => Self::Ui64(bits).cast(ty),
        }
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        (self.ty(), self.bits()) == (other.ty(), other.bits())
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.ty(), self.bits()).hash(state);
    }
}

impl From<Scalar> for (ScalarType, u64) {
    fn from(value: Scalar) -> Self {
        (value.ty(), value.bits())
    }
}

impl From<(ScalarType, u64)> for Scalar {
    fn from((ty, bits): (ScalarType, u64)) -> Self {
        Self::from_bits(ty, bits)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rust would write 1e300 out in all its digits.
        let is_extreme = self.ty().is_float() && self.is_true() && !(1e-5..1e16).contains(&self.to_f64().abs());
        with_number!(self, x => if is_extreme { fmt::LowerExp::fmt(x, f) } else { x.fmt(f) })
    }
}
