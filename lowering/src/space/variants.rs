//! Decisions on the rewrites that come before a schedule.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use machine::Machine;
use mdh::{Kernel, Repeat};

use super::{Decide, Decisions};
use crate::algorithm::{OFFERS, Offer, Rewrite, Rewritten};
use crate::pipeline::Pipeline;

/// More rounds in a pass mean fewer trips through memory, but wider halos and more code.
const ROUNDS_A_PASS: [i64; 10] = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16];
const USUAL_ROUNDS: i64 = 6;

pub(super) struct Variants<'a> {
    pub kernel: Kernel,
    /// All start with these.
    first: Vec<Rewrite>,
    sizes: &'a [i64],
    machine: &'a Machine,
    known: RefCell<HashMap<Vec<Rewrite>, Rc<Variant>>>,
}

/// A kernel after some rewrites.
pub(super) struct Variant {
    rewritten: Rewritten,
    pub pipeline: Pipeline,
    offers: [OnceCell<Offer>; OFFERS.len()],
}

impl<'a> Variants<'a> {
    pub fn new(kernel: &Kernel, first: Vec<Rewrite>, sizes: &'a [i64], machine: &'a Machine) -> Self {
        Self { kernel: kernel.clone(), first, sizes, machine, known: RefCell::default() }
    }

    /// `None` unless they are legal.
    pub fn of(&self, rewrites: &[Rewrite]) -> Option<Rc<Variant>> {
        if !self.known.borrow().contains_key(rewrites) {
            let rewritten = Rewritten::new(&self.kernel, rewrites).ok()?;
            let variant = Variant { pipeline: Pipeline::new(&rewritten), rewritten, offers: Default::default() };
            self.known.borrow_mut().insert(rewrites.to_vec(), variant.into());
        }
        Some(self.known.borrow()[rewrites].clone())
    }

    pub fn exactly(&self, rewrites: Vec<Rewrite>) -> (Vec<Rewrite>, Pipeline) {
        let pipeline = self.of(&rewrites).expect("these rewrites are legal").pipeline.clone();
        (rewrites, pipeline)
    }

    pub fn choose(&self, decide: &mut dyn Decide) -> (Vec<Rewrite>, Pipeline) {
        let (mut rewrites, mut ask) = (self.first.clone(), Decisions::new(decide, 0, 1));
        let longest = self.kernel.repeats.iter().max_by_key(|repeat| repeat.rounds() * repeat.stages_a_round);
        if let Some(repeat) = longest.filter(|_| rewrites.is_empty() && self.machine.gpu.is_none()) {
            let options = ROUNDS_A_PASS.into_iter().filter(|&rounds| rounds <= repeat.rounds() as i64);
            let preferred = self.preferred_rounds(repeat, options.clone());
            rewrites.push(Rewrite::Roll(ask.number("rounds a pass", options, preferred) as usize));
        }
        let mut variant = self.of(&rewrites).expect("these rewrites are legal");
        for (number, offer) in OFFERS.iter().enumerate() {
            let from = variant.clone();
            let offer = from.offers[number].get_or_init(|| offer(&from.rewritten, self.sizes, self.machine));
            let all = [&rewrites[..], &offer.rewrites].concat();
            if !offer.rewrites.is_empty()
                && (offer.is_needed || ask.flag(offer.name, offer.pays))
                && let Some(next) = self.of(&all)
            {
                (rewrites, variant) = (all, next);
            }
        }
        (rewrites, variant.pipeline.clone())
    }

    /// Several only if what is carried leaves the threads' own caches. Rounds that fill no pass cost code of their own.
    fn preferred_rounds(&self, repeat: &Repeat, options: impl Iterator<Item = i64>) -> i64 {
        let bytes: usize = repeat.carried[0].iter().map(|&buffer| self.kernel.buffers[buffer].bytes(self.sizes)).sum();
        let is_large = 2 * bytes > self.machine.l2_bytes * self.machine.threads;
        let wanted = if is_large { (USUAL_ROUNDS / repeat.stages_a_round as i64).max(1) } else { 1 };
        options.min_by_key(|rounds| (rounds - wanted).abs() + repeat.rounds() as i64 % rounds).unwrap_or(1)
    }
}
