use std::io::{self, Cursor, Read, Write};

use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use moulin_types::{ErrorCode, Result, SqlType};

use super::*;
use crate::testing::{describe, format, load, load_as, split, targets};

const TEXT: &[SqlType] = &[SqlType::TEXT];
const QUOTED: (&str, &str) = ("FIELD_OPTIONALLY_ENCLOSED_BY", "\"");
const LIMITS: Limits = Limits { block_bytes: 100, record_bytes_max: 10_000 };
const COMPRESSIONS: [&str; 6] = ["GZIP", "BZ2", "ZSTD", "DEFLATE", "RAW_DEFLATE", "BROTLI"];

fn compress(compression: &str, text: &[u8]) -> Vec<u8> {
    let (mut out, level) = (Vec::new(), flate2::Compression::default());
    let mut writer: Box<dyn Write> = match compression {
        "GZIP" => Box::new(GzEncoder::new(&mut out, level)),
        "DEFLATE" => Box::new(ZlibEncoder::new(&mut out, level)),
        "RAW_DEFLATE" => Box::new(DeflateEncoder::new(&mut out, level)),
        "BZ2" => Box::new(bzip2::write::BzEncoder::new(&mut out, bzip2::Compression::fast())),
        "ZSTD" => Box::new(zstd::Encoder::new(&mut out, 1).unwrap().auto_finish()),
        _ => Box::new(brotli::CompressorWriter::new(&mut out, 4096, 3, 16)),
    };
    writer.write_all(text).unwrap();
    drop(writer);
    out
}

fn numbers(count: u32) -> Vec<u8> {
    (0..count).flat_map(|n| format!("{}\n", n.wrapping_mul(2_654_435_761)).into_bytes()).collect()
}

/// The bytes of all the blocks.
fn read(file: impl Read + Send + 'static, name: &str, options: &[(&str, &str)]) -> Result<Vec<u8>> {
    let mut splitter = Splitter::open(Box::new(file), name, &format(options), LIMITS)?;
    let mut text = Vec::new();
    while let Some(block) = splitter.next_block()? {
        text.extend(block.bytes());
    }
    Ok(text)
}

struct Broken;

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::ConnectionReset.into())
    }
}

#[test]
fn compression_is_named_or_detected() {
    let text = numbers(300);
    for (compression, name) in COMPRESSIONS.into_iter().zip(["a", "a", "a", "a", "a.raw_deflate", "a.br"]) {
        let file = Cursor::new(compress(compression, &text));
        assert_eq!(read(file.clone(), "a", &[("COMPRESSION", compression)]).unwrap(), text, "{compression}");
        assert_eq!(read(file, name, &[]).unwrap(), text, "{compression}");
        assert_eq!(read(Cursor::new(compress(compression, b"")), name, &[]).unwrap(), b"", "{compression}");
    }
    for plain in ["x^2,y\n", "BZh9,y\n", "x", ""] {
        assert_eq!(read(Cursor::new(plain), "a.gz", &[]).unwrap(), plain.as_bytes());
    }
}

#[test]
fn a_second_stream_is_read_or_refused_but_never_dropped() {
    for compression in COMPRESSIONS {
        let file = [compress(compression, b"1\n"), compress(compression, b"2\n")].concat();
        let outcome =
            read(Cursor::new(file), "a", &[("COMPRESSION", compression)]).map_err(|error| error.code());
        let joins = ["GZIP", "BZ2", "ZSTD"].contains(&compression);
        assert_eq!(
            outcome,
            if joins { Ok(b"1\n2\n".to_vec()) } else { Err(ErrorCode::BadCompression) },
            "{compression}"
        );
    }
}

#[test]
fn a_stream_cut_anywhere_is_a_bad_file() {
    for compression in COMPRESSIONS {
        let file = compress(compression, &numbers(20));
        for length in 1..file.len() {
            let outcome = read(Cursor::new(file[..length].to_vec()), "a", &[("COMPRESSION", compression)]);
            assert_eq!(
                outcome.map_err(|error| error.code()),
                Err(ErrorCode::BadCompression),
                "{compression} {length}"
            );
        }
    }
}

#[test]
fn a_failing_reader_is_transient_beneath_any_decoder() {
    let text = numbers(500);
    let files = COMPRESSIONS.map(|compression| (compression, compress(compression, &text)));
    for (compression, file) in files.into_iter().chain([("NONE", text.clone())]) {
        for length in [0, file.len() / 2, file.len()] {
            let options = [("COMPRESSION", compression), ("ENCODING", "WINDOWS1252")];
            let error = read(Cursor::new(file[..length].to_vec()).chain(Broken), "a", &options).unwrap_err();
            assert!(error.is_transient(), "{compression} {length}: {error}");
        }
    }
}

#[test]
fn an_endless_record_is_refused_at_the_limit() {
    let endless = |start: &'static str, byte| Cursor::new(start).chain(io::repeat(byte));
    for (file, options) in [
        (endless("1\n", b'a'), &[][..]),
        (endless("1\n\"", b'\n'), &[QUOTED]),
        (endless("", b'a'), &[("SKIP_HEADER", "1")]),
        (endless("", b','), &[("PARSE_HEADER", "true")]),
    ] {
        let error = read(file, "a", options).unwrap_err();
        assert_eq!(error.code(), ErrorCode::LimitExceeded);
        assert!(error.message().contains("limit of 10000 bytes"), "{error}");
    }
    let longest = "a".repeat(LIMITS.record_bytes_max) + "\nb\n";
    assert_eq!(read(Cursor::new(longest.clone()), "a", &[]).unwrap(), longest.as_bytes());
}

#[test]
fn character_sets_are_transcoded() {
    for (encoding, file, expected) in [
        ("iso-8859-1", &b"\xE9\x80"[..], "é\u{80}"),
        ("WINDOWS1252", b"\xE9\x80", "é€"),
        ("SHIFTJIS", b"\x93\xFA\x95\x5C", "日表"),
        ("UTF16", b"\xFF\xFE\xE9\0\x3D\xD8\0\xDE\n\0", "é😀"),
        ("UTF16", b"\0\xE9", "é"),
        ("UTF16LE", b"\xE9\0", "é"),
        ("UTF32", b"\xFF\xFE\0\0\0\xF6\x01\0", "😀"),
        ("UTF32BE", b"\0\0\0\xE9", "é"),
    ] {
        assert_eq!(load(file, &[("ENCODING", encoding)], TEXT), [expected], "{encoding}");
    }
    let long = "ab😀\n".repeat(5000);
    let file: Vec<_> = long.encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_eq!(read(Cursor::new(file), "a", &[("ENCODING", "UTF16BE")]).unwrap(), long.as_bytes());
}

#[test]
fn a_malformed_character_spoils_only_its_record() {
    let (file, utf16) = (b"\0\xD8\n\0a\0\n\0b", ("ENCODING", "UTF16LE"));
    let strict = load(file, &[utf16], TEXT);
    assert!(
        strict[0] == "a" && strict[1].starts_with("1:1 100144") && strict[2].starts_with("3:1 100144"),
        "{strict:?}"
    );
    assert_eq!(
        load(file, &[utf16, ("REPLACE_INVALID_CHARACTERS", "true")], TEXT),
        ["\u{FFFD}", "a", "\u{FFFD}"]
    );
}

#[test]
fn the_byte_order_mark_is_skipped_unless_kept() {
    assert_eq!(load("\u{FEFF}a\n", &[], TEXT), ["a"]);
    assert_eq!(load("\u{FEFF}a\n", &[("SKIP_BYTE_ORDER_MARK", "false")], TEXT), ["\u{FEFF}a"]);
}

#[test]
fn skip_header_counts_physical_lines() {
    assert_eq!(load("\"a\nb\"\nc\n", &[QUOTED, ("SKIP_HEADER", "1")], TEXT), ["b\"", "c"]);
    assert_eq!(load("a\nb", &[("SKIP_HEADER", "3")], TEXT), [""; 0]);
    assert_eq!(load("a\rb\r", &[("SKIP_HEADER", "1"), ("RECORD_DELIMITER", "\r")], TEXT), ["b"]);
    let one_line = load_as(
        "a~b~",
        &[("SKIP_HEADER", "1"), ("RECORD_DELIMITER", "~")],
        &Shape::Positional(targets(TEXT)),
    );
    assert_eq!(one_line.unwrap_err().code(), ErrorCode::BadFile);
}

#[test]
fn a_grown_file_resumes_only_after_a_whole_record() {
    let (format, shape) = (format(&[QUOTED, ("SKIP_HEADER", "1")]), Shape::Positional(targets(TEXT)));
    for (old, added, resumes) in [
        ("h\n1\n2\n", "new\n", true),
        ("h\n1\n2", "\r\nnew\n", true),
        ("h\n1\n\"2\n\"", "\nnew", true),
        ("h", "\nnew\n", true),
        ("h\n1\n2", "3\nnew\n", false),
        ("h\n1\n2\r", "\nnew\n", false),
        ("h\n1\n\"2\n", "3\"\nnew\n", false),
    ] {
        for block_bytes in 1..20 {
            let mut splitter = split([old, added].concat().as_bytes(), &format, block_bytes).unwrap();
            assert_eq!(splitter.skip_to(old.len() as u64).unwrap(), resumes, "{old:?} {block_bytes}");
            if resumes {
                assert_eq!(describe(splitter, &format, &shape).unwrap(), ["new"], "{old:?} {block_bytes}");
            }
        }
    }
}

#[test]
fn a_buffer_is_used_again_only_once_nothing_points_into_it() {
    let text = numbers(200);
    let mut splitter = split(&text, &format(&[]), 100).unwrap();
    let kept = splitter.next_block().unwrap().unwrap();
    let addresses = std::iter::from_fn(|| splitter.next_block().unwrap().map(|block| block.bytes().as_ptr()));
    assert!(addresses.collect::<std::collections::HashSet<_>>().len() <= 3);
    assert!(text.starts_with(kept.bytes()));
}
