//! Keys never collide, and items read back as they were written.

use std::collections::HashSet;

use aws_sdk_dynamodb::types::AttributeValue;
use proptest::collection::{btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::bucket_item::seal_attributes;
use super::keys::join;
use super::record::{number, text};
use super::{Key, Keys, Record};
use crate::ledger::time::Nanos;
use crate::ledger::{Carried, Lineage, Mark, Marks};
use crate::ledger::{Edit, Image, Layout, Level, Levels, MOST_SHIFT, Past, Seal, Shard, Timeline};
use crate::model::arbitrary::{limit, name, seeded};
use crate::model::{BucketId, Id, LimitSource, Scope};

/// Mostly the characters that keys are built from, so that near misses are common.
fn id_text() -> impl Strategy<Value = String> {
    prop_oneof![6 => r"[#\\be1]{0,3}", 1 => any::<String>(), 1 => r"#{126,130}[#🦀]{0,3}", 1 => "🦀{30,600}"]
}

/// Undoes [`join`], with no code in common.
fn split(key: &str) -> Vec<String> {
    let (mut parts, mut characters) = (vec![String::new()], key.chars());
    while let Some(character) = characters.next() {
        match character {
            '#' => parts.push(String::new()),
            '\\' => parts.last_mut().unwrap().push(characters.next().unwrap()),
            _ => parts.last_mut().unwrap().push(character),
        }
    }
    parts
}

fn timeline() -> impl Strategy<Value = Timeline> {
    ("[rdm]", name(), any::<u64>())
        .prop_map(|(kind, name, span)| Timeline::parse(&format!("{kind}:{name}:{span}")).unwrap())
}

fn level() -> impl Strategy<Value = Level> {
    (-10_i128.pow(33)..=10_i128.pow(33)).prop_map(Level::new)
}

fn levels() -> impl Strategy<Value = Levels> {
    vec((timeline(), level()), 0..4).prop_map(Levels::from_iter)
}

fn seal() -> impl Strategy<Value = Seal> {
    let top_up = (timeline(), level()).prop_map(|(timeline, length)| Edit::TopUp(timeline, length - Level::ZERO));
    let edit = option::of(prop_oneof![option::of(name()).prop_map(Edit::Reset), top_up]);
    (
        any::<u64>(),
        0..=MOST_SHIFT,
        0..Nanos::MAX,
        edit,
        vec((timeline(), any::<u64>()), 0..4).prop_map(FromIterator::from_iter),
    )
        .prop_map(|(next_epoch, next_shift, at, edit, amounts)| Seal { next_epoch, next_shift, at, edit, amounts })
}

fn marks() -> impl Strategy<Value = Marks> {
    let mark = (timeline(), any::<u64>(), level()).prop_map(|(timeline, burst, end)| Mark { timeline, burst, end });
    vec(mark, 0..5).prop_map(|marks| marks.into_iter().filter(|mark| mark.timeline.is_rate()).collect())
}

fn past() -> impl Strategy<Value = Past> {
    (levels(), any::<(u32, u32, u64, u32)>(), marks()).prop_map(
        |(top_ups, (origin, raises, raised_to, raised_at), seed_marks)| {
            let lineage = Lineage { origin, raises };
            let carried = top_ups.iter().map(|(timeline, topped_up)| {
                (
                    timeline.clone(),
                    Carried {
                        used_at_top_up: u64::from(raised_at) / 2,
                        lineage,
                        topped_up: topped_up - Level::ZERO,
                        raised_to,
                        raised_at,
                    },
                )
            });
            Past { carried: carried.collect(), seed_marks, ..Past::default() }
        },
    )
}

fn image() -> impl Strategy<Value = Image> {
    let layout = (any::<u64>(), 0..=MOST_SHIFT, 0..Nanos::MAX, levels(), past()).prop_map(
        |(epoch, shift, since, seeds, past)| {
            let seeds = if shift > 0 { seeds } else { Levels::default() };
            Layout { epoch, shift, since, past: Past { seeds, ..past }.boxed() }
        },
    );
    let described = vec((limit(), select(&[LimitSource::Default, LimitSource::Charge])), 0..3);
    (layout, levels(), marks(), option::of(seal()), any::<u64>(), described).prop_map(
        |(layout, levels, marks, seal, expiry, mut described)| {
            described.sort_by(|(a, _), (b, _)| a.name().cmp(b.name()));
            described.dedup_by(|(a, _), (b, _)| a.name() == b.name());
            Image { layout, levels, marks, seal, expiry, described, ..Image::default() }
        },
    )
}

fn record(image: &Image) -> Record {
    let mut record = Record::first_of_epoch(&Key { pk: "pk".into(), sk: "sk".into() }, image, &Record::default());
    image.seal.iter().flat_map(seal_attributes).for_each(|(name, value)| record.set(name, value));
    record
}

fn junk() -> impl Strategy<Value = AttributeValue> {
    prop_oneof![
        any::<i128>().prop_map(number),
        r"-?[0-9]{0,40}(\.[0-9])?(E[0-9]{1,3})?".prop_map(AttributeValue::N),
        "(reset|top-up|day|r:a:1|shadow|[0-9]{1,21}| ){0,9}".prop_map(text),
        any::<String>().prop_map(text),
        Just(AttributeValue::Null(true)),
        Just(AttributeValue::M([("r:a:1".to_owned(), text("x"))].into())),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 256, ..seeded() })]

    #[test]
    fn a_key_gives_its_parts_back(parts in vec(id_text(), 1..5)) {
        prop_assert_eq!(split(&join(parts.iter().map(String::as_str))), parts);
    }

    #[test]
    fn no_two_things_share_a_key_and_every_key_fits(texts in btree_set(id_text(), 1..5)) {
        let ids: Vec<_> = texts.iter().map(|text| Id::new(text)).collect();
        let mut all = Vec::new();
        for keys in ids.iter().cloned().map(Keys::new) {
            all.push(keys.policy(&Scope::system()));
            for entity in &ids {
                all.extend([keys.policy(&Scope::of_entity(entity)), keys.policy(&Scope::over(entity, entity)[1])]);
                for resource in &ids {
                    all.push(keys.policy(&Scope::over(entity, resource)[3]));
                    let bucket = BucketId::new(entity.clone(), resource.clone());
                    for (epoch, index) in [(1, 0), (1, 1), (1, 11), (11, 1), (u64::MAX, 1_023)] {
                        let shard = Shard { epoch, index, shift: MOST_SHIFT };
                        all.extend([keys.shard(&bucket, shard), keys.shard(&bucket.shadow(), shard)]);
                    }
                }
            }
        }
        prop_assert!(all.iter().all(|key| (1..=2_048).contains(&key.pk.len()) && (1..=1_024).contains(&key.sk.len())));
        prop_assert_eq!(all.iter().collect::<HashSet<_>>().len(), all.len());
    }

    #[test]
    fn an_item_reads_back_as_it_was_written(image in image()) {
        prop_assert_eq!(record(&image).image().unwrap(), image);
    }

    #[test]
    fn a_damaged_item_is_an_error_that_names_the_damage_or_keeps_every_level(
        image in image(),
        damage in vec((any::<Index>(), junk()), 1..3),
    ) {
        let mut record = record(&image);
        let mut names: Vec<_> = record.0.keys().cloned().collect();
        names.sort();
        damage.iter().for_each(|(index, junk)| record.set(index.get(&names), junk.clone()));
        match record.image() {
            Ok(read) => prop_assert!(image.levels.iter().all(|(timeline, _)| read.levels.get(timeline).is_some())),
            Err(failure) => {
                let message = failure.to_string();
                let is_named = damage.iter().any(|(index, _)| message.contains(&format!("{:?}", index.get(&names))));
                prop_assert!(is_named || message.contains("format version"), "{}", message);
            }
        }
    }
}
