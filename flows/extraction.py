"""The flow that extracts facts: shards, as in alignment, then pool, judge and gather."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from prefect import flow, get_run_logger

from dsre.flows.delivery import deliver
from dsre.flows.history import locked_history
from dsre.flows.logs import logs_to_prefect
from dsre.flows.models import model_folder, shown
from dsre.flows.plan import Names
from dsre.flows.record import recording
from dsre.flows.request import Request, config_for_model, following, make_request
from dsre.flows.results import extraction_summary
from dsre.flows.stages import Stages, folders_of, opened_stages
from dsre.flows.workers import has_gpu
from dsre.storage.history import Extraction, facts_folder, place_of
from dsre.storage.readers.rejected import Rejection, read_rejected
from dsre.storage.workspace import (
    DEFAULT_WORKSPACE,
    MANIFEST,
    Workspace,
    file_digest,
    folder_digests,
    intact_manifest,
    read_json,
)
from dsre.storage.writers import replacing, write_facts
from dsre.tasks.extract import calibration_note, calibration_of, choose_facts, choose_threshold
from dsre.tasks.fingerprint import describe_code, key_of
from dsre.tasks.pool import parts_in
from dsre.tasks.rejections import rejected_facts
from dsre.tasks.settings import ExtractSettings
from dsre.tasks.stage import Output
from dsre.tasks.text.saved_reading import READING, load_reading
from dsre_model.progress import log
from dsre_model.schema import FACTS, read_table

_LOWEST_KEPT = 0.05  # candidates are kept down to this confidence, so that another threshold scores nothing again
_FIRST_SHOWN = 10


@flow(name="dsre", persist_result=False)
def extraction(
    config: str | None = None,
    workspace: str = DEFAULT_WORKSPACE,
    corpus: Names = None,
    model: str | None = None,
    out: str | None = None,
    min_precision: float | None = None,
    min_confidence: float | None = None,
    new_only: bool | None = None,
    rejected: Names = None,
    ner: str | None = None,
    evidence: int | None = None,
    trust_code: bool = False,
    force: bool = False,
    corpus_list: str | None = None,
    demo: bool = False,
) -> dict[str, Any]:
    """Find facts in a corpus, with their evidence. What is not given here comes from the config's [extract].

    Args:
        config: The path of a dsre.toml. Without it, ./dsre.toml.
        workspace: The folder for outputs and MLflow runs.
        corpus: A file, folder or glob, or a list of them.
        model: A folder, a trained model's name, or models:/NAME@ALIAS. By default the best on validation.
        out: A .parquet, .csv or .jsonl file. {date} stands for the day of the run.
        min_precision: Take the threshold that gave this precision on validation.
        min_confidence: Or give the threshold itself. By default 0.5.
        new_only: Leave out the KB's facts, and those that earlier runs with new_only reported.
        rejected: A table of facts to leave out, or a list of them.
        ner: A spaCy pipeline, to find names that the KB lacks.
        evidence: The most sentences to give for a fact.
        trust_code: Let a model run the Python code in its folder.
        force: Score every pair again.
        corpus_list: In place of `corpus`, a JSON file with its list, for more names than a parameter can hold.
        demo: Where there is no config and the workspace has trained nothing else, use the synthetic demo.
    """
    corpus = read_json(Path(corpus_list).expanduser()) if corpus_list else corpus
    options = {"corpus": corpus, "model": model, "out": out, "new_only": new_only, "rejected": rejected, "ner": ner}
    asked = options | {"min_precision": min_precision, "min_confidence": min_confidence, "evidence": evidence}
    path = config_for_model(config, demo, workspace, model, corpus)
    with logs_to_prefect(), opened_stages(workspace, "extract", path, force) as stages:
        # The demo's config lies in the workspace, where no output belongs.
        request = make_request(
            stages.config_or_demo(path), asked if path else asked | {"out": out or ExtractSettings().out}, trust_code
        )
        stages.use(request.config)
        with (
            recording(stages, request.config, is_demo=path is None) as record,
            model_folder(request.model, stages, trust_code) as folder,
        ):
            result, counts = extract(stages, request, folder, trust_code)
            params = {f"extract.{name}": value for name, value in request.settings if name != "corpus"}
            params |= {"extract.model": result["model"], "extract.threshold": result["threshold"]["confidence"]}
            record.delivery(params, counts, request.out)
            summary = extraction_summary(record.result | result)
            record.facts([*summary, *result["notes"]])
            get_run_logger().info("%s", "\n".join(summary))
        return record.result | result


def extract(stages: Stages, request: Request, model: Path, trust_code: bool) -> tuple[dict[str, Any], dict[str, float]]:
    """Write the facts. Return what was done, and its counts."""
    started, settings = time.perf_counter(), request.settings
    threshold = choose_threshold(calibration_of(model, trust_code), settings)
    notes = list(filter(None, [calibration_note(model, trust_code)]))
    if (model / READING).exists():  # `Model.save` alone writes none
        config, differences = following(request.config, load_reading(model))
        request, notes = replace(request, config=config), notes + differences
    encoding = request.config.data.encodings("rejected")["rejected"]
    rejections = [row for path in request.rejected for row in read_rejected(path, encoding)]
    kb = stages.kb(request.config)
    assert kb, "a corpus needs one"
    gathered = _candidates(stages, request, kb, model, min(threshold["confidence"], _LOWEST_KEPT))
    counts = read_json(gathered.folder / "report.json")["counts"] | ({"pairs_scored": 0} if gathered.cached else {})
    if not counts["pairs"]:
        notes.append("No sentence has two of the KB's names. If its heads and tails are ids, give `entities` too.")

    candidates = pl.scan_parquet(gathered.folder / "candidates.parquet", glob=False)
    rejected, unmatched = _rejected(rejections, candidates, kb, model)
    for note in (notes := notes + unmatched):
        log.warning("%s", note)
    confident = candidates.filter(pl.col("confidence") >= threshold["confidence"]).collect()
    facts, left_out, copy = _report(
        stages, request, partial(choose_facts, confident, kb.folder / "facts.parquet", rejected)
    )
    log.info("extract: wrote %s facts to %s", f"{len(facts):,}", request.out)
    counts |= {"facts": len(facts), "new_facts": len(facts) - int(facts["in_kb"].sum())}
    counts |= {f"left_out_{reason}": count for reason, count in left_out.items()}
    counts |= {"seconds": time.perf_counter() - started}
    first = facts.head(_FIRST_SHOWN).drop("evidence").to_dicts()
    result = {"model": shown(request.model, model), "threshold": threshold, "first": first, "notes": notes}
    return result | {"earlier_output": copy and str(copy)}, counts


def _rejected(
    rows: list[Rejection], candidates: pl.LazyFrame, kb: Output, model: Path
) -> tuple[pl.DataFrame, list[str]]:
    if not rows:
        return pl.DataFrame(FACTS.empty_table()), []
    entities = pl.DataFrame(read_table(kb.folder / "entities.parquet", ["id", "name", "aliases"]))
    named = candidates.select(*FACTS.names, "head_name", "tail_name").collect()
    return rejected_facts(rows, named, entities, read_json(model / "model.json")["relations"])


def _report(
    stages: Stages, request: Request, choose: Callable[[list[Path] | None], tuple[pl.DataFrame, dict[str, int]]]
) -> tuple[pl.DataFrame, dict[str, int], Path | None]:
    """Choose the facts in view of the history, and add them to it and to the user's file.

    Return them, how many were left out, and any copy that was kept of the earlier file.
    """
    journal, project, new_only = stages.journal, stages.project, request.settings.new_only
    assert journal and project, "a flow has them"
    out = place_of(request.out, project.config)
    text = key_of(sorted(map(file_digest, (request.config.data.corpus or {}).values())))
    with locked_history(project) as history:
        # The same text to the same file is a second try, which takes the place of the first.
        replaced = [
            entry
            for entry in history
            if entry.is_own and entry.extraction.out == out
            if not entry.extraction.new_only or (new_only and entry.extraction.text == text)
        ]
        earlier = [entry.facts_file for entry in history if entry.counts and entry not in replaced]
        facts, left_out = choose(earlier if new_only else None)
        digest, copy = deliver(journal, request.out, partial(write_facts, facts), history, replaced)
        with replacing(own := facts_folder(stages.workspace) / f"{journal.id}.parquet") as file:
            write_facts(facts, file)
        Extraction(own.name, len(facts), new_only, out, text, digest).note(journal)
    return facts, left_out, copy


def _candidates(stages: Stages, request: Request, kb: Output, model: Path, lowest: float) -> Output:
    cuts, shards = map(folders_of, stages.shards(request.config, stages.lexicon(request.config, kb)))
    judging = {"model": model, "min_confidence": lowest, "evidence": request.settings.evidence}
    files = {
        name: digest for name, digest in folder_digests(model).items() if name in ("model.json", "weights.safetensors")
    }
    scorer = key_of([judging | {"model": files}, describe_code("dsre.tasks.judge")])
    earlier = (
        None if stages.force else _most_alike(stages.workspace, scorer, {folder.name for folder in shards.values()})
    )
    pooled = stages.run("pool", "", {"earlier": earlier}, shards=shards, cuts=cuts, scorer=scorer).folder
    parts = parts_in(pooled)
    jobs = {f"{number} of {len(parts)}": judging | {"part": part} for number, part in enumerate(parts, 1)}
    judged = stages.run_all("judge", jobs, has_gpu)
    return stages.run("gather", pooled=pooled, judged=folders_of(judged))


def _most_alike(workspace: Workspace, scorer: str, shards: set[str]) -> Path | None:
    """Of the earlier extractions by this scorer, the one that shares the most text, and of those the latest."""
    alike = []
    for manifest in workspace.root.glob(f"outputs/gather/*/{MANIFEST}"):
        with suppress(OSError, ValueError):  # damaged, or being replaced
            if (report := read_json(manifest.with_name("report.json")))["scorer"] == scorer:
                alike.append((len(shards.intersection(report["shards"])), manifest.stat().st_mtime, manifest.parent))
    return next(
        (folder for *_, folder in sorted(alike, reverse=True) if not folder.suffix and intact_manifest(folder)), None
    )
