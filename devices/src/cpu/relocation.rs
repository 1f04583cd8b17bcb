//! How the code of this CPU refers to addresses.

#[cfg(target_arch = "aarch64")]
pub use aarch64::{ARCHITECTURE, STUB_CODE};
#[cfg(target_arch = "x86_64")]
pub use x86_64::{ARCHITECTURE, STUB_CODE};

/// A stub is [`STUB_CODE`], which jumps to the address that follows it: the C library may lie beyond a call's reach.
pub const STUB_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub struct Reference {
    pub place: i64,
    pub target: i64,
    pub is_stub: bool,
}

impl Reference {
    /// The address in a stub doubles as an entry of the global offset table.
    fn table_entry(self) -> Option<i64> {
        self.is_stub.then_some(self.target + STUB_CODE.len() as i64)
    }
}

fn overwrite<const N: usize>(bytes: &mut [u8], with: [u8; N]) -> Option<()> {
    bytes.first_chunk_mut().map(|start| *start = with)
}

#[cfg(target_arch = "x86_64")]
mod x86_64 {
    use object::elf::{self, RelocationType};

    use super::{Reference, overwrite};

    pub const ARCHITECTURE: object::Architecture = object::Architecture::X86_64;
    /// `jmp [rip + 2]`, and padding.
    pub const STUB_CODE: [u8; 8] = [0xff, 0x25, 0x02, 0, 0, 0, 0xcc, 0xcc];

    impl Reference {
        /// `bytes` start at the place. `None` for an unknown kind, or too few of them.
        pub fn patch(self, kind: RelocationType, bytes: &mut [u8]) -> Option<()> {
            let target = match kind {
                elf::R_X86_64_64 => return overwrite(bytes, self.target.to_le_bytes()),
                elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => self.target,
                elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => self.table_entry()?,
                _ => return None,
            };
            overwrite(bytes, ((target - self.place) as i32).to_le_bytes())
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use object::elf::{self, RelocationType};

    use super::{Reference, overwrite};

    pub const ARCHITECTURE: object::Architecture = object::Architecture::Aarch64;
    /// `ldr x16, .+8` and `br x16`.
    pub const STUB_CODE: [u8; 8] = [0x50, 0, 0, 0x58, 0, 0x02, 0x1f, 0xd6];

    impl Reference {
        /// `bytes` start at the place. `None` for an unknown kind, or too few of them.
        pub fn patch(self, kind: RelocationType, bytes: &mut [u8]) -> Option<()> {
            let page = |target: i64| {
                let pages = (target >> 12) - (self.place >> 12);
                (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5
            };
            let within_page = |target: i64, scale: u32| (target & 0xfff) >> scale << 10;
            let field = match kind {
                elf::R_AARCH64_ABS64 => return overwrite(bytes, self.target.to_le_bytes()),
                elf::R_AARCH64_PREL32 => self.target - self.place,
                elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => (self.target - self.place) >> 2 & 0x3ff_ffff,
                elf::R_AARCH64_ADR_PREL_PG_HI21 => page(self.target),
                elf::R_AARCH64_ADR_GOT_PAGE => page(self.table_entry()?),
                elf::R_AARCH64_LD64_GOT_LO12_NC => within_page(self.table_entry()?, 3),
                elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => within_page(self.target, 0),
                elf::R_AARCH64_LDST16_ABS_LO12_NC => within_page(self.target, 1),
                elf::R_AARCH64_LDST32_ABS_LO12_NC => within_page(self.target, 2),
                elf::R_AARCH64_LDST64_ABS_LO12_NC => within_page(self.target, 3),
                elf::R_AARCH64_LDST128_ABS_LO12_NC => within_page(self.target, 4),
                _ => return None,
            };
            let instruction = u32::from_le_bytes(*bytes.first_chunk()?);
            overwrite(bytes, (instruction | field as u32).to_le_bytes())
        }
    }
}
