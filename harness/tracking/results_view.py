"""The saved view of the runs table, which shows the result columns, and the routes to results."""

import json

from mlflow import MlflowClient

REPORTS_PATH = "/reports"  # where server_app.py serves the report directories
VIEW_KEY = "results"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
RUN_NAME_COLUMN = "attributes.`Run Name`"


def save_results_view(client: MlflowClient, experiment_id: str, metric: str) -> None:
    """Save the view for an experiment whose lead metric is `metric`, "wer" or "cer"."""
    metrics = [metric, f"{metric}_low", f"{metric}_high", "delay_p50_ms", "rtf", f"dev_{metric}"]
    columns = [f"metrics.`{name}`" for name in metrics]
    view = {
        "selectedColumns": columns,
        "columnOrder": [RUN_NAME_COLUMN, *columns],
        "columnWidths": {RUN_NAME_COLUMN: 500, "metrics.`delay_p50_ms`": 125},
    }
    client.set_experiment_tag(experiment_id, VIEW_TAG, json.dumps(view))


def build_results_route(experiment_id: str, names_view: bool = True) -> str:
    """Return a relative link to the experiment's runs table, in the saved view if `names_view`."""
    route = f"#/experiments/{experiment_id}/runs?workflowType=machine_learning"
    return f"{route}&viewStateShareKey={VIEW_KEY}" if names_view else route
