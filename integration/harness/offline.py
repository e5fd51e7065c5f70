"""Importing this keeps the clients and the server on this machine. It must come before any is imported."""

import os

# Whoever runs the tests may have real cloud credentials and endpoints.
for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "IDENTITY_"))]:
    del os.environ[name]

os.environ.update(
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    # The connectors otherwise probe the clouds' metadata addresses, and 5.x has no other way to stop that.
    SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
    AWS_EC2_METADATA_DISABLED="true",
    SF_OCSP_RESPONSE_CACHE_SERVER_ENABLED="false",
    DO_NOT_TRACK="1",
    DBT_SEND_ANONYMOUS_USAGE_STATS="false",
    SNOWFLAKE_CLI_AIR_GAPPED="true",
    NO_PROXY="127.0.0.1,localhost",
    no_proxy="127.0.0.1,localhost",
)
