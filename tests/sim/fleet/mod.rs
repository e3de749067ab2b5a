//! Whole fleets of real limiters on one simulated table. A scenario is made, run, and judged by the oracle.

mod exact;
mod history;
mod judge;
mod random;
mod run;
mod scenario;
mod seeds;
mod trouble;
