//! Random scripts whose results do not depend on rounding: every finite value is a whole number, far below 2^53.
//!
//! They write their results as `$folder/N.csv`. Their matrices are large enough to be fused, and hold NaN and infinities.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const LARGEST: f64 = 1e6;
const FUNCTIONS: &str = "def blend(a: matrix<f64>, b) { c = a - b; return (c > 0.0) ? c : a; }
def outerBlend(a) { return blend(a * 2.0, a) + 0.0; }
def clip(x) { if (x > 2.0) x = 2.0; return x; }
";

#[derive(Clone)]
struct Variable {
    name: String,
    shape: [usize; 2],
    /// Of its finite cells.
    bound: f64,
    may_be_infinite: bool,
}

struct Writer {
    random: ChaCha8Rng,
    text: String,
    variables: Vec<Variable>,
    /// The long extent and the short ones.
    extents: [usize; 3],
    names: usize,
}

/// It must be translated with `select_matrix_repr`, which makes some of its inputs sparse.
pub fn random_script(seed: u64) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let extents = [[0, 3, 2], [7, 5, 1], [1409, 24, 3], [2003, 17, 20], [211, 211, 9], [40_001, 1, 2]];
    let extents = extents[[0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5][random.random_range(0..11)]];
    let mut writer = Writer { random, text: FUNCTIONS.into(), variables: Vec::new(), extents, names: 0 };
    let [rows, columns, _] = extents;
    (0..2).for_each(|_| _ = writer.input([rows, columns]));
    writer.text += "now();\n";
    let first = writer.variables.len();
    for _ in 0..writer.random.random_range(4..14) {
        if writer.percent(12) { writer.control() } else { _ = writer.statement() }
    }
    let last = writer.variables.len() - 1;
    for number in first..=last {
        if number == last || writer.percent(30) {
            writer.text += &format!("writeMatrix({}, $folder + \"/{number}.csv\");\n", writer.variables[number].name);
        }
    }
    writer.text
}

impl Writer {
    fn percent(&mut self, chance: u32) -> bool {
        self.random.random_ratio(chance, 100)
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.random_range(0..choices.len())].clone()
    }

    fn define(&mut self, expression: String, shape: [usize; 2], bound: f64, may_be_infinite: bool) -> Variable {
        let (expression, bound) =
            if bound > LARGEST { (format!("({expression}) % 7.0"), 7.0) } else { (expression, bound) };
        self.names += 1;
        let variable = Variable { name: format!("v{}", self.names), shape, bound, may_be_infinite };
        self.text += &format!("{} = {expression};\n", variable.name);
        self.variables.push(variable.clone());
        variable
    }

    /// It is made before everything else, so that it ends no block.
    fn input(&mut self, shape @ [rows, columns]: [usize; 2]) -> Variable {
        let (later, seed) = (self.text.split_off(FUNCTIONS.len()), self.random.random_range(0..1000));
        let density = if self.percent(20) && rows.min(columns) > 1 { 0.05 } else { 1.0 };
        let special = self.percent(25).then(|| self.one_of(&["nan", "inf", "-inf"])).filter(|_| rows * columns > 0);
        let cells = format!("as.f64(rand({rows}, {columns}, -3, 4, {density:?}, {seed}))");
        let variable = self.define(cells, shape, 4.0, special.is_some_and(|value| value != "nan"));
        if let Some(value) = special {
            self.text += &format!("{}[{}, {}] = {value};\n", variable.name, seed % rows, seed % columns);
        }
        self.text += &later;
        variable
    }

    /// Mostly a recent one, so that chains grow long.
    fn any(&mut self) -> Variable {
        let skipped = if self.percent(60) { self.variables.len().saturating_sub(2) } else { 0 };
        let chosen = self.random.random_range(skipped..self.variables.len());
        self.variables[chosen].clone()
    }

    fn shaped(&mut self, fits: impl Fn([usize; 2]) -> bool, otherwise: [usize; 2]) -> Variable {
        let fitting: Vec<_> = self.variables.iter().filter(|variable| fits(variable.shape)).cloned().collect();
        if fitting.is_empty() || self.percent(15) { self.input(otherwise) } else { self.one_of(&fitting) }
    }

    fn statement(&mut self) -> Variable {
        let a = self.any();
        match self.random.random_range(0..20) {
            0..3 => self.unary(&a),
            3..9 => self.binary(&a),
            9..13 => self.aggregate(&a),
            13..17 => self.product(&a),
            17 if a.shape[0] > 1000 && a.shape[1] > 0 => self.by_label(&a),
            18 if a.shape.iter().all(|&extent| extent < 100) => self.scaled(&a),
            _ => self.rearranged(&a),
        }
    }

    fn unary(&mut self, a: &Variable) -> Variable {
        let forms = [
            "-@",
            "abs(@)",
            "@ * 1.0",
            "@ / 1",
            "@ - 0.0",
            "3.0 * @",
            "floor(@ / 3.0)",
            "@ > 0.0",
            "round(exp(min(@, 1.0)))",
            "outerBlend(@)",
            "map(@, clip)",
            "@ + (2.0 - 1.0)",
            "isNan(@)",
        ];
        let form = self.one_of(&forms).replace('@', &a.name);
        self.define(format!("as.f64({form})"), a.shape, 3.0 * a.bound + 3.0, a.may_be_infinite)
    }

    fn binary(&mut self, a: &Variable) -> Variable {
        let b = self.shaped(|shape| (0..2).all(|axis| [1, a.shape[axis]].contains(&shape[axis])), a.shape);
        let form =
            self.one_of(&["# + @", "# - @", "# * @", "# * @", "max(#, @)", "min(@, #)", "# == @", "blend(#, @)"]);
        let (expression, bound) = (form.replace('#', &a.name).replace('@', &b.name), (a.bound + 1.0) * (b.bound + 1.0));
        self.define(expression, a.shape, bound, a.may_be_infinite || b.may_be_infinite)
    }

    fn aggregate(&mut self, a: &Variable) -> Variable {
        let cells = a.shape[0] * a.shape[1];
        let name =
            if cells == 0 { "sum" } else { self.one_of(&["sum", "sum", "sum", "aggMax", "aggMin", "mean", "idxMax"]) };
        let (expression, shape) = match self.random.random_range(usize::from(name == "idxMax")..3) {
            0 => (format!("as.matrix({name}({}))", a.name), [1, 1]),
            1 => (format!("{name}({}, 0)", a.name), [a.shape[0], 1]),
            _ => (format!("{name}({}, 1)", a.name), [1, a.shape[1]]),
        };
        let expression =
            if ["mean", "idxMax"].contains(&name) { format!("floor(as.f64({expression}))") } else { expression };
        self.define(
            expression,
            shape,
            (a.bound + 1.0) * (cells / (shape[0] * shape[1]).max(1)) as f64,
            a.may_be_infinite,
        )
    }

    fn product(&mut self, a: &Variable) -> Variable {
        let (short, transposes) = (self.one_of(&[1, self.extents[1], self.extents[2]]), self.percent(40));
        let [rows, inner] = if transposes { [a.shape[1], a.shape[0]] } else { a.shape };
        let b = self.shaped(|shape| shape[0] == inner && shape[1] * rows <= 100_000, [inner, short]);
        let expression = format!("{} @ {}", if transposes { format!("t({})", a.name) } else { a.name.clone() }, b.name);
        let is_infinite = a.may_be_infinite || b.may_be_infinite;
        self.define(expression, [rows, b.shape[1]], a.bound * b.bound * inner as f64, is_infinite)
    }

    fn scaled(&mut self, a: &Variable) -> Variable {
        let (axis, form) = self.one_of(&[(0, "diagMatrix(#) @ $"), (1, "$ @ diagMatrix(#)")]);
        let scales = self.shaped(|shape| shape == [a.shape[axis], 1], [a.shape[axis], 1]);
        let expression = form.replace('#', &scales.name).replace('$', &a.name);
        self.define(expression, a.shape, a.bound * scales.bound, a.may_be_infinite || scales.may_be_infinite)
    }

    /// Some rows have no label, and some labels are not consecutive.
    fn by_label(&mut self, a: &Variable) -> Variable {
        let ([rows, columns], labels) = (a.shape, self.one_of(&["-2.0, 6.0", "0.0, 8.0", "-8.0, 8.0, 2.0"]));
        let values = self.shaped(|shape| shape == [rows, 1], [rows, 1]).name;
        let (form, shape) = self.one_of(&[
            ("t(#) @ $", [9, columns]),
            ("t($) @ #", [columns, 9]),
            ("t(#) @ $ + t(sum(#, 1))", [9, columns]),
            ("sum(t(#), 0)", [9, 1]),
        ]);
        let expression = form.replace('#', &format!("outerEq({values}, t(seq({labels})))")).replace('$', &a.name);
        self.define(expression, shape, (a.bound + 1.0) * rows as f64, a.may_be_infinite)
    }

    fn rearranged(&mut self, a: &Variable) -> Variable {
        let (name, [rows, columns]) = (&a.name, a.shape);
        let (expression, shape) = match self.random.random_range(0..9) {
            0 if rows > 2 => (format!("{name}[1:nrow({name}) - 1, ] - {name}[2:, ]"), [rows - 2, columns]),
            1 if columns > 1 => (format!("{name}[, 1:] + {name}[, 0:-1]"), [rows, columns - 1]),
            2 if rows > 0 => (format!("{name}[-1, ]"), [1, columns]),
            3 if columns < 100 => (format!("cbind({name}, fill(1.0, {rows}, 1))"), [rows, columns + 1]),
            4 => (format!("reshape({name}, {columns}, {rows})"), [columns, rows]),
            5 => (format!("reverse({name})"), a.shape),
            6 if rows == columns => (format!("diagVector({name})"), [rows, 1]),
            7 if rows > 0 => (format!("{name}[(seq(0, {rows} - 1) * 7) % {rows}, ]"), a.shape),
            _ => (format!("t({name})"), [columns, rows]),
        };
        self.define(expression, shape, 2.0 * a.bound, a.may_be_infinite)
    }

    /// A loop or a branch that changes one variable. Some of its work does not depend on that.
    fn control(&mut self) {
        let a = self.any();
        let state = self.define(a.name.clone(), a.shape, a.bound.max(7.0), true);
        let head = self.one_of(&[
            "for (i in 1:3)",
            "for (i in 1:2) for (j in 1:2)",
            "if (2 > 1)",
            "if (2 < 1)",
            "if (sum(fill(1, 2, 2)) > 3)",
        ]);
        self.text += &format!("{head} {{\n");
        let outside = self.variables.len();
        (0..3).for_each(|_| _ = self.statement());
        let change = self.shaped(|shape| (0..2).all(|axis| [1, a.shape[axis]].contains(&shape[axis])), a.shape);
        self.text += &format!("{0} = ({0} + {1}) % 7.0;\n}}\n", state.name, change.name);
        self.variables.truncate(outside);
    }
}
