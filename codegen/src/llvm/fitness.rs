//! Code that asks the CPU which runs it for the instruction sets that LLVM may use unasked.

use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::values::{FunctionValue, IntValue};

use super::architecture::Architecture;
use super::cpu_model::CpuModel;

/// LLVM's names of features, each with its bit in one word.
type Bits = &'static [(&'static str, u32)];

/// Leaf, subleaf and register of `cpuid`.
#[rustfmt::skip]
const CPUID: [(u32, u32, &str, Bits); 7] = [
    // Bit 27 says that `xgetbv` exists.
    (1, 0, "ecx", &[
        ("sse3", 0), ("ssse3", 9), ("fma", 12), ("sse4.1", 19), ("sse4.2", 20), ("movbe", 22), ("popcnt", 23),
        ("avx", 27), ("avx", 28), ("f16c", 29),
    ]),
    (7, 0, "ebx", &[
        ("bmi", 3), ("avx2", 5), ("bmi2", 8), ("avx512f", 16), ("avx512dq", 17), ("avx512ifma", 21), ("avx512cd", 28),
        ("avx512bw", 30), ("avx512vl", 31),
    ]),
    (7, 0, "ecx", &[
        ("avx512vbmi", 1), ("avx512vbmi2", 6), ("gfni", 8), ("avx512vnni", 11), ("avx512bitalg", 12),
        ("avx512vpopcntdq", 14),
    ]),
    (7, 0, "edx", &[("avx512fp16", 23)]),
    (7, 1, "eax", &[("avxvnni", 4), ("avxifma", 23)]),
    (7, 1, "edx", &[("avxvnniint8", 4), ("avxvnniint16", 10), ("egpr", 21)]),
    (0x8000_0001, 0, "ecx", &[("lzcnt", 5), ("tbm", 21)]),
];

/// The registers that the operating system must save, as `xgetbv` reports them.
const SAVED: Bits = &[("avx", 1), ("avx", 2), ("avx512f", 5), ("avx512f", 6), ("avx512f", 7), ("egpr", 19)];

/// Linux's `AT_HWCAP` and `AT_HWCAP2` on AArch64.
#[rustfmt::skip]
const HWCAPS: [(u64, Bits); 2] = [
    (16, &[
        ("lse", 8), ("fullfp16", 9), ("rdm", 12), ("complxnum", 14), ("rcpc", 15), ("sha3", 17), ("dotprod", 20),
        ("sve", 22), ("rcpc-immo", 26),
    ]),
    (26, &[("sve2", 1), ("i8mm", 13), ("cssc", 34), ("sve2p1", 36), ("mops", 43), ("hbc", 44), ("rcpc3", 46)]),
];

/// Declares what [`missing_features`] calls, so that an export cannot take its name.
pub fn declare<'c>(context: &'c Context, module: &Module<'c>) -> FunctionValue<'c> {
    let (name, word) = ("getauxval", context.i64_type());
    module.get_function(name).unwrap_or_else(|| module.add_function(name, word.fn_type(&[word.into()], false), None))
}

/// An integer that is 0 on a CPU with all that `cpu` has.
pub fn missing_features<'c>(
    context: &'c Context,
    module: &Module<'c>,
    b: &Builder<'c>,
    cpu: &CpuModel,
) -> Result<IntValue<'c>, BuilderError> {
    let features = cpu.features();
    let mask = |bits: Bits| {
        let needed = bits.iter().filter(|(name, _)| features.iter().any(|feature| feature == name));
        needed.fold(0u64, |mask, (_, bit)| mask | 1 << bit)
    };
    match cpu.architecture() {
        Architecture::X86_64 => {
            let (signature, clobbers) = (context.i32_type().fn_type(&[], false), "={ax},~{bx},~{cx},~{dx},~{flags}");
            let test =
                context.create_inline_asm(signature, cpuid_test(mask), clobbers.into(), true, false, None, false);
            Ok(b.build_indirect_call(signature, test, &[], "")?.try_as_basic_value().unwrap_basic().into_int_value())
        }
        Architecture::AArch64 => {
            let (getauxval, word) = (declare(context, module), |value| context.i64_type().const_int(value, false));
            HWCAPS.iter().try_fold(word(0), |missing, &(entry, bits)| {
                let present = b.build_call(getauxval, &[word(entry).into()], "")?.try_as_basic_value().unwrap_basic();
                let absent = b.build_not(present.into_int_value(), "")?;
                b.build_or(missing, b.build_and(absent, word(mask(bits)), "")?, "")
            })
        }
    }
}

/// Leaves its answer in `eax`.
fn cpuid_test(mask: impl Fn(Bits) -> u64) -> String {
    let leaves = CPUID.map(|(leaf, subleaf, register, bits)| {
        (format!("movl $${leaf:#x}, %eax; movl $${subleaf}, %ecx; cpuid"), register, mask(bits))
    });
    let questions = leaves.into_iter().chain([("xorl %ecx, %ecx; xgetbv".into(), "eax", mask(SAVED))]);
    let steps = questions.filter(|&(.., bits)| bits != 0).map(|(question, register, bits)| {
        format!("{question}; notl %{register}; andl $${bits:#x}, %{register}; movl %{register}, %eax; jnz 1f\n")
    });
    steps.collect::<String>() + "xorl %eax, %eax\n1:"
}
