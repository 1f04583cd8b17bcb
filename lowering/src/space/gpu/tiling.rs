//! How a stage is cut into blocks, threads and registers.

use std::cmp::Reverse;

use machine::Gpu;

use super::most_threads;
use crate::counting::{div_ceil, rounded_up};
use crate::space::profile::Profile;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tiling {
    /// The dimension in which neighbouring threads differ, and which their vectors run along.
    pub along: Option<usize>,
    /// In a block, by dimension.
    pub threads: Vec<i64>,
    /// Of one thread at a time, by dimension.
    pub points: Vec<i64>,
    /// The blocks that share [`parted_dim`].
    pub parts: i64,
}

impl Tiling {
    pub fn single(profile: &Profile, along: Option<usize>) -> Self {
        Self { along, threads: vec![1; profile.extents.len()], points: vec![1; profile.extents.len()], parts: 1 }
    }

    /// One point a thread, and enough threads for a few warps.
    pub fn plain(profile: &Profile, gpu: &Gpu, along: Option<usize>) -> Self {
        let mut tiling = Self::single(profile, along);
        for dim in along.into_iter().chain(profile.kept().rev().filter(|&dim| Some(dim) != along)) {
            let room = most_threads(gpu).min(4 * gpu.warp as i64) / tiling.block_size();
            tiling.threads[dim] = room.min(rounded_up(profile.extents[dim]));
        }
        tiling
    }

    /// The points along `dim` that a block covers at a time.
    pub fn size(&self, dim: usize) -> i64 {
        self.threads[dim] * self.points[dim]
    }

    pub fn block_size(&self) -> i64 {
        self.threads.iter().product()
    }

    /// Vectors that cannot be loaded whole would only spread a warp's accesses over more lines.
    pub fn width(&self, profile: &Profile, gpu: &Gpu) -> i64 {
        let Some(dim) = self.along else { return 1 };
        let contiguous = || profile.streams().filter(|stream| stream.buffer.is_some() && stream.contiguous[dim]);
        let is_whole = |width: i64| contiguous().all(|stream| stream.is_aligned(dim, profile.extents[dim], width));
        let suits = |&width: &i64| width <= profile.width && self.points[dim] % width == 0;
        [4, 2].into_iter().filter(suits).find(|&width| gpu.is_emulated || is_whole(width)).unwrap_or(1)
    }

    /// The dimensions with several threads, the fastest last.
    pub fn thread_order(&self, profile: &Profile) -> Vec<usize> {
        let mut dims: Vec<_> = profile.dims().filter(|&dim| self.threads[dim] > 1).collect();
        let nearest =
            |dim: usize| profile.streams().map(|stream| stream.strides[dim]).filter(|&stride| stride > 0).min();
        dims.sort_by_key(|&dim| (Some(dim) == self.along, Reverse(nearest(dim))));
        dims
    }

    /// What one block has of `dim`, in all.
    pub fn block_extent(&self, profile: &Profile, dim: usize) -> i64 {
        match profile.extents[dim] {
            extent if !profile.combines(dim) => extent.min(self.size(dim)),
            extent if self.parts > 1 && Some(dim) == parted_dim(profile) => {
                extent.min(div_ceil(extent, self.size(dim) * self.parts) * self.size(dim))
            }
            extent => extent,
        }
    }

    pub fn neighbours(&self, profile: &Profile) -> Vec<Self> {
        // A short dimension may also be covered exactly.
        let steps = |number: i64, needed: i64| {
            let (up, down) = (rounded_up(number + 1), rounded_up(number) / 2);
            [up, down, if needed < up { needed } else { 0 }].into_iter().filter(move |&next| next > 0 && next != number)
        };
        let changed = |change: &dyn Fn(&mut Self)| {
            let mut next = self.clone();
            change(&mut next);
            next
        };
        let mut all: Vec<_> = steps(self.parts, i64::MAX).map(|parts| Self { parts, ..self.clone() }).collect();
        for dim in profile.dims() {
            let (threads, points, extent) = (self.threads[dim], self.points[dim], profile.extents[dim]);
            all.extend(
                steps(threads, div_ceil(extent, points)).map(|count| changed(&|next| next.threads[dim] = count)),
            );
            // Elsewhere, unrolling a combined dimension changes no tile, and is decided later.
            if !profile.combines(dim) || Some(dim) == self.along {
                all.extend(
                    steps(points, div_ceil(extent, threads)).map(|count| changed(&|next| next.points[dim] = count)),
                );
            }
        }
        all
    }
}

/// The combined dimension that blocks may share.
pub(super) fn parted_dim(profile: &Profile) -> Option<usize> {
    profile
        .combined()
        .iter()
        .rev()
        .copied()
        .filter(|&dim| profile.can_share(dim))
        .max_by_key(|&dim| profile.extents[dim])
}
