//! Whole fleets of real limiters on one simulated table. A scenario is made, run, and judged by the oracle.

// Making a scenario.
mod plans;
mod random;
mod scenario;
mod traffic;
mod trouble;

// Running it.
mod caller;
mod history;
mod operator;
mod run;
mod spells;
mod trace;
mod weather;
mod wire;

// Judging it.
mod account;
mod answers;
mod census;
mod judge;
mod limits;
mod model;
mod service;
mod usage;

// The tests.
mod exact;
mod fair;
mod resharding;
mod seeds;
