//! The table of scalar operations. Every one is total: failures are a [`crate::Function`]'s checks.
//!
//! An entry gives scripts, kernel files, the manual, every target and the tests all that they know of an operation.
//! Its `floats` and `integers` are the reference values. f32 is computed in f64 and rounded again, which gives the same
//! bits for `+ - * /` and `%`. Integers wrap, so only the low 64 bits of their value count.

mod definition;
mod erf;
mod formula;

use serde::{Deserialize, Serialize};

use crate::Comparison::{Eq, Lt};
use crate::{Scalar, ScalarType};

pub use definition::{Code, Definition, Domain, Operands};
pub use formula::{Expand, Formula};

macro_rules! operations {
    ($kind:ident($($x:ident),*): $(
        $(#[$doc:meta])* $name:ident { $definition:expr $(, floats: $floats:expr)? $(, integers: $integers:expr)? $(,)? }
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $kind {
            $($(#[$doc])* $name),*
        }

        impl $kind {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn definition(self) -> &'static Definition {
                match self {
                    $(Self::$name => const { &$definition }),*
                }
            }

            /// `Definition::operands` must admit floats.
            #[inline]
            pub fn on_f64(self, $($x: f64),*) -> f64 {
                match self {
                    $($(Self::$name => $floats,)?)*
                    #[allow(unreachable_patterns)]
                    _ => unreachable!("{self:?} is for integers"),
                }
            }

            /// For operands that came from one integer type, which `Definition::operands` must admit.
            #[inline]
            pub fn on_integers(self, $($x: i128),*) -> i128 {
                match self {
                    $($(Self::$name => $integers,)?)*
                    #[allow(unreachable_patterns)]
                    _ => unreachable!("{self:?} is for floats"),
                }
            }

            pub fn apply(self, $($x: Scalar),*) -> Scalar {
                match [$($x),*][0].ty() {
                    ty if ty.is_float() => Scalar::F64(self.on_f64($($x.to_f64()),*)).cast(ty),
                    ty => Scalar::Ui64(self.on_integers($($x.to_i128()),*) as u64).cast(ty),
                }
            }

            pub fn needs_float(self) -> bool {
                matches!(self.definition().operands, Operands::Floats | Operands::Fractions)
            }

            /// The one that scripts and kernel files call by `name`.
            pub fn function(name: &str) -> Option<Self> {
                Self::functions().find(|op| op.definition().name == name)
            }

            /// Those that are called by name.
            pub fn functions() -> impl Iterator<Item = Self> {
                Self::ALL.iter().copied().filter(|op| op.definition().summary.is_some())
            }
        }
    };
}

/// Of the bits of an `f32`: half of the last place of a TF32, and those that it keeps.
const TF32_HALF: u32 = 1 << 12;
const TF32_KEPT: u32 = !0 << 13;

operations! { UnaryOp(x):
    Neg { Definition::operator("neg").library("-", "arith.negf"), floats: -x, integers: -x }
    Abs {
        Definition::function("abs", "The absolute value").library("fabs", "math.absf"),
        floats: x.abs(),
        integers: x.abs(),
    }
    Floor {
        Definition::function("floor", "The nearest whole number that is not greater")
            .of(Operands::Fractions)
            .library("floor", "math.floor"),
        floats: x.floor(),
    }
    Ceil {
        Definition::function("ceil", "The nearest whole number that is not less")
            .of(Operands::Fractions)
            .library("ceil", "math.ceil"),
        floats: x.ceil(),
    }
    Round {
        Definition::function("round", "The nearest whole number; halves go away from 0")
            .of(Operands::Fractions)
            .library("round", "math.round"),
        floats: x.round(),
    }
    Sqrt {
        Definition::function("sqrt", "The square root; an error below 0")
            .of(Operands::Floats)
            .within(Domain::From(0), "domain error: `sqrt` of a negative number")
            .library("sqrt", "math.sqrt"),
        floats: x.sqrt(),
    }
    Exp { Definition::elementary("exp", "e to this power").library("exp", "math.exp"), floats: x.exp() }
    Ln {
        Definition::elementary("ln", "The natural logarithm; an error below 0")
            .within(Domain::From(0), "domain error: `ln` of a negative number")
            .library("log", "math.log"),
        floats: x.ln(),
    }
    Sin { Definition::elementary("sin", "The sine of an angle in radians").library("sin", "math.sin"), floats: x.sin() }
    Cos {
        Definition::elementary("cos", "The cosine of an angle in radians").library("cos", "math.cos"),
        floats: x.cos(),
    }
    Tan {
        Definition::elementary("tan", "The tangent of an angle in radians").library("tan", "math.tan"),
        floats: x.tan(),
    }
    Asin {
        Definition::elementary("asin", "The arc sine; an error outside [-1, 1]")
            .within(Domain::WithinOne, "domain error: `asin` of a number outside [-1, 1]")
            .library("asin", "math.asin"),
        floats: x.asin(),
    }
    Acos {
        Definition::elementary("acos", "The arc cosine; an error outside [-1, 1]")
            .within(Domain::WithinOne, "domain error: `acos` of a number outside [-1, 1]")
            .library("acos", "math.acos"),
        floats: x.acos(),
    }
    Atan { Definition::elementary("atan", "The arc tangent").library("atan", "math.atan"), floats: x.atan() }
    Sinh { Definition::elementary("sinh", "The hyperbolic sine").library("sinh", "math.sinh"), floats: x.sinh() }
    Cosh { Definition::elementary("cosh", "The hyperbolic cosine").library("cosh", "math.cosh"), floats: x.cosh() }
    Tanh { Definition::elementary("tanh", "The hyperbolic tangent").library("tanh", "math.tanh"), floats: x.tanh() }
    Cbrt { Definition::elementary("cbrt", "The cube root").expansion(cbrt), floats: x.cbrt() }
    Log1p {
        Definition::elementary("log1p", "`ln(1 + arg)`, which is accurate near 0; an error below -1")
            .within(Domain::From(-1), "domain error: `log1p` of a number below -1")
            .expansion(log1p),
        floats: x.ln_1p(),
    }
    Expm1 {
        Definition::elementary("expm1", "`exp(arg) - 1`, which is accurate near 0").expansion(expm1),
        floats: x.exp_m1(),
    }
    Erf { Definition::elementary("erf", "The error function").expansion(erf::erf), floats: libm::erf(x) }
    Sigmoid {
        Definition::elementary("sigmoid", "`1 / (1 + exp(-arg))`").expansion(sigmoid),
        floats: (-x.abs()).exp().powi((x < 0.0).into()) / (1.0 + (-x.abs()).exp()),
    }
    BitNot {
        Definition::function("bitNot", "An integer with each bit flipped")
            .of(Operands::Integers)
            .expansion(|x| x[0].apply(UnaryOp::Neg) - 1.0),
        integers: !x,
    }
    Tf32 {
        Definition::function("tf32", "The nearest `f32` with 11 significant bits, which tensor cores multiply")
            .of(Operands::Floats)
            .expansion(tf32),
        floats: if x.is_nan() { x } else { f32::from_bits(((x as f32).to_bits() + TF32_HALF) & TF32_KEPT).into() },
    }
}

operations! { BinaryOp(a, b):
    Add { Definition::operator("+").commutative(), floats: a + b, integers: a + b }
    Sub { Definition::operator("-"), floats: a - b, integers: a - b }
    Mul { Definition::operator("*").commutative(), floats: a * b, integers: a.wrapping_mul(b) }
    /// Integers are truncated, and give 0 for a divisor of 0.
    Div { Definition::operator("/"), floats: a / b, integers: a.checked_div(b).unwrap_or(0) }
    /// Has the dividend's sign. Integers give 0 for a divisor of 0.
    Rem { Definition::operator("%"), floats: a % b, integers: a.checked_rem(b).unwrap_or(0) }
    /// A negative integer power is truncated: 0 unless the base is 1 or -1.
    Pow {
        Definition::operator("^")
            .approximate()
            .monotone(|[low, high], [least, most]| low > 0.0 || (least.to_bits() == most.to_bits() && high < 0.0)),
        floats: a.powf(b),
        integers: if b < 0 && a.abs() != 1 { 0 } else { wrapping_power(a, b.unsigned_abs()) },
    }
    /// Between 0 and -0 either may be chosen.
    Min {
        Definition::function("min", "The lesser; NaN if either is").commutative(),
        floats: if a < b || a.is_nan() { a } else { b },
        integers: a.min(b),
    }
    Max {
        Definition::function("max", "The greater; NaN if either is").commutative(),
        floats: if a > b || a.is_nan() { a } else { b },
        integers: a.max(b),
    }
    /// 1 if neither operand is zero, else 0.
    And {
        Definition::operator("&&").commutative(),
        floats: f64::from(a != 0.0 && b != 0.0),
        integers: i128::from(a != 0 && b != 0),
    }
    Or {
        Definition::operator("||").commutative(),
        floats: f64::from(a != 0.0 || b != 0.0),
        integers: i128::from(a != 0 || b != 0),
    }
    Atan2 {
        Definition::elementary("atan2", "The angle of the point with the y `lhs` and the x `rhs`, from -π to π")
            .monotone(|[low, high], [least, _]| low > 0.0 || high < 0.0 || least > 0.0)
            .expansion(atan2),
        floats: a.atan2(b),
    }
    BitAnd {
        Definition::function("bitAnd", "The bits that are set in both integers").of(Operands::Integers).commutative(),
        integers: a & b,
    }
    BitOr {
        Definition::function("bitOr", "The bits that are set in either integer").of(Operands::Integers).commutative(),
        integers: a | b,
    }
    BitXor {
        Definition::function("bitXor", "The bits that are set in just one integer").of(Operands::Integers).commutative(),
        integers: a ^ b,
    }
    ShiftLeft {
        Definition::function("shiftLeft", "An integer times 2 to the power `rhs`, which wraps in the type of `lhs`; 0 if `rhs` is negative")
            .shifting(),
        integers: if (0..64).contains(&b) { a << b } else { 0 },
    }
    ShiftRight {
        Definition::function("shiftRight", "An integer over 2 to the power `rhs`, rounded down; 0 or -1 if `rhs` is negative")
            .shifting(),
        integers: a >> if (0..64).contains(&b) { b } else { 64 },
    }
}

impl UnaryOp {
    pub fn is_approximate(self) -> bool {
        self.definition().is_approximate
    }
}

impl BinaryOp {
    pub fn is_commutative(self) -> bool {
        self.definition().is_commutative
    }
}

fn wrapping_power(base: i128, exponent: u128) -> i128 {
    (0..128 - exponent.leading_zeros()).rev().fold(1, |power: i128, bit| {
        power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}

/// One step of Halley's method, from an estimate so short that its square is exact. So are the roots of small cubes.
fn cbrt<'a>(x: &[Formula<'a>]) -> Formula<'a> {
    let (x, magnitude) = (x[0], x[0].apply(UnaryOp::Abs));
    let estimate = (magnitude.apply(UnaryOp::Ln) * (1.0 / 3.0)).apply(UnaryOp::Exp);
    let spread = estimate * f64::from(1 + (1 << if x.ty() == ScalarType::F32 { 12 } else { 30 }));
    let short = spread - (spread - estimate);
    let quotient = magnitude / (short * short);
    let root = short + short * ((quotient - short) / (short + short + quotient));
    root.unless(x.is(Lt, 0.0), root.apply(UnaryOp::Neg)).unless((x + x).is(Eq, x), x)
}

/// What `1 + x` lost to rounding comes back with the logarithm's slope.
fn log1p<'a>(x: &[Formula<'a>]) -> Formula<'a> {
    let (x, sum) = (x[0], x[0] + 1.0);
    let lost = ((x - (sum - 1.0)) / sum).unless((sum + sum).is(Eq, sum), 0.0);
    (sum.apply(UnaryOp::Ln) + lost).unless(sum.is(Eq, 1.0), x)
}

/// By its series wherever subtracting 1 would magnify the error of `exp`.
fn expm1<'a>(x: &[Formula<'a>]) -> Formula<'a> {
    let (x, terms) = (x[0], if x[0].ty() == ScalarType::F32 { 14 } else { 23 });
    let coefficient = |n: i32| 1.0 / (2..=n).map(f64::from).product::<f64>();
    let tail = (2..terms).rev().fold(x * coefficient(terms), |sum, n| (sum + coefficient(n)) * x);
    let near_zero = (x + x * tail).unless(x.is(Eq, 0.0), x);
    (x.apply(UnaryOp::Exp) - 1.0).unless((x - 0.65).apply(UnaryOp::Abs).is(Lt, 1.35), near_zero)
}

fn tf32<'a>(x: &[Formula<'a>]) -> Formula<'a> {
    let bits = x[0].cast(ScalarType::F32).bitcast(ScalarType::Ui32) + f64::from(TF32_HALF);
    let rounded = bits.with(BinaryOp::BitAnd, f64::from(TF32_KEPT)).bitcast(ScalarType::F32).cast(x[0].ty());
    x[0].unless(x[0].is(Eq, x[0]), rounded)
}

/// From the power that cannot overflow.
fn sigmoid<'a>(x: &[Formula<'a>]) -> Formula<'a> {
    let (x, odds) = (x[0], x[0].apply(UnaryOp::Abs).apply(UnaryOp::Neg).apply(UnaryOp::Exp));
    x.constant(1.0).unless(x.is(Lt, 0.0), odds) / (odds + 1.0)
}

/// The angle in the first quadrant, mirrored by the signs, which zeros have too.
fn atan2<'a>(operands: &[Formula<'a>]) -> Formula<'a> {
    let is_negative = |x: Formula<'a>| (x + x.constant(1.0) / x).is(Lt, 0.0);
    let [y, x] = [operands[0], operands[1]];
    let [height, width] = [y, x].map(|side| side.apply(UnaryOp::Abs));
    let slope = (height / width).unless(height.is(Eq, width), x.constant(1.0).unless(height.is(Eq, 0.0), 0.0));
    let angle = slope.apply(UnaryOp::Atan);
    let angle = angle.unless(is_negative(x), x.constant(std::f64::consts::PI) - angle);
    angle.unless(is_negative(y), angle.apply(UnaryOp::Neg))
}
