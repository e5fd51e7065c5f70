//! The one error type that reaches users, and the one table of Snowflake's error numbers.

use std::borrow::Cow;
use std::fmt::Display;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::SqlType;

pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! error_codes {
    ($($(#[$doc:meta])* $name:ident = ($number:literal, $state:literal),)*) => {
        /// What went wrong, as clients tell errors apart.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum ErrorCode {
            $($(#[$doc])* $name,)*
            /// An exception that a script declared, with its number.
            Raised(i16),
        }

        impl ErrorCode {
            pub fn number(self) -> i32 {
                match self { $(Self::$name => $number,)* Self::Raised(number) => number.into() }
            }

            pub fn sql_state(self) -> &'static str {
                match self { $(Self::$name => $state,)* Self::Raised(_) => "P0001" }
            }
        }
    };
}

error_codes! {
    Unsupported = (2, "0A000"),
    StatementCount = (8, "0A000"),
    /// A bug in Moulin.
    Internal = (603, "XX000"),
    /// The machine failed us, and the same request may succeed later.
    Io = (603, "58030"),
    /// A cloud refused the credentials or their rights; the same request succeeds once they are mended.
    CloudDenied = (91003, "22000"),
    /// Another commit won a race; prepare the work again.
    Conflict = (625, "40001"),
    /// A lock's wait timed out, or would never end.
    LockRefused = (625, "57014"),
    TransactionAborted = (670, "57P03"),
    /// A transaction that would begin in one procedure or session and end in another.
    TransactionScope = (90239, "22000"),
    Cancelled = (604, "57014"),
    Timeout = (630, "57014"),
    WarehouseSuspended = (606, "57P03"),
    QuotaExceeded = (90073, "22000"),
    NoHistory = (707, "02000"),
    PolicyInUse = (3531, "23001"),
    StaleStream = (91901, "22000"),
    QueryNotFound = (709, "02000"),
    InvalidIdentifier = (904, "42000"),
    ArgumentCount = (938, "22023"),
    NotGrouped = (979, "42601"),
    Syntax = (1003, "42000"),
    InvalidOptionValue = (1008, "22023"),
    CannotCast = (1007, "22023"),
    ArgumentTypes = (1044, "42P13"),
    InvalidOption = (1420, "22023"),
    CheckViolated = (1185, "23514"),
    AlreadyExists = (2002, "42710"),
    NotFound = (2003, "02000"),
    TableNotFound = (2003, "42S02"),
    OneColumnFormat = (2019, "0A000"),
    InsertColumnCount = (2020, "21S01"),
    InsertType = (2023, "22000"),
    DuplicateColumn = (2025, "42S21"),
    AmbiguousColumn = (2028, "42601"),
    UnsupportedSubquery = (2031, "42601"),
    /// `USE` of something that is not there.
    CannotUse = (2043, "02000"),
    UnboundVariable = (2049, "42601"),
    BrokenView = (2037, "42601"),
    ViewColumnCount = (2057, "42601"),
    IncompatibleCollations = (2322, "42846"),
    UnknownFunction = (2140, "42601"),
    /// A statement that parses but makes no sense, with no more exact code.
    Invalid = (2000, "42601"),
    AccessDenied = (3001, "42501"),
    InvalidPrivilege = (3008, "42601"),
    RoleNotGranted = (3013, "42501"),
    DependentGrants = (3036, "23001"),
    RoleLost = (3048, "42501"),
    NoCurrentDatabase = (90105, "22000"),
    NoCurrentSchema = (90106, "22000"),
    SubqueryRows = (90150, "22000"),
    FileNotFound = (91016, "22000"),
    UnexpectedDelimiter = (100016, "22000"),
    BadTimestamp = (100035, "22007"),
    BadBoolean = (100037, "22018"),
    BadNumber = (100038, "22018"),
    NumberOutOfRange = (100039, "22003"),
    BadDate = (100040, "22007"),
    Overflow = (100046, "22003"),
    DivisionByZero = (100051, "22012"),
    UnclosedEnclosure = (100064, "22000"),
    /// Text follows a closing quote.
    BadEnclosure = (100065, "22000"),
    EndOfRecord = (100068, "22000"),
    BadJson = (100069, "22P02"),
    BadVariantCast = (100071, "22000"),
    NullInNotNull = (100072, "22000"),
    TooLong = (100074, "54000"),
    BadCompression = (100076, "22000"),
    Truncated = (100078, "22000"),
    ColumnCount = (100080, "22000"),
    EmptyInNotNull = (100088, "22000"),
    /// Several source rows would change one target row.
    DuplicateRow = (100090, "42P18"),
    BadXml = (100100, "22P02"),
    BadTime = (100108, "22007"),
    BadBinary = (100115, "22000"),
    BadUtf8 = (100144, "22000"),
    /// A file that cannot be loaded as a whole, with no more exact code.
    BadFile = (100000, "22000"),
    /// A value that a function cannot take, with no more exact code.
    BadValue = (100096, "22007"),
    /// Input past one of Moulin's stated limits, or a query past its memory.
    LimitExceeded = (100082, "54000"),
    UnknownSessionVariable = (2211, "02000"),
    /// A statement that an owner's rights procedure may not run.
    OwnerRights = (90236, "42601"),
    /// A script used a cursor, result set or procedure in a way that it does not allow.
    Script = (92202, "P0000"),
    JavaScriptFunction = (100132, "P0000"),
    JavaScriptProcedure = (100183, "P0000"),
    FloatOperation = (100044, "22000"),
    BadRegex = (100048, "2201B"),
    DuplicateKey = (100103, "22000"),
    NotArray = (100107, "22000"),
    BadAddress = (100139, "22000"),
    BadFormattedNumber = (100140, "22007"),
    BadCipher = (100311, "22000"),
    UnequalLengths = (100544, "22026"),
    UnequalArrays = (215001, "22000"),
    KeyNotText = (215002, "22000"),
    BadLogin = (390100, "08004"),
    /// The user is disabled or has expired.
    UserDisabled = (390101, "08004"),
    UserLocked = (390102, "08004"),
    PasswordExpired = (390106, "08004"),
    BadOauthToken = (390303, "08004"),
    /// The token that the client signed in with does not allow the role.
    RoleNotInToken = (390317, "08004"),
    OauthTokenExpired = (390318, "08004"),
    /// By a network policy.
    AddressRefused = (390422, "08004"),
    BadAccessToken = (394400, "08004"),
    BadPasscode = (394507, "08004"),
    PasscodeRequired = (394508, "08004"),
    SessionGone = (390111, "08001"),
    SessionExpired = (390112, "08001"),
    MasterTokenExpired = (390114, "08001"),
    BadJwt = (390144, "08004"),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: ErrorCode,
    message: String,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// An error found before a statement runs, under Snowflake's heading for those.
    pub fn compilation(code: ErrorCode, message: impl Display) -> Self {
        Self::new(code, format!("SQL compilation error:\n{message}"))
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::compilation(ErrorCode::Invalid, message)
    }

    /// Like [`invalid`](Self::invalid), where no SQL is at fault: for a setting, a folder or a REST call.
    pub fn refusal(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Invalid, message)
    }

    pub fn syntax(message: impl Display) -> Self {
        Self::compilation(ErrorCode::Syntax, message)
    }

    pub fn unsupported(what: impl Display) -> Self {
        Self::new(ErrorCode::Unsupported, format!("Unsupported feature '{what}'."))
    }

    /// `kind` is capitalised as it starts the sentence: `Table`, `File format`.
    pub fn not_found(kind: &str, name: impl Display) -> Self {
        let code = match kind {
            "Table" | "Object" => ErrorCode::TableNotFound,
            _ => ErrorCode::NotFound,
        };
        Self::compilation(code, format_args!("{kind} '{name}' does not exist or not authorized."))
    }

    pub fn already_exists(name: impl Display) -> Self {
        Self::compilation(ErrorCode::AlreadyExists, format_args!("Object '{name}' already exists."))
    }

    pub fn no_history(kind: &str, name: impl Display) -> Self {
        let message = format!(
            "Time travel data is not available for {} {name}. The requested time is either beyond the allowed \
             time travel period or before the object creation time.",
            kind.to_lowercase()
        );
        Self::new(ErrorCode::NoHistory, message)
    }

    pub fn overflow(sql_type: SqlType) -> Self {
        Self::new(ErrorCode::Overflow, format!("Number out of representable range: type {sql_type}"))
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorCode::Cancelled, "SQL execution canceled")
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::new(ErrorCode::Internal, format!("Internal error: {cause}"))
    }

    /// `doing` completes "Failed to ...".
    pub fn io(doing: impl Display, cause: impl Display) -> Self {
        Self::new(ErrorCode::Io, format!("Failed to {doing}: {cause}"))
    }

    /// This error without its message, which may quote a definition or a value that the reader may not see.
    pub fn concealed(self) -> Self {
        if self.is_interruption() {
            return self;
        }
        Self::new(self.code, "Error in secure object")
    }

    pub fn code(&self) -> ErrorCode {
        self.code
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether something outside the work stopped it, so that neither its rows nor its plan are to blame.
    pub fn is_interruption(&self) -> bool {
        self.is_transient() || matches!(self.code, ErrorCode::Cancelled | ErrorCode::Timeout)
    }

    /// Whether the same work may succeed if tried again. Such an error says nothing about the input.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, ErrorCode::Io | ErrorCode::Conflict | ErrorCode::CloudDenied)
    }
}

impl From<ArrowError> for Error {
    fn from(cause: ArrowError) -> Self {
        Self::internal(cause)
    }
}

/// A user's value as an error message quotes it: cut short, so that a huge field gives a small error.
pub fn excerpt(text: &[u8]) -> Cow<'_, str> {
    const BYTES_MAX: usize = 200;
    if text.len() <= BYTES_MAX {
        return String::from_utf8_lossy(text);
    }
    let head = String::from_utf8_lossy(&text[..BYTES_MAX]);
    format!("{}...", head.trim_end_matches(char::REPLACEMENT_CHARACTER)).into()
}
