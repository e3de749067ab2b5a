//! Every number that was chosen by measuring or by judgement, with its reason. No value of any lets two nodes
//! spend one unit. Those of holds and clocks set the size of allowances that `docs/guarantees.md` states.

mod bucket;
mod fraction;
mod node;
mod permits;

pub(crate) use bucket::*;
pub(crate) use fraction::Fraction;
pub(crate) use node::*;
pub(crate) use permits::*;
