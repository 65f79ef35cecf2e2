"""An MLflow app plugin that makes each experiment's saved results view its default view.

MLflow's UI keeps the workflow type and the visible columns in the browser's local storage, with no
setting on the server. Its defaults are the GenAI pages, no metric column and an open assistant
panel. This plugin adds a script to the page that changes them once, so a user's choices are kept.

For `harness dashboard` it also serves the reports, whose links and audio a preview cannot follow.
"""

import json
import os

from fastapi import FastAPI
from flask import Response, request, send_from_directory
from mlflow import MlflowClient
from mlflow.server import app
from mlflow.server.fastapi_app import create_fastapi_app

from harness.tracking.dashboard import REPORTS_VARIABLE
from harness.tracking.results_view import REPORTS_PATH, VIEW_TAG

SCRIPT_PATH = "/harness-defaults.js"
SCRIPT = """
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
for (const [id, creationTime, view] of VIEWS) {
  const marker = `harness-view-${id}`;
  if (localStorage[marker] !== creationTime) {
    const key = `MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`;
    localStorage[key] = view;
    localStorage[marker] = creationTime;
  }
}
"""


def create_app() -> FastAPI:
    """The factory that the `mlflow.app` entry point names."""
    app.add_url_rule(SCRIPT_PATH, view_func=_serve_script)
    if REPORTS_VARIABLE in os.environ:
        app.add_url_rule(f"{REPORTS_PATH}/<path:path>", view_func=_serve_report_file)
    app.after_request(_insert_script_tag)
    return create_fastapi_app(app)


def _serve_script() -> Response:
    # Stores that are served on one port share local storage, so an id alone is ambiguous.
    views = [
        (experiment.experiment_id, str(experiment.creation_time), experiment.tags[VIEW_TAG])
        for experiment in MlflowClient().search_experiments()
        if VIEW_TAG in experiment.tags
    ]
    script = SCRIPT.replace("VIEWS", json.dumps(views))
    return Response(script, mimetype="text/javascript", headers={"Cache-Control": "no-store"})


def _serve_report_file(path: str) -> Response:
    response = send_from_directory(os.environ[REPORTS_VARIABLE], path)
    if response.mimetype != "application/pdf":  # Browsers show no PDF in a sandbox.
        # A report may come from elsewhere, so its scripts must not share MLflow's origin.
        response.headers["Content-Security-Policy"] = "sandbox allow-scripts allow-downloads"
    return response


def _insert_script_tag(response: Response) -> Response:
    if request.path == "/" and response.status_code == 200:
        response.direct_passthrough = False
        tag = f'<head><script src="{SCRIPT_PATH}"></script>'
        response.set_data(response.get_data(as_text=True).replace("<head>", tag, 1))
        response.headers["Cache-Control"] = "no-store"
    return response
