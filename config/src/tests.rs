use std::path::{Path, PathBuf};

use crate::{ByteSize, ConfigError, Flags, Secret, Settings};

fn load(toml: &str, environment: &[(&str, &str)], flags: Flags) -> Result<Settings, ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, toml).unwrap();
    let variable = |name: &str| environment.iter().find(|(key, _)| *key == name).map(|(_, text)| text.into());
    Settings::load_with(Some(file.path()), variable, flags)
}

fn refusal(toml: &str, environment: &[(&str, &str)]) -> String {
    load(toml, environment, Flags::default()).unwrap_err().to_string()
}

#[test]
fn defaults_reach_nothing_beyond_this_machine_and_no_folder() {
    let settings = Settings::load_with(None, |_| None, Flags::default()).unwrap();
    assert_eq!(settings.listen.to_string(), "127.0.0.1:8642");
    assert!(settings.allow_dirs.is_empty());
    assert!(settings.admin_password.is_none());
}

#[test]
fn listening_beyond_loopback_needs_tls_or_the_word_that_a_proxy_ends_it() {
    for listen in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
        let listen = format!("listen = '{listen}'\n");
        let exposure =
            |more| load(&format!("{listen}{more}"), &[], Flags::default()).unwrap().check_exposure();
        for no_remedy in ["", "trusted_proxies = ['10.0.0.1']"] {
            assert!(exposure(no_remedy).unwrap_err().to_string().contains("needs TLS"));
        }
        assert!(refusal(&listen, &[("MOULIN_TLS_CERTIFICATE", "c.pem")]).contains("go together"));
        for remedy in ["behind_tls_proxy = true", "tls_certificate = 'c.pem'\ntls_key = 'k.pem'"] {
            exposure(remedy).unwrap();
        }
    }
}

#[test]
fn a_network_holds_an_ipv4_address_in_either_of_its_forms() {
    let holds = |network: &str, address: &str| {
        network.parse::<crate::Network>().unwrap().contains(address.parse().unwrap())
    };
    for network in ["192.0.2.0/25", "192.0.2.77/25", "::ffff:192.0.2.0/121"] {
        assert!(holds(network, "192.0.2.127") && holds(network, "::ffff:192.0.2.0"));
        assert!(!holds(network, "192.0.2.128") && !holds(network, "::192.0.2.1"));
    }
    assert!(holds("2001:db8::/32", "2001:db8:ffff::1") && !holds("0.0.0.0/0", "2001:db8::1"));
    for text in ["", "10.0.0.0/33", "10.0.0/8", "010.0.0.1", "example.com", "::1/129"] {
        assert!(text.parse::<crate::Network>().is_err(), "{text}");
    }
}

#[test]
fn flags_win_over_the_environment_which_wins_over_the_file() {
    let toml = "data_dir = 'file'\ninit_file = 'file.sql'\nthreads = 3\nallow_dirs = ['/file']";
    let environment =
        [("MOULIN_DATA_DIR", "env"), ("MOULIN_INIT_FILE", "env.sql"), ("MOULIN_ALLOW_DIRS", "/env")];
    let flags = Flags { data_dir: Some("flag".into()), allow_dirs: vec!["/flag".into()], ..Flags::default() };
    let settings = load(toml, &environment, flags).unwrap();
    assert_eq!(settings.data_dir, Path::new("flag"));
    assert_eq!(settings.allow_dirs, [Path::new("/flag")]);
    assert_eq!(settings.init_file, Some(PathBuf::from("env.sql")));
    assert_eq!(settings.threads, 3);
}

#[test]
fn the_file_and_the_environment_can_each_give_every_setting() {
    let expected = Settings {
        data_dir: "2024".into(),
        catalog: Some(Secret::new("postgres://h/d")),
        shared_dir: Some("/shared".into()),
        worker_secret: Some(Secret::new("of-exactly-thirty-two-characters")),
        node_timeout_ms: 2000,
        store: Some("s3://b/t".into()),
        store_endpoint: Some("host".into()),
        store_cache_max: ByteSize::gb(2),
        listen: "[::1]:9".parse().unwrap(),
        tls_certificate: Some("c.pem".into()),
        tls_key: Some("k.pem".into()),
        behind_tls_proxy: true,
        trusted_proxies: vec!["10.0.0.0/8".parse().unwrap(), "::1".parse().unwrap()],
        connections_max: 21,
        sessions_max: 22,
        client_timeout_ms: 23,
        allow_dirs: vec!["/a".into(), "/b, c".into()],
        config_file: None,
        init_file: Some("init.sql".into()),
        admin_password: Some(Secret::new("pw")),
        secret_key: Some(Secret::new("00")),
        secret_key_file: None,
        previous_secret_key: None,
        previous_secret_key_file: Some("old".into()),
        encrypt_data: Some(true),
        smtp_url: Some(Secret::new("smtp://host")),
        smtp_from: Some("a@b".into()),
        threads: 7,
        query_memory: ByteSize::mib(512),
        use_statistics: false,
        script_memory: ByteSize::mib(3),
        javascript_call_ms: 4,
        record_size_max: ByteSize::b(4096),
        adopt_parquet_pages: false,
        partition_rows: 5000,
        quiet_period_ms: 5,
        long_query_ms: 6,
        session_token_ms: 8,
        session_idle_ms: 9,
        transaction_idle_ms: 10,
        result_disk_max: ByteSize::gb(1),
        kept_results_max: ByteSize::gb(3),
        query_history_max: ByteSize::gb(4),
        disk_reserve: Some(ByteSize::gb(5)),
        maintenance_interval_ms: 11,
        load_history_retention_ms: 12,
        reject_retention_ms: Some(13),
    };
    let toml = "data_dir = '2024'\nlisten = '[::1]:9'\nallow_dirs = ['/a', '/b, c']\ninit_file = 'init.sql'
        admin_password = 'pw'\nthreads = 7\nquery_memory = '512 MiB'\nrecord_size_max = 4096
        tls_certificate = 'c.pem'\ntls_key = 'k.pem'\nbehind_tls_proxy = true\ntrusted_proxies = ['10.0.0.0/8', '::1']
        connections_max = 21\nsessions_max = 22\nclient_timeout_ms = 23
        script_memory = '3 MiB'\njavascript_call_ms = 4\nuse_statistics = false\nadopt_parquet_pages = false
        partition_rows = 5000
        quiet_period_ms = 5\nlong_query_ms = 6\nsession_token_ms = 8\nsession_idle_ms = 9
        transaction_idle_ms = 10
        disk_reserve = '5 GB'\nmaintenance_interval_ms = 11\nload_history_retention_ms = 12\nreject_retention_ms = 13
        secret_key = '00'\nprevious_secret_key_file = 'old'\nencrypt_data = true
        smtp_url = 'smtp://host'\nsmtp_from = 'a@b'
        catalog = 'postgres://h/d'\nshared_dir = '/shared'\nnode_timeout_ms = 2000
        worker_secret = 'of-exactly-thirty-two-characters'
        store = 's3://b/t'\nstore_endpoint = 'host'\nstore_cache_max = '2 GB'
        result_disk_max = '1 GB'\nkept_results_max = '3 GB'\nquery_history_max = '4 GB'";
    let environment = [
        ("MOULIN_DATA_DIR", "2024"),
        ("MOULIN_CATALOG", "postgres://h/d"),
        ("MOULIN_SHARED_DIR", "/shared"),
        ("MOULIN_NODE_TIMEOUT_MS", "2000"),
        ("MOULIN_WORKER_SECRET", "of-exactly-thirty-two-characters"),
        ("MOULIN_TLS_CERTIFICATE", "c.pem"),
        ("MOULIN_TLS_KEY", "k.pem"),
        ("MOULIN_BEHIND_TLS_PROXY", "true"),
        ("MOULIN_TRUSTED_PROXIES", "10.0.0.0/8, ::1"),
        ("MOULIN_CONNECTIONS_MAX", "21"),
        ("MOULIN_SESSIONS_MAX", "22"),
        ("MOULIN_CLIENT_TIMEOUT_MS", "23"),
        ("MOULIN_SCRIPT_MEMORY", "3 MiB"),
        ("MOULIN_JAVASCRIPT_CALL_MS", "4"),
        ("MOULIN_STORE", "s3://b/t"),
        ("MOULIN_STORE_ENDPOINT", "host"),
        ("MOULIN_STORE_CACHE_MAX", "2GB"),
        ("MOULIN_LISTEN", "[::1]:9"),
        ("MOULIN_ALLOW_DIRS", "/a:/b, c"),
        ("MOULIN_INIT_FILE", "init.sql"),
        ("MOULIN_ADMIN_PASSWORD", "pw"),
        ("MOULIN_SECRET_KEY", "00"),
        ("MOULIN_PREVIOUS_SECRET_KEY_FILE", "old"),
        ("MOULIN_ENCRYPT_DATA", "true"),
        ("MOULIN_SMTP_URL", "smtp://host"),
        ("MOULIN_SMTP_FROM", "a@b"),
        ("MOULIN_THREADS", "7"),
        ("MOULIN_USE_STATISTICS", "false"),
        ("MOULIN_ADOPT_PARQUET_PAGES", "false"),
        ("MOULIN_PARTITION_ROWS", "5000"),
        ("MOULIN_QUERY_MEMORY", "512MiB"),
        ("MOULIN_RECORD_SIZE_MAX", "4096"),
        ("MOULIN_QUIET_PERIOD_MS", "5"),
        ("MOULIN_LONG_QUERY_MS", "6"),
        ("MOULIN_TRANSACTION_IDLE_MS", "10"),
        ("MOULIN_SESSION_TOKEN_MS", "8"),
        ("MOULIN_SESSION_IDLE_MS", "9"),
        ("MOULIN_RESULT_DISK_MAX", "1GB"),
        ("MOULIN_KEPT_RESULTS_MAX", "3GB"),
        ("MOULIN_QUERY_HISTORY_MAX", "4GB"),
        ("MOULIN_DISK_RESERVE", "5GB"),
        ("MOULIN_MAINTENANCE_INTERVAL_MS", "11"),
        ("MOULIN_LOAD_HISTORY_RETENTION_MS", "12"),
        ("MOULIN_REJECT_RETENTION_MS", "13"),
    ];
    assert_eq!(load(toml, &[], Flags::default()).unwrap(), expected);
    assert_eq!(load("", &environment, Flags::default()).unwrap(), expected);
}

#[test]
fn a_password_in_the_environment_is_taken_as_typed() {
    for password in ["007", "true", "1.50", "[a, b]", "\"quoted\"", " spaced "] {
        let settings = load("", &[("MOULIN_ADMIN_PASSWORD", password)], Flags::default()).unwrap();
        assert_eq!(settings.admin_password.unwrap().expose(), password);
    }
}

#[test]
fn a_password_shows_in_neither_debug_output_nor_errors() {
    let settings = load("admin_password = 'hunter2'", &[], Flags::default()).unwrap();
    assert!(!format!("{settings:?}").contains("hunter2"));

    let unquoted = refusal("admin_password = hunter2", &[]);
    assert!(unquoted.contains("line 1") && !unquoted.contains("hunter2"), "{unquoted}");
    let number = refusal("admin_password = 918273645", &[]);
    assert!(number.contains("admin_password") && !number.contains("918273645"), "{number}");
}

#[test]
fn a_refusal_names_the_setting() {
    for (toml, name) in [
        ("thread = 2", "`thread`"),
        ("[server]\nport = 2", "`server`"),
        ("threads = 0", "threads"),
        ("session_idle_ms = 9223372036854775807", "session_idle_ms"),
        ("listen = 'everywhere'", "listen"),
        ("query_memory = 'lots'", "query_memory"),
        ("record_size_max = '2 GiB'", "record_size_max"),
        ("admin_password = ''", "admin_password"),
    ] {
        let message = refusal(toml, &[]);
        assert!(message.contains(name), "{message}");
    }
    assert!(refusal("", &[("MOULIN_THREADS", "many")]).contains("MOULIN_THREADS"));
    assert!(refusal("", &[("MOULIN_ALLOW_DIRS", "/a::/b")]).contains("allow_dirs"));
}

#[test]
fn a_missing_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let error = Settings::load_with(Some(&folder.path().join("absent.toml")), |_| None, Flags::default());
    assert!(error.unwrap_err().to_string().contains("absent.toml"));
}
