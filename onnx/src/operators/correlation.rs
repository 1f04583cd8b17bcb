//! The stage of a convolution. Its result has its channels side by side in memory, which suits vectors at any size of image.

use mdh::{Outside, Scalar, ScalarType};

use super::windows::Windows;
use crate::builder::{Builder, Space};
use crate::call::Call;
use crate::dim::fixed;
use crate::error::{Outcome, require};
use crate::view::{At, View};

/// As the node's attributes describe it, summed in `ty`, and with `border` around the image.
pub fn convolution_in(c: &Call, x: &View, weights: &View, ty: ScalarType, border: Scalar) -> Outcome<View> {
    let weights = weights.with_rank(x.with_rank(3..)?.rank()..=x.rank())?;
    let windows = Windows::new(c.attributes, &x.shape[2..], &fixed(&weights.shape[2..]))?;
    correlated_in(c, [x, &weights], &windows, c.attributes.count("group", Some(1))?, (ty, border))
}

pub fn correlated(b: &Builder, x: &View, weights: &View, windows: &Windows, groups: i64) -> Outcome<View> {
    correlated_in(b, [x, weights], windows, groups, (x.ty.storage().computed(), x.ty.storage().of(0)))
}

fn correlated_in(
    b: &Builder,
    [x, weights]: [&View; 2],
    windows: &Windows,
    groups: i64,
    (ty, border): (ScalarType, Scalar),
) -> Outcome<View> {
    let (filters, channels, count) = (weights.grouped(0, groups)?, weights.shape[1].fixed(), windows.axes.len());
    require!(
        x.shape[1] == groups.saturating_mul(channels),
        "{} does not have the channels of {groups} x {}",
        x.describe(),
        weights.describe()
    );
    let shape = [&[x.shape[0], groups.into(), filters.shape[1]], &windows.places()[..]].concat();
    let (offsets, channel) = (3 + count, 3 + 2 * count);
    let order = [0].into_iter().chain(3..offsets).chain([1, 2]).collect();
    let summed = [windows.lengths(), vec![channels]].concat();
    let at =
        [At::index(0), At::sum(0, &[(1, channels), (channel, 1)])].into_iter().chain(windows.positions(3, offsets));
    let reads = [x.read(at, Outside::Fill(border)), filters.along([1, 2, channel].into_iter().chain(offsets..))];
    b.merged(&b.contract(Space::map(&shape, order), &summed, &reads, ty)?, 1, 2)
}
