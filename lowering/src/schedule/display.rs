//! A schedule as an indented tree of loops, for people.

use std::fmt;

use mdh::{Access, Combine, Operand};

use super::{Launch, Nest, Schedule, SharedCopy, Staging, Step};

/// What a loop over such a dimension is called.
pub(crate) fn verb(combine: &Combine) -> &'static str {
    match combine {
        Combine::Concat => "for",
        Combine::Reduce(_) => "reduce",
        Combine::Scan(_) => "scan",
    }
}

pub(crate) fn index_name(names: &[String], dim: usize) -> String {
    names.get(dim).cloned().unwrap_or_else(|| format!("d{dim}"))
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, launch) in self.launches.iter().enumerate() {
            for rolled in self.loops.iter().filter(|rolled| rolled.stages.start == number) {
                match rolled.only_if {
                    Some(flag) => writeln!(f, "only if a result {}", self.buffers[flag].name)?,
                    None => writeln!(f, "repeat {} times", rolled.passes)?,
                }
            }
            let mut outer = usize::from(self.loops.iter().any(|rolled| rolled.stages.contains(&number)));
            if self.prepared.contains(&number) {
                writeln!(f, "before the first call")?;
                outer += 1;
            }
            let indent = "  ".repeat(outer);
            match launch {
                Launch::Single { splits, nest } => {
                    for (depth, split) in splits.iter().enumerate() {
                        writeln!(
                            f,
                            "{indent}{:1$}parallel {2} by {3}",
                            "",
                            2 * depth,
                            nest.index(split.dim),
                            split.chunk
                        )?;
                    }
                    self.write_nest(f, nest, outer + splits.len())?;
                }
                Launch::Swept(swept) => {
                    write!(f, "{indent}parallel rows by {}\n{indent}  sweep rows by {}", swept.chunk, swept.tile)?;
                    for (number, private) in swept.private.iter().enumerate() {
                        write!(
                            f,
                            "{} {}",
                            if number == 0 { ", with tiles of" } else { "," },
                            self.buffers[private.buffer].name
                        )?;
                    }
                    writeln!(f)?;
                    for member in &swept.members {
                        writeln!(f, "{indent}    with {} as the rows", member.nest.index(member.dim))?;
                        self.write_nest(f, &member.nest, outer + 3)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Nest {
    fn index(&self, dim: usize) -> String {
        index_name(&self.indices, dim)
    }
}

impl Schedule {
    fn write_nest(&self, f: &mut fmt::Formatter<'_>, nest: &Nest, mut depth: usize) -> fmt::Result {
        let stage = &nest.stage;
        for step in &nest.steps {
            write!(f, "{:1$}", "", 2 * depth)?;
            match step {
                Step::Loop(over) => {
                    write!(f, "{} {} by {}", verb(&stage.combine[over.dim]), nest.index(over.dim), over.size)?;
                    let threads = if over.is_register { nest.threads_along(over.dim) } else { 1 };
                    if threads > 1 {
                        write!(f, ", on {threads} threads")?;
                    }
                    match nest.width(over.dim) {
                        _ if !over.is_register || over.size == threads => writeln!(f)?,
                        1 => writeln!(f, ", unrolled")?,
                        width => writeln!(f, ", as {} x {width} lanes", over.size / threads / width)?,
                    }
                    depth += 1;
                }
                Step::Pack { operand, layout } => {
                    let when = if nest.prepared.contains(operand) { ", before the first call" } else { "" };
                    writeln!(f, "pack {} as {layout}{when}", self.operand_name(&stage.operands[*operand]))?;
                }
                Step::Stage(Staging { tiles, copies, double_buffered, pipeline, .. }) => {
                    let copy = |copy: &SharedCopy| {
                        let extents: Vec<_> =
                            copy.axes.iter().map(|axis| format!("{}:{}", nest.index(axis.dim), axis.size)).collect();
                        let name = self.operand_name(&stage.operands[copy.operand]);
                        format!("{name}[{}]+{}", extents.join(" "), copy.padding)
                    };
                    write!(f, "share {}", copies.iter().map(copy).collect::<Vec<_>>().join(", "))?;
                    tiles.iter().try_for_each(|over| write!(f, ", {} by {}", nest.index(over.dim), over.size))?;
                    pipeline.iter().try_for_each(|tiles| write!(f, ", in a pipeline of {tiles}"))?;
                    writeln!(f, "{}", if *double_buffered { ", double-buffered" } else { "" })?;
                    depth += 1;
                }
                Step::Produce { nest: producer, .. } => {
                    writeln!(f, "produce{}", if nest.slides { ", sliding" } else { "" })?;
                    self.write_nest(f, producer, depth + 1)?;
                }
            }
        }
        let sources = stage.reads().filter(|read| stage.writes().all(|write| write.buffer != read.buffer));
        write!(f, "{:1$}{2} <- {3}", "", 2 * depth, self.names(nest.results()), self.names(sources))?;
        if nest.tensor().is_some() {
            write!(f, ", on tensor cores")?;
        }
        if nest.epilogue.is_some() {
            write!(f, ", finished in registers")?;
        }
        if nest.accumulators > 1 {
            write!(f, " ({} accumulators a cell)", nest.accumulators)?;
        }
        if let Some(buffer) = stage.group_buffer() {
            write!(f, ", grouped by {}", self.buffers[buffer].name)?;
        }
        if nest.skips {
            write!(f, ", skipping losers")?;
        }
        for ahead in &nest.prefetches {
            let name = ahead.operand.map_or("results", |operand| self.operand_name(&stage.operands[operand]));
            write!(f, ", prefetching {name} at {} + {}", nest.index(ahead.dim), ahead.distance)?;
        }
        writeln!(f, "{}{}", if nest.peels { ", peeled" } else { "" }, if nest.streams { ", streamed" } else { "" })
    }

    fn operand_name(&self, operand: &Operand) -> &str {
        operand.access().map_or("an index", |access| self.name(access))
    }

    fn name(&self, access: &Access) -> &str {
        &self.buffers[access.buffer].name
    }

    fn names<'a>(&self, accesses: impl Iterator<Item = &'a Access>) -> String {
        let mut names: Vec<_> = accesses.map(|access| self.name(access)).collect();
        names.dedup();
        names.join(", ")
    }
}
