//! The combinators that take a strategy into a term.

use crate::{Fit, Refusal, Strategy};

pub trait Term: Clone {
    fn children(&self) -> Vec<Self>;

    /// Is given as many as [`Self::children`] has.
    #[must_use]
    fn with_children(&self, children: Vec<Self>) -> Self;
}

impl<'a, T: Term + 'a> Strategy<'a, T> {
    /// On every child. It fails if it does on any.
    #[must_use]
    pub fn all(self) -> Self {
        Self::new(move |term, run| {
            let children: Vec<_> =
                term.children().iter().map(|child| self.run(child, run)).collect::<Result<_, _>>()?;
            Ok(if children.is_empty() { term.clone() } else { term.with_children(children) })
        })
    }

    /// On the first child where it succeeds.
    #[must_use]
    pub fn one(self) -> Self {
        self.on_children("one", 1)
    }

    /// On every child where it succeeds, of which there must be one.
    #[must_use]
    pub fn some(self) -> Self {
        self.on_children("some", usize::MAX)
    }

    /// Once, at the first place from the top where it succeeds.
    #[must_use]
    pub fn top_down(self) -> Self {
        Self::recursive(move |again| self.clone().or(again.one()))
    }

    /// Once, at the first place from the bottom where it succeeds.
    #[must_use]
    pub fn bottom_up(self) -> Self {
        Self::recursive(move |again| again.one().or(self.clone()))
    }

    /// At every place, parents first. It fails if it does at any.
    #[must_use]
    pub fn all_top_down(self) -> Self {
        Self::recursive(move |again| self.clone().then(again.all()))
    }

    /// Anywhere, until it applies nowhere.
    #[must_use]
    pub fn normalize(self) -> Self {
        self.top_down().repeat()
    }

    fn on_children(self, name: &'static str, most: usize) -> Self {
        Self::new(move |term, run| {
            let (mut children, mut changed) = (term.children(), 0);
            let mut nearest = Refusal::new(name, Fit::Nowhere, "finds nothing further in");
            for child in &mut children {
                match (changed < most).then(|| self.recover(child, run)).transpose()? {
                    Some(Ok(result)) => (*child, changed) = (result, changed + 1),
                    Some(Err(refusal)) => nearest = nearest.nearest(refusal),
                    None => break,
                }
            }
            if changed > 0 { Ok(term.with_children(children)) } else { Err(nearest.into()) }
        })
    }
}
