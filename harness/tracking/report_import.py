"""Fill the store from a workdir's reports, and find the experiment that the dashboard opens."""

from contextlib import nullcontext, suppress
from pathlib import Path

from mlflow import MlflowClient

from harness.errors import InputError
from harness.results import find_report_directories
from harness.storage import WorkdirLockedError, lock_workdir
from harness.tracking.experiment_logger import ExperimentLogger, format_error
from harness.tracking.results_view import build_results_route
from harness.tracking.store import Store, disable_fsync


def import_reports(store: Store) -> None:
    """Log every report, unless a running experiment holds the workdir lock.

    An experiment that a user deleted stays deleted until it is run again.
    """
    sync_mode = nullcontext() if store.database_path.exists() else disable_fsync()
    with suppress(WorkdirLockedError), lock_workdir(store.workdir), sync_mode:
        client = store.connect()
        for directory in find_report_directories(store.workdir):
            experiment = client.get_experiment_by_name(store.get_experiment_name(directory.name))
            if experiment is None or experiment.lifecycle_stage == "active":
                ExperimentLogger(store, client, directory.name).log_report(directory)


def prepare_dashboard(workdir: Path) -> tuple[str, str]:
    """Return the store's URI and the route to the results of the workdir's latest experiment.

    The reports are imported into a local store only: a clone's reports do not belong on a server.
    """
    store = Store(workdir)
    report_directories = find_report_directories(workdir)
    try:
        if store.external_uri:
            names = {store.get_experiment_name(path.name) for path in report_directories}
            return store.uri, _find_latest_route(MlflowClient(store.uri), names)
        if store.database_path.is_file() or report_directories:
            import_reports(store)
        route = _find_latest_route(MlflowClient(store.uri)) if store.database_path.is_file() else ""
    except InputError:
        raise
    except Exception as error:  # MLflow propagates the exceptions of its backends.
        raise InputError(f"Cannot open the MLflow store: {format_error(error)}") from None
    if not route:
        raise InputError(f"{workdir} has no runs to show. Start with: harness run quickstart")
    return store.uri, route


def _find_latest_route(client: MlflowClient, names: set[str] | None = None) -> str:
    """Return the route of the experiment, among `names` if given, with the latest trial, or ""."""
    if names is None:
        experiments = list(client.search_experiments())
    else:
        experiments = list(filter(None, map(client.get_experiment_by_name, names)))
    experiment_ids = [experiment.experiment_id for experiment in experiments]
    runs = experiment_ids and client.search_runs(experiment_ids, "tags.trial != ''", max_results=1)
    if not runs:
        return ""
    # The dashboard's own server applies the saved view by default, without a "shared view" banner.
    is_remote = client.tracking_uri.startswith("http")
    return build_results_route(runs[0].info.experiment_id, names_view=is_remote)
