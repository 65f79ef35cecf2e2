"""Serve MLflow's UI on loopback, with one worker to limit its memory."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.errors import InputError

HOST = "127.0.0.1"
APP_NAME = "harness"  # the `mlflow.app` entry point of server_app.py
REPORTS_VARIABLE = "HARNESS_REPORTS_DIRECTORY"
POLL_INTERVAL_SECONDS = 0.2


@contextmanager
def open_dashboard(
    workdir: Path, port: int
) -> Iterator[tuple[str, subprocess.Popen[bytes] | None]]:
    """Yield the dashboard's URL and its server process, which is None for a remote server."""
    workdir = workdir.resolve()
    external_uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if external_uri.startswith("databricks"):
        raise InputError("MLFLOW_TRACKING_URI names Databricks: open Experiments in its workspace.")
    is_remote = external_uri.startswith("http")
    if not is_remote:
        _require_free_port(port)
    # A child process, so that this one does not hold MLflow's 200 MB while it waits.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        uri, route = pool.submit(_prepare_dashboard, workdir).result()
    if is_remote:
        yield f"{uri.rstrip('/')}/{route}", None
        return
    with _run_server(uri, workdir, port) as server:
        yield f"http://{HOST}:{port}/{route}", server


def is_port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _prepare_dashboard(workdir: Path) -> tuple[str, str]:
    from harness.tracking.report_import import prepare_dashboard

    return prepare_dashboard(workdir)


def _require_free_port(port: int) -> None:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise InputError(
                f"Cannot use port {port}: {error.strerror}. Choose another with --port."
            ) from None


@contextmanager
def _run_server(uri: str, workdir: Path, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Yield once the server accepts connections, and terminate its process group afterwards."""
    runs_directory = workdir / "runs"
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", uri]
    command += ["--host", HOST, "--port", str(port), "--workers", "1", "--app-name", APP_NAME]
    command += ["--artifacts-destination", (runs_directory / "artifacts").as_uri()]
    environment = {"MLFLOW_TRACKING_URI": uri, REPORTS_VARIABLE: str(workdir / "reports")}
    runs_directory.mkdir(parents=True, exist_ok=True)
    log_path = runs_directory / "dashboard.log"
    with log_path.open("wb") as log_file:
        server = subprocess.Popen(
            command,
            stdout=log_file,
            stderr=log_file,
            env=os.environ | environment,
            cwd=runs_directory,
            start_new_session=True,
        )
    try:
        while not is_port_open(port):
            if server.poll() is not None:
                raise InputError(f"The MLflow server did not start. See {log_path}.")
            time.sleep(POLL_INTERVAL_SECONDS)
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()
