"""Bring the extractions of a format 2 workspace into the history.

Format 2 kept only each one's facts, in a file named by a key of its output's path, its shards and `new_only`. Trying
the keys of every journal finds the run, and with it the project and whether it finished.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

from dsre.storage.history import Extraction, facts_folder, place_of
from dsre.storage.journal import Journal, journals, new_journal
from dsre.storage.workspace import Workspace
from dsre.tasks.cache_key import key_of
from dsre_model.schema import FORMAT_VERSION, read_table


def adopt_old_extractions(workspace: Workspace) -> None:
    """Note each such file in a journal, once. The caller holds the lock on extractions."""
    if not (files := set(facts_folder(workspace).glob("[0-9a-f]" * 16 + ".parquet"))):
        return
    runs = {journal: journal.read() for journal in journals(workspace)}
    files -= {facts_folder(workspace) / each["file"] for noted in runs.values() for each in noted.get("extraction", [])}
    if not files:
        return
    outs = _outputs_in_mlflow(workspace)
    old = [journal for journal, noted in runs.items() if noted.get("command") == ["extract"] and "project" not in noted]
    # Of several tries with one key, the last that finished has the say.
    by_file = {
        f"{key}.parquet": (journal, new_only, out)
        for journal in sorted(old, key=lambda each: "finished" in runs[each])
        for key, new_only, out in _possible_keys(journal, outs)
    }
    for file in sorted(files):
        in_kb = read_table(file, ["in_kb"])["in_kb"].to_pylist()
        if file.name in by_file:
            journal, new_only, out = by_file[file.name]
            Extraction(file.name, len(in_kb), new_only, out).note(journal)
        else:  # it counts for every project, as it did, unless a fact of the KB shows that it was not `new_only`
            journal = new_journal(workspace, datetime.fromtimestamp(file.stat().st_mtime, UTC))
            journal.note(format_version=FORMAT_VERSION, any_project=True, finished=True)
            Extraction(file.name, len(in_kb), not any(in_kb), None).note(journal)


def _outputs_in_mlflow(workspace: Workspace) -> set[str]:
    """Return each `out` that a run was given, as it was typed."""
    from dsre.storage.mlflow.runs import open_client, runs_where

    runs = runs_where(open_client(workspace), "params.`extract.out` LIKE '%'", most=50_000)
    return {run.data.params["extract.out"] for run in runs}


def _possible_keys(journal: Journal, outs: set[str]) -> Iterator[tuple[str, bool, str]]:
    noted, day = journal.read(), journal.started.astimezone().date().isoformat()
    outputs = (output.split("/") for outputs in noted.get("outputs", []) for output in outputs)
    shards = [key for stage, key in outputs if stage == "shard"]
    config = Path(noted["config"][0]) if noted["config"][0] else None
    bases = {journal.workspace.root.parent, Path.cwd(), *([config.parent] if config else [])}
    for base, out, new_only in product(bases, outs, (False, True)):
        path = (base / Path(out.replace("{date}", day)).expanduser()).resolve()
        yield key_of([str(path), shards, new_only]), new_only, place_of(path, config)
