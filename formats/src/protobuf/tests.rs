use moulin_types::TextFormats;
use moulin_types::variant::{JsonStyle, to_json};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SCHEMA: &str = r#"
    syntax = "proto3";
    import "confluent/type/decimal.proto";
    import "google/protobuf/struct.proto";
    import "google/protobuf/timestamp.proto";
    import "google/type/date.proto";
    import "money.proto";
    message Order {
        map<int32, Money> prices = 1;
        message Line { uint64 count = 1; optional string note = 2; sint32 change = 3; }
        repeated Line lines = 2;
        confluent.type.Decimal total = 3;
        google.protobuf.Timestamp at = 4;
        google.protobuf.Value extra = 5;
        google.type.Date day = 6;
    }"#;
const MONEY: &str = r#"syntax = "proto3"; enum Unit { EUR = 0; USD = 1; } message Money { Unit unit = 1; }"#;

fn read(path: &[usize], bytes: &[u8]) -> Result<String> {
    let message = ProtobufSchema::parse(SCHEMA, &[("money.proto", MONEY)])?.message_type(path)?;
    let mut writer = VariantWriter::default();
    let variant = writer.build(|writer| message.write_message(bytes, writer))?.unwrap();
    Ok(to_json(variant, JsonStyle::Compact, &TextFormats::default()))
}

#[test]
fn a_zero_that_the_wire_leaves_out_is_there_and_an_unset_optional_is_not() {
    assert_eq!(read(&[0, 0], &[]).unwrap(), r#"{"change":0,"count":0}"#);
    let bytes = [0x08, 0x96, 0x01, 0x12, 0x00, 0x18, 0x03];
    assert_eq!(read(&[0, 0], &bytes).unwrap(), r#"{"change":-2,"count":150,"note":""}"#);
}

#[test]
fn maps_enums_and_decimals_become_plain_values() {
    let price = [0x0A, 0x06, 0x08, 0x07, 0x12, 0x02, 0x08, 0x01];
    let total = [0x1A, 0x06, 0x0A, 0x02, 0xCF, 0xC7, 0x18, 0x02];
    assert_eq!(
        read(&[0], &[price, total].concat()).unwrap(),
        r#"{"lines":[],"prices":{"7":{"unit":"USD"}},"total":-123.45}"#
    );
}

#[test]
fn what_cannot_be_read_is_named() {
    assert!(read(&[0, 1], &[]).unwrap_err().message().contains("no message at [0, 1]"));
    assert!(read(&[0], &[0x32, 0x02, 0x10, 0x0D]).unwrap_err().message().contains("google.type.Date"));
    assert!(ProtobufSchema::parse(SCHEMA, &[]).err().unwrap().message().contains("money.proto"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4, rng_seed: RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn any_bytes_give_an_object_or_a_fault_of_the_record(
        inputs in prop::collection::vec(prop::collection::vec(prop_oneof![0..0x34_u8, any::<u8>()], 0..12), 2000)
    ) {
        let order = ProtobufSchema::parse(SCHEMA, &[("money.proto", MONEY)]).unwrap().message_type(&[0]).unwrap();
        let mut writer = VariantWriter::default();
        for bytes in inputs {
            match writer.build(|writer| order.write_message(&bytes, writer)) {
                Ok(variant) => prop_assert!(variant.unwrap().as_object().is_some()),
                Err(error) => prop_assert_eq!(error.code(), ErrorCode::BadFile),
            }
        }
    }
}
