"""Importing this keeps Snowflake's clients on this machine. It must come before any of them is imported."""

import os

os.environ.update(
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
