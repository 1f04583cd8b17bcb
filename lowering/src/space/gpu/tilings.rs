//! The ways to spread a stage over threads and blocks, and a climb to the best of them under the model.

use machine::Gpu;

use super::tiling::{Tiling, parted_dim};
use super::{LONGEST_BODY, MAX_BLOCKS, MAX_PARTIAL_RESULTS, model, most_threads};
use crate::counting::{div_ceil, rounded_down};
use crate::space::profile::Profile;

/// With this many, two blocks of 256 threads fit a multiprocessor.
const PREFERRED_REGISTERS: i64 = 128;
/// The dimensions that are tried as the fastest.
const MAX_STARTS: usize = 3;

/// The best first, and never empty.
pub(super) fn ranked(profile: &Profile, gpu: &Gpu) -> Vec<Tiling> {
    ranked_by(profile, gpu, &|tiling| Some(model::cycles(profile, gpu, tiling)))
}

/// The same for one block of exactly so many threads. Those that are left over go along `spare`.
pub(super) fn ranked_within(profile: &Profile, gpu: &Gpu, threads: i64, spare: usize) -> Vec<Tiling> {
    let filled = |tiling: &Tiling| {
        let mut filled = tiling.clone();
        filled.threads[spare] *= threads / tiling.block_size();
        filled
    };
    let cost = |tiling: &Tiling| {
        let has_registers = model::registers(profile, tiling) * threads <= gpu.registers_per_block as i64;
        let fits = threads % tiling.block_size() == 0 && tiling.parts == 1 && has_registers;
        fits.then(|| model::cycles_within(profile, gpu, &filled(tiling)))
    };
    let threads_per_block = rounded_down(most_threads(gpu).min(1 << threads.trailing_zeros())) as usize;
    ranked_by(profile, &Gpu { threads_per_block, ..*gpu }, &cost).iter().map(filled).collect()
}

/// `None` for a tiling that is out of the question.
type Cost<'a> = &'a dyn Fn(&Tiling) -> Option<f64>;

pub(super) fn ranked_by(profile: &Profile, gpu: &Gpu, cost: Cost) -> Vec<Tiling> {
    let mut starts: Vec<_> = profile.dims().rev().filter(|&dim| profile.fits_registers(dim)).collect();
    let contiguous_bytes = |dim: usize| {
        let contiguous = profile.streams().filter(|stream| stream.buffer.is_some() && stream.strides[dim] == 1);
        contiguous.map(|stream| stream.footprint(&profile.extents)).sum::<f64>()
    };
    starts.sort_by(|&a, &b| contiguous_bytes(b).total_cmp(&contiguous_bytes(a)));
    starts.truncate(MAX_STARTS);
    let alongs = if starts.is_empty() { vec![None] } else { starts.into_iter().map(Some).collect() };
    let mut found: Vec<_> =
        alongs.into_iter().map(|along| climb(profile, gpu, Tiling::plain(profile, gpu, along), cost)).collect();
    found.sort_by(|a, b| a.0.total_cmp(&b.0));
    found.into_iter().map(|(_, tiling)| tiling).collect()
}

/// Doubles or halves one number at a time, or two when that no longer helps.
fn climb(profile: &Profile, gpu: &Gpu, start: Tiling, cost: Cost) -> (f64, Tiling) {
    let fewest = start.along.map(|dim| (dim, if gpu.is_emulated { 1 } else { start.threads[dim].min(8) }));
    let stays_along = |tiling: &Tiling| fewest.is_none_or(|(dim, threads)| tiling.threads[dim] >= threads);
    let best_of = |candidates: &mut dyn Iterator<Item = Tiling>| {
        let legal =
            candidates.filter(|tiling| stays_along(tiling) && tiling.is_legal(profile, gpu, PREFERRED_REGISTERS));
        legal.filter_map(|tiling| Some((cost(&tiling)?, tiling))).min_by(|a, b| a.0.total_cmp(&b.0))
    };
    let mut best = (cost(&start).unwrap_or(f64::INFINITY), start);
    loop {
        let improves = |found: &(f64, Tiling)| found.0 < 0.999 * best.0;
        let near = best.1.neighbours(profile);
        let far = || best_of(&mut near.iter().flat_map(|tiling| tiling.neighbours(profile))).filter(improves);
        match best_of(&mut near.iter().cloned()).filter(improves).or_else(far) {
            Some(better) => best = better,
            None => return best,
        }
    }
}

impl Tiling {
    pub fn is_legal(&self, profile: &Profile, gpu: &Gpu, most_registers: i64) -> bool {
        let (threads, points) = (self.block_size(), self.points.iter().product::<i64>());
        let suits = |dim: usize| {
            let has_use = (self.points[dim] - 1) * self.threads[dim] < profile.extents[dim]
                && self.threads[dim] < 2 * profile.extents[dim];
            self.size(dim) == 1 || profile.fits_registers(dim) && has_use
        };
        let spread = profile.combined().iter().filter(|&&dim| self.threads[dim] > 1).count();
        let results = || profile.kept().map(|dim| profile.extents[dim] as f64).product::<f64>();
        let has_parts = |dim: usize| self.parts <= div_ceil(profile.extents[dim], self.size(dim)).min(MAX_BLOCKS);
        threads <= most_threads(gpu)
            && profile.dims().all(suits)
            && (spread <= 1 || profile.interleaves())
            && (self.parts == 1
                || parted_dim(profile).is_some_and(has_parts) && self.parts as f64 * results() <= MAX_PARTIAL_RESULTS)
            && (points == 1
                || points <= MAX_POINTS
                    && points as f64 * profile.operations <= LONGEST_BODY
                    && model::registers(profile, self) <= most_registers.min(gpu.registers_per_block as i64 / threads))
    }
}

const MAX_POINTS: i64 = 128;
