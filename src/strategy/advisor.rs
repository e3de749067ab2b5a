//! The strategy that one bucket has. It is an enum so that a bucket needs no allocation for it.

use std::ops::{Deref, DerefMut};

use super::advice::Strategy;
use super::hostile::Hostile;
use super::tuned::Tuned;

#[derive(Debug)]
pub(crate) enum Advisor {
    Tuned(Tuned),
    Hostile(Hostile),
}

impl Advisor {
    /// Only a simulation has a `hostile_seed`.
    pub(crate) fn new(hostile_seed: Option<u64>) -> Self {
        hostile_seed.map_or_else(|| Self::Tuned(Tuned::default()), |seed| Self::Hostile(Hostile::new(seed)))
    }
}

impl Deref for Advisor {
    type Target = dyn Strategy;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Tuned(tuned) => tuned,
            Self::Hostile(hostile) => hostile,
        }
    }
}

impl DerefMut for Advisor {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Tuned(tuned) => tuned,
            Self::Hostile(hostile) => hostile,
        }
    }
}
