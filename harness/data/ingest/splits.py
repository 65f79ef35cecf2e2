"""Map a source's split names to train, dev and the test sets."""

from collections.abc import Collection

from harness.data.ingest.utterance import RawUtterance
from harness.data.naming import SPLIT_NAMES, find_misspelled_role, get_split_role
from harness.data.options import SplitNames
from harness.errors import InputError, format_suggestion


def match_split(name: str | None, role: str, available: Collection[str]) -> list[str]:
    """Return the `available` splits that match `name`, or that have `role` if `name` is None."""
    if name in available:
        return [str(name)]
    matches = [split for split in available if name and split.casefold() == name.casefold()]
    # `datasets` renames dev to validation, so a usual name stands for its role.
    if not matches and (not name or name.casefold() in SPLIT_NAMES[role]):
        return [split for split in available if get_split_role(split) == role]
    return matches


def _find_split(name: str | None, role: str, available: Collection[str]) -> str | None:
    matches = match_split(name, role, available)
    if name and not matches:
        raise InputError(f"The corpus has no split {name}. {format_suggestion(name, available)}")
    if len(matches) > 1:
        raise InputError(
            f"Any of {', '.join(matches)} could be the {role} split. Name "
            f"{'one' if role == 'dev' else 'one, or a list,'} with data.splits.{role}."
        )
    return matches[0] if matches else None


def choose_splits(available: Collection[str], chosen: SplitNames) -> dict[str, str]:
    """Return "train", "dev" or a test set's name for each of the `available` splits in use."""
    pairs = [
        (str(_find_split(name, role, available)), _get_target_name(name, role, chosen))
        for role in SPLIT_NAMES
        for name in chosen.get_names(role)
    ]
    requested = dict(pairs)
    if len(requested) < len(pairs):
        roles = ", ".join(f"{target}: {split}" for split, target in pairs)
        raise InputError(f"One split is named twice ({roles}). Name each once in data.splits.")
    targets = dict(requested)
    remaining = [split for split in available if split not in requested]
    for role in SPLIT_NAMES:
        is_needed = getattr(chosen, role) is None and (role != "dev" or chosen.train != [])
        if is_needed and (split := _find_split(None, role, remaining)):
            targets[split] = role
    others = [split for split in available if split not in targets and not get_split_role(split)]
    lacks_train = chosen.train is None and "train" not in targets.values()
    if lacks_train and len(others) == 1 and find_misspelled_role(others[0]) in (None, "train"):
        targets[others[0]] = "train"
    if set(targets.values()) <= {"dev"}:
        raise InputError(
            f"Cannot tell the training split among {', '.join(available)}. Name it with "
            "data.splits.train, or name a split to evaluate with data.splits.test. If these are "
            "values of a column that is not a split, set data.split_column=false."
        )
    return targets


def _get_target_name(name: str, role: str, chosen: SplitNames) -> str:
    if role != "test" or isinstance(chosen.test, str):
        return role
    return f"test-{name}" if name in ("train", "dev") else name


def assign_splits(utterances: list[RawUtterance], chosen: SplitNames) -> list[str]:
    """Set each utterance's `split` or `unused_reason`. Return train, dev and the test sets in use.

    Raises:
        InputError: If a split that is left out looks like a mistake: its name is misspelled, or
            it could be the test set that would otherwise be held out from training.
    """
    candidates = [utterance for utterance in utterances if not utterance.unused_reason]
    targets = choose_splits(dict.fromkeys(row.source_split for row in candidates), chosen)
    used_files = {(row.file, row.segment) for row in candidates if row.source_split in targets}
    lacks_test = set(targets.values()) <= {"train", "dev"}
    for row in candidates:
        name = row.source_split
        if name in targets:
            row.split = targets[name]
            continue
        row.unused_reason = f"the split '{name}' is not named in data.splits"
        if chosen.train is not None or get_split_role(name):
            continue
        is_new_row = row.raw_text and not (row.file and (row.file, row.segment) in used_files)
        role = find_misspelled_role(name)
        if role or (is_new_row and lacks_test):
            hint = f" Did you mean {role}?" if role else ""
            raise InputError(
                f"{row.table.name}: cannot tell whether the rows of '{name}' are for training, dev "
                f"or test.{hint} Rename the split, or name the splits to use with "
                f"data.splits.train and data.splits.test. The corpus also has {', '.join(targets)}."
            )
    return sorted(
        dict.fromkeys(targets.values()), key=lambda name: (name != "train", name != "dev")
    )
