"""How a table was read, as figures for a program and as lines for a person."""

from collections import defaultdict
from collections.abc import Hashable

from wgnn_jax.io.tables import Table, listed

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def describe(table: Table) -> dict[str, object]:
    """Its format's facts, its ways of writing a hole, and each column's role and kind."""
    columns = {}
    for name in table.columns:
        kind = table.styles[name].kind if name in table.styles else None
        columns[name] = {"role": table.roles.get(name, "unused"), "kind": kind}
    facts = {"file": table.name, **table.contents.facts, "rows": len(table)}
    return facts | {"holes": _holes(table), "columns": columns}


def describe_in_words(table: Table) -> list[str]:
    facts = table.contents.facts
    parts = [str(facts["format"]) + (f" in {facts['encoding']}" if "encoding" in facts else "")]
    if "sheet" in facts:
        parts.append(f"sheet {facts['sheet']!r}")
    if (separator := table.contents.separator) is not None:
        parts.append(f"separated by {_SEPARATORS.get(separator, separator)}")
    if "header" in facts:
        line = facts["header"]
        parts.append(f"header in {table.contents.unit} {line}" if line else "no header")
    if holes := _holes(table):
        parts.append("holes are " + " or ".join(repr(hole) if hole else "empty" for hole in holes))

    groups: dict[str, list[Hashable]] = defaultdict(list)
    for name in table.columns:
        style, role = table.styles.get(name), table.roles.get(name, "unused")
        groups[role if style is None or style.kind == "ids" else f"{role} ({style.kind})"].append(
            name
        )
    lines = [f"  {group}: {listed(names)}" for group, names in groups.items()]
    return [f"Read {table.name}: {', '.join(parts)}", *lines]


def _holes(table: Table) -> list[str]:
    return sorted({hole for style in table.styles.values() for hole in style.holes})
