//! The checks of the fuzz targets, on random input and on what fuzzing has found.

use proptest::prelude::*;

use crate::testing::seeded;

#[path = "../../fuzz/src/lib.rs"]
mod targets;

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn random_input_passes_every_target(
        choices in any::<[u8; 8]>(),
        text in r#"([ab1,.:|"\\\n\r\[\]{}é -]|</?a>|\{"a":|2024-01-02){0,20}"#,
    ) {
        let input = [&choices, text.as_bytes()].concat();
        [targets::csv, targets::json, targets::xml, targets::columnar].iter().for_each(|target| target(&input));
        targets::values(&input[7..]);
    }
}
