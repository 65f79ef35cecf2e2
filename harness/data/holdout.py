"""Hold out a dev or test set from training when the corpus has none."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from harness.data.corpus import compute_hours
from harness.errors import InputError

HOLDOUT_FRACTION = 0.1
MAX_HOLDOUT_HOURS = 2.0
MIN_GROUP_COUNT = 5
COPY_COLUMNS = ["audio_hash", "original_id"]


def create_holdout_splits(
    index: pd.DataFrame, missing_splits: list[str]
) -> tuple[pd.Series, list[str]]:
    """Move about a tenth of the training split to each of `missing_splits`.

    Whole speakers move if enough are named, or else whole recordings, or else single clips. Copies
    of one clip always stay together. Groups are taken in the order of their audio hashes, so the
    result does not depend on the corpus's format or row order.

    Args:
        index: Rows with `split`, `samples`, `speaker`, `recording` and `COPY_COLUMNS`.
        missing_splits: "dev", "test" or both.

    Returns:
        The new `split` column, and a note for each new split that says how it was made.
    """
    training = index[index["split"] == "train"]
    group_ids, description = _choose_groups(training, len(missing_splits))
    groups = training.groupby(group_ids).agg(
        order=("audio_hash", "min"), samples=("samples", "sum")
    )
    remaining = groups.sort_values("order", kind="stable")["samples"]
    total_samples = training["samples"].sum()
    target_samples = total_samples * min(
        HOLDOUT_FRACTION, MAX_HOLDOUT_HOURS / compute_hours(training)
    )
    # A dominant group goes last, so that it stays in training.
    is_dominant = remaining > total_samples / 2
    remaining = pd.concat([remaining[~is_dominant], remaining[is_dominant]])
    splits = index["split"].copy()
    notes = []
    for position, split in enumerate(missing_splits):
        max_count = len(remaining) - (len(missing_splits) - position)
        if max_count < 1:
            raise InputError(
                f"The training split has only {len(groups)} distinct clips, too few to hold out "
                f"{' and '.join(missing_splits)}. Add more."
            )
        count = np.clip((remaining.cumsum() - remaining / 2 < target_samples).sum(), 1, max_count)
        splits[group_ids.index[group_ids.isin(remaining.index[:count])]] = split
        remaining = remaining.iloc[count:]
        notes.append(f"The corpus has no {split} set, so {description}.")
    return splits, notes


def _choose_groups(training: pd.DataFrame, split_count: int) -> tuple[pd.Series, str]:
    """Return a group id for each row that can be held out (NaN for others), and a description."""
    has_speaker = training["speaker"] != ""
    group_ids = _link_rows(training, ["speaker", *COPY_COLUMNS])
    group_ids = group_ids.where(group_ids.isin(group_ids[has_speaker]))
    named_fraction = training["samples"][has_speaker].sum() / training["samples"].sum()
    if (
        training["speaker"][has_speaker].nunique() >= MIN_GROUP_COUNT
        and group_ids.nunique() > split_count
        and named_fraction > (split_count + 1) * HOLDOUT_FRACTION
    ):
        if unnamed_count := int(group_ids.isna().sum()):
            return group_ids, (
                f"the clips of some named speakers were set aside from training. {unnamed_count:,} "
                "training clips have no speaker, and may be by the same people"
            )
        return group_ids, "whole speakers were set aside from training"
    group_ids = _link_rows(training, ["recording", *COPY_COLUMNS])
    clip_ids = _link_rows(training, COPY_COLUMNS)
    if MIN_GROUP_COUNT <= group_ids.nunique() < clip_ids.nunique():
        return (
            group_ids,
            "whole recordings (too few speakers are named) were set aside from training",
        )
    return clip_ids, "single clips (too few speakers are named) were set aside from training"


def _link_rows(rows: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Label the connected components, where an equal non-empty value in a column links rows."""
    positions = pd.Series(np.arange(len(rows)), index=rows.index)
    first_positions = [
        positions.groupby(rows[column]).transform("min").where(rows[column] != "", positions)
        for column in columns
    ]
    edges = (np.tile(positions, len(columns)), np.concatenate(first_positions))
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(len(rows), len(rows)))
    return pd.Series(connected_components(graph, directed=False)[1], index=rows.index)
