//! Kernel hints, which name one of upstream DAPHNE's precompiled kernels: `_OPERATION__TYPE__TYPE…`.
//! There are no such kernels here, so such a hint is only checked.

/// The built-ins whose operation has another name.
const OPERATIONS: [(&str, &str); 34] = [
    ("+", "add concat"),
    ("-", "sub"),
    ("*", "mul"),
    ("/", "div"),
    ("%", "mod"),
    ("^", "pow"),
    ("@", "matMul syrk gemv"),
    ("==", "eq"),
    ("!=", "neq"),
    ("<", "lt"),
    ("<=", "le"),
    (">", "gt"),
    (">=", "ge"),
    ("&&", "and"),
    ("||", "or"),
    ("aggMin", "minAll minRow minCol"),
    ("aggMax", "maxAll maxRow maxCol"),
    ("t", "transpose"),
    ("nrow", "numRows"),
    ("ncol", "numCols"),
    ("ncell", "numCells"),
    ("rand", "randMatrix"),
    ("cbind", "colBind"),
    ("rbind", "rowBind"),
    ("eigen", "eigenCal"),
    ("lowerTri", "tri"),
    ("upperTri", "tri"),
    ("readMatrix", "read"),
    ("readFrame", "read"),
    ("writeMatrix", "write"),
    ("writeFrame", "write"),
    ("conv2d", "conv2DForward"),
    ("max_pool2d", "maxPoolForward"),
    ("avg_pool2d", "avgPoolForward"),
];

/// What stands before and after a built-in's name in that of an operation. The last two imply an axis.
const FORMS: [(&str, &str); 5] = [("", ""), ("ew", ""), ("", "All"), ("", "Row"), ("", "Col")];

/// What the names of argument types start with.
const TYPES: &str = "DenseMatrix_ CSRMatrix_ Matrix_ List_ Column_ Frame Structure int uint size_t float double \
    bool char std_string void GroupEnum CompareOperation";

/// The one of `builtins` that a catalogue means: by its own name, or by that of upstream's operation.
pub fn builtin_of_operation<'a>(operation: &str, builtins: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    let is_named = |builtin: &&str| is_operation_of(operation, builtin, &FORMS[..3]);
    builtins.clone().find(|builtin| *builtin == operation).or_else(|| builtins.clone().find(is_named))
}

fn is_operation_of(operation: &str, builtin: &str, forms: &[(&str, &str)]) -> bool {
    let renamed = OPERATIONS.iter().filter(|(name, _)| *name == builtin).flat_map(|(_, names)| names.split(' '));
    renamed.chain([builtin]).any(|name| {
        forms.iter().any(|(before, after)| operation.eq_ignore_ascii_case(&format!("{before}{name}{after}")))
    })
}

pub fn check(hint: &str, builtin: &str) -> Result<(), String> {
    let is_type = |part: &str| TYPES.split(' ').any(|start| part.starts_with(start));
    let mut parts = hint.split("__");
    let operation = parts.next().and_then(|first| first.strip_prefix('_')).filter(|_| parts.all(is_type));
    let operation = operation.ok_or_else(|| format!("the hint `{hint}` names no kernel"))?;
    match is_operation_of(operation, builtin, &FORMS) {
        true => Ok(()),
        false => Err(format!("the hint `{hint}` names no kernel of `{builtin}`")),
    }
}
