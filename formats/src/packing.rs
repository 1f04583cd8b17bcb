//! General compression around a CSV file, which a second extension names.

use std::io::{self, Read, Write};
use std::path::Path;

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    None,
    Gzip,
    Zstandard,
}

impl Packing {
    pub fn of(path: &Path) -> Self {
        match super::extension(path).as_str() {
            "gz" => Self::Gzip,
            "zst" => Self::Zstandard,
            _ => Self::None,
        }
    }

    pub fn unpacked<'a>(self, bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::None => Box::new(bytes),
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
            Self::Zstandard => Box::new(zstd::Decoder::new(bytes)?),
        })
    }

    pub fn write(self, out: &mut dyn Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        match self {
            Self::None => write(out),
            Self::Gzip => {
                let mut packer = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                write(&mut packer).and_then(|()| packer.try_finish())
            }
            Self::Zstandard => {
                let mut packer = zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                packer.include_checksum(true)?;
                write(&mut packer).and_then(|()| packer.do_finish())
            }
        }
    }
}
