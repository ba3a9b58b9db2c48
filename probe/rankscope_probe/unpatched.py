"""Python's own threads and sleep, taken as it starts. gevent, eventlet and debuggers replace them later."""

from _thread import RLock, get_ident, start_new_thread
from time import sleep

__all__ = ["RLock", "get_ident", "sleep", "start_new_thread"]
