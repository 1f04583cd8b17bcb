//! Algebraic rewrites, as named rules on expressions whose types and shapes are known.

mod aggregates;
mod chain;
mod identities;
mod indicators;
mod panels;
mod products;
mod sparsity;

use elevate::Strategy;
use ir::builtins::internal::PACKED_PRODUCT;

use crate::expression::Expr;
use crate::{Optimization, Options};

type Rule = (&'static str, for<'a> fn(Expr<'a>) -> Option<Expr<'a>>);

const TRANSPOSES: &[&str] = &["t", "transpose"];

/// Applies the rules wherever they fit, until none does.
pub fn strategy<'a>(options: Options) -> Strategy<'a, Expr<'a>> {
    let families: [(Optimization, &[Rule]); 7] = [
        (Optimization::Rewrites, identities::RULES),
        (Optimization::Rewrites, aggregates::RULES),
        (Optimization::Rewrites, products::RULES),
        (Optimization::Chains, chain::RULES),
        (Optimization::Sparsity, sparsity::RULES),
        (Optimization::Sparsity, if options.is_for_gpu { &[] } else { indicators::RULES }),
        (Optimization::Invariants, if options.is_for_gpu { &[] } else { panels::RULES }),
    ];
    let rules =
        families.into_iter().filter(|(family, _)| options.optimizations.has(*family)).flat_map(|(_, rules)| rules);
    let checked = |&(name, rule): &Rule| {
        Strategy::rule(name, move |&old: &Expr<'a>| rule(old).filter(|&new| can_replace(old, new)))
    };
    Strategy::first_of(rules.map(checked)).normalize()
}

/// No rule need think of promotions, broadcasts or how a result prints.
fn can_replace(old: Expr, new: Expr) -> bool {
    let looks = |it: Expr| (it.element(), it.shape(), it.is_scalar(), it.is_from_sparse());
    looks(old) == looks(new)
}

/// The factors of a product that nothing else needs. If it was speculated, so must be what is made of them.
fn factors(product: Expr) -> Option<[Expr; 2]> {
    let product = product.unshared()?;
    product.speculation().map_or_else(|| product.operands_of(&["@", &PACKED_PRODUCT.name]), factors)
}
