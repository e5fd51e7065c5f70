use moulin_types::{ErrorCode, ObjectName, OptionValue, Options, SqlType, TimestampKind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn one(text: &str) -> Statement {
    let mut statements = parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    assert_eq!(statements.len(), 1, "{text}");
    statements.remove(0).statement
}

fn create(text: &str) -> Create {
    let Statement::Create(create) = one(text) else { panic!("not a CREATE: {text}") };
    create
}

fn name(text: &str) -> ObjectName {
    ObjectName::parse(text).unwrap()
}

#[track_caller]
fn assert_refused(text: &str, reason: &str) {
    let error = parse(text).map(|_| ()).expect_err("it was accepted");
    assert!(error.message().contains(reason), "{text:.80}: {error}");
}

fn string(literal: &str) -> String {
    let ast::Expr::Value(value) = parse_expr(literal).unwrap() else { panic!("not a value: {literal}") };
    let ast::Value::SingleQuotedString(text) = value.value else { panic!("not a string: {literal}") };
    text
}

fn word(text: &str) -> OptionValue {
    OptionValue::Word(text.into())
}

fn text(text: &str) -> OptionValue {
    OptionValue::Text(text.into())
}

fn options<const N: usize>(entries: [(&str, OptionValue); N]) -> Options {
    let mut options = Options::default();
    entries.into_iter().for_each(|(key, value)| options.insert(key, value).unwrap());
    options
}

#[test]
fn strings_resolve_their_escapes() {
    for (literal, value) in [
        (r"'\\N'", r"\N"),
        (r"'\N\d\z'", "Ndz"),
        (r"'\b\f\n\r\t\0'", "\x08\x0c\n\r\t\0"),
        (r"'\x01\001\136\x5E'", "\x01\x01^^"),
        (r"'\xe9\u26c4\ud83d\ude00\é'", "é⛄😀é"),
        (r#"'it''s \'so\' \"'"#, "it's 'so' \""),
        (r"$$a\n'b' -- ;$$", r"a\n'b' -- ;"),
        ("''", ""),
    ] {
        assert_eq!(string(literal), value, "{literal}");
    }
    for literal in [r"'\xZ1'", r"'\u12'", r"'\ud83d'"] {
        assert_refused(&format!("select {literal}"), "invalid \\x or \\u escape");
    }
}

#[test]
fn comments_do_not_swallow_bare_paths() {
    let script =
        "-- a;\nput file:///tmp/*.csv @s/a-b/*/x--y.csv // b;\n /* ; */ overwrite=true;; ls @~//a/*;";
    let statements = parse(script).unwrap();
    let [Statement::Put(put), Statement::List { location, .. }] = [0, 1].map(|at| &statements[at].statement)
    else {
        panic!("{statements:?}")
    };
    assert_eq!((&*put.source, &*put.location.path), ("/tmp/*.csv", "a-b/*/x--y.csv"));
    assert_eq!(put.options, options([("OVERWRITE", word("true"))]));
    assert_eq!(*location, StageLocation { stage: StageRef::User, path: "/a/*".into() });
    assert_eq!(statements[1].text, "ls @~//a/*");
}

#[test]
fn a_bare_file_name_runs_up_to_the_stage() {
    for (statement, source) in [
        ("put file://it's a@b.csv  @s/x", "it's a@b.csv"),
        ("put file:///tmp/a'@s/x'", "/tmp/a"),
        ("put file://a /* @c */ '@s/x'", "a"),
    ] {
        assert!(
            matches!(one(statement), Statement::Put(put) if put.source == source && put.location.path == "x")
        );
    }
}

#[test]
fn an_external_tables_clauses_come_in_any_order() {
    let table = create(
        "create external table t (d date as to_date($1:d) not null, n int as (value:n::int) comment 'n') \
         integration = 'Q' partition by (d) with location=@s/a=1/ file_format = (type = json)",
    );
    let Definition::ExternalTable(definition) = table.definition else { panic!("{table:?}") };
    let columns: Vec<_> = definition.columns.iter().map(|column| (&*column.expr, column.nullable)).collect();
    assert_eq!(columns, [("to_date($1:d)", false), ("(value:n::int)", true)]);
    assert_eq!(definition.partition_by, ["D"]);
    assert_eq!(table.options.get("LOCATION"), Some(&word("@s/a=1/")));
    let table = create("create external table t using template (select 1) location=@s file_format=f");
    assert!(matches!(table.definition, Definition::ExternalTable(table) if table.template.is_some()));
    assert_eq!(table.options.iter().count(), 2);
}

#[test]
fn stage_locations() {
    for (written, stage, path) in [
        ("@d.s.x/p/", StageRef::Named(name("d.s.x")), "p/"),
        (r#"@"a b/%c"/d"#, StageRef::Named(name(r#""a b/%c""#)), "d"),
        ("'@s/with space;.csv'", StageRef::Named(name("s")), "with space;.csv"),
        ("@%t/100%", StageRef::Table(name("t")), "100%"),
        (r#"@d.s.%"t""#, StageRef::Table(name(r#"d.s."t""#)), ""),
        ("@~", StageRef::User, ""),
    ] {
        let Statement::Get(get) = one(&format!("get {written} 'file:///a b/'")) else { panic!() };
        assert_eq!((get.location, &*get.target), (StageLocation { stage, path: path.into() }, "/a b/"));
    }
}

#[test]
fn options_are_read_as_people_write_them() {
    let copy = parse_copy(
        r#"copy into t from @s files=('a' 'b',) on_error=SKIP_FILE_5%, File_Format = (format_name = d."f",
           field_delimiter=0x5e record_delimiter='\xC2\xA2' escape='\xA7' null_if=() encoding=UTF-8 e="'") x=-1 y=$$\$$"#,
    )
    .unwrap();
    let format = options([
        ("FORMAT_NAME", word("d.\"f\"")),
        ("FIELD_DELIMITER", word("0x5e")),
        ("RECORD_DELIMITER", text("¢")),
        ("ESCAPE", text("§")),
        ("NULL_IF", OptionValue::List(vec![])),
        ("ENCODING", word("UTF-8")),
        ("E", OptionValue::Quoted("'".into())),
    ]);
    let expected = options([
        ("FILES", OptionValue::List(vec![text("a"), text("b")])),
        ("ON_ERROR", word("SKIP_FILE_5%")),
        ("FILE_FORMAT", OptionValue::Nested(format)),
        ("X", word("-1")),
        ("Y", text("\\")),
    ]);
    assert_eq!(copy.options, expected);
    assert!(parse("copy into t force=true force=false").is_err());
}

#[test]
fn a_pipe_keeps_its_copy_as_typed() {
    let copy = "copy into t (a, \"b\") from (select $1:x::int, s.$2 as b, metadata$filename from @st/p (pattern => '.*') s)";
    let pipe =
        create(&format!("create or replace pipe p auto_ingest = true comment = 'c' as ({copy}); -- end"));
    assert_eq!((pipe.mode, pipe.comment.as_deref()), (CreateMode::OrReplace, Some("c")));
    assert_eq!(pipe.options, options([("AUTO_INGEST", word("true"))]));
    let Definition::Pipe(definition) = pipe.definition else { panic!() };
    assert_eq!(definition.text, copy);
    let again = parse_copy(&definition.text).unwrap();
    assert_eq!(again.columns, ["A", "b"]);
    assert_eq!(again.options, options([("PATTERN", text(".*"))]));
    let transform = again.transform.unwrap();
    assert_eq!(transform.alias.as_deref(), Some("S"));
    let printed: Vec<_> = transform.exprs.iter().map(ToString::to_string).collect();
    assert_eq!(printed, ["$1:x::INT", "s.$2", "metadata$filename"]);
    assert_eq!(
        parse_copy("copy into d..t").unwrap().location().unwrap().stage,
        StageRef::Table(name("d.public.t"))
    );
}

#[test]
fn type_synonyms() {
    let timestamp = |kind, scale| SqlType::Timestamp { kind, scale };
    for (synonyms, expected) in [
        (
            "number|decimal|dec|numeric|int|integer|bigint|smallint|tinyint|byteint|number(38)",
            SqlType::INTEGER,
        ),
        ("number(10,2)|decimal(10, 2)", SqlType::Number { precision: 10, scale: 2 }),
        ("float|float4|float8|double|double precision|real", SqlType::Float),
        ("varchar|string|text|varchar2|nvarchar|nvarchar2|char varying|nchar varying", SqlType::TEXT),
        ("char|character|nchar|text(1)|string(1)|nchar varying(1)", SqlType::Varchar { length: 1 }),
        ("binary(4)|varbinary(4)", SqlType::Binary { length: 4 }),
        ("time(3)", SqlType::Time { scale: 3 }),
        ("timestamp|datetime|timestamp_ntz|timestampntz|timestamp without time zone", SqlType::TIMESTAMP_NTZ),
        ("timestamp_ltz|timestampltz|timestamp with local time zone", SqlType::TIMESTAMP_LTZ),
        ("timestamp_ltz(0)|timestamp(0) with local time zone", timestamp(TimestampKind::Ltz, 0)),
        ("timestamp_tz(3)|timestamptz(3)|timestamp(3) with time zone", timestamp(TimestampKind::Tz, 3)),
        ("variant", SqlType::Variant),
        ("object", SqlType::Object),
        ("array", SqlType::Array),
    ] {
        for synonym in synonyms.split('|') {
            let ast::Expr::Cast { data_type, .. } = parse_expr(&format!("x::{synonym}")).unwrap() else {
                panic!()
            };
            assert_eq!(sql_type(&data_type), Ok(expected), "{synonym}");
        }
    }
    for invalid in ["number(39)", "number(5,6)", "number(0)", "varchar(0)", "time(10)", "geography", "int[]"]
    {
        assert!(parse(&format!("create table t (a {invalid})")).is_err(), "{invalid}");
    }
}

#[test]
fn columns_defaults_and_keys() {
    let table = create(
        "create transient table if not exists t (id int constraint pk primary key rely, a text default 'x' || 'y' not null
         comment 'c', b date null references u (d) on delete cascade, unique (a, b)) comment 'whole'",
    );
    assert_eq!((table.lifetime, table.comment.as_deref()), (Lifetime::Transient, Some("whole")));
    let Definition::Table(TableDefinition::Columns { columns, constraints }) = table.definition else {
        panic!()
    };
    let seen: Vec<_> =
        columns.iter().map(|c| (&*c.name, c.nullable, c.default.as_deref(), c.comment.as_deref())).collect();
    assert_eq!(
        seen,
        [("ID", false, None, None), ("A", false, Some("'x' || 'y'"), Some("c")), ("B", true, None, None)]
    );
    assert_eq!(
        constraints
            .iter()
            .filter_map(|one| if let Rule::Key { kind, .. } = one.rule { Some(kind) } else { None })
            .collect::<Vec<_>>(),
        [KeyKind::Primary, KeyKind::Foreign, KeyKind::Unique]
    );
    assert_refused("create table t (a int, A text)", "duplicate column name 'A'");
    assert_refused("create table t (a int, primary key (b))", "invalid identifier 'B'");
    assert_refused("create table t (a)", "no data type");
    let Definition::Table(TableDefinition::AsQuery { columns, .. }) =
        create("create table t (a, b int) as (select 1, 2)").definition
    else {
        panic!()
    };
    assert_eq!([columns[0].sql_type, columns[1].sql_type], [None, Some(SqlType::INTEGER)]);
}

#[test]
fn small_statements() {
    assert!(matches!(one("use d"), Statement::Use { kind: ObjectType::Database, .. }));
    assert!(matches!(one("use d.s"), Statement::Use { kind: ObjectType::Schema, .. }));
    assert!(
        matches!(one("desc file format identifier('d.s.f')"), Statement::Describe { name: n, .. } if n == name("d.s.f"))
    );
    assert!(matches!(one("truncate if exists t"), Statement::Truncate { if_exists: true, .. }));
    assert!(matches!(
        one("alter user unset rsa_public_key, comment"),
        Statement::AlterUser { name: None, .. }
    ));
    assert!(
        matches!(one("insert into t (select 1)"), Statement::Insert(insert) if insert.columns.is_empty())
    );
    assert!(
        matches!(one("insert into t (a) values (default)"), Statement::Insert(insert) if insert.columns == ["A"])
    );
    let Statement::Show(show) =
        one("show /* x */ terse schemas like 'a%' in d starts with 'A' limit 5 from 'B'")
    else {
        panic!()
    };
    assert!(
        show.terse && matches!(&show.scope, Some(ShowScope::Database(Some(database))) if database == "D")
    );
    assert_eq!((show.like.as_deref(), show.limit, show.from.as_deref()), (Some("a%"), Some(5), Some("B")));
    assert_refused("create database a.b", "Invalid DATABASE name");
}

#[test]
fn bind_variables_are_numbered() {
    let Statement::Query(query) = one("select ?, '?', :7, {'a':1}, v:b, ? limit ?") else { panic!() };
    assert_eq!(query.to_string(), "SELECT :1, '?', :7, {'a': 1}, v:b, :2 LIMIT :3");
}

#[test]
fn what_is_missing_is_named() {
    for (statement, feature) in [
        ("create or replace hybrid table t (n int)", "CREATE HYBRID TABLE"),
        ("undrop stream s", "UNDROP STREAM"),
        ("create pipe p clone q", "CLONE"),
        ("create table t (a text projection policy p)", "PROJECTION POLICY"),
        ("copy into t from (select $1 from @s where $1 > 0)", "WHERE"),
    ] {
        assert_eq!(parse(statement).unwrap_err().code(), Error::unsupported("").code(), "{statement}");
        assert_refused(statement, feature);
    }
}

#[test]
fn syntax_errors_say_where() {
    for (statement, message) in [
        ("selct 1", "line 1 at position 0 unexpected 'selct'"),
        ("select 'é',\n  1 + from t", "line 2 at position 6 unexpected 'from'"),
        ("select (1", "line 1 at position 9 unexpected '<EOF>'"),
        ("select 1 # 2", "line 1 at position 9 unexpected '#'"),
        ("create tabel t", "line 1 at position 7 unexpected 'tabel'"),
        ("create table t (order int)", "line 1 at position 16 unexpected 'order'"),
        ("select 1; select 'a", "line 1 at position 17 a string is never closed"),
        ("create stage s url 'secret'", "line 1 at position 15 unexpected 'url'"),
        ("alter user u set password = 'a' 'secret'", "line 1 at position 32 unexpected string."),
    ] {
        assert_eq!(parse(statement).unwrap_err().code(), ErrorCode::Syntax, "{statement}");
        assert_refused(statement, message);
    }
}

#[test]
fn huge_statements_are_refused() {
    let chain = |link: &str, count| format!("select 1{}", link.repeat(count));
    let nest =
        |open: &str, close: &str, count| format!("select {}1{}", open.repeat(count), close.repeat(count));
    for statement in [
        chain("+1", 100_000),
        chain(" or a", 100_000),
        chain("+1", 19_000),
        chain("::int", 19_000),
        chain(",1 union all select 1", 100_000),
        chain(",1", 1_000_001),
        chain("::int", 1) + &"[]".repeat(15_000),
        nest("(", ")", 100_000),
        nest("- ", "", 30_000),
        nest("not ", "", 30_000),
        nest("case when a then ", " end", 5_000),
        nest("(select ", ")", 120),
        format!("create stage s a = {}", "(b = ".repeat(100_000)),
        " ".repeat(TEXT_BYTES_MAX + 1),
    ] {
        assert_refused(&statement, "too large");
    }
    // Unbounded, sqlparser would try this 2^60 ways.
    assert_refused(&nest("cast(", " +)", 60), "position 310 unexpected ')'");
    // sqlparser drops the deep tree itself on meeting the mistake.
    assert_refused(&chain("+1", 19_000).replace("select", "select ("), "<EOF>");
}

#[test]
fn long_but_flat_statements_are_accepted() {
    let terms: Vec<_> = (0..5_000).map(|n| format!("a = {n}")).collect();
    let condition = terms.join(" OR ");
    assert_eq!(parse_expr(&condition).unwrap().to_string(), condition);
    one(&format!("select case {} end", "when a = 1 then 2 ".repeat(5_000)));
    one(&format!("insert into t values (1, 'a'){}", ", (2, 'b')".repeat(20_000)));
}

#[test]
fn a_prompt_knows_when_a_statement_is_complete() {
    assert_eq!(split("a ';' ; b -- ;"), Script { statements: vec!["a ';'", "b"], complete: false });
    assert_eq!(split("a; -- b"), Script { statements: vec!["a"], complete: true });
    assert_eq!(split("a; b $$;"), Script { statements: vec!["a", "b $$;"], complete: false });
}

const FRAGMENTS: &str = "select|from|create|table|stage|pipe|as|copy into|put|get|show|alter|user|set|in|t|\"q\"|@s/a|@|@%|\
    file://x|'a'|'|$$|\\|(|)|,|=|=>|.|;|:|::|?|1|1e|0x|-|--|/*|*/|é|[|]|{|}|timestamp|with local time zone|nchar varying|\n";

const SCRIPT_FRAGMENTS: &str = "begin|end|end;|;|;|null;|declare|let x|x :=|:x|x|?|1|(|)|,|if|then|else|end if;|case|when|\
    for r in|do|loop|select|into|call p()|async|return|table|exception|resultset|identifier(|execute immediate|create";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_gives_statements_or_a_users_error(
        start in prop::sample::select(vec!["", "select ", "create table t (", "create stage s ", "copy into t from ", "show tables "]),
        pieces in prop::collection::vec((prop::sample::select(FRAGMENTS.split('|').collect::<Vec<_>>()), " ?"), 0..10),
    ) {
        let text = pieces.iter().fold(start.to_owned(), |text, (piece, gap)| text + piece + gap);
        match parse(&text) {
            Ok(statements) => prop_assert_eq!(statements.len(), split(&text).statements.len()),
            Err(error) => prop_assert_ne!(error.code(), ErrorCode::Internal, "{}", text),
        }
    }

    #[test]
    fn any_script_gives_statements_or_a_users_error(
        start in prop::sample::select(vec!["begin ", "declare x int; begin ", "declare c cursor for ", "if ", "create task t as begin "]),
        pieces in prop::collection::vec(prop::sample::select(SCRIPT_FRAGMENTS.split('|').collect::<Vec<_>>()), 0..12),
    ) {
        let text = format!("{start}{}", pieces.join(" "));
        match parse(&text) {
            Ok(statements) => prop_assert_eq!(statements.len(), split(&text).statements.len()),
            Err(error) => prop_assert_ne!(error.code(), ErrorCode::Internal, "{}", text),
        }
    }

    #[test]
    fn every_way_of_escaping_a_string_reads_back(characters in prop::collection::vec((any::<char>(), 0..4), 0..12)) {
        let literal: String = characters.iter().map(|&(character, way)| match (way, character as u32) {
            (0, code @ ..0x100) => format!("\\x{code:02x}"),
            (1, code @ ..0x100) => format!("\\{code:03o}"),
            (2, _) => character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect(),
            _ if "'\\".contains(character) => character.to_string().repeat(2),
            _ => character.to_string(),
        }).collect();
        prop_assert_eq!(string(&format!("'{literal}'")), characters.iter().map(|(character, _)| character).collect::<String>());
    }

    #[test]
    fn separators_do_not_change_an_option_list(
        entries in prop::collection::btree_map("K[A-Z_]{1,6}", ("[a-z][a-z0-9_]{0,5}", 0..4, "( |,|, |\n|/\\*\\*/)", " ?= ?"), 0..6),
    ) {
        let (mut written, mut expected) = (String::from("create stage s "), Options::default());
        for (key, (value, quoting, separator, equals)) in &entries {
            let (typed, read) = match quoting {
                0 => (value.clone(), word(value)),
                1 => (format!("'{value}'"), text(value)),
                2 => (format!("\"{value}\""), OptionValue::Quoted(value.clone())),
                _ => (format!("({value})"), OptionValue::List(vec![word(value)])),
            };
            written += &format!("{}{equals}{typed}{separator}", key.to_lowercase());
            expected.insert(key, read).unwrap();
        }
        prop_assert_eq!(create(&written).options, expected);
    }
}
