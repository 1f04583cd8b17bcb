//! The canonical key under which a kernel's tuning results are stored.

use sha2::{Digest, Sha256};

use crate::Kernel;

impl Kernel {
    /// 32 hexadecimal digits that depend on what is computed, its types and its constant sizes.
    /// Names play no part, nor do the values of run-time arguments.
    pub fn key(&self) -> String {
        let buffers: Vec<_> = self.buffers.values().map(|b| (b.ty, &b.shape, &b.strides, &b.role)).collect();
        let computed = (self.size_arguments, buffers, &self.stages);
        let canonical = match self.bound.is_empty() && self.repeats.is_empty() {
            true => serde_json::to_vec(&computed),
            false => serde_json::to_vec(&(computed, &self.bound, &self.repeats)),
        };
        let canonical = canonical.expect("a kernel is made of sequences and numbers, which always serialise");
        Sha256::digest(canonical)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
