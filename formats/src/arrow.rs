//! Arrow IPC: the file format, which is also Feather 2, and for reading the stream format too.

use std::error::Error;
use std::fs::File;
use std::io::{self, Cursor, Write};

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader, read_footer_length};
use arrow_ipc::writer::FileWriter;
use arrow_schema::SchemaRef;
use values::{Frame, parallel};

use super::columnar::decoding;
use super::contents::Contents;
use super::{Problem, Request, columnar, input};

const FORMAT: &str = "Arrow IPC";
/// What each message starts with.
const CONTINUATION: [u8; 4] = [0xff; 4];
/// No codec of the format expands its input further: Zstandard turns 4 bytes into at most 128 KiB.
const MAX_EXPANSION: i64 = 1 << 15;

type Checked<T> = Result<T, Box<dyn Error>>;

pub fn read(mut file: File, request: &mut Request) -> Result<Frame, Problem> {
    let bytes = input::read_rest(&mut file)?;
    let (schema, batches) = match &bytes[..] {
        bytes if bytes.starts_with(b"ARROW1") => read_file(bytes)?,
        bytes if bytes.starts_with(&CONTINUATION) => read_stream(bytes)?,
        _ => return Err(Problem::new("this is neither an Arrow IPC file, such as Feather 2, nor an Arrow stream")),
    };
    drop(bytes);
    columnar::of_batches(&schema, &batches, request)
}

fn read_file(bytes: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>), Problem> {
    decoding(FORMAT, || check_blocks(bytes))?;
    let open = || FileReader::try_new(Cursor::new(bytes), None);
    let (schema, count) = decoding(FORMAT, open).map(|reader| (reader.schema(), reader.num_batches()))?;
    let shares = parallel::try_map(parallel::runs(count, count.div_ceil(parallel::threads())), |share| {
        decoding(FORMAT, || -> Checked<_> {
            let mut reader = open()?;
            reader.set_index(share.start)?;
            let batches = reader.take(share.len()).collect::<Result<Vec<_>, _>>()?;
            if batches.len() == share.len() { Ok(batches) } else { Err("a batch is missing".into()) }
        })
    })?;
    Ok((schema, shares.concat()))
}

fn read_stream(bytes: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>), Problem> {
    decoding(FORMAT, || -> Checked<()> {
        let (mut rest, mut decoded) = (bytes, 0);
        while !rest.is_empty() && rest.get(4..8) != Some(&[0; 4]) {
            rest = check_message(rest, None, &mut decoded)?;
        }
        // The library copies each message.
        Ok(values::memory::admit(decoded.saturating_add(bytes.len()), 1)?)
    })?;
    let reader = decoding(FORMAT, || StreamReader::try_new(bytes, None))?;
    let schema = reader.schema();
    Ok((schema, decoding(FORMAT, || reader.collect())?))
}

/// The library allocates what the file says before it reads, so the sizes are checked first.
fn check_blocks(bytes: &[u8]) -> Checked<()> {
    let (rest, &ending) = bytes.split_last_chunk().ok_or("the file ends too early")?;
    let length = read_footer_length(ending).map_err(|_| "it is cut short, or its footer is damaged")?;
    let start = rest.len().checked_sub(length).ok_or("its footer is longer than the file")?;
    let footer = arrow_ipc::root_as_footer(&rest[start..]).map_err(|_| "its footer is damaged")?;
    footer.schema().map_or(Ok(()), check_byte_order)?;
    let mut decoded = 0;
    for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
        let length = block.bodyLength().saturating_add(block.metaDataLength().into());
        check_message(part(bytes, block.offset(), length)?, Some(block.metaDataLength().into()), &mut decoded)?;
    }
    Ok(values::memory::admit(decoded, 1)?)
}

/// Gives the bytes after the message. In a file, the footer says where its body starts. It adds to `decoded` what its buffers expand to.
fn check_message<'a>(bytes: &'a [u8], body_start: Option<i64>, decoded: &mut usize) -> Checked<&'a [u8]> {
    let start = if bytes.starts_with(&CONTINUATION) { 8 } else { 4 };
    let length = i64::from(i32::from_le_bytes(part(bytes, start - 4, 4)?.try_into()?));
    let message = arrow_ipc::root_as_message(part(bytes, start, length)?).map_err(|_| "a message is damaged")?;
    message.header_as_schema().map_or(Ok(()), check_byte_order)?;
    let body_start = body_start.unwrap_or(start + length);
    let body = part(bytes, body_start, message.bodyLength())?;
    let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
    for buffer in
        batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers()).into_iter().flatten()
    {
        let stated = part(body, buffer.offset(), buffer.length())?.first_chunk().copied().map_or(0, i64::from_le_bytes);
        if stated > buffer.length().saturating_mul(MAX_EXPANSION) {
            return Err("a compressed buffer claims more than it can hold".into());
        }
        *decoded = decoded.saturating_add(stated.max(0) as usize);
    }
    Ok(&bytes[body_start as usize + body.len()..])
}

fn check_byte_order(schema: arrow_ipc::Schema) -> Checked<()> {
    match schema.endianness().equals_to_target_endianness() {
        true => Ok(()),
        false => Err("it is big-endian; pyarrow converts such a file when it reads and writes it".into()),
    }
}

fn part(bytes: &[u8], start: i64, length: i64) -> Checked<&[u8]> {
    let part = || bytes.get(usize::try_from(start).ok()?..)?.get(..usize::try_from(length).ok()?);
    Ok(part().ok_or("it is cut short, or states a wrong size")?)
}

pub fn write(out: &mut dyn Write, contents: &Contents) -> io::Result<()> {
    let open = |schema: &SchemaRef| FileWriter::try_new(out, schema).map_err(io::Error::other);
    let mut writer =
        columnar::write(contents.blocks(), open, |writer, batch| writer.write(batch).map_err(io::Error::other))?;
    writer.finish().map_err(io::Error::other)
}
