//! Writing an [`ImportPlan`].
//!
//! Rows go in *waves*, each of one depth, so that every parent is in place first. A wave is read at once, planned as
//! single changes are, and packed into transactions that run together. Each row keeps the conditions and the audit
//! record of a single change.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;

use super::Admin;
use super::change::{Prepared, unannounced};
use super::roster::{ImportPlan, RowChange};
use crate::dynamo::{Committed, MOST_PARTS, Write};
use crate::model::{AuditRecord, Error, ErrorKind, Scope};
use crate::policy::{Changes, Subject};
use crate::strategy::tuning;

/// The rows of one transaction.
#[derive(Debug, Default)]
struct Batch<'a> {
    rows: Vec<&'a RowChange>,
    records: Vec<AuditRecord>,
    writes: Vec<Write>,
}

/// How far an import has come.
#[derive(Debug, Default)]
struct Run<'a> {
    done: usize,
    /// How many of the plan's changes may have been written.
    begun: usize,
    /// The rows that would make the tree too deep until others have moved.
    put_off: Vec<&'a RowChange>,
}

/// How the table took a wave.
enum Strain {
    None,
    /// A transaction met throttling, a conflict or a fault.
    Retried,
}

impl Admin {
    /// Makes the changes of `plan`. Each row is written whole with its audit record, so after a failure, plan and
    /// import again.
    ///
    /// It writes more at once while the table keeps up, and half as much whenever that throttles. Nodes are told once,
    /// at the end, since each telling has them read their policies again.
    ///
    /// # Errors
    ///
    /// The plan's first fault, and nothing is written. If the table has changed since the plan, as for
    /// [`update_entity`](Self::update_entity).
    pub async fn import(&self, plan: &ImportPlan) -> Result<(), Error> {
        if let Some(fault) = plan.faults().first() {
            return Err(fault.error().clone());
        }
        let mut run = Run::default();
        let result = self.write_waves(plan, &mut run).await;
        self.note_steps(run.done, plan.changes.len());
        if run.begun == 0 {
            return result;
        }
        let subjects = plan.changes[..run.begun].iter().map(|change| Subject::of(&Scope::of_entity(&change.entity)));
        result.and(self.announce_all(&Changes::to(subjects)).await.map_err(unannounced))
    }

    async fn write_waves<'a>(&self, plan: &'a ImportPlan, run: &mut Run<'a>) -> Result<(), Error> {
        let mut size = tuning::FIRST_IMPORT_WAVE;
        for mut rest in plan.changes.chunk_by(|a, b| a.depth == b.depth) {
            while !rest.is_empty() {
                self.step(run.done, plan.changes.len())?;
                let wave;
                (wave, rest) = rest.split_at(size.min(rest.len()));
                run.begun += wave.len();
                size = match self.write_wave(plan, wave, run).await? {
                    Strain::None => (size + tuning::IMPORT_WAVE_GROWTH).min(tuning::LARGEST_IMPORT_WAVE),
                    Strain::Retried => wave.len().div_ceil(2),
                };
            }
        }
        while !run.put_off.is_empty() {
            let (rows, done) = (std::mem::take(&mut run.put_off), run.done);
            let error = self.write_singly(plan, &rows, run).await?;
            if let Some(error) = error.filter(|_| run.done == done) {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn write_wave<'a>(
        &self,
        plan: &ImportPlan,
        wave: &'a [RowChange],
        run: &mut Run<'a>,
    ) -> Result<Strain, Error> {
        // The tree is then not as planned, and a row's ancestor could be in its own transaction.
        if !run.put_off.is_empty() {
            return self.write_singly(plan, &Vec::from_iter(wave), run).await.map(|_| Strain::None);
        }
        let (mut batches, mut singles) = (Vec::<Batch<'_>>::new(), Vec::new());
        for (row, prepared) in wave.iter().zip(self.prepare_wave(plan, wave).await?) {
            match prepared {
                Ok(Prepared { after, record: Some(record), writes, .. }) => {
                    self.declare_terms_for(&after).await?;
                    pack(&mut batches, row, record, writes);
                }
                Ok(_) => run.done += 1,
                Err(_) => singles.push(row),
            }
        }
        let results = join_all(batches.iter().map(|batch| self.commit_all(&batch.records, &batch.writes))).await;
        for (batch, (committed, _)) in
            batches.iter().zip(&results).filter_map(|(batch, result)| Some((batch, result.as_ref().ok()?)))
        {
            match committed {
                Committed::Stale => singles.extend(&batch.rows),
                _ => run.done += batch.rows.len(),
            }
        }
        let results = results.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.write_singly(plan, &singles, run).await?;
        Ok(if results.iter().any(|(_, was_retried)| *was_retried) { Strain::Retried } else { Strain::None })
    }

    async fn prepare_wave(&self, plan: &ImportPlan, wave: &[RowChange]) -> Result<Vec<Result<Prepared, Error>>, Error> {
        let mut scopes = BTreeSet::new();
        for RowChange { row, entity, .. } in wave {
            scopes.extend([entity].into_iter().chain(plan.ancestors(entity)).map(Scope::of_entity));
            scopes.extend(plan.roster.rows[*row].1.tier.iter().flatten().map(|tier| Scope::of_tier(tier, None)));
        }
        let entries = self.entries(&Vec::from_iter(scopes)).await?;
        let mut admin = self.clone();
        admin.prefetched =
            Some(Arc::new(entries.into_iter().map(|entry| (entry.stored.scope.clone(), entry)).collect()));
        let mut prepared = Vec::new();
        // Only a move makes a call here, to look below the entity.
        for rows in wave.chunks(tuning::CALLS_AT_ONCE) {
            prepared.extend(join_all(rows.iter().map(|row| admin.prepare_row(plan, row))).await);
        }
        Ok(prepared)
    }

    async fn prepare_row(&self, plan: &ImportPlan, row: &RowChange) -> Result<Prepared, Error> {
        let (id, fields) = &plan.roster.rows[row.row];
        let entry = self.entry(&Scope::of_entity(id)).await?;
        self.prepare(self.draft_entity(id, entry, fields).await?).await
    }

    /// Makes each change on its own. Gives the error of the last row that had to be put off.
    async fn write_singly<'a>(
        &self,
        plan: &ImportPlan,
        rows: &[&'a RowChange],
        run: &mut Run<'a>,
    ) -> Result<Option<Error>, Error> {
        let mut last_error = None;
        for &row in rows {
            let (id, fields) = &plan.roster.rows[row.row];
            match self.change(&Scope::of_entity(id), |entry| self.draft_entity(id, entry, fields)).await {
                Ok(_) => run.done += 1,
                Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Cycle | ErrorKind::NotFound) => {
                    run.put_off.push(row);
                    last_error = Some(error);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(last_error)
    }
}

/// Adds a row to the last of `batches`, or to a new one if it may not fit.
fn pack<'a>(batches: &mut Vec<Batch<'a>>, row: &'a RowChange, record: AuditRecord, mut writes: Vec<Write>) {
    let has_room = |batch: &mut Batch<'_>| batch.records.len() + batch.writes.len() + 1 + writes.len() <= MOST_PARTS;
    let mut batch = batches.pop_if(has_room).unwrap_or_default();
    writes.retain(|write| !batch.writes.iter().any(|known| known.is_same_guard(write)));
    batch.rows.push(row);
    batch.records.push(record);
    batch.writes.extend(writes);
    batches.push(batch);
}
