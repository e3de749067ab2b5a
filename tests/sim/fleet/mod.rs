//! Whole fleets of real limiters on one simulated table. A scenario is made, run, and judged by the oracle.

mod census;
mod exact;
mod fair;
mod history;
mod judge;
mod operator;
mod random;
mod resharding;
mod run;
mod scenario;
mod seeds;
mod trouble;
mod wire;
