//! The executor of host plans and NVRTC, on code that is written here and not generated.

use devices::CallError;
use devices::gpu::{Buffer, Device, Error, LoadedKernel};
use frontend::Source;
use lowering::{Grid, HostPlan};
use mdh::ScalarType::Si32;
use mdh::{Cells, CheckId, Kernel};

use crate::support;

/// Through the scratch space, it writes twice each input to every other output cell. A 7 fails check 3.
const SPREAD: &str = "
    #define ARGUMENTS global const int *in, global int *out, global int *scratch, global uint *status
    kernel void launch0(ARGUMENTS) {
        size_t i = get_global_id(0);
        if (in[i] == 7) atomic_min(status, 3);
        scratch[i] = 2 * in[i];
    }
    kernel void launch1(ARGUMENTS) { out[2 * get_global_id(0)] = scratch[get_global_id(0)]; }";

fn spread() -> Kernel {
    let text = "Spread<N> := out_view(O<si32>: (i) -> (2*i)) o md_hom<N>(id, (++)) o inp_view(I<si32>: (i) -> (i))";
    let file = frontend::kernel::parse(&Source::new("spread.mdh", text)).unwrap();
    file.instantiate(&file.arguments([("N", "4")]).unwrap()).unwrap().kernel
}

fn plan() -> HostPlan {
    let grid = |entry: &str| Grid { entry: entry.into(), blocks: 2.into(), threads: 2, shared_bytes: 0 };
    HostPlan {
        scratch_bytes: 16.into(),
        can_fail: true,
        uses_f64: false,
        constant_bytes: 0,
        arguments: 4,
        grids: vec![grid("launch0"), grid("launch1")],
    }
}

fn load(device: &Device, source: &str) -> LoadedKernel {
    LoadedKernel::load(device, &spread(), &device.compile(source, &plan()).unwrap()).unwrap()
}

/// The output, which starts as nines.
fn call(code: &mut LoadedKernel, input: &[i64]) -> Result<Vec<i128>, CallError> {
    let input = Cells::encode(input.iter().map(|&value| Si32.of(value)));
    let mut output = Cells::encode([Si32.of(9); 7]);
    code.call(&[], &[Cells { ty: Si32, bytes: &input }], &mut [&mut output])?;
    Ok((0..7).map(|cell| Cells { ty: Si32, bytes: &output }.get(cell).to_i128()).collect())
}

#[test]
fn a_plan_runs_in_order_keeps_unwritten_cells_and_reports_its_check() {
    let Some(device) = support::opencl() else { return };
    let mut code = load(&device, SPREAD);
    assert!(matches!(call(&mut code, &[1, 7, 3, 4]), Err(CallError::Failed(check)) if check == CheckId::from_u32(3)));
    assert_eq!(call(&mut code, &[1, 2, 3, 4]).unwrap(), [2, 9, 4, 9, 6, 9, 8]);
    code.fence_copies();
    assert_eq!(call(&mut code, &[4, 3, 2, 1]).unwrap(), [8, 9, 6, 9, 4, 9, 2]);
    assert_eq!(call(&mut code, &[1, 2, 3]).unwrap_err().to_string(), "I needs 16 bytes, aligned for si32");
    assert_eq!(device.traffic().live_bytes, 0);
}

#[test]
fn poison_shows_an_early_read_and_margins_a_stray_write() {
    let Some(device) = support::opencl() else { return };
    let mut early = load(&device, &SPREAD.replace("scratch[i] = 2", "scratch[i] += 2"));
    early.poison_scratch();
    assert_eq!(call(&mut early, &[1, 2, 3, 4]).unwrap(), [1, 9, 3, 9, 5, 9, 7]);

    for (right, wrong, buffer) in [("out[2 *", "out[-1 + 2 *", "`O`"), ("scratch[i]", "scratch[i + 1]", "`scratch`")] {
        let mut stray = load(&device, &SPREAD.replace(right, wrong));
        stray.fence_copies();
        let error = call(&mut stray, &[1, 2, 3, 4]).unwrap_err().to_string();
        assert!(error.contains("wrote outside") && error.contains(buffer), "{error}");
    }
}

#[test]
fn what_a_device_cannot_do_is_an_error() {
    let Some(device) = support::opencl() else { return };
    let refusal = LoadedKernel::from_source(&device, &spread(), "kernel void launch0() { oops; }", plan()).err();
    assert!(matches!(&refusal, Some(Error::Compilation(log)) if log.contains("oops")), "{refusal:?}");
    assert!(LoadedKernel::load(&device, &spread(), b"no object").is_err());
    assert!(matches!(Buffer::new(&device, Si32, 1 << 50), Err(Error::OutOfMemory(_))));

    let most = device.info().allocation_bytes;
    assert!(matches!(Buffer::new(&device, Si32, most + 4), Err(Error::OutOfMemory(_))));

    let mut wide = plan();
    wide.grids[0].threads = 1 << 20;
    let error = call(&mut LoadedKernel::from_source(&device, &spread(), SPREAD, wide).unwrap(), &[0; 4]);
    assert!(matches!(error, Err(CallError::Device(Error::BlockTooLarge { .. }))), "{error:?}");
}

#[test]
fn nvrtc_fuses_nothing_and_ptxas_takes_its_output() {
    let Some((nvrtc, ptxas)) = support::nvrtc().zip(support::ptxas()) else { return };
    let ptx = nvrtc.ptx(r#"extern "C" __global__ void f(float *x) { x[0] = x[1] * x[2] + x[3]; }"#, "sm_80").unwrap();
    assert!(ptx.contains(".target sm_80") && ptx.contains("mul.rn.f32") && !ptx.contains("fma"), "{ptx}");
    assert!(matches!(nvrtc.ptx("oops", "sm_80"), Err(Error::Compilation(log)) if log.contains("kernel.cu(1)")));

    let sandbox = support::Sandbox::new();
    sandbox.write("f.ptx", &ptx);
    let mut assemble = std::process::Command::new(ptxas);
    assemble.arg("-arch=sm_80").arg(sandbox.path("f.ptx")).arg("-o").arg(sandbox.path("f.cubin"));
    assert!(assemble.status().unwrap().success());
}
