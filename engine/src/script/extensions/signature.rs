//! The calls of a built-in that an implementation can stand for.

use ir::infer::Fact;
use ir::{Accepts, Builtin, Constant, Implementation, Kind, Returns, Type, ValueType};
use mdh::{Scalar, ScalarType};

pub(super) struct Signature {
    /// The overload that it stands for.
    pub base: &'static Builtin,
    /// As a hint is written.
    pub name: String,
    operands: Vec<Pattern>,
    results: Vec<Pattern>,
}

struct Pattern {
    spelling: String,
    kind: Kind,
    /// Without one, any type of number will do.
    element: Option<ScalarType>,
    /// The operand must be this number, and is not passed on.
    fixed: Option<f64>,
}

impl Signature {
    pub fn new(entry: &Implementation) -> Result<Self, String> {
        let parse = |all: &[String]| all.iter().map(|text| Pattern::parse(text)).collect::<Result<Vec<_>, _>>();
        let (operands, results) = (parse(&entry.operands)?, parse(&entry.results)?);
        if results.is_empty()
            || results.iter().any(|result| result.fixed.is_some() || data_type_in(&result.spelling).is_some())
        {
            return Err("`resTypes` must list one or more types of matrices or scalars".into());
        }
        let mut overloads = runtime::builtins(runtime::Mode::Plain);
        overloads.retain(|builtin| builtin.name == entry.builtin);
        let (given, wanted) = (kinds(&operands), kinds(&results));
        let fits = |builtin: &&Builtin| builtin.accepts(&given) && builtin.result_kinds(&given) == wanted;
        let base = overloads.iter().copied().find(fits).ok_or_else(|| {
            let forms = overloads.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ");
            let (given, wanted) = (entry.operands.join(", "), entry.results.join(", "));
            format!("`{}` has no form that takes ({given}) and gives ({wanted}); it is {forms}", entry.builtin)
        })?;
        Ok(Self { base, name: ir::hinted_name(&entry.builtin, &entry.name), operands, results })
    }

    /// The built-in's own, but each takes only the kind that the catalogue states.
    pub fn parameters(&self) -> Vec<(&'static str, Accepts)> {
        let parameter = |(position, pattern): (usize, &Pattern)| {
            let own = self.base.parameter(position).expect("the built-in accepts so many operands");
            let accepts = match pattern.kind {
                _ if self.is_shaping(position) => Accepts::Shaping,
                Kind::Scalar => Accepts::ScalarOrText,
                _ => Accepts::Matrix,
            };
            (own.name, accepts)
        };
        self.operands.iter().enumerate().map(parameter).collect()
    }

    pub fn returns(&self) -> Vec<Returns> {
        self.results.iter().map(|it| if it.kind == Kind::Scalar { Returns::Scalar } else { Returns::Matrix }).collect()
    }

    /// For each operand, the data type that it must have.
    pub fn data_types(&self) -> Vec<Option<&str>> {
        self.operands.iter().map(|pattern| data_type_in(&pattern.spelling)).collect()
    }

    /// Those of `operands` that the implementation receives.
    pub fn passed<T>(&self, operands: impl IntoIterator<Item = T>) -> Vec<T> {
        operands.into_iter().zip(&self.operands).filter(|(_, it)| it.fixed.is_none()).map(|(own, _)| own).collect()
    }

    /// The types that the built-in gives for operands of these types and values, unless the implementation does not fit.
    pub fn result_types(&self, operands: &[(Type, Option<Scalar>)]) -> Result<Vec<Type>, String> {
        let (name, mut facts) = (&self.name, Vec::new());
        for (position, (pattern, &(ty, value))) in self.operands.iter().zip(operands).enumerate() {
            let value = value.filter(|_| self.is_shaping(position));
            if !pattern.admits(ty) || pattern.fixed.is_some_and(|fixed| value.map(Scalar::to_f64) != Some(fixed)) {
                let given = pattern.fixed.and(value).map_or_else(|| spelt(ty), |value| value.to_string());
                return Err(format!(
                    "argument {} of `{name}` must be {}, but is {given}",
                    position + 1,
                    pattern.spelling
                ));
            }
            facts.push(match (ty, value) {
                (Type::Matrix(matrix), _) => Fact::matrix(matrix.element, matrix.shape),
                (tensor @ Type::Tensor(..), _) => Fact::typed(tensor),
                (Type::Scalar(ty), Some(value)) => Fact::Constant(Constant::Scalar(ty, value)),
                (Type::Scalar(ty), None) => Fact::scalar(ty),
            });
        }
        let results = ir::infer::results_of(self.base, &Vec::from_iter(&facts), runtime::foresee)?;
        let checked = |(position, pattern): (usize, &Pattern)| match results.get(position).and_then(Fact::ty) {
            Some(ty) if pattern.admits(ty) => Ok(ty),
            Some(ty) => {
                Err(format!("`{name}` gives {}, where `{}` gives {}", pattern.spelling, self.base.name, spelt(ty)))
            }
            None => {
                Err(format!("`{name}` cannot be called, as the shape of its result does not follow from its operands'"))
            }
        };
        self.results.iter().enumerate().map(checked).collect()
    }

    fn is_shaping(&self, position: usize) -> bool {
        self.operands[position].fixed.is_some() || self.base.is_shaping(position)
    }
}

impl Pattern {
    /// Types may be spelt as in scripts, or as in C++.
    fn parse(text: &str) -> Result<Self, String> {
        let inner = text.split_once('<').and_then(|(_, rest)| rest.strip_suffix('>'));
        let kind = if inner.is_some() || text == "matrix" { Kind::Matrix } else { Kind::Scalar };
        let name = inner.unwrap_or(text);
        let element = ScalarType::ALL.into_iter().find(|ty| [ty.name(), &ty.c_name()].contains(&name));
        let fixed = text.parse().ok().or_else(|| text.parse::<bool>().ok().map(f64::from));
        if element.is_none() && fixed.is_none() && !["matrix", "scalar"].contains(&text) {
            return Err(format!(
                "`{text}` is no type: write `matrix<f64>`, `f64` or the like, `matrix`, `scalar`, or a number"
            ));
        }
        Ok(Self { spelling: text.into(), kind, element, fixed })
    }

    fn admits(&self, ty: Type) -> bool {
        let given = ty.as_matrix().element;
        given != ValueType::Text && self.element.is_none_or(|element| element == given.storage())
    }
}

/// The `rle` of `rle<f64>`.
pub(super) fn data_type_in(spelling: &str) -> Option<&str> {
    spelling.split_once('<').map(|(name, _)| name).filter(|name| !["matrix", "DenseMatrix"].contains(name))
}

fn kinds(patterns: &[Pattern]) -> Vec<Kind> {
    patterns.iter().map(|pattern| pattern.kind).collect()
}

fn spelt(ty: Type) -> String {
    match ty {
        Type::Scalar(element) => element.to_string(),
        Type::Matrix(matrix) => format!("matrix<{}>", matrix.element),
        Type::Tensor(element, _) => format!("tensor<{element}>"),
    }
}
