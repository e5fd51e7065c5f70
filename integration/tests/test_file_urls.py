"""The URLs at which the server hands out staged files."""

import pytest
import requests
from snowflake.connector.auth.keypair import AuthByKeyPair

from harness import eventually

pytestmark = pytest.mark.connector4

PAGE = b"<script>alert(1)</script>"
NAME = 'a b/é%2F?#"+.html'


def get(url, client=None):
    headers = {"Authorization": f'Snowflake Token="{client.connection.rest.token}"'} if client else {}
    return requests.get(url, headers=headers, timeout=30)


@pytest.fixture
def staged(client, inbox):
    (inbox / NAME).parent.mkdir()
    (inbox / NAME).write_bytes(PAGE)
    (inbox / "other.html").write_bytes(b"other")
    client.run(f"""CREATE STAGE "my/stage" URL = 'file://{inbox}/' DIRECTORY = (ENABLE = TRUE)""")
    return """'@"my/stage"'"""


def url(client, function, stage, path=NAME, more=""):
    return client.value(f"SELECT {function}({stage}, '{path}'{more})")


def test_a_presigned_url_is_a_download_of_one_file_for_anyone(client, staged):
    signed = url(client, "GET_PRESIGNED_URL", staged)
    reply = get(signed)
    assert (reply.status_code, reply.content) == (200, PAGE)
    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert reply.headers["Content-Disposition"] == "attachment; filename*=UTF-8''%C3%A9%252F%3F%23%22%2B.html"

    root, token, name = signed.rsplit("/", 2)
    other_token = url(client, "GET_PRESIGNED_URL", staged, "other.html").split("/")[-2]
    mixed = other_token.rsplit(".", 1)[0] + "." + token.rsplit(".", 1)[1]
    for wrong in [f"{token}/other.html", f"{mixed}/other.html", f"{token[:-4]}/{name}"]:
        assert get(f"{root}/{wrong}").status_code == 403
    assert get(url(client, "GET_PRESIGNED_URL", staged, "absent")).status_code == 404


def test_a_presigned_url_ends_with_its_time_or_its_stage(client, inbox, staged):
    brief, lasting = (url(client, "GET_PRESIGNED_URL", staged, more=f", {time}") for time in (1, 600))
    eventually(lambda: get(brief).status_code, 403)
    assert get(lasting).status_code == 200
    client.run(f"""CREATE OR REPLACE STAGE "my/stage" URL = 'file://{inbox}/'""")
    assert get(lasting).status_code == 404
    assert "604800" in client.error(f"SELECT GET_PRESIGNED_URL({staged}, 'a', 604801)").msg


def test_stage_and_scoped_urls_need_a_sign_in(client, staged, key_pair):
    stage_url = client.value(f"SELECT FILE_URL FROM DIRECTORY({staged}) WHERE SIZE = {len(PAGE)}")
    assert stage_url == url(client, "BUILD_STAGE_FILE_URL", staged)
    scoped_url = url(client, "BUILD_SCOPED_FILE_URL", staged)
    assert [get(each).status_code for each in (stage_url, scoped_url)] == [401, 401]
    assert [get(each, client).content for each in (stage_url, scoped_url)] == [PAGE, PAGE]

    key_pair.grant(client)
    token = AuthByKeyPair(key_pair.private_der).prepare(account="local", user="ADMIN")
    for bearer, status in [(token, 200), (token[:-4], 401)]:
        for each in (stage_url, scoped_url):
            reply = requests.get(each, headers={"Authorization": f"Bearer {bearer}"}, timeout=30)
            assert reply.status_code == status


def test_no_url_leads_out_of_its_stage(client, inbox, staged):
    client.run(f"CREATE STAGE inner_stage URL = 'file://{inbox}/a b/'")
    for function in ["BUILD_STAGE_FILE_URL", "GET_PRESIGNED_URL"]:
        assert get(url(client, function, "@inner_stage", "../other.html"), client).status_code == 404


def test_internal_stages_serve_their_files_after_a_restart(start_server, tmp_path):
    server = start_server()
    content = bytes(range(256)) * 10_000
    (tmp_path / "a.bin").write_bytes(content)
    with server.connect() as client:
        client.run("CREATE DATABASE d", "CREATE STAGE s", "CREATE TABLE t (n INT)")
        for stage in ["@s", "@%t", "@~"]:
            client.run(f"PUT 'file://{tmp_path}/a.bin' {stage} AUTO_COMPRESS = FALSE")
        assert get(url(client, "BUILD_STAGE_FILE_URL", "@%t", "a.bin"), client).content == content
        urls = [url(client, "GET_PRESIGNED_URL", stage, "a.bin") for stage in ["@s", "@%t", "@~"]]
    paths = [each.removeprefix(server.url) for each in urls]
    server.kill()
    server.start()
    assert [get(server.url + path).content == content for path in paths] == [True] * 3


@pytest.mark.parametrize("service", ["minio", "azurite"])
def test_a_cloud_stage_is_listed_read_and_served_only_below_its_url(client, request, service):
    store = request.getfixturevalue(service)
    bucket = store.bucket() if service == "minio" else store.container()
    bucket.put("in/7/a b.csv", "1\n2\n")
    bucket.put("inner/private.csv", "9\n")
    client.run(
        f"CREATE STAGE s {bucket.stage_sql('in')} DIRECTORY = (ENABLE = TRUE)",
        "CREATE EXTERNAL TABLE e (part INT AS SPLIT_PART(METADATA$FILENAME, '/', 2)::INT) "
        "PARTITION BY (part) LOCATION = @s FILE_FORMAT = (TYPE = CSV)",
    )
    assert client.rows("SELECT METADATA$FILENAME, SUM($1::INT) FROM @s/7 GROUP BY 1") == [("in/7/a b.csv", 3)]
    [(path, absolute, *urls)] = client.rows(
        "SELECT RELATIVE_PATH, GET_ABSOLUTE_PATH(@s, RELATIVE_PATH), FILE_URL, "
        "GET_PRESIGNED_URL(@s, RELATIVE_PATH) FROM DIRECTORY(@s) WHERE ETAG IS NOT NULL"
    )
    assert (path, absolute) == ("7/a b.csv", f"{bucket.url}in/7/a b.csv")
    assert [get(each, client).content for each in urls] == [b"1\n2\n"] * 2
    assert not get(url(client, "GET_PRESIGNED_URL", "@s", "../inner/private.csv")).ok
    bucket.put("in/8/b.csv", "4\n")
    query = "SELECT part, SUM(VALUE:c1::INT) FROM e GROUP BY 1 ORDER BY 1"
    eventually(lambda: client.rows(query), [(7, 3), (8, 4)])
