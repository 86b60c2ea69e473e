"""Background work whose failure reaches the host, so that a dead collector never passes for a quiet sample."""

import threading
import traceback
from collections.abc import Callable

from guest_agent.protocol import Fault, Send


def start(name: str, work: Callable[[], None], send: Send, fatal: bool = False) -> threading.Thread:
    def guarded() -> None:
        try:
            work()
        except Exception as error:
            traceback.print_exc()
            send(Fault(f"The agent's {name} failed: {error!r}", fatal))

    thread = threading.Thread(target=guarded, name=name, daemon=True)
    thread.start()
    return thread
