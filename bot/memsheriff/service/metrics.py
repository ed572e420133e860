"""What `/metrics` shows. It needs no token, so no label names a project, a job or a commit."""

from prometheus_client import Counter, Gauge, Histogram

WEBHOOKS = Counter(
    "memsheriff_webhooks", "Authentic deliveries that this process stored or ignored.", ["status"]
)
TASKS = Counter("memsheriff_tasks", "Tasks that this process ran.", ["kind", "outcome"])
TASK_SECONDS = Histogram(
    "memsheriff_task_seconds", "How long they took.", ["kind"], buckets=(0.1, 1, 10, 60, 600)
)
TAKEN_OVER = Counter("memsheriff_tasks_taken_over", "Abandoned tasks that this process queued again.")
DATABASE_UP = Gauge("memsheriff_database_up", "1 if this process's last heartbeat reached the database.")

# Of the whole installation, and so the same from every process. They stand still while the database is away.
WORKERS = Gauge("memsheriff_workers", "Workers that are alive.")
UNFINISHED = Gauge("memsheriff_tasks_unfinished", "Tasks that are queued or running.")
OLDEST = Gauge("memsheriff_oldest_task_seconds", "The age of the oldest of them.")
FAILING = Gauge("memsheriff_tasks_failing", "Tasks whose last attempt failed.")
DENIED = Gauge("memsheriff_tasks_denied", "Those of them for which a token was turned down.")
OPEN = Gauge("memsheriff_investigations_open", "Investigations that are open.")
GPU_MINUTES = Gauge("memsheriff_gpu_minutes_today", "GPU minutes spent or reserved in the last 24 hours.")
