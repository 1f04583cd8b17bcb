//! Algebraic rewrites, as named rules on expressions whose types and shapes are known.

mod aggregates;
mod chain;
mod equations;
mod identities;
pub mod named;
mod packing;
mod products;
mod scatters;
mod sparsity;

use elevate::Strategy;

use crate::expression::Expr;
use crate::{Optimization, Options, Purpose};

type Rule = (&'static str, for<'a> fn(Expr<'a>) -> Option<Expr<'a>>);

/// Each with its name in a strategy, what turns it off, and the purposes that it does not serve.
const FAMILIES: [(&str, Optimization, &[Purpose], &[Rule]); 7] = [
    ("identities", Optimization::Rewrites, &[], identities::RULES),
    ("aggregates", Optimization::Rewrites, &[], aggregates::RULES),
    ("products", Optimization::Rewrites, &[], products::RULES),
    ("chains", Optimization::Chains, &[], chain::RULES),
    ("compression", Optimization::Sparsity, &[], sparsity::RULES),
    ("indicators", Optimization::Sparsity, &[Purpose::OneKernel], scatters::RULES),
    ("packing", Optimization::Invariants, &[Purpose::ManyThreads, Purpose::OneKernel], packing::RULES),
];

/// Without an `order`, it applies the rules wherever they fit, until none does.
pub fn strategy<'a>(options: Options<'a>) -> Strategy<'a, Expr<'a>> {
    let Some((program, root)) = options.algebra else {
        let rules = available(options).map(|(_, rule)| Strategy::rule(rule.0, move |&old| applied(rule, old)));
        let own = options.equations.iter().map(|it| Strategy::rule(it.name, move |&old| equated(it, old)));
        return Strategy::first_of(own.chain(rules)).normalize();
    };
    program.strategy(root, named::Rules(options), Box::new(|_, _, preferred| preferred))
}

/// With the names of their families.
fn available(options: Options) -> impl Iterator<Item = (&'static str, &'static Rule)> {
    let families = FAMILIES.into_iter();
    let on = families.filter(move |&(_, switch, unserved, _)| {
        options.optimizations.has(switch) && !unserved.contains(&options.purpose)
    });
    on.flat_map(|(family, .., rules)| rules.iter().map(move |rule| (family, rule)))
}

fn applied<'a>((_, rule): &Rule, old: Expr<'a>) -> Option<Expr<'a>> {
    replaced(old, rule)
}

fn equated<'a>(equation: &ir::Equation, old: Expr<'a>) -> Option<Expr<'a>> {
    replaced(old, |old| equations::apply(equation, old))
}

/// A call knows a constant operand by its value alone, so rewriting one would give the same call again, for ever.
fn replaced<'a>(old: Expr<'a>, rule: impl FnOnce(Expr<'a>) -> Option<Expr<'a>>) -> Option<Expr<'a>> {
    old.known().is_none().then(|| rule(old))?.filter(|&new| can_replace(old, new))
}

/// No rule need think of promotions, broadcasts or how a result prints.
fn can_replace(old: Expr, new: Expr) -> bool {
    let looks = |it: Expr| (it.element(), it.shape(), it.is_scalar(), it.is_from_sparse());
    looks(old) == looks(new)
}

/// The factors of a product that nothing else needs. If it was speculated, so must be what is made of them.
/// One with a diagonal factor is better left whole, to become a scaling.
fn factors(product: Expr) -> Option<[Expr; 2]> {
    let product = product.unshared()?;
    let found = product.speculation().map_or_else(|| product.as_product(), factors)?;
    found.iter().all(|factor| factor.as_diagonal_matrix().is_none()).then_some(found)
}
