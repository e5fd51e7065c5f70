//! What the crate's property tests share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value as Json;

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// Documents whose numbers print alike everywhere, with containers on both sides of the size classes.
/// No key is empty, since the Apache reader's validation refuses that in an unsorted dictionary.
pub fn any_json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![
        Just(Json::Null),
        any::<bool>().prop_map(Json::from),
        (any::<i64>(), 0..64).prop_map(|(integer, shift)| Json::from(integer >> shift)),
        "(?s).{0,80}".prop_map(Json::from),
        (250..260).prop_map(|len| (0..len).map(Json::from).collect()),
        (250..260).prop_map(|len| (0..len).map(|index| (format!("key{index}"), Json::from(index))).collect()),
    ];
    leaf.prop_recursive(4, 24, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Json::from),
            prop::collection::btree_map("(common_prefix)?[a-cé\"\\x00]{1,3}", inner, 0..5)
                .prop_map(Json::from_iter),
        ]
    })
}
