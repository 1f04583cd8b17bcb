//! Reads a long file a window at a time, so that its text is never in memory beside its cells.
//!
//! Only a file that is just as its `.meta` file says is read so. Any other is read whole, which finds out why not.

use std::fs::File;
use std::sync::Arc;

use super::body::Body;
use super::cells::{self, Rules};
use super::fields::Marks;
use super::header;
use super::sample::Sample;
use crate::formats::input;
use crate::formats::meta::Meta;
use crate::formats::text::{BYTE_ORDER_MARK, PIECE_BYTES};
use crate::{Array, parallel};

const PIECES_A_THREAD: usize = 8;

/// The cells as [`cells::parse`] fills them, in arrays of `shape`, and the fields of the header.
pub fn read(file: &File, meta: &Meta, rules: &Rules, shape: [usize; 2]) -> Option<(Vec<Array>, Vec<Arc<str>>)> {
    let length = usize::try_from(file.metadata().ok().filter(|facts| facts.is_file())?.len()).ok()?;
    let room = PIECE_BYTES * (PIECES_A_THREAD * parallel::threads() + 1);
    if length <= room || meta.columns == 0 || meta.rows.checked_mul(meta.columns)? > length {
        return None;
    }
    let mut window = vec![0; room];
    input::fill_from(file, 0, &mut window).ok()?;
    let sample = Sample::take(window.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&window), Some(meta));
    // UTF-16 and archives have zeros.
    if sample.rows.last()?.below.is_empty() || window[..room.min(1024)].contains(&0) {
        return None;
    }
    let (header, below) = sample.split(header::most_headings(&sample, meta), meta.columns);
    let labels =
        header.unwrap_or_default().iter().take(meta.columns).map(|field| Some(field.string().ok()?.trim().into()));
    let labels: Vec<Arc<str>> = labels.collect::<Option<_>>()?;
    meta.check_order(&Vec::from_iter(labels.iter().map(|label| &**label))).ok()?;

    let (separator, mut start) = (sample.separator, room - below.len());
    let mut arrays =
        rules.types.iter().map(|ty| Array::zeroed(ty.storage(), shape.to_vec()).ok()).collect::<Option<Vec<_>>>()?;
    let (mut unfilled, mut rows_left, mut marks) = (cells::unfilled(&mut arrays), meta.rows, Marks::default());
    while start < length {
        let text = &mut window[..room.min(length - start)];
        input::fill_from(file, start as u64, text).ok()?;
        let mut pieces = separator.pieces(text);
        if start + text.len() < length {
            // Its last record may go on.
            pieces.pop();
        }
        start += Some(pieces.iter().map(|piece| piece.len()).sum()).filter(|&bytes: &usize| bytes > 0)?;
        let body = Body::of_pieces(separator, pieces, meta.columns);
        rows_left = rows_left.checked_sub(body.rows())?;
        marks = marks.followed_by(cells::parse_next(&body, rules, &mut unfilled).ok()?.unplaced());
    }
    (rows_left == 0 && marks.check(separator, meta.columns).is_ok()).then_some((arrays, labels))
}
