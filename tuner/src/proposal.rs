//! A point that the search wants measured.

use std::rc::Rc;

use crate::Pins;
use crate::space::Trace;
use crate::technique::Origin;

#[derive(Clone, Debug)]
pub struct Proposal<P> {
    pub point: P,
    pub(crate) trace: Rc<Trace>,
    pub(crate) origin: Origin,
}

impl<P> Proposal<P> {
    /// The state that leads to this point.
    pub fn pins(&self) -> Pins {
        self.trace.pins()
    }
}
