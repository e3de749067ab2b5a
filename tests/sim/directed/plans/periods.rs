//! Periods in a time zone, and from a billing day.

use tokio::time::sleep;
use tower_dynamo_limit::ErrorKind;
use tower_dynamo_limit::admin::{EntityFields, Scope};

use super::shop::{Shop, unix};
use crate::rig::{HOUR, admitted, tenant};
use crate::support::secs;

/// Checks that the quota of 1, which is spent, comes back at each of `starts` and not in the quarter hours before.
async fn assert_resets(shop: &Shop, starts: &[&str]) {
    let node = shop.node();
    for start in starts {
        let time_left = || unix(start) - shop.table.clock().now();
        while time_left() > secs(2) {
            let wait = node.acquire(tenant()).await.unwrap_err().retry_after().unwrap();
            assert!(wait.abs_diff(time_left()) < secs(1), "{wait:?} before {start}");
            sleep((time_left() / 8).max(HOUR / 4).min(time_left() - secs(1))).await;
        }
        assert_eq!(admitted(&node, tenant(), 1).await, 0, "before {start}");
        shop.sleep_until(start).await;
        assert_eq!(admitted(&node, tenant(), 2).await, 1, "at {start}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_period_starts_once_however_the_clocks_change() {
    let cases: [(&str, &[&str]); 8] = [
        ("1/day zone America/New_York", &["2030-03-10T05:00Z", "2030-03-11T04:00Z", "2030-03-12T04:00Z"]),
        ("1/day zone America/New_York", &["2030-11-03T04:00Z", "2030-11-04T05:00Z", "2030-11-05T05:00Z"]),
        ("1/day at 02:30 zone America/New_York", &["2030-03-09T07:30Z", "2030-03-10T07:30Z", "2030-03-11T06:30Z"]),
        ("1/day at 01:30 zone America/New_York", &["2030-11-02T05:30Z", "2030-11-03T05:30Z", "2030-11-04T06:30Z"]),
        ("1/day zone America/Santiago", &["2030-09-07T04:00Z", "2030-09-08T04:00Z", "2030-09-09T03:00Z"]),
        ("1/calendar hour zone Asia/Kathmandu", &["2030-01-15T12:15Z", "2030-01-15T13:15Z"]),
        ("1/calendar week on sunday at 09:00", &["2030-01-20T09:00Z", "2030-01-27T09:00Z"]),
        ("1/year on 02-29", &["2031-02-28T00:00Z", "2032-02-29T00:00Z"]),
    ];
    for (limit, starts) in cases {
        let before = jiff::Timestamp::from_second(unix(starts[0]).as_secs() as i64 - 1800).unwrap();
        let shop = Shop::at(&before.to_string(), &[limit]).await;
        assert_eq!(admitted(&shop.node(), tenant(), 2).await, 1);
        assert_resets(&shop, starts).await;
    }
}

#[tokio::test(start_paused = true)]
async fn billing_day_31_is_the_last_of_a_short_month() {
    let shop = Shop::new(&[]).await;
    shop.store(Scope::tier("pro"), &["1/month"]).await;
    let fields = EntityFields::new().tier("pro").billing_day(31).time_zone("Europe/Berlin");
    shop.admin.create_entity("tenant", fields).await.unwrap();
    assert_eq!(admitted(&shop.node(), tenant(), 2).await, 1);
    assert_resets(&shop, &["2030-01-30T23:00Z", "2030-02-27T23:00Z", "2030-03-30T23:00Z", "2030-04-29T22:00Z"]).await;
}

#[tokio::test(start_paused = true)]
async fn moving_a_zone_or_a_billing_day_gives_no_fresh_quota() {
    let new = EntityFields::new;
    let cases: [(&str, Vec<_>, &[&str]); 4] = [
        ("1/month", vec![new().billing_day(16)], &["2030-02-01T00:00Z", "2030-03-16T00:00Z", "2030-04-16T00:00Z"]),
        ("1/month", vec![new().billing_day(2), new().billing_day(25)], &["2030-02-01T00:00Z", "2030-02-25T00:00Z"]),
        ("1/day", vec![new().time_zone("America/New_York")], &["2030-01-16T00:00Z", "2030-01-17T05:00Z"]),
        (
            "1/day",
            vec![new().time_zone("Asia/Tokyo")],
            &["2030-01-16T00:00Z", "2030-01-16T15:00Z", "2030-01-17T15:00Z"],
        ),
    ];
    for (limit, moves, starts) in cases {
        let shop = Shop::new(&[limit]).await;
        shop.admin.create_entity("tenant", new()).await.unwrap();
        assert_eq!(admitted(&shop.node(), tenant(), 2).await, 1);
        for fields in moves {
            shop.admin.update_entity("tenant", fields).await.unwrap();
            assert_eq!(shop.left().await, [0]);
        }
        assert_resets(&shop, starts).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_that_would_push_out_a_recent_one_is_refused() {
    let shop = Shop::new(&["1/month"]).await;
    shop.admin.create_entity("tenant", EntityFields::new()).await.unwrap();
    assert_eq!(admitted(&shop.node(), tenant(), 2).await, 1);
    let move_to = |day| shop.admin.update_entity("tenant", EntityFields::new().billing_day(day));
    for day in 2..=25 {
        move_to(day).await.unwrap();
    }
    assert_eq!((move_to(26).await.unwrap_err().kind(), shop.left().await), (ErrorKind::Invalid, vec![0]));
    shop.sleep_until("2033-02-01T00:00Z").await;
    move_to(26).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn what_a_limit_states_wins_over_its_entitys_calendar() {
    let shop = Shop::new(&["1/month on 1 zone UTC"]).await;
    shop.admin.create_entity("tenant", EntityFields::new().billing_day(20).time_zone("Asia/Tokyo")).await.unwrap();
    assert_eq!(admitted(&shop.node(), tenant(), 2).await, 1);
    assert_resets(&shop, &["2030-02-01T00:00Z"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_calendar_that_does_not_exist_is_refused_and_nothing_is_written() {
    let shop = Shop::new(&[]).await;
    let before = shop.table.items();
    let faults = [
        (EntityFields::new().time_zone("Mars/Olympus"), r#""Mars/Olympus" is not a time zone"#),
        (EntityFields::new().billing_day(32), "day 32 is not from 1 to 31"),
        (EntityFields::new().billing_month(0), "month 0 is not from 1 to 12"),
    ];
    for (fields, cause) in faults {
        let error = shop.admin.create_entity("tenant", fields).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
    }
    let limits = [
        ("1/day zone EST5", "is not a time zone"),
        ("1/month on 32", "day 32"),
        ("1/day at 24:00", "24:00 is not a time"),
        ("1/hour zone UTC", "calendar hour"),
        ("1/day on 3", "starts on a day"),
        ("1/min alert 80%", "thresholds"),
        ("1/day alert 101%", "from 1% to 100%"),
        ("1/min fallback credits", "falls back"),
        ("1/day until friday", "2030-01-31T18:00:00Z"),
    ];
    for (limit, cause) in limits {
        let error = limit.parse::<tower_dynamo_limit::Limit>().unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(shop.table.items(), before);
}
