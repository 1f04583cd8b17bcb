//! Ranges of floating-point numbers, and how far rounding may widen them.
//!
//! Rounding is monotone, so a monotone operation maps a range to the one between its rounded ends.

use crate::{BinaryOp, ScalarType, UnaryOp};

/// 4 for an approximate operation, and 1 for the library that the interpreter itself calls.
const APPROXIMATE_ULPS: f64 = 5.0;

/// The numbers from `low` to `high`, with -0 below 0. For a certain NaN both ends are NaN.
#[derive(Clone, Copy, Debug)]
pub struct Floats {
    pub low: f64,
    pub high: f64,
    pub may_be_nan: bool,
    history: History,
}

/// What went into a partial result of a combine operator: enough to bound the effect of regrouping.
/// A sum in any order is off by at most `roundings * unit roundoff * Σ|term|` (Higham, *Accuracy and
/// Stability of Numerical Algorithms*), and the same holds for each monomial of a polynomial.
#[derive(Clone, Copy, Debug)]
struct History {
    /// The same expression, evaluated on the absolute values of its finite terms.
    magnitude: f64,
    /// At least 1, and no grouping has a larger intermediate result.
    peak: f64,
    terms: u32,
    /// How many roundings of each term the range already allows for.
    roundings: u32,
    /// All terms are whole numbers, known exactly.
    is_whole: bool,
}

struct Format {
    is_single: bool,
    epsilon: f64,
    smallest: f64,
    largest: f64,
    /// The most roundings that a term of a sum meets. An f32 sum must not stagnate, so generated code
    /// adds runs of about 4096 terms, and then adds those.
    longest_chain: u32,
}

impl Format {
    fn of(ty: ScalarType) -> &'static Self {
        const SINGLE: Format = Format {
            is_single: true,
            epsilon: f32::EPSILON as f64,
            smallest: f32::from_bits(1) as f64,
            largest: f32::MAX as f64,
            longest_chain: 2 * 4096,
        };
        const DOUBLE: Format = Format {
            is_single: false,
            epsilon: f64::EPSILON,
            smallest: f64::from_bits(1),
            largest: f64::MAX,
            longest_chain: u32::MAX,
        };
        if ty == ScalarType::F32 { &SINGLE } else { &DOUBLE }
    }

    fn round(&self, x: f64) -> f64 {
        if self.is_single { f64::from(x as f32) } else { x }
    }

    /// A bound on what underflow loses, once scaled by up to `peak`. It is never subnormal itself unless
    /// it matters beside `magnitude`, because arithmetic on subnormals is a hundred times slower.
    fn underflow(&self, peak: f64, magnitude: f64) -> f64 {
        if !self.is_single && magnitude > peak * 1e-280 { 0.0 } else { peak * self.smallest }
    }
}

impl History {
    fn merge(self, other: Self) -> Self {
        Self {
            magnitude: self.magnitude.max(other.magnitude),
            peak: self.peak.max(other.peak),
            terms: self.terms.max(other.terms),
            roundings: self.roundings.min(other.roundings),
            is_whole: self.is_whole && other.is_whole,
        }
    }
}

impl Floats {
    pub fn exactly(x: f64) -> Self {
        Self::between(x, x, x.is_nan())
    }

    pub fn anything() -> Self {
        Self::between(f64::NEG_INFINITY, f64::INFINITY, true)
    }

    pub fn between(low: f64, high: f64, may_be_nan: bool) -> Self {
        let finite = |x: f64| if x.is_finite() { x.abs() } else { 0.0 };
        let magnitude = finite(low).max(finite(high));
        let is_bounded = high - low < f64::INFINITY || low == high || low.is_nan();
        let peak = if is_bounded { magnitude.max(1.0) } else { f64::INFINITY };
        let is_whole = low == high && (low as i64) as f64 == low;
        Self { low, high, may_be_nan, history: History { magnitude, peak, terms: 1, roundings: 0, is_whole } }
    }

    /// The least range that holds all `values`.
    fn around(values: impl IntoIterator<Item = f64>) -> Self {
        let (mut low, mut high, mut may_be_nan) = (f64::NAN, f64::NAN, false);
        for x in values {
            may_be_nan |= x.is_nan();
            (low, high) = (lesser(low, x), greater(high, x));
        }
        Self::between(low, high, may_be_nan)
    }

    pub fn hull(self, other: Self) -> Self {
        Self {
            low: lesser(self.low, other.low),
            high: greater(self.high, other.high),
            may_be_nan: self.may_be_nan || other.may_be_nan,
            history: History { is_whole: false, ..self.history.merge(other.history) },
        }
    }

    fn is_nan(self) -> bool {
        self.low.is_nan()
    }

    fn is_exact(self) -> bool {
        self.is_nan() || (self.low.to_bits() == self.high.to_bits() && !self.may_be_nan)
    }

    fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    pub fn contains(self, x: f64) -> bool {
        self.low <= x && x <= self.high
    }

    pub fn rounded(self, ty: ScalarType) -> Self {
        let format = Format::of(ty);
        Self::between(format.round(self.low), format.round(self.high), self.may_be_nan)
    }

    /// A finished result of an operator, now one term of whatever follows. Its zero has either sign,
    /// since an implementation may start from the operator's identity.
    pub fn settled(self) -> Self {
        let low = if self.low == 0.0 { -0.0 } else { self.low };
        let high = if self.high == 0.0 { 0.0 } else { self.high };
        Self::between(low, high, self.may_be_nan)
    }

    /// Widened by so many units in the last place, then rounded.
    fn blurred(self, ulps: f64, ty: ScalarType) -> Self {
        let format = Format::of(ty);
        let slack = |x: f64| {
            if x.is_finite() { ulps * (x.abs() * format.epsilon + format.underflow(1.0, x.abs())) } else { 0.0 }
        };
        Self::between(self.low - slack(self.low), self.high + slack(self.high), self.may_be_nan).rounded(ty)
    }

    pub fn unary(self, op: UnaryOp, ty: ScalarType) -> Self {
        let (at_low, at_high, width) = (op.on_f64(self.low), op.on_f64(self.high), self.high - self.low);
        let mut image = match op {
            _ if self.is_exact() => Self::exactly(at_low),
            UnaryOp::Sin | UnaryOp::Cos if width.is_finite() => {
                Self::between((at_low - width).max(-1.0), (at_low + width).min(1.0), false)
            }
            UnaryOp::Tan if width < 1.0 && at_low <= at_high => Self::between(at_low, at_high, false),
            UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan => Self::anything(),
            // The others are monotone between these turning points and ends of domains.
            _ => {
                let inner = [-1.0, -0.0, 0.0, 1.0].into_iter().filter(|&x| self.contains(x));
                Self::around(inner.map(|x| op.on_f64(x)).chain([at_low, at_high]))
            }
        };
        image.may_be_nan |= self.may_be_nan;
        if op.is_approximate() { image.blurred(APPROXIMATE_ULPS, ty) } else { image.rounded(ty) }
    }

    /// Any operation but `And` and `Or`, which only ask whether their operands are true.
    pub fn binary(self, op: BinaryOp, other: Self, ty: ScalarType) -> Self {
        let mut result = match op {
            _ if op.definition().is_approximate => self.image(op, other).blurred(APPROXIMATE_ULPS, ty),
            BinaryOp::Min | BinaryOp::Max if self.contains(0.0) && other.contains(0.0) => {
                self.image(op, other).settled()
            }
            _ if self.is_exact() && other.is_exact() => {
                Self::exactly(Format::of(ty).round(op.on_f64(self.low, other.low)))
            }
            _ => self.image(op, other).rounded(ty),
        };
        if op == BinaryOp::Mul {
            // Fused into a sum, a product is not rounded: it may be less whole, or less infinite, than it looks.
            result.history.is_whole &= self.history.is_whole && other.history.is_whole;
            result.history.peak = result.history.peak.max(self.history.magnitude * other.history.magnitude);
        }
        result
    }

    /// The results of `op`, not yet rounded to f32.
    fn image(self, op: BinaryOp, other: Self) -> Self {
        let at = |a, b| op.on_f64(a, b);
        let are_finite = self.is_finite() && other.is_finite();
        let is_whole_power = op == BinaryOp::Pow && other.is_exact() && other.low >= 1.0 && other.low.fract() == 0.0;
        if is_whole_power && self.contains(0.0) && !self.is_exact() {
            let image = Self::around([self.low, 0.0, -0.0, self.high].map(|base| at(base, other.low)));
            return Self { may_be_nan: self.may_be_nan, ..image };
        }
        let is_monotone = match op {
            _ if self.is_exact() && other.is_exact() => true,
            _ if op.definition().is_approximate => {
                let are_numbers = are_finite && !self.may_be_nan && !other.may_be_nan;
                are_numbers && (op.definition().is_monotone)([self.low, self.high], [other.low, other.high])
            }
            _ if self.is_nan() || other.is_nan() => true,
            BinaryOp::Mul => are_finite || !(self.contains(0.0) || other.contains(0.0)),
            BinaryOp::Div => are_finite && !other.contains(0.0),
            BinaryOp::Rem => {
                let (is_narrow, is_one_sided) = (self.high - self.low < other.low.abs() / 2.0, !self.contains(0.0));
                other.is_exact() && is_narrow && is_one_sided && at(self.low, other.low) <= at(self.high, other.low)
            }
            _ => true,
        };
        if !is_monotone {
            return Self::anything();
        }
        let corners =
            [at(self.low, other.low), at(self.low, other.high), at(self.high, other.low), at(self.high, other.high)];
        let mut image = Self::around(corners);
        image.may_be_nan |= self.may_be_nan || other.may_be_nan;
        image
    }

    /// [`Self::unary`] inside a combine operator.
    pub fn regrouped_unary(self, op: UnaryOp, ty: ScalarType) -> Self {
        match op {
            UnaryOp::Neg | UnaryOp::Abs => Self { history: self.history, ..self.unary(op, ty) },
            UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round => self.unary(op, ty),
            _ => self.unary(op, ty).repeated(self.history.terms, ty),
        }
    }

    /// [`Self::binary`] inside a combine operator, whose applications may be grouped in any way.
    pub fn regrouped_binary(self, op: BinaryOp, other: Self, ty: ScalarType) -> Self {
        let (a, b, format) = (self.history, other.history, Format::of(ty));
        let merged = a.merge(b);
        match op {
            BinaryOp::Add | BinaryOp::Sub => {
                let terms = a.terms.saturating_add(b.terms);
                let roundings = terms.min(format.longest_chain);
                let owed = |part: History| f64::from(roundings - part.roundings) * part.magnitude;
                let history =
                    History { magnitude: a.magnitude + b.magnitude, peak: a.peak + b.peak, terms, roundings, ..merged };
                let sum = match op {
                    BinaryOp::Add if self.is_finite() && other.is_finite() => Self {
                        low: self.low + other.low,
                        high: self.high + other.high,
                        may_be_nan: self.may_be_nan || other.may_be_nan,
                        history,
                    },
                    _ => Self { history, ..self.image(op, other) },
                };
                sum.allowing(owed(a) + owed(b), format)
            }
            BinaryOp::Mul => {
                let history = History { magnitude: a.magnitude * b.magnitude, peak: a.peak * b.peak, ..merged };
                // Underflow in another grouping may turn an infinite product into 0 * inf.
                let may_be_nan = !(self.is_finite() && other.is_finite());
                let product = self.image(op, other);
                Self { history, may_be_nan: may_be_nan || product.may_be_nan, ..product }.allowing(0.0, format)
            }
            BinaryOp::Min | BinaryOp::Max => Self { history: merged, ..self.binary(op, other, ty) },
            _ => self.binary(op, other, ty).repeated(merged.terms, ty),
        }
    }

    /// Widens a sum or product by `owed` unit roundoffs, and by the roundings of this very operation:
    /// theirs, ours, and that of the range's ends.
    fn allowing(self, owed: f64, format: &Format) -> Self {
        let History { magnitude, peak, is_whole, .. } = self.history;
        if is_whole && magnitude <= 2.0 / format.epsilon - 1.0 && peak <= format.largest {
            return Self { history: History { roundings: 0, ..self.history }, ..self };
        }
        let history = History { is_whole: false, ..self.history };
        if peak > format.largest / 2.0 {
            return Self { history, ..Self::anything() };
        }
        let slack = (owed + 3.0 * magnitude) * (format.epsilon / 2.0) + format.underflow(peak, magnitude);
        Self { low: format.round(self.low - slack), high: format.round(self.high + slack), history, ..self }
    }

    /// An operation that is no polynomial may have been applied once for each term, and erred each time.
    fn repeated(self, terms: u32, ty: ScalarType) -> Self {
        let mut result = self.blurred(APPROXIMATE_ULPS * f64::from(terms), ty);
        result.history.terms = terms;
        result
    }
}

/// The minimum, with -0 below 0, and NaN only if both are.
fn lesser(a: f64, b: f64) -> f64 {
    if a.is_nan() || b < a || (a == b && b.is_sign_negative()) { b } else { a }
}

fn greater(a: f64, b: f64) -> f64 {
    -lesser(-a, -b)
}
