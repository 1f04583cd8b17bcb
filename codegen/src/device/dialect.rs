//! All that OpenCL C and CUDA C spell differently.

use mdh::{Kind, Scalar, ScalarType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Version 1.2.
    OpenCl,
    /// To be compiled with `--fmad=false`: every multiply-add that may fuse is written as one.
    Cuda,
}

/// In a loop, PoCL takes a branch that follows a barrier at once for the same in all work-items. An assumption parts
/// the two at no cost, and its line keeps it from being dropped as a repeat.
const OPENCL_BARRIER: &str = "\
#ifdef POCL_DEVICE_ADDRESS_BITS
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); __builtin_assume(get_local_id(0) != -__LINE__)
#else
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif
";

impl Dialect {
    fn pick<T>(self, opencl: T, cuda: T) -> T {
        match self {
            Self::OpenCl => opencl,
            Self::Cuda => cuda,
        }
    }

    /// Gives the value types their DaphneDSL names, and calls the type of indices `idx`.
    pub(super) fn prelude(self, uses_f64: bool, has_short_indices: bool) -> String {
        let mut text = String::from(self.pick("#pragma OPENCL FP_CONTRACT OFF\n", "// Compile with --fmad=false.\n"));
        if uses_f64 {
            text += self.pick("#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n", "");
        }
        text += self.pick(OPENCL_BARRIER, "");
        for ty in ScalarType::ALL.into_iter().filter(|&ty| !ty.is_half() && (uses_f64 || ty != ScalarType::F64)) {
            let sign = match ty.kind() {
                Kind::Unsigned => "unsigned ",
                Kind::Signed if ty.bytes() == 1 => self.pick("", "signed "),
                _ => "",
            };
            text += &format!("typedef {sign}{} {ty};\n", self.base_name(ty));
        }
        text + if has_short_indices { "typedef si32 idx;\n" } else { "typedef si64 idx;\n" }
    }

    pub(super) fn vector(self, ty: ScalarType, lanes: usize) -> String {
        format!("{}{}{lanes}", if ty.is_unsigned() { "u" } else { "" }, self.base_name(ty).replace(' ', ""))
    }

    /// Without its sign.
    fn base_name(self, ty: ScalarType) -> &'static str {
        match (ty.is_float(), ty.bytes()) {
            (true, 4) => "float",
            (true, _) => "double",
            (_, 1) => "char",
            (_, 2) => "short",
            (_, 4) => "int",
            _ => self.pick("long", "long long"),
        }
    }

    /// Unless told that one block to a multiprocessor is enough, `ptxas` spills to make room for a second.
    pub(super) fn entry(self, threads: usize) -> String {
        self.pick(
            format!("__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void"),
            format!("extern \"C\" __global__ void __launch_bounds__({threads}, 1)"),
        )
    }

    pub(super) fn global(self) -> &'static str {
        self.pick("__global ", "")
    }

    pub(super) fn shared(self) -> &'static str {
        self.pick("__local ", "")
    }

    pub(super) fn constant(self) -> &'static str {
        self.pick("__constant ", "")
    }

    pub(super) fn restrict(self) -> &'static str {
        self.pick(" restrict", " __restrict__")
    }

    pub(super) fn shared_array(self, ty: ScalarType, declarator: &str) -> String {
        self.aligned(self.pick("__local", "__shared__"), ty, declarator)
    }

    pub(super) fn constant_array(self, ty: ScalarType, declarator: &str) -> String {
        self.aligned(self.pick("__constant", "static __device__ const"), ty, declarator)
    }

    fn aligned(self, space: &str, ty: ScalarType, declarator: &str) -> String {
        self.pick(
            format!("{space} {ty} {declarator} __attribute__((aligned(16)))"),
            format!("{space} __align__(16) {ty} {declarator}"),
        )
    }

    pub(super) fn block_number(self) -> &'static str {
        self.pick("get_group_id(0)", "blockIdx.x")
    }

    pub(super) fn thread_number(self) -> &'static str {
        self.pick("get_local_id(0)", "threadIdx.x")
    }

    pub(super) fn barrier(self) -> &'static str {
        self.pick("BARRIER;", "__syncthreads();")
    }

    pub(super) fn atomic_min(self) -> &'static str {
        self.pick("atomic_min", "atomicMin")
    }

    /// OpenCL has it only as an extension, so its devices are not said to have shuffles.
    pub(super) fn shuffle(self, value: &str, thread: &str) -> String {
        self.pick(
            format!("sub_group_shuffle({value}, (ui32){thread} % get_max_sub_group_size())"),
            format!("__shfl_sync(0xffffffffu, {value}, (int)({thread} & 31))"),
        )
    }

    /// Of a signed integer. The lowest stays as it is.
    pub(super) fn absolute(self, value: &str, ty: ScalarType) -> String {
        format!("({ty}){}(({ty}){value})", self.pick("abs", if ty.bytes() == 8 { "absolute64" } else { "absolute32" }))
    }

    /// A function of the C library, for floats of this type.
    pub(super) fn math(self, name: &str, ty: ScalarType) -> String {
        format!("{name}{}", self.pick("", if ty == ScalarType::F32 { "f" } else { "" }))
    }

    pub(super) fn bitcast(self, value: &str, from: ScalarType, to: ScalarType) -> String {
        match (from, to) {
            (ScalarType::F32, _) => format!("({to}){}({value})", self.pick("as_uint", "__float_as_uint")),
            (ScalarType::F64, _) => format!("({to}){}({value})", self.pick("as_long", "__double_as_longlong")),
            (_, ScalarType::F32) => format!("{}((ui32){value})", self.pick("as_float", "__uint_as_float")),
            (_, ScalarType::F64) => format!("{}((si64){value})", self.pick("as_double", "__longlong_as_double")),
            _ => format!("({to}){value}"),
        }
    }

    /// For use in a function, where NVRTC would make a NaN's division at run time.
    pub(super) fn number(self, value: Scalar) -> String {
        let bits = if value.ty() == ScalarType::F32 { ScalarType::Ui32 } else { ScalarType::Ui64 };
        match value.to_f64().is_nan() {
            true => self.bitcast(&self.literal(Scalar::from_bits(bits, value.bits())), bits, value.ty()),
            false => self.literal(value),
        }
    }

    /// A constant expression that needs no parentheses.
    pub(super) fn literal(self, value: Scalar) -> String {
        let (ty, long) = (value.ty(), self.pick("L", "LL"));
        let suffix = if ty == ScalarType::F32 { "f" } else { "" };
        let text = match value {
            _ if ty.is_float() && !value.to_f64().is_finite() => {
                let dividend = if value.to_f64().is_nan() { 0.0 } else { value.to_f64().signum() };
                return format!("({dividend:?}{suffix} / 0.0{suffix})");
            }
            Scalar::F32(value) => format!("{value:?}f"),
            Scalar::F64(value) => format!("{value:?}"),
            // The lowest number has no literal: its magnitude does not fit.
            Scalar::Si32(i32::MIN) => format!("{} - 1", -i32::MAX),
            Scalar::Si64(i64::MIN) => format!("{}{long} - 1", -i64::MAX),
            Scalar::Si64(value) => format!("{value}{long}"),
            Scalar::Ui32(value) => format!("{value}U"),
            Scalar::Ui64(value) => format!("{value}U{long}"),
            _ => value.to_i128().to_string(),
        };
        if text.starts_with('-') { format!("({text})") } else { text }
    }
}
