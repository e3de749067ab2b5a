//! Answering one request: from the purse, or with a refusal that says how long to wait.

use super::ask::{Answer, Ask};
use super::state::State;
use crate::ledger::time::{MILLI, Nanos};
use crate::ledger::{Balances, Need, Receipt, Shard, Verdict, Weight};
use crate::model::Balance;
use crate::strategy::tuning;
use crate::strategy::{Context, Event, Pause};

/// Who stands before a request.
#[derive(Clone, Copy)]
pub(super) enum Place<'a> {
    /// It has just come, and a pause applies to it.
    Arriving,
    /// It is queued behind this weight on each account.
    Behind(&'a [Weight]),
}

impl Place<'_> {
    fn ahead_of(self, need: &Need<'_>) -> Weight {
        match self {
            Self::Behind(ahead) if need.cost > 0 => ahead.get(need.account).copied().unwrap_or_default(),
            _ => Weight::ZERO,
        }
    }
}

/// The ledger's verdict, unless a pause holds the request back.
pub(super) fn judge(
    state: &State,
    needs: &[Need<'_>],
    place: Place<'_>,
    began: Nanos,
    is_fresh: bool,
    now: Nanos,
) -> Verdict {
    let mut worst = Verdict::Covered;
    for need in needs {
        if blocking_pause(state, need, place, began, now).is_some() {
            return Verdict::NoRoom;
        }
        worst = worst.max(state.ledger.verdict(need, place.ahead_of(need), began, is_fresh, now));
    }
    worst
}

/// The pause on the account, if the purse and what was left when it began are too little for `need`.
fn blocking_pause(state: &State, need: &Need<'_>, place: Place<'_>, began: Nanos, now: Nanos) -> Option<Pause> {
    let pause = state.strategy().pause(need.account, now)?;
    let is_short = need.weight - state.account(need).held(began) > pause.room.max(Weight::ZERO);
    (need.cost > 0 && is_short && matches!(place, Place::Arriving)).then_some(pause)
}

pub(super) fn admit(state: &mut State, needs: &[Need<'_>], began: Nanos, cx: &Context) -> Option<Answer> {
    let receipt = Receipt::draw(&mut state.ledger, needs, began, cx.now)?;
    for need in needs {
        state.watch_purse(need.account, cx);
    }
    Some(Answer::Admitted(receipt))
}

/// Refuses a request that the whole bucket has no room for, or that a pause holds back.
pub(super) fn refuse(state: &mut State, ask: &Ask, needs: &[Need<'_>], place: Place<'_>, cx: &Context) -> Answer {
    let (now, shift, can_fit) = (cx.now, state.ledger.shards().layout().shift, ask.can_fit());
    state.descriptions.check(ask);
    // Such a request will be back at once with less, and is no sign of a flood.
    let falls_back =
        |need: &Need<'_>| need.rule.limit.fallback_name().is_some() && need.weight > state.account(need).available(now);
    if can_fit && !needs.iter().any(falls_back) {
        state.tell(Event::Refused { is_patient: ask.is_patient }, cx);
    }
    let mut balances = Balances::new();
    for need in needs {
        let (account, ahead) = (state.account(need), place.ahead_of(need));
        let held = account.held(now) - ahead;
        let short = need.weight - held;
        let in_table =
            if need.cost == 0 { account.estimated_room(now) } else { state.ledger.shards().total_room(account, now) };
        // Other nodes' debt does not hold back what this one has in hand of a rate.
        let is_in_hand =
            if need.cost == 0 { short < Weight::ZERO } else { !short.is_positive() && need.rule.is_rate() };
        let room = held + if is_in_hand { in_table.max(Weight::ZERO) } else { in_table };

        let mut balance = need.rule.balance_for(need.cost, room, shift, now);
        // A quota that is named makes its balance pay for the rest, so it must not be named on a guess.
        if need.rule.limit.fallback_name().is_some() && !state.ledger.shards().is_room_proven(account, now) {
            balance.wait_nanos = 0;
        }
        let has_run_out = balance.is_violated() && can_fit;
        if has_run_out && shift > 0 && need.rule.is_rate() {
            wait_for_one_shard(&mut balance, state, need, short, now);
        }
        if let Some(pause) = blocking_pause(state, need, place, now, now) {
            let frozen = need.rule.balance(held + pause.room.max(Weight::ZERO), shift, now);
            balance.units = balance.units.min(frozen.units);
            balance.wait_nanos = balance.wait_nanos.max(pause.until.abs_diff(now));
        } else if has_run_out && state.strategy().pause(need.account, now).is_none() {
            state.tell(Event::RanOut(need.account, in_table - ahead), cx);
        }
        balances.push(balance);
    }
    refusal(balances)
}

/// A node does not gather what one shard will soon hold, so its wait is that shard's.
fn wait_for_one_shard(balance: &mut Balance, state: &State, need: &Need<'_>, short: Weight, now: Nanos) {
    let shards = state.ledger.shards();
    let waits = shards.layout().shards().map(|shard| shards.time_until_fits(shard, state.account(need), short, now));
    let wait = waits.min().unwrap_or(0).unsigned_abs();
    if wait <= balance.wait_nanos.saturating_add_signed(tuning::LONGEST_WAIT_FOR_ONE_SHARD) {
        balance.wait_nanos = balance.wait_nanos.max(wait);
    }
}

/// Refuses a request because the shards that it tried had no room, though others may have some. Its wait is by the last
/// of them that a wait can help, and short.
pub(super) fn give_up(state: &mut State, ask: &Ask, cx: &Context) -> Answer {
    let needs = state.needs(ask, cx);
    let shard = last_shard_with_quota(state, &needs, cx.now);
    state.descriptions.check(ask);
    state.tell(Event::Refused { is_patient: ask.is_patient }, cx);
    let mut balances = Balances::new();
    for need in &needs {
        let account = state.account(need);
        let on_shard = shard.weight(state.ledger.shards().room(shard, account, cx.now));
        let short = need.weight - account.held(cx.now) - on_shard;
        let mut balance = need.rule.balance(account.available(cx.now), shard.shift, cx.now);
        if need.cost > 0 && short.is_positive() {
            let wait = need.rule.time_to_gain(short * (1 << shard.shift), cx.now);
            balance.wait_nanos = wait.clamp(MILLI, tuning::LONGEST_FLOOD_PAUSE).unsigned_abs();
            balance.units = balance.units.min(i128::from(need.cost) - 1);
            state.tell(Event::RanOut(need.account, on_shard), cx);
        }
        balances.push(balance);
    }
    refusal(balances)
}

/// A quota must not be blamed for one shard's lack while another has room, since its wait is the rest of the period.
fn last_shard_with_quota(state: &State, needs: &[Need<'_>], now: Nanos) -> Shard {
    let shards = state.ledger.shards();
    let has_quota = |shard: &Shard| {
        let mut quotas = needs.iter().filter(|need| !need.rule.is_rate());
        quotas.all(|need| shard.length(need.weight) <= shards.room(*shard, state.account(need), now))
    };
    let seen_in = |shard: &Shard| (shards.sighting(shard.index).map(|seen| seen.round), *shard == shards.latest());
    shards.layout().shards().filter(has_quota).max_by_key(seen_in).unwrap_or(shards.latest())
}

/// A refusal must name a limit, also if only advice was behind it.
fn refusal(mut balances: Balances) -> Answer {
    if !balances.iter().any(Balance::is_violated)
        && let Some(tightest) = balances.iter_mut().min_by_key(|balance| balance.units)
    {
        tightest.wait_nanos = MILLI.unsigned_abs();
    }
    Answer::Refused(balances)
}
