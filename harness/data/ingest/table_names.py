"""What a table's name and directories say about its split and config, and which tables to read."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from harness.data.ingest.splits import match_split
from harness.data.naming import SPLIT_NAMES, UNDIVIDED_SPLIT, get_split_role
from harness.data.options import DataOptions, SplitNames
from harness.data.sources.source import Source, Table, UnusedInput
from harness.errors import InputError, format_suggestion

GENERIC_NAME_PATTERN = re.compile(r"(metadata|manifest|data|sheet|part|)[-_ ]*\d*", re.IGNORECASE)
ALL_CONFIGS = "all"


class NamedTable(NamedTuple):
    """A table with the `split` that its name gives, if any, and the directories above that name."""

    table: Table
    split: str | None
    config: tuple[str, ...]

    @property
    def label(self) -> str:
        """The split name for its rows if other rows have a split and these have none."""
        parts = self.table.name_parts
        specific_parts = [part for part in parts if not GENERIC_NAME_PATTERN.fullmatch(part)]
        return (specific_parts or parts or [UNDIVIDED_SPLIT])[-1]


def get_requested_roles(splits: SplitNames) -> dict[str, str]:
    """Return the role of each name in `data.splits`, by the name in lower case."""
    return {name.casefold(): role for role in SPLIT_NAMES for name in splits.get_names(role)}


def find_split_part(parts: Sequence[str], requested_roles: dict[str, str]) -> int | None:
    """Return the index of the path component that names a split, if one does."""
    roles = [get_split_role(part) for part in parts]
    for index in reversed(range(len(parts))):
        role = requested_roles.get(parts[index].casefold())
        if role and set(roles[index + 1 :]) <= {None, role, roles[index]}:
            return index
    # The innermost name decides the role. The outermost name with that role is the split.
    role = next(filter(None, reversed(roles)), None)
    return roles.index(role) if role else None


def _find_table_split(table: Table, source: Source, requested_roles: dict[str, str]) -> NamedTable:
    if table.split:
        return NamedTable(table, table.split, ())
    directories = _get_directories(table, source)
    index = find_split_part(table.name_parts, requested_roles)
    if index is None:
        return NamedTable(table, None, directories)
    first_index = next((i for i, part in enumerate(directories) if get_split_role(part)), index)
    return NamedTable(table, table.name_parts[index], directories[: min(index, first_index)])


def _get_directories(table: Table, source: Source) -> tuple[str, ...]:
    if not table.path or not source.root:
        return ()
    return (table.path if table.path.is_dir() else table.path.parent).relative_to(source.root).parts


def select_tables(
    source: Source, options: DataOptions
) -> tuple[list[NamedTable], dict[Table, UnusedInput]]:
    """Return the tables to read, and the reason for each of the others."""
    requested_roles = get_requested_roles(options.splits)
    tables = [_find_table_split(table, source, requested_roles) for table in source.tables]
    unused = {}
    if options.config and not source.is_config_applied:
        selected = _select_config(tables, source, options.config)
        reason = f"data.config is {options.config}"
        unused = {
            named.table: UnusedInput(_get_directory_name(named, source), reason)
            for named in tables
            if named.table not in selected
        }
        tables = [named for named in tables if named.table in selected]
    splits = {named.split for named in tables if named.split}
    requested_splits = [match_split(name, role, splits) for name, role in requested_roles.items()]
    # A name that no table has may be a value of a split column, so then every table is read.
    if all(requested_splits):
        for table, split, _ in tables:
            role = get_split_role(split or "") or "train"
            is_requested = any(split in matches for matches in requested_splits)
            if split and getattr(options.splits, role) is not None and not is_requested:
                unused[table] = UnusedInput(split, "data.splits does not name it")
    return [named for named in tables if named.table not in unused], unused


def _get_directory_name(named: NamedTable, source: Source) -> str:
    directories = named.config or _get_directories(named.table, source)
    return "/".join(directories) + "/" if directories else named.table.name


def _select_config(tables: list[NamedTable], source: Source, config: str) -> set[Table]:
    directories = {named.table: _get_directories(named.table, source) for named in tables}
    selected = {
        table
        for table, parts in directories.items()
        if f"/{config.casefold().strip('/')}/" in f"/{'/'.join(parts).casefold()}/"
    }
    if selected or config == ALL_CONFIGS:
        return selected or set(directories)
    names = sorted({part for named in tables for part in named.config})
    hint = format_suggestion(config, names) if names else "It has no configs."
    raise InputError(f"data.config is {config}, but the corpus has no such directory. {hint}")


def validate_single_config(split_configs: set[tuple[str, tuple[str, ...]]]) -> None:
    """Refuse a split that occurs under several directories, given (split, config) pairs."""
    configs_by_split = defaultdict(list)
    for split, config in sorted(split_configs):
        configs_by_split[split].append("/".join(config) or ".")
    for split, configs in configs_by_split.items():
        if len(configs) > 1:
            raise InputError(
                f"The corpus has a split '{split}' in each of {', '.join(configs[:20])}. Select "
                f"one with data.config, or merge them with data.config={ALL_CONFIGS}."
            )
