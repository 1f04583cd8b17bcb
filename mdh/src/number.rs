//! Conversions between the Rust types of cells.

use half::{bf16, f16};

/// Each conversion is Rust's `as`. A half goes by way of `f32`.
pub trait Number: Copy {
    fn of_float(value: f64) -> Self;
    fn of_signed(value: i64) -> Self;
    fn of_unsigned(value: u64) -> Self;
    fn as_float(self) -> f64;
    fn as_integer(self) -> i128;
}

macro_rules! numbers {
    ($($own:ty),* as $wide:ty: $narrow:expr, $widen:expr) => {$(
        #[allow(clippy::unnecessary_cast, reason = "some types are those that they convert to")]
        impl Number for $own {
            #[inline(always)]
            fn of_float(value: f64) -> Self {
                $narrow(value as $wide)
            }

            #[inline(always)]
            fn of_signed(value: i64) -> Self {
                $narrow(value as $wide)
            }

            #[inline(always)]
            fn of_unsigned(value: u64) -> Self {
                $narrow(value as $wide)
            }

            #[inline(always)]
            fn as_float(self) -> f64 {
                $widen(self) as f64
            }

            #[inline(always)]
            fn as_integer(self) -> i128 {
                $widen(self) as i128
            }
        }
    )*};
}
numbers!(i8, u8, i16, u16, i32, u32, i64, u64, f32, f64 as Self: std::convert::identity, std::convert::identity);
numbers!(f16, bf16 as f32: Self::from_f32, Self::to_f32);
