use crate::{Failure, Strategy, Term};

#[derive(Clone, Debug, PartialEq)]
struct Tree(u32, Vec<Tree>);

impl Term for Tree {
    fn children(&self) -> Vec<Self> {
        self.1.clone()
    }

    fn with_children(&self, children: Vec<Self>) -> Self {
        Self(self.0, children)
    }
}

fn halve() -> Strategy<'static, Tree> {
    Strategy::rule("halve", |tree: &Tree| tree.0.is_multiple_of(2).then(|| Tree(tree.0 / 2, tree.1.clone())))
}

/// The numbers of a root, its three children and the last one's child, and how many rules were applied.
fn on(numbers: [u32; 5], strategy: Strategy<Tree>) -> Result<([u32; 5], usize), Failure> {
    let ([root, a, b, c, below], leaf) = (numbers, |number| Tree(number, Vec::new()));
    let (Tree(root, rest), trace) = strategy.apply(&Tree(root, vec![leaf(a), leaf(b), Tree(c, vec![leaf(below)])]))?;
    Ok(([root, rest[0].0, rest[1].0, rest[2].0, rest[2].1[0].0], trace.len()))
}

#[test]
fn each_traversal_reaches_its_places() {
    let numbers = [4, 1, 6, 8, 2];
    assert_eq!(on(numbers, halve().one()), Ok(([4, 1, 3, 8, 2], 1)));
    assert_eq!(on(numbers, halve().some()), Ok(([4, 1, 3, 4, 2], 2)));
    assert_eq!(on(numbers, halve().top_down()), Ok(([2, 1, 6, 8, 2], 1)));
    assert_eq!(on([4, 1, 3, 8, 2], halve().bottom_up()), Ok(([4, 1, 3, 8, 1], 1)));
    assert_eq!(on(numbers, halve().attempt().all_top_down()), Ok(([2, 1, 3, 4, 1], 4)));
    assert_eq!(on(numbers, halve().normalize()), Ok(([1, 1, 3, 1, 1], 7)));
    assert_eq!(on(numbers, halve().all()).unwrap_err().to_string(), "`halve` does not apply");
    assert!(on([2, 1, 1, 1, 2], halve().some()).is_err());
}

#[test]
fn a_failed_attempt_leaves_neither_a_change_nor_a_trace() {
    let numbers = [6, 1, 1, 1, 1];
    assert_eq!(on(numbers, halve().then(halve()).attempt()), Ok((numbers, 0)));
    assert_eq!(on(numbers, Strategy::fail().or(halve()).then(Strategy::id())), Ok(([3, 1, 1, 1, 1], 1)));
    let is_large = Strategy::predicate("is large", |tree: &Tree| tree.0 > 5);
    assert_eq!(on([48, 1, 1, 1, 1], is_large.then(halve()).repeat()), Ok(([3, 1, 1, 1, 1], 4)));
}

#[test]
fn a_strategy_that_does_not_end_is_stopped_even_inside_a_choice() {
    assert_eq!(on([1; 5], Strategy::id().repeat().attempt()), Err(Failure::Endless));
    assert_eq!(on([1; 5], Strategy::recursive(|again| Strategy::id().then(again)).attempt()), Err(Failure::Endless));
}
