//! Inner joins. The two parts that are expected to give the fewest rows are joined next, and the cheaper to index is indexed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use mdh::Comparison;
use relational::{Expr, Op, Operator, Relation, SortKey};

use super::flow::{Binding, Flow};
use super::index::{Key, keys_among};
use super::pairs::paired;
use super::{Outcome, Runner};

/// The share of pairs that a condition other than a key is taken to pass.
const UNKNOWN_SHARE: f64 = 0.3;
/// An estimate of distinct keys may be this far below their number.
const UNIQUE_SHARE: f64 = 0.6;

const MOST_EQUAL_COLUMNS: usize = 8;

/// Some inputs that have been joined.
struct Part {
    flow: Flow,
    /// An estimate of those that count.
    rows: f64,
    inputs: BTreeSet<usize>,
    /// The input of whose rows it has each at most once, in their order.
    lead: Option<usize>,
    /// Whether its rows come as from loops over its inputs.
    is_in_order: bool,
}

/// A join that could be the next.
#[derive(Clone, Copy)]
struct Step {
    /// The positions of the part that streams, and of the one that is indexed.
    parts: [usize; 2],
    rows: f64,
    has_key: bool,
}

impl Runner<'_> {
    #[inline(never)]
    pub(crate) fn product(&mut self, whole: &Relation, conditions: &[Expr], keeps_order: bool) -> Outcome<Flow> {
        let (reorders, mut conditions) = (self.planner.optimizes_queries(), conditions.to_vec());
        if reorders {
            close(&mut conditions);
        }
        // Groups wait for the other inputs, which may say that few of them are needed.
        let has_groups = |input: &Relation| {
            input.walk().iter().any(|part| matches!(&part.operator, Operator::Group { keys, .. } if !keys.is_empty()))
        };
        // So does the largest file, of which its device may then pass on less.
        let most_stored = whole.inputs.iter().map(|input| self.stored_rows(input)).fold(1, usize::max);
        let waits = |input: &Relation| reorders && (has_groups(input) || self.stored_rows(input) == most_stored);
        let mut waiting = Vec::from_iter(whole.inputs.iter().enumerate().map(|(at, input)| (waits(input), at)));
        waiting.sort_unstable_by(|a, b| b.cmp(a));
        let (mut parts, mut written_order) = (Vec::<Part>::new(), BTreeMap::new());
        while parts.len() > 1 || !waiting.is_empty() {
            let is_due = waiting.last().is_some_and(|(has_waited, _)| !has_waited);
            let step = (!is_due).then(|| next_step(&parts, &conditions, reorders)).flatten();
            if let Some(step) = step.filter(|step| step.has_key || waiting.is_empty()) {
                self.row_bytes = if std::ptr::eq(whole, self.result.0) { self.result.1 } else { 0 };
                let both = step.parts.map(|at| std::mem::replace(&mut parts[at], Part::of(Flow::default(), 0.0, 0)));
                parts[step.parts[0].min(step.parts[1])] = self.inner_join(both, step.rows, &mut conditions)?;
                parts.remove(step.parts[0].max(step.parts[1]));
                continue;
            }
            let (has_waited, position) = waiting.pop().expect("some input is left");
            let mut input = whole.inputs[position].clone();
            for part in parts.iter_mut().filter(|_| has_waited) {
                input = self.informed(input, &mut part.flow, &conditions)?;
            }
            let mut flow = self.flow(&input)?;
            written_order.extend(keeps_order.then(|| (position, SortKey::ascending(flow.row_number()))));
            let rows = if reorders { self.estimate(&flow)? } else { flow.rows as f64 };
            parts.push(Part::of(flow, rows, position));
        }
        let Part { mut flow, is_in_order, .. } = parts.remove(0);
        self.restrict(&mut flow, &conditions)?;
        if keeps_order && !is_in_order {
            self.sort(flow, &Vec::from_iter(written_order.into_values()), None)
        } else {
            Ok(flow)
        }
    }

    /// It takes from `conditions` those that it tests.
    fn inner_join(&mut self, [own, other]: [Part; 2], rows: f64, conditions: &mut Vec<Expr>) -> Outcome<Part> {
        let (columns, mut flow) = ([own.flow.columns(), other.flow.columns()], own.flow);
        let all = &columns[0] | &columns[1];
        let ready = Vec::from_iter(conditions.extract_if(.., |condition| condition.reads_only(&all)));
        // A single row is compared with as a constant is.
        let (mut keys, others) =
            if other.flow.rows == 1 { (Vec::new(), ready) } else { keys_among(&ready, &columns[0], &columns[1]) };
        let mut seen = Vec::new();
        keys.retain(|key| {
            let sides =
                (flow.resolved(&key.probed).clone(), other.flow.resolved(&key.indexed).clone(), key.is_strict());
            (!seen.contains(&sides), seen.push(sides)).0
        });
        let index = self.index(other.flow, keys, flow.rows, false)?;
        let named = |inputs: &BTreeSet<usize>| Vec::from_iter(inputs.iter().map(|at| (at + 1).to_string())).join("+");
        self.explain(|| {
            format!("join input {} with {}: {}", named(&own.inputs), named(&other.inputs), index.describe())
        });
        if index.is_unique() && flow.rows > 0 {
            let probe = self.probe(&mut flow, &index)?;
            index.attach_to(&mut flow, probe.number)?;
            self.restrict(&mut flow, &[probe.filters, vec![probe.is_found], index.untested(), others].concat())?;
        } else {
            flow = paired([&flow, &index.flow], self.pairs(&flow, &index, &others)?)?;
        }
        for [indexed, probed] in index.equal_columns() {
            flow.bind(indexed, Binding::Computed(probed.expr()));
        }
        let rows = if index.is_unique() {
            (rows * index.flow.rows as f64 / other.rows.max(0.5)).min(own.rows)
        } else {
            flow.rows as f64
        };
        let (lead, inputs) = (own.lead.filter(|_| index.is_unique()), &own.inputs | &other.inputs);
        let is_nested = own.is_in_order && other.is_in_order && own.inputs.last() < other.inputs.first();
        Ok(Part { flow, rows, lead, is_in_order: is_nested || lead == inputs.first().copied(), inputs })
    }
}

impl Part {
    fn of(flow: Flow, rows: f64, input: usize) -> Self {
        Self { flow, rows, inputs: [input].into(), lead: Some(input), is_in_order: true }
    }

    /// Estimates of how many combinations of `keys` it has before any filter, and of the rows of the largest table that they are from.
    fn domain<'a>(&self, keys: impl Iterator<Item = &'a Expr>) -> [f64; 2] {
        let mut seen = HashSet::new();
        let keys = keys.map(|key| self.flow.resolved(key)).filter(|key| seen.insert(*key));
        let each = keys.map(|key| self.flow.domain(key).map(|count| count as f64));
        let [distinct, rows] = each.fold([1.0; 2], |[all, most], [own, rows]| [all * own, rows.max(most)]);
        [distinct.min(rows), rows]
    }
}

/// Adds the equalities of columns that follow from the others, so that any two of their inputs can be joined first.
fn close(conditions: &mut Vec<Expr>) {
    let mut classes = Vec::<Vec<Expr>>::new();
    for condition in &*conditions {
        if let (Op::Compare(Comparison::Eq), both @ [a, b]) = (condition.op(), condition.operands())
            && both.iter().all(|side| side.as_column().is_some_and(|it| !it.ty.is_coded() && !it.ty.is_float()))
        {
            let mut class =
                Vec::from_iter(classes.extract_if(.., |class| class.contains(a) || class.contains(b)).flatten());
            class.extend(Vec::from_iter(both.iter().filter(|side| !class.contains(side)).cloned()));
            classes.push(class);
        }
    }
    for class in classes.iter().filter(|class| class.len() <= MOST_EQUAL_COLUMNS) {
        for (a, b) in class.iter().enumerate().flat_map(|(at, a)| class[..at].iter().map(move |b| (a, b))) {
            let [own, swapped] = [(a, b), (b, a)].map(|(a, b)| a.compared(Comparison::Eq, b));
            conditions.extend((!conditions.contains(&own) && !conditions.contains(&swapped)).then_some(own));
        }
    }
}

fn next_step(parts: &[Part], conditions: &[Expr], reorders: bool) -> Option<Step> {
    if parts.len() < 2 || !reorders {
        return (parts.len() > 1).then_some(Step { parts: [0, 1], rows: 0.0, has_key: true });
    }
    let mut edges = BTreeMap::<[usize; 2], Vec<Expr>>::new();
    for condition in conditions {
        let owner =
            |column: &relational::Column| parts.iter().position(|part| part.flow.bindings.contains_key(&column.id));
        let owners = condition.columns().into_iter().map(owner).collect::<Option<BTreeSet<_>>>();
        if let Ok(pair) = Vec::from_iter(owners.into_iter().flatten()).try_into() {
            edges.entry(pair).or_default().push(condition.clone());
        }
    }
    let mut by_size = Vec::from_iter(0..parts.len());
    by_size.sort_by(|&a, &b| parts[a].rows.total_cmp(&parts[b].rows));
    if edges.is_empty() {
        edges.insert([by_size[0].min(by_size[1]), by_size[0].max(by_size[1])], Vec::new());
    }
    let steps = edges.iter().map(|(&pair, conditions)| step(pair, pair.map(|at| &parts[at]), conditions));
    steps.min_by(|a, b| b.has_key.cmp(&a.has_key).then(a.rows.total_cmp(&b.rows)))
}

fn step([first, second]: [usize; 2], [a, b]: [&Part; 2], conditions: &[Expr]) -> Step {
    let (keys, others) = keys_among(conditions, &a.flow.columns(), &b.flow.columns());
    let (of_a, of_b) = (|| keys.iter().map(|key| &key.probed), || keys.iter().map(|key: &Key| &key.indexed));
    let ([a_distinct, a_rows], [b_distinct, b_rows]) = (a.domain(of_a()), b.domain(of_b()));
    // Several keys are seldom independent: together they mostly refer to the smaller table.
    let single = |key: &Key| a.flow.domain(&key.probed)[0].max(b.flow.domain(&key.indexed)[0]) as f64;
    let distinct = keys.iter().map(single).fold(a_distinct.max(b_distinct).min(a_rows.min(b_rows)), f64::max);
    let pairs = a.rows * b.rows / distinct;
    let cost = |streamed: &Part, indexed: &Part, own_distinct: f64, own_rows: f64| {
        let is_unique = own_distinct.min(distinct) >= UNIQUE_SHARE * own_rows.max(indexed.flow.rows as f64);
        0.5 * streamed.rows + if is_unique { indexed.rows } else { 3.0 * indexed.rows + 2.0 * pairs }
    };
    let streams_first = match [a.flow.rows, b.flow.rows] {
        [_, 1] | [1, _] => b.flow.rows == 1,
        _ => keys.is_empty() || cost(a, b, b_distinct, b_rows) <= cost(b, a, a_distinct, a_rows),
    };
    let has_key = !keys.is_empty() || !others.is_empty() && a.flow.rows.min(b.flow.rows) == 1;
    let rows = pairs * UNKNOWN_SHARE.powi(others.len() as i32);
    Step { parts: if streams_first { [first, second] } else { [second, first] }, rows, has_key }
}
