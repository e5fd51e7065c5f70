"""dbt, on the project in `integration/clients/dbt/`."""

import json
import shutil
from decimal import Decimal

import pytest

from harness import ADMIN_PASSWORD, eventually
from harness.programs import SOURCES, installed, run_program

pytestmark = [pytest.mark.connector4, pytest.mark.timeout(600)]


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(SOURCES / "dbt", tmp_path / "shop")


@pytest.fixture
def settings(server, database):
    return {
        "MOULIN_PORT": str(server.port),
        "MOULIN_PASSWORD": ADMIN_PASSWORD,
        "MOULIN_DATABASE": database,
        "MOULIN_READER": f"{database}_FIRST",
    }


@pytest.fixture
def dbt(project, settings):
    def run(*arguments, status=0):
        run_program([installed("dbt") / "bin" / "dbt", *arguments], settings, project, status)

    return run


def test_a_project_builds_twice_and_is_documented(client, database, project, settings, dbt):
    def outcomes():
        results = json.loads((project / "target" / "run_results.json").read_text())["results"]
        return sorted((result["unique_id"].split(".")[0], result["status"]) for result in results)

    def readers():
        query = "SELECT table_name, grantee FROM information_schema.table_privileges"
        return sorted(client.rows(f"{query} WHERE privilege_type = 'SELECT'"))

    models = ["ORDER_LOG", "PAID_ORDERS", "SPENDING"]
    client.run(f"CREATE ROLE {database}_FIRST", f"CREATE ROLE {database}_SECOND")
    client.run(
        "CREATE TABLE orders (id INT, customer_id INT, amount DEC(8,2), status TEXT, updated_at TIMESTAMP)",
        """INSERT INTO orders VALUES (1, 1, 10.50, 'paid', '2026-03-01'), (2, 1, 4, 'open', '2026-03-01'),
            (3, 2, 7.25, 'paid', '2026-03-01')""",
    )
    # `build` is seed, run, snapshot and test, in the order of their dependencies.
    dbt("build")
    built = [("model", "success")] * 3 + [("seed", "success")] + [("snapshot", "success")] * 2
    assert outcomes() == built + [("test", "pass")] * 4
    spending = "SELECT name, total FROM marts.spending ORDER BY id"
    assert client.rows(spending) == [("Ada", Decimal("10.50")), ("O'Neil, Bo", Decimal("7.25"))]
    assert readers() == [(model, f"{database}_FIRST") for model in models]

    settings["MOULIN_READER"] = f"{database}_SECOND"
    client.run(
        "UPDATE orders SET status = 'paid', updated_at = '2026-03-02' WHERE id = 2",
        "DELETE FROM orders WHERE id = 3",
        "ALTER TABLE orders ADD COLUMN note VARCHAR",
        "INSERT INTO orders VALUES (4, 2, 1, 'lost', '2026-03-02', 'new')",
    )
    dbt("build", status=1)
    assert outcomes() == built + [("test", "fail")] + [("test", "pass")] * 3
    assert readers() == [(model, f"{database}_SECOND") for model in models]
    assert client.rows(spending) == [("Ada", Decimal("14.50")), ("O'Neil, Bo", Decimal("1"))]
    assert client.rows("SELECT id, status, note FROM marts.order_log ORDER BY id") == [
        (1, "paid", None),
        (2, "paid", None),
        (3, "paid", None),
        (4, "lost", "new"),
    ]
    for snapshot, deleted_is_current in [("order_history", True), ("status_history", False)]:
        assert client.rows(
            f"SELECT id, status, dbt_valid_to IS NULL FROM marts.{snapshot} ORDER BY 1, 2"
        ) == [
            (1, "paid", True),
            (2, "open", False),
            (2, "paid", True),
            (3, "paid", deleted_is_current),
            (4, "lost", True),
        ]

    dbt("docs", "generate")
    catalog = json.loads((project / "target" / "catalog.json").read_text())
    table, view = catalog["nodes"]["model.shop.spending"], catalog["nodes"]["model.shop.paid_orders"]
    assert (table["metadata"]["type"], table["metadata"]["comment"]) == (
        "BASE TABLE",
        "What each customer has paid",
    )
    assert table["stats"]["row_count"]["value"] == 2
    assert table["columns"]["ID"] == {
        "name": "ID",
        "type": "NUMBER",
        "index": 1,
        "comment": "The customer's id",
    }
    assert (view["metadata"]["type"], view["columns"]["AMOUNT"]["comment"]) == ("VIEW", "In euros")
    assert list(catalog["sources"]) == ["source.shop.raw.orders"]


def test_dynamic_tables_are_created_left_alone_altered_and_replaced(client, database, project, dbt):
    def model(name, query, config):
        config = f"materialized='dynamic_table', snowflake_warehouse='compute_wh', {config}"
        (project / "models" / f"{name}.sql").write_text(f"{{{{ config({config}) }}}}\n{query}")

    def run():
        dbt("run", "--select", "live_orders+")
        return {row["name"]: row for row in client.dicts("SHOW DYNAMIC TABLES IN SCHEMA marts")}

    def totals():
        return client.value("SELECT total FROM marts.live_total"), client.value("SELECT n FROM marts.by_hand")

    client.run(f"CREATE ROLE {database}_FIRST", "CREATE TABLE orders AS SELECT 1 AS id, 10 AS amount")
    orders, total = "select * from public.orders", "select sum(amount) as total from {{ ref('live_orders') }}"
    model("live_orders", orders, "target_lag='downstream', cluster_by=['id']")
    model("live_total", total, "target_lag='1 hour'")
    model("by_hand", "select count(*) as n from {{ ref('live_orders') }}", "transient=true")
    first = run()
    assert totals() == (10, 1)
    assert "SELECT" in [row["privilege"] for row in client.dicts("SHOW GRANTS ON marts.live_total")]

    client.run("INSERT INTO orders VALUES (2, 5)")
    model("live_total", total, "target_lag='1 second'")
    second = run()
    results = json.loads((project / "target" / "run_results.json").read_text())["results"]
    skipped = [one["unique_id"] for one in results if one["adapter_response"].get("code") == "skip"]
    assert sorted(skipped) == ["model.shop.by_hand", "model.shop.live_orders"]
    assert second["LIVE_TOTAL"]["target_lag"] == "1 second"
    assert second["LIVE_TOTAL"]["created_on"] == first["LIVE_TOTAL"]["created_on"]
    eventually(lambda: totals()[0], 15)

    model("live_orders", orders + " where id > 1", "target_lag='downstream', refresh_mode='FULL'")
    assert run()["LIVE_ORDERS"]["refresh_mode"] == "FULL"
    eventually(totals, (5, 1))
