//! The PTX instructions that CUDA C has no words for, as functions. A simulation defines them in its own way.

use lowering::kir::{Op, Program, Statement};
use mdh::ScalarType;

/// Each by the start of its calls.
const FIXED: [(&str, &str); 7] = [
    ("dynamic_shared(", "ui8* dynamic_shared() { extern __shared__ __align__(16) ui8 bytes[]; return bytes; }"),
    ("absolute32(", r#"si32 absolute32(si32 x) { si32 y; asm("abs.s32 %0, %1;" : "=r"(y) : "r"(x)); return y; }"#),
    ("absolute64(", r#"si64 absolute64(si64 x) { si64 y; asm("abs.s64 %0, %1;" : "=l"(y) : "l"(x)); return y; }"#),
    ("negative32(", r#"si32 negative32(si32 x) { si32 y; asm("neg.s32 %0, %1;" : "=r"(y) : "r"(x)); return y; }"#),
    ("commit_copies(", r#"void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }"#),
    ("await_copies<", r#"void await_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(N) : "memory"); }"#),
    (
        "copy_async<",
        r#"void copy_async(void* to, const void* from, bool reads) {
  const ui32 cell = (ui32)__cvta_generic_to_shared(to);
  const ui64 source = __cvta_generic_to_global(from);
  if (N == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(cell), "l"(source), "r"(reads ? 16 : 0) : "memory");
  else asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" :: "r"(cell), "l"(source), "n"(N), "r"(reads ? N : 0) : "memory");
}"#,
    ),
];

/// Of those that `code`, the text of `program`, calls.
pub(super) fn definitions(program: &Program, code: &str) -> String {
    let mut functions = Vec::new();
    for (call, text) in FIXED.into_iter().filter(|(call, _)| code.contains(call)) {
        functions.push((if call.ends_with('<') { "template <int N> " } else { "" }, text.to_owned()));
    }
    for statement in program.launches.iter().flat_map(|launch| launch.body.walk()) {
        let function = match *statement {
            Statement::Let(_, Op::LoadMatrices { is_transposed, .. }) => ("", loading(is_transposed)),
            Statement::Let(_, Op::MultiplyMatrices(factors, ..)) => ("", multiplying(factors)),
            _ => continue,
        };
        functions.extend((!functions.contains(&function)).then_some(function));
    }
    let text =
        String::from_iter(functions.iter().map(|(head, text)| format!("{head}__device__ __forceinline__ {text}\n")));
    if text.is_empty() { text } else { format!("#ifndef DAPHNE_SIMULATION\n{text}#endif\n") }
}

pub(super) fn load_name(is_transposed: bool) -> &'static str {
    if is_transposed { "load_matrices_transposed" } else { "load_matrices" }
}

fn loading(is_transposed: bool) -> String {
    let (name, modifier) = (load_name(is_transposed), if is_transposed { ".trans" } else { "" });
    format!(
        r#"uint4 {name}(const void* row) {{
  uint4 w;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
    : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w) : "r"((ui32)__cvta_generic_to_shared(row)) : "memory");
  return w;
}}"#
    )
}

fn in_ptx(factor: ScalarType) -> &'static str {
    match factor {
        ScalarType::F16 => "f16",
        ScalarType::Bf16 => "bf16",
        ScalarType::F32 => "tf32",
        ScalarType::Si8 => "s8",
        ScalarType::Ui8 => "u8",
        _ => unreachable!("tensor cores take no {factor}"),
    }
}

pub(super) fn multiply_name([a, b]: [ScalarType; 2]) -> String {
    format!("mma_{}_{}", in_ptx(a), in_ptx(b))
}

fn multiplying(factors: [ScalarType; 2]) -> String {
    let (name, [a, b], depth) = (multiply_name(factors), factors.map(in_ptx), 32 / factors[0].bytes());
    let (vector, total, r) = if factors[0].bytes() == 1 { ("int4", "s32", 'r') } else { ("float4", "f32", 'f') };
    format!(
        r#"{vector} {name}({vector} c, uint4 a, uint2 b) {{
  asm volatile("mma.sync.aligned.m16n8k{depth}.row.col.{total}.{a}.{b}.{total} {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
    : "+{r}"(c.x), "+{r}"(c.y), "+{r}"(c.z), "+{r}"(c.w) : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  return c;
}}"#
    )
}
