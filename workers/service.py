"""The Celery worker: one process for each slot, and one task."""

import multiprocessing
import os
import sys
import warnings

from celery import signals
from celery.exceptions import SecurityWarning

from vm_templates.library import Library
from workers.broker import WORK, Broker, template_queue, worker_queue
from workers.logs import log_as_json
from workers.runner import Runner
from workers.settings import LabSettings


def serve(settings: LabSettings) -> None:
    """Work until SIGTERM, then finish the runs in hand."""
    app = Broker(settings.broker).app
    draining = multiprocessing.RawValue("b", False)  # no lock, which a killed slot could die holding
    runners: list[Runner] = []

    @app.task(name=WORK)
    def work() -> None:
        runners[0].work()

    @signals.worker_process_init.connect(weak=False)
    def open_slot(**_: object) -> None:
        sys.setswitchinterval(0.001)  # the counters' thread must get its turn every 10 ms
        runners.append(Runner(settings, lambda: bool(draining.value)))
        runners[0].start()

    @signals.worker_process_shutdown.connect(weak=False)
    def close_slot(**_: object) -> None:
        for runner in runners:
            runner.close()

    @signals.worker_shutting_down.connect(weak=False)
    def drain(**_: object) -> None:
        draining.value = True

    signals.setup_logging.connect(lambda **_: log_as_json(), weak=False)
    # The worker parses no pickle, and QEMU gives up root in its box.
    os.environ["C_FORCE_ROOT"] = "1"
    warnings.simplefilter("ignore", SecurityWarning)
    queues = [worker_queue(settings.identity), *map(template_queue, Library(settings.templates).by_name())]
    app.Worker(
        concurrency=settings.slots,
        queues=queues,
        quiet=True,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    ).start()
