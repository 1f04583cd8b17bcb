//! Einstein sums in NumPy's notation, as sums of products that are each one stage. Scripts, models and Python share this.
//!
//! ```
//! use mdh::einsum::Subscripts;
//!
//! let shapes = [vec![500, 500], vec![500, 500], vec![500]];
//! let steps = Subscripts::parse("ij,jk,k", 3)?.of_shapes(&shapes)?.steps(usize::MAX);
//! // The vector is multiplied first, and then the result of that, which is operand 3.
//! assert_eq!(Vec::from_iter(steps.iter().map(|step| &step.operands[..])), [[1, 2], [0, 3]]);
//! # Ok::<(), String>(())
//! ```

mod order;

/// A greedy order takes the cube of this many steps.
const MOST_OPERANDS: usize = 256;
/// With the letters, they fit a set of [`order`].
const MOST_ELIDED_AXES: usize = 64;
/// The axes of an ellipsis are named by the bytes from here on, which are no letters.
const FIRST_ELIDED: u8 = 128;
const ELLIPSIS: &str = "...";

/// Such as `bik,bkj->bij`, with the result written out.
pub struct Subscripts {
    operands: Vec<String>,
    result: String,
}

/// The subscripts for operands of certain shapes.
pub struct Contraction {
    operands: Vec<Vec<Axis>>,
    result: Vec<Index>,
}

type Index = u8;
/// One of length 1 is broadcast.
type Axis = (Index, usize);

/// The product of some operands, summed over all but its first dimensions.
#[derive(Debug)]
pub struct Step {
    /// By their numbers. The result of each step is the next operand, and that of the last is the whole sum.
    pub operands: Vec<usize>,
    /// For each of them, the dimension of each axis.
    pub dimensions: Vec<Vec<usize>>,
    pub extents: Vec<usize>,
    /// How many of the dimensions are the axes of its result.
    pub kept: usize,
}

impl Subscripts {
    /// Without `->`, the result has the ellipsis and then the letters that occur once, in alphabetical order.
    pub fn parse(text: &str, count: usize) -> Result<Self, String> {
        let compact = text.replace(' ', "");
        let (left, right) = compact.split_once("->").map_or((&*compact, None), |(left, right)| (left, Some(right)));
        let operands = Vec::from_iter(left.split(',').map(String::from));
        let is_term = |term: &str| term.replacen(ELLIPSIS, "", 1).bytes().all(|letter| letter.is_ascii_alphabetic());
        if !left.split(',').chain(right).all(is_term) {
            return Err(format!("`{text}` is not like `ij,jk->ik`, with letters and at most one `...` in each term"));
        } else if operands.len() != count {
            return Err(format!("the number of operands is {} in `{text}`, but {count} in the call", operands.len()));
        } else if count > MOST_OPERANDS {
            return Err(format!("an Einstein sum has at most {MOST_OPERANDS} operands, not {count}"));
        }
        let singles = String::from_iter(('A'..='z').filter(|&letter| left.matches(letter).count() == 1));
        let implicit = || if left.contains(ELLIPSIS) { ELLIPSIS } else { "" }.to_owned() + &singles;
        let result = right.map_or_else(implicit, String::from);
        let is_sound = |letter| letter == '.' || left.contains(letter) && result.matches(letter).count() == 1;
        if !result.chars().all(is_sound) {
            return Err(format!("the result of `{text}` must name axes of its operands, each once"));
        }
        Ok(Self { operands, result })
    }

    /// Whether the result has no axis, whatever the operands are.
    pub fn gives_scalar(&self) -> bool {
        self.result.is_empty()
    }

    pub fn of_shapes(&self, shapes: &[Vec<usize>]) -> Result<Contraction, String> {
        let (mut operands, mut most_elided) = (Vec::new(), 0);
        for (term, shape) in self.operands.iter().zip(shapes) {
            let elided = shape.len().saturating_sub(term.replace(ELLIPSIS, "").len()).min(MOST_ELIDED_AXES);
            let own = indices(term, elided);
            if own.len() != shape.len() {
                return Err(format!("`{term}` does not name the axes of the shape {shape:?}"));
            }
            operands.push(Vec::from_iter(own.into_iter().zip(shape.iter().copied())));
            most_elided = most_elided.max(elided);
        }
        if most_elided > 0 && !self.result.contains(ELLIPSIS) {
            return Err("the result must keep the axes that `...` stands for".into());
        }
        let all = merged(operands.iter().flatten());
        for own in &operands {
            // A diagonal is not broadcast.
            let fits = |&(index, extent): &Axis| {
                own.iter().all(|other| other.0 != index || other.1 == extent)
                    && (extent == 1 || all.contains(&(index, extent)))
            };
            if let Some(&(index, _)) = own.iter().find(|axis| !fits(axis)) {
                let name = if index < FIRST_ELIDED { char::from(index).to_string() } else { ELLIPSIS.into() };
                return Err(format!("the axis `{name}` has different lengths among the shapes {shapes:?}"));
            }
        }
        Ok(Contraction { operands, result: indices(&self.result, most_elided) })
    }
}

impl Contraction {
    /// Says that an operand is given with its axes in this `order`.
    pub fn permute(&mut self, operand: usize, order: &[usize]) {
        self.operands[operand] = order.iter().map(|&axis| self.operands[operand][axis]).collect();
    }

    /// In the cheapest order that is found. No intermediate has over `most_cells`, unless an operand or the result has.
    pub fn steps(self, most_cells: usize) -> Vec<Step> {
        let Self { mut operands, result } = self;
        let (path, mut steps) = (order::cheapest(&operands, &result, most_cells), Vec::new());
        for (number, taken) in path.iter().enumerate() {
            let own = Vec::from_iter(taken.iter().map(|&operand| std::mem::take(&mut operands[operand])));
            let mut axes = merged(own.iter().flatten());
            let is_read_later = |index| operands.iter().flatten().any(|axis| axis.0 == index && axis.1 != 1);
            let is_kept = |&(index, _): &Axis| result.contains(&index) || is_read_later(index);
            axes.sort_by_key(|axis| !is_kept(axis));
            let kept = axes.partition_point(is_kept);
            if number + 1 == path.len() {
                axes[..kept].sort_by_key(|axis| result.iter().position(|&index| index == axis.0));
            }
            let dimension = |own: &Axis| axes.iter().position(|axis| axis.0 == own.0);
            let dimensions = own.iter().map(|own| own.iter().filter_map(dimension).collect()).collect();
            steps.push(Step {
                operands: taken.clone(),
                dimensions,
                extents: axes.iter().map(|it| it.1).collect(),
                kept,
            });
            operands.push(axes[..kept].to_vec());
        }
        steps
    }
}

/// With so many for its ellipsis, if it has one. Their names count from the last, as broadcasting does.
fn indices(term: &str, elided: usize) -> Vec<Index> {
    let Some((before, after)) = term.split_once(ELLIPSIS) else { return term.into() };
    before.bytes().chain((FIRST_ELIDED..FIRST_ELIDED + elided as u8).rev()).chain(after.bytes()).collect()
}

/// Each index once, in the order of their first axes, and with the length that they are broadcast to.
fn merged<'a>(axes: impl Iterator<Item = &'a Axis>) -> Vec<Axis> {
    let mut all = Vec::<Axis>::new();
    for &(index, extent) in axes {
        match all.iter_mut().find(|known| known.0 == index) {
            Some((_, known @ 1)) => *known = extent,
            Some(_) => {}
            None => all.push((index, extent)),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(text: &str, shapes: &[Vec<usize>], most_cells: usize) -> Vec<Step> {
        Subscripts::parse(text, shapes.len()).unwrap().of_shapes(shapes).unwrap().steps(most_cells)
    }

    fn points(text: &str, shapes: &[Vec<usize>]) -> usize {
        steps(text, shapes, usize::MAX).iter().map(|step| step.extents.iter().product::<usize>()).sum()
    }

    #[test]
    fn an_intermediate_may_be_larger_than_the_operands() {
        let (side, core) = (vec![128, 5, 128], vec![5, 5, 2, 2]);
        let shapes = [side.clone(), core.clone(), core, side, vec![128, 2, 2, 128]];
        assert!(points("apx,pqsu,qrtv,bry,xuvy->astb", &shapes) < 100_000_000);
    }

    #[test]
    fn a_ring_beyond_the_full_search_gets_a_cheap_order() {
        let ring = "abA,bcB,cdC,deD,efE,fgF,ghG,hiH,ijI,jkJ,klK,laL->ABCD";
        assert!(points(ring, &vec![vec![30, 30, 3]; 12]) < 3_000_000);
    }

    #[test]
    fn no_intermediate_is_too_large_for_the_memory() {
        let largest = |most_cells| {
            let steps = steps("ab,ac,ad,bc,bd,cd->", &vec![vec![8, 8]; 6], most_cells);
            steps.iter().map(|step| step.extents[..step.kept].iter().product::<usize>()).max().unwrap()
        };
        assert!(largest(usize::MAX) > 64 && largest(15) <= 64);
    }

    #[test]
    fn an_index_of_one_operand_is_summed_first() {
        assert_eq!(points("ij,kl->ik", &[vec![300, 300], vec![300, 300]]), 3 * 300 * 300);
    }
}
