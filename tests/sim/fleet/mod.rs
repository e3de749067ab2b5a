//! Whole fleets of real limiters on one simulated table. A scenario is made, run, and judged by the oracle.

// Making a scenario.
mod budgets;
mod caps;
mod plans;
mod random;
mod rule;
mod scenario;
mod traffic;
mod trouble;

// Running it.
mod caller;
mod events;
mod history;
mod operator;
mod relay;
mod run;
mod spells;
mod trace;
mod weather;
mod wire;

// Judging it.
mod account;
mod answers;
mod budget_census;
mod calendar;
mod census;
mod clocks;
mod judge;
mod limits;
mod model;
mod money;
mod penalties;
mod permits;
mod service;
mod sessions;
mod thresholds;
mod tokens;
mod usage;

// The tests.
mod exact;
mod fair;
mod resharding;
mod seeds;
