//! The CUDA text of a program, compiled for the CPU with `cuda_shim.h`.

use std::fs;
use std::process::Command;

use codegen::Dialect;
use lowering::HostPlan;
use lowering::kir::Program;
use mdh::{Cells, CheckId};

use crate::support::Sandbox;

const OPTIONS: &str = "-std=c++17 -w -ffp-contract=off -fno-strict-aliasing -fno-builtin \
    -fsanitize=alignment,bounds,shift,integer-divide-by-zero -fsanitize-undefined-trap-on-error";

pub struct Shim {
    folder: Sandbox,
    plan: HostPlan,
}

impl Shim {
    /// Optimising takes longer than a small kernel runs.
    pub fn new(program: &Program, is_long: bool) -> Self {
        let (folder, plan) = (Sandbox::new(), program.host_plan());
        let entries: Vec<_> = plan.grids.iter().map(|grid| grid.entry.as_str()).collect();
        let main = format!("int main(int, char** words) {{ return shim::main<{}>(words); }}", entries.join(", "));
        folder.write(
            "kernel.cpp",
            &[
                include_str!("cuda_shim.h"),
                include_str!("cuda_tensor_shim.h"),
                &codegen::device_source(program, Dialect::Cuda),
                &main,
            ]
            .join("\n"),
        );
        let mut compile = Command::new("c++");
        compile.args(OPTIONS.split_whitespace()).args(if is_long { &["-O1", "-march=native"][..] } else { &["-O0"] });
        assert!(
            compile.arg(folder.path("kernel.cpp")).arg("-o").arg(folder.path("kernel")).status().unwrap().success()
        );
        Self { folder, plan }
    }

    pub fn call(&self, sizes: &[i64], inputs: &[Cells], outputs: &mut [&mut [u8]]) -> Result<(), CheckId> {
        let (scratch, status) = (vec![0xff; self.plan.scratch_bytes.evaluate(sizes) as usize], u32::MAX.to_le_bytes());
        let given = inputs.iter().map(|cells| cells.bytes).chain(outputs.iter().map(|bytes| &**bytes));
        let mut files = Vec::new();
        for (number, bytes) in given.chain([&scratch[..], &status]).enumerate() {
            files.push(self.folder.path(&format!("argument{number}")));
            fs::write(&files[number], bytes).unwrap();
        }
        let grids = self.plan.grids.iter().flat_map(|grid| [grid.blocks.evaluate(sizes), grid.threads as i64]);
        let mut run = Command::new(self.folder.path("kernel"));
        run.args(&files).args(sizes.iter().map(i64::to_string)).arg("--").args(grids.map(|number| number.to_string()));
        let ending = run.status().unwrap();
        assert!(ending.success(), "the shim ended with {ending}");

        let mut contents = files.iter().map(|file| fs::read(file).unwrap());
        inputs.iter().for_each(|input| assert!(contents.next().unwrap() == input.bytes, "an input was changed"));
        outputs.iter_mut().for_each(|output| output.copy_from_slice(&contents.next().unwrap()));
        match u32::from_le_bytes(contents.next_back().unwrap().try_into().unwrap()) {
            u32::MAX => Ok(()),
            check => Err(CheckId::from_u32(check)),
        }
    }
}
