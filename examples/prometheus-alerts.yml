# Alert rules for a Prometheus that scrapes Moulin as the job `moulin`. docs/operations.md has the runbook.
groups:
  - name: moulin
    rules:
      - alert: MoulinDown
        expr: up{job="moulin"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Moulin at {{ $labels.instance }} cannot be scraped."
          action: "GET /readyz tells if it is starting. If it is ready, the scraper's token may have expired."

      - alert: MoulinCannotCommit
        expr: moulin_catalog_writable == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The catalog at {{ $labels.instance }} cannot commit, so nothing loads."
          action: "Free or mend the data folder's disk."

      - alert: MoulinDiskLow
        expr: moulin_disk_free_bytes < 2 * moulin_disk_reserve_bytes
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B free. Loads pause at the reserve."
          action: "SHOW STORAGE tells what holds space."

      - alert: MoulinPipeFailing
        expr: moulin_pipe_failing == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Pipe {{ $labels.database }}.{{ $labels.schema }}.{{ $labels.pipe }} loads nothing."
          action: "moulin status"

      - alert: MoulinPipeBehind
        expr: moulin_pipe_lag_seconds > 300 unless (moulin_pipe_paused == 1 or moulin_pipe_failing == 1)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Pipe {{ $labels.database }}.{{ $labels.schema }}.{{ $labels.pipe }} is {{ $value | humanizeDuration }} behind."
          action: "moulin status"

      - alert: MoulinPipeLeftPaused
        expr: moulin_pipe_backlog > 0 and moulin_pipe_paused == 1
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: "Pipe {{ $labels.database }}.{{ $labels.schema }}.{{ $labels.pipe }} is paused, and data waits for it."
          action: "ALTER PIPE .. SET PIPE_EXECUTION_PAUSED = FALSE"

      - alert: MoulinPipeRejecting
        expr: increase(moulin_pipe_errors_total[15m]) > 0 or increase(moulin_pipe_loads_failed_total[15m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Pipe {{ $labels.database }}.{{ $labels.schema }}.{{ $labels.pipe }} has rejected records or files."
          action: "moulin status gives the query that shows them."

      - alert: MoulinTaskFailing
        expr: moulin_task_failing == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Task {{ $labels.database }}.{{ $labels.schema }}.{{ $labels.task }} fails, or is suspended for failing."
          action: "moulin status"

      - alert: MoulinRefreshFailing
        expr: moulin_dynamic_table_failing == 1 or moulin_materialized_view_failing == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.database }}.{{ $labels.schema }}.{{ $labels.dynamic_table }}{{ $labels.materialized_view }} is not being refreshed."
          action: "moulin status"

      - alert: MoulinTaskBehind
        expr: moulin_task_lag_seconds > 900 unless (moulin_task_paused == 1 or moulin_task_failing == 1)
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Task {{ $labels.database }}.{{ $labels.schema }}.{{ $labels.task }} is {{ $value | humanizeDuration }} behind."
          action: "moulin status"

      - alert: MoulinTaskLeftSuspended
        expr: moulin_task_lag_seconds > 6 * 3600 and moulin_task_paused == 1
        labels: {severity: ticket}
        annotations:
          summary: "Task {{ $labels.database }}.{{ $labels.schema }}.{{ $labels.task }} is suspended, and changes wait for it."
          action: "ALTER TASK .. RESUME"

      - alert: MoulinStreamStale
        expr: moulin_stream_failing == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Stream {{ $labels.database }}.{{ $labels.schema }}.{{ $labels.stream }} is stale."
          action: "Create it again, and bring its target up to date."

      - alert: MoulinCommitsSlow
        expr: histogram_quantile(0.99, rate(moulin_commit_seconds_bucket[10m])) > 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "The slowest commits at {{ $labels.instance }} take {{ $value | humanizeDuration }}."
          action: "See how long the data folder's disk takes to sync."

      - alert: MoulinMaintenanceFailing
        expr: moulin_maintenance_failing == 1
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "Compaction or expiry keeps failing at {{ $labels.instance }}."
          action: "moulin status, then moulin check"
