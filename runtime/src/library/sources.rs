//! Files and random matrices, of which each rank makes its own rows.

use std::fs;
use std::path::Path;

use formats::{Contents, Rows};
use values::{Share, Value};

use super::{Mode, Outcome, Routine, World, files, random, read_options};
use crate::{Made, Resources, Source};

/// By the ranks if it is large and they can, and else by `whole`.
pub(super) fn make(
    (source, span): (Source, ir::Span),
    is_for_view: bool,
    mut operands: Vec<Value>,
    (world, resources): (&mut World, &mut dyn Resources),
    whole: &Routine,
) -> Outcome<Vec<Value>> {
    let bytes = match source {
        Source::Random => random::dense_bytes(&operands),
        _ if files::unwritten(world, Path::new(operands[0].text())).is_some() => None,
        _ => fs::metadata(operands[0].text()).ok().filter(fs::Metadata::is_file).map(|file| file.len() as usize),
    };
    let Some(ranks) = bytes.and_then(|bytes| resources.ranks_for(bytes)) else {
        let is_opened = is_for_view && bytes.is_some() && operands.len() == 1;
        return is_opened
            .then(|| files::scan(operands[0].text(), world))
            .flatten()
            .unwrap_or_else(|| whole(operands, world));
    };
    if source == Source::Random {
        random::settle_seed(&mut operands);
    }
    match ranks.make(source, &operands) {
        Ok(Made { value, warnings, .. }) => {
            world.warn(&warnings)?;
            Ok(vec![value])
        }
        Err(finding) => {
            resources.explain_distribution(span, &|| "rank 0 reads or makes all of this value".into());
            // Rank 0 may lack the memory to get as far as the rank that has found a fault.
            whole(operands, world).map_err(|why| match finding {
                Some(finding) if !finding.ends_with(&why.to_string()) => format!("{why}; {finding}").into(),
                _ => why,
            })
        }
    }
}

/// `None` if it can only be made whole.
pub fn make_share(source: Source, operands: &[Value], share: Share) -> Result<Option<Made>, String> {
    if source == Source::Random {
        let (matrix, rows) = random::rows_of(operands, share, Mode::Plain).map_err(|why| why.to_string())?;
        return Ok(Some(Made { value: matrix.into(), rows, warnings: Vec::new(), stamp: String::new() }));
    }
    let (path, options) = (Path::new(operands[0].text()), read_options::of(&operands[1..])?);
    let Ok(file) = fs::metadata(path) else { return Ok(None) };
    let made = |Rows { contents, total, warnings }| Made {
        value: match contents {
            Contents::Matrix(matrix) => matrix.into(),
            Contents::Frame(frame) => frame.into(),
        },
        rows: total,
        warnings: warnings.iter().map(ToString::to_string).collect(),
        stamp: format!("{} {:?}", file.len(), file.modified().ok()),
    };
    let rows = formats::read_share(path, &options, source == Source::FrameFile, share);
    rows.map(|rows| rows.map(made)).map_err(|why| why.to_string())
}
