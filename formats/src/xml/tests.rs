use moulin_types::{ErrorCode, SqlType};
use proptest::prelude::*;

use crate::testing::{load_as, seeded, targets};
use crate::{Shape, testing};

const STRIP: (&str, &str) = ("STRIP_OUTER_ELEMENT", "true");

fn load(text: impl AsRef<[u8]>, options: &[(&str, &str)]) -> Vec<String> {
    testing::load(text, &[&[("TYPE", "XML")], options].concat(), &[SqlType::Variant])
}

#[test]
fn an_element_is_an_object_of_its_name_attributes_and_content() {
    let text = "<?xml version='1.0'?>\n<!-- <no> -->\n<a n:id='7' t=\"x>&amp;'\"> 1 <b>p &lt;&#x41;</b><b/></a>\n<c><d><![CDATA[<5>]]></d></c>";
    assert_eq!(
        load(text, &[]),
        [
            r#"{"$":[1,{"$":"p <A","@":"b"},{"$":"","@":"b"}],"@":"a","@n:id":7,"@t":"x>&'"}"#,
            r#"{"$":{"$":"<5>","@":"d"},"@":"c"}"#,
        ]
    );
}

#[test]
fn only_text_that_prints_the_same_is_converted() {
    let content = |text: &str, options| {
        let row = load(format!("<a>{text}</a>"), options).remove(0);
        row[r#"{"$":"#.len()..row.len() - r#","@":"a"}"#.len()].to_owned()
    };
    for same in ["0", "-12", "123.45", "0.5", "true", "false"] {
        assert_eq!(content(same, &[]), same);
        assert_eq!(content(same, &[("DISABLE_AUTO_CONVERT", "true")]), format!("\"{same}\""));
    }
    for text in ["007", "+1", "1.", ".5", "-0", "1 2", "2024-01-02", "null", "NaN", "TRUE", &"9".repeat(40)] {
        assert_eq!(content(text, &[]), format!("\"{text}\""));
    }
    assert_eq!(content("22257e111", &[]), "2.225700000000000e+115");
    assert_eq!(content(" x\r\n", &[("PRESERVE_SPACE", "true")]), r#"" x\n""#);
}

#[test]
fn a_malformed_child_takes_no_good_one_with_it() {
    for bad in [
        "<r><a>1</r>",
        "<r a=1/>",
        "<r a='1' a='2'/>",
        "<r>&nbsp;</r>",
        "<r>a & b</r>",
        "</x>",
        "text",
        "<r a='",
    ] {
        let loaded = load(format!("<all>\n<r>1</r>\n{bad}\n<r><r/></r>\n</all>\n"), &[STRIP]);
        assert_eq!(loaded[..2], [r#"{"$":1,"@":"r"}"#, r#"{"$":{"$":"","@":"r"},"@":"r"}"#], "{bad}");
        assert!(loaded.len() == 3 && loaded[2].starts_with("3:"), "{loaded:?}");
    }
    assert!(load("<all><r/>", &[STRIP])[1].ends_with("the outer element is not closed"));
    assert!(load("<all><r/>", &[])[0].ends_with("an element is not closed"));
    assert_eq!(load("<none/>", &[STRIP]), [""; 0]);
}

#[test]
fn entities_of_a_document_type_are_never_expanded() {
    let text = "<!DOCTYPE a [<!-- it's > --><!ENTITY x 'a>b'><!ENTITY y SYSTEM \"other.txt\">]><a><b>&x;</b><b>&y;</b><b c='&x;'/><b/></a>";
    let loaded = load(text, &[STRIP]);
    assert_eq!(loaded[0], r#"{"$":"","@":"b"}"#);
    assert!(loaded.len() == 4 && loaded[1].ends_with("entity '&x;' is not one of XML's own"), "{loaded:?}");
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| load("<a>".repeat(depth) + &"</a>".repeat(depth), &[]).remove(0);
    assert!(nested(256).starts_with('{'));
    assert!(nested(257).ends_with("elements are nested more than 256 deep"));
}

#[test]
fn the_declared_encoding_is_used() {
    let expected = [r#"{"$":"é","@":"a"}"#];
    assert_eq!(load(b"<?xml version=\"1.0\" encoding=\"ISO-8859-1\"?><a>\xE9</a>", &[]), expected);
    let wide = "\u{FEFF}<?xml version='1.0' encoding='UTF-16'?><a>é</a>";
    assert_eq!(load(wide.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), &[]), expected);
    assert_eq!(load(&wide[3..], &[]), expected);
    assert!(load(b"<a>\xE9</a>", &[])[0].contains("REPLACE_INVALID_CHARACTERS"));
    assert_eq!(load(b"<a>\xE9</a>", &[("IGNORE_UTF8_ERRORS", "true")]), ["{\"$\":\"\u{FFFD}\",\"@\":\"a\"}"]);
}

#[test]
fn only_one_semi_structured_column_can_be_filled() {
    let shape = Shape::Positional(targets(&[SqlType::TEXT]));
    assert_eq!(load_as("", &[("TYPE", "XML")], &shape).unwrap_err().code(), ErrorCode::OneColumnFormat);
    assert!(load("id,name\n", &[])[0].ends_with("set TYPE = CSV"));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_text_gives_the_same_outcome_at_every_block_size(
        pieces in prop::collection::vec(r#"</?[ab]>|</?[ab]>|<b/>|<!--|-->|<!\[CDATA\[|\]\]>|<\?|\?>|<!D|[<>/'" \nx&]"#, 0..16),
        strip in any::<bool>(),
    ) {
        // Loading compares the block sizes.
        load(pieces.concat(), if strip { &[STRIP] } else { &[] });
    }
}
