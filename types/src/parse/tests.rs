use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::{FormatModel, TextFormats, TimestampKind};

fn nanos(iso: &str) -> i128 {
    iso.parse::<jiff::Timestamp>().unwrap().as_nanosecond()
}

fn read_timestamp(text: &str, kind: TimestampKind, formats: &TextFormats) -> Option<(i128, i16)> {
    timestamp(text.as_bytes(), kind, 9, formats).ok().map(|value| (value.nanos, value.offset_minutes))
}

#[test]
fn numbers_round_half_away_from_zero() {
    let cases = [
        ("2.5", 0, 3),
        ("-2.5", 0, -3),
        ("2.49", 0, 2),
        (" +1.005 ", 2, 101),
        (".5", 1, 5),
        ("5.", 1, 50),
        ("1e3", 0, 1000),
        ("15E-1", 0, 2),
        ("0e999999999999999999999", 0, 0),
        ("1e-999", 5, 0),
        ("0.05", 0, 0),
        ("0000000000000000000000000000000000000000007", 0, 7),
    ];
    for (text, scale, expected) in cases {
        assert_eq!(number(text.as_bytes(), 38, scale), Ok(expected), "{text}");
    }
}

#[test]
fn numbers_hold_exactly_their_precision() {
    let nines = "9".repeat(38);
    assert_eq!(number(nines.as_bytes(), 38, 0), Ok(10_i128.pow(38) - 1));
    for (text, precision, scale) in
        [(&*format!("{nines}.5"), 38, 0), ("1e38", 38, 0), ("99.995", 4, 2), ("1e400", 38, 0)]
    {
        assert_eq!(number(text.as_bytes(), precision, scale), Err(ValueFault::OutOfRange), "{text}");
    }
    for text in ["", "-", ".", "1,000", "1 2", "1e", "e5", "0x10", "1.2.3", "--1", "nan"] {
        assert_eq!(number(text.as_bytes(), 38, 0), Err(ValueFault::NotRecognized), "{text}");
    }
}

#[test]
fn floats_take_special_values_but_do_not_overflow_into_them() {
    assert_eq!(float(b" -inf"), Ok(f64::NEG_INFINITY));
    assert!(float(b"NaN").unwrap().is_nan());
    assert_eq!(float(b"1e999"), Err(ValueFault::OutOfRange));
    assert_eq!(float(b"1,5"), Err(ValueFault::NotRecognized));
}

#[test]
fn auto_reads_each_documented_timestamp_form() {
    let cases = [
        ("2013-04-28T20:57:01.123456789+07:00", "2013-04-28T13:57:01.123456789Z", 420),
        ("2013-04-28 20:57:01 -0730", "2013-04-29T04:27:01Z", -450),
        ("2013-04-28 20:57:01+07", "2013-04-28T13:57:01Z", 420),
        ("2013-4-8 20", "2013-04-08T20:00:00Z", 0),
        ("2013/04/28", "2013-04-28T00:00:00Z", 0),
        ("20130428T205701Z", "2013-04-28T20:57:01Z", 0),
        ("17-dec-1980", "1980-12-17T00:00:00Z", 0),
        ("2/18/2008 02:36:48", "2008-02-18T02:36:48Z", 0),
        ("Thu, 21 Dec 2000 04:01:07.5 PM +0200", "2000-12-21T14:01:07.5Z", 120),
        ("Mon Jul 08 18:09:51 +0000 2013", "2013-07-08T18:09:51Z", 0),
        ("31535999999", "2969-05-02T23:59:59Z", 0),
        ("31536000000", "1971-01-01T00:00:00Z", 0),
        ("31536000000000000", "1971-01-01T00:00:00Z", 0),
        ("-1", "1969-12-31T23:59:59Z", 0),
    ];
    for (text, utc, offset) in cases {
        assert_eq!(
            read_timestamp(text, TimestampKind::Tz, TextFormats::standard()),
            Some((nanos(utc), offset)),
            "{text}"
        );
    }
}

#[test]
fn auto_refuses_impossible_and_ambiguous_timestamps() {
    let texts = [
        "",
        "-",
        "2023-02-29",
        "04-28-2013",
        "28/04/2013",
        "1/2/03",
        "2013-04-28 24:00",
        "2013-04-28 10:00:60",
        "2013-04-28 13:00 PM",
        "2013-04-28x",
        "2013-04-28 10:00+123",
        "2013-04-28 10:00 PST",
    ];
    for text in texts {
        assert_eq!(read_timestamp(text, TimestampKind::Ntz, TextFormats::standard()), None, "{text}");
    }
}

#[test]
fn each_kind_treats_the_offset_in_its_own_way() {
    let paris = TextFormats {
        time_zone: TextFormats::time_zone_named("Europe/Paris").unwrap(),
        ..Default::default()
    };
    let read = |text, kind| read_timestamp(text, kind, &paris).unwrap();
    assert_eq!(read("2026-03-01 10:00:00+05:00", TimestampKind::Ntz), (nanos("2026-03-01T10:00:00Z"), 0));
    assert_eq!(read("2026-03-01 10:00:00+05:00", TimestampKind::Ltz), (nanos("2026-03-01T05:00:00Z"), 0));
    assert_eq!(read("2026-07-01 10:00:00", TimestampKind::Tz), (nanos("2026-07-01T08:00:00Z"), 120));
    assert_eq!(read("9999-12-31 23:59:59.999999999", TimestampKind::Ntz).0, 253_402_300_799_999_999_999);
}

#[test]
fn models_read_their_own_form_only() {
    let model = FormatModel::parse_input("DD.MM.YY \"at\" HH12:MI PM TZH:TZM").unwrap();
    let formats = TextFormats { timestamp_input: model, ..Default::default() };
    let read = |text| read_timestamp(text, TimestampKind::Tz, &formats);
    assert_eq!(read("3.02.69 at 12:05 am -00:30"), Some((nanos("2069-02-03T00:35:00Z"), -30)));
    assert_eq!(read("2013-04-28 10:00:00"), None);
}

#[test]
fn times_are_cut_to_their_scale() {
    let read = |text: &str, scale| time(text.as_bytes(), scale, TextFormats::standard());
    assert_eq!(read("01:01:01.9999", 2), Ok(3_661_990_000_000));
    assert_eq!(read("12:30 AM", 9), Ok(1_800_000_000_000));
    assert_eq!(read("23:59:60", 9), Err(ValueFault::NotRecognized));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn the_fast_number_kernel_agrees_with_the_general_parser(text in "-?[0-9.]{0,20}|[-0-9./:e ]{0,9}", scale in 0_u8..22) {
        if let Some(quick) = fast::number(text.as_bytes(), scale) {
            prop_assert_eq!(Ok(i128::from(quick)), number::any_number(text.as_bytes(), scale));
        }
    }

    #[test]
    fn numbers_read_back_as_written(unscaled in -(10_i128.pow(38) - 1)..10_i128.pow(38), shift in 0..127, scale in 0_u8..38) {
        let mut text = String::new();
        crate::decimal::write(&mut text, unscaled >> shift, scale);
        prop_assert_eq!(number(text.as_bytes(), 38, scale), Ok(unscaled >> shift));
    }

    #[test]
    fn iso_timestamps_agree_with_jiff(text in "[0-8][0-9]{3}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-6][0-9]:[0-5][0-9](\\.[0-9]{1,9})?Z") {
        let expected = text.parse::<jiff::Timestamp>().ok().map(jiff::Timestamp::as_nanosecond);
        prop_assert_eq!(read_timestamp(&text, TimestampKind::Ltz, TextFormats::standard()).map(|read| read.0), expected);
        if let Some((micros, is_utc)) = fast::timestamp_micros(text.as_bytes()) {
            prop_assert_eq!((Some(i128::from(micros) * 1000), is_utc), (expected, true));
        }
    }

    #[test]
    fn no_text_panics_a_parser(text in "[-+0-9:/., TZAPMe]{0,30}|\\PC{0,12}") {
        let (bytes, formats) = (text.as_bytes(), TextFormats::standard());
        let as_date = date(bytes, formats);
        let as_timestamp = timestamp(bytes, TimestampKind::Ntz, 9, formats);
        prop_assert_eq!(as_date, as_timestamp.map(|value| crate::calendar::split_day(value.nanos).0));
        prop_assert!(number(bytes, 38, 0).is_err() || float(bytes).is_ok());
    }
}
