//! Tiers, budgets and billing periods.

mod balances;
mod expiry;
mod manifests;
mod old_nodes;
mod penalties;
mod periods;
mod pools;
mod sessions;
mod shop;
mod thresholds;
mod tiers;
