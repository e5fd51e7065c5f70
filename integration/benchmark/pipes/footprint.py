"""What a server uses with a large backlog, and with many pipes that have nothing to do."""

import tempfile
import time
from pathlib import Path

from benchmark.pipes.bench import cpu_seconds, new_server, peak_mib, row_count, wait_until
from harness.pipes import status

FILES_PER_FOLDER = 1000


def report_backlog(binary: Path, work: Path, scale: float) -> None:
    print("\nA backlog of one-row files, queued by REFRESH while the pipe is paused, and then loaded.\n")
    print("| Files | Peak MiB, queued | Peak MiB, loaded | Seconds |\n|--:|--:|--:|--:|")
    most = max(10, round(1_000_000 * scale))
    with tempfile.TemporaryDirectory(dir=work) as folder:
        written = 0
        for files in [most // 10, most]:
            for n in range(written, files):
                path = Path(folder, str(n // FILES_PER_FOLDER), f"{n}.csv")
                path.parent.mkdir(exist_ok=True)
                path.write_text(f"{n}\n")
            written = files
            with new_server(binary, work) as (server, client):
                start = time.perf_counter()
                client.run(
                    "CREATE TABLE t (id INT)",
                    f"CREATE STAGE s URL = 'file://{folder}/'",
                    "CREATE PIPE p AUTO_INGEST = TRUE AS COPY INTO t FROM @s",
                    "ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE",
                    "ALTER PIPE p REFRESH",
                )
                assert status(client)["pendingFileCount"] == files
                queued = peak_mib(server)
                client.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = FALSE")
                wait_until(lambda: row_count(client) >= files, 0.5)  # noqa: B023
                loaded, seconds = peak_mib(server), time.perf_counter() - start
                assert client.rows("SELECT count(*), sum(id) FROM t") == [(files, files * (files - 1) // 2)]
            print(f"| {files:,} | {queued:.0f} | {loaded:.0f} | {seconds:.1f} |", flush=True)


def report_idle(binary: Path, work: Path, scale: float) -> None:
    pipes, seconds = max(1, round(1000 * scale)), max(1, 20 * scale)
    with new_server(binary, work) as (server, client), tempfile.TemporaryDirectory(dir=work) as folder:
        client.run("CREATE TABLE t (id INT)", f"CREATE STAGE s URL = 'file://{folder}/'")
        start = time.perf_counter()
        for n in range(pipes):
            Path(folder, str(n)).mkdir()
            client.run(f"CREATE PIPE p{n} AUTO_INGEST = TRUE AS COPY INTO t FROM @s/{n}/")
        wait_until(lambda: "lastListingTimestamp" in status(client, f"p{pipes - 1}"), 0.01)
        created, cpu = time.perf_counter() - start, cpu_seconds(server)
        time.sleep(seconds)
        share = (cpu_seconds(server) - cpu) / seconds
        Path(folder, "0", "a.csv").write_text("1\n")
        wait_until(lambda: row_count(client) == 1, 0.01)
        print(
            f"\n{pipes:,} pipes on watched folders, created in {created:.1f} s, use {share:.2%} of a core"
            f" while idle, and at most {peak_mib(server):.0f} MiB."
        )
