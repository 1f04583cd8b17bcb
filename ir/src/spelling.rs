//! What a mistyped name was meant to be.

/// The candidate that is nearest to `written`, if about two thirds of it agree. Case does not count.
pub fn closest<'a>(written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let (written, tolerance) = (written.to_lowercase(), (written.len() + 1) / 3);
    let (distance, name) = candidates
        .into_iter()
        .filter(|candidate| tolerance < 32 && candidate.len().abs_diff(written.len()) <= tolerance)
        .map(|candidate| (strsim::osa_distance(&written, &candidate.to_lowercase()), candidate))
        .min()?;
    (distance <= tolerance).then_some(name)
}
