"""Opens a page in the user's browser."""

import os
import sys
import webbrowser

from rankscope_cli.output.terminal import tell


def open_page(url: str, called: str = "") -> None:
    # Over SSH, Python would fall back on a text browser, which takes the terminal.
    has_screen = sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    if not (has_screen and webbrowser.open(url)):
        tell(f"This machine has no browser to open {called or url} in.")
