"""The `dashboard` command."""

import contextlib
import logging
import os
import sys
import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Option

from harness.cli.parameters import Workdir

logger = logging.getLogger(__name__)


def dashboard(
    port: Annotated[int, Option(min=1, max=65535, help="The port on loopback.")] = 5000,
    workdir: Workdir = Path(),
) -> None:
    """Browse the results in MLflow. The server listens on loopback only."""
    from harness.tracking.dashboard import open_dashboard

    logger.info("Logging any new reports to MLflow. The first time can take a minute.")
    with contextlib.suppress(KeyboardInterrupt), open_dashboard(workdir, port) as (url, server):
        print(f"The runs are at {url}", flush=True)
        if sys.stdout.isatty() and (sys.platform != "linux" or os.environ.get("DISPLAY")):
            webbrowser.open(url)
        if server:
            server.wait()
