"""The flow that extracts facts: find the mentions, group them into bags, score those, and report the facts."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from prefect import get_run_logger

from dsre.flows.data_steps import Shards, Steps, corpus_options, folders_of
from dsre.flows.delivery import deliver
from dsre.flows.execution.workers import cores, has_gpu
from dsre.flows.history import locked_history
from dsre.flows.model_choice import model_folder, shown
from dsre.flows.options import ExtractOptions
from dsre.flows.project_files import decisions_of
from dsre.flows.request import Request, config_for_model, following, make_request
from dsre.flows.results import extraction_summary
from dsre.flows.servers.addresses import review_url
from dsre.flows.tracking.session import in_prefect, recording
from dsre.storage.exports import writers_of
from dsre.storage.exports.tables import write_parquet
from dsre.storage.history import Extraction, extraction_id, facts_folder, place_of
from dsre.storage.readers.fact_rows import FactRow, read_rejected
from dsre.storage.readers.gold import read_gold
from dsre.storage.workspace import (
    MANIFEST,
    Workspace,
    file_digest,
    intact_manifest,
    read_json,
)
from dsre.storage.writers import replacing
from dsre.tasks.cache_key import key_of
from dsre.tasks.config.schema import LEARN, Config
from dsre.tasks.extraction.duration import time_note
from dsre.tasks.extraction.gold import Gold, score_extraction
from dsre.tasks.extraction.group_bags import group_bags, parts_in
from dsre.tasks.extraction.known_facts import KnownFacts
from dsre.tasks.extraction.matching import entities_in, rejected_facts
from dsre.tasks.extraction.merge_candidates import merge_candidates
from dsre.tasks.extraction.score_bags import score_bags
from dsre.tasks.extraction.score_documents import pairs_in, pool_statements, score_documents
from dsre.tasks.extraction.select import (
    LOWEST_KEPT,
    calibration_note,
    calibration_of,
    choose_facts,
    choose_threshold,
    confidence_basis,
    with_accepted,
)
from dsre.tasks.review.saved import ReviewContext
from dsre.tasks.review.verdicts import NO_VERDICTS, known_entities, verdicts_of
from dsre.tasks.stage import Output
from dsre.tasks.text.names import NAMES
from dsre.tasks.text.saved_reading import READING, TAGGER, load_reading
from dsre.tasks.text.values import ValueReader
from dsre_model.progress import log
from dsre_model.schema import ACCEPT, FACTS, REJECT
from dsre_model.settings import DocumentSettings

_FIRST_SHOWN = 10
_MOST_DOUBTFUL = 10_000  # facts below the threshold that are kept for a review


def extraction(command: str, options: ExtractOptions) -> dict[str, Any]:
    """Find facts in a corpus, write them with their evidence, and record the run."""
    path = config_for_model(options)
    with in_prefect(options.workspace, command, path, options.force) as steps:
        request = make_request(steps.config_or_demo(path), options, is_demo=path is None)
        with (
            recording(steps, request.config, [*request.rejected, *filter(None, [request.gold])]) as record,
            model_folder(request.model, steps, options.trust_code) as model,
        ):
            result, counts = extract(steps, request, model, options.trust_code)
            params = {f"extract.{name}": value for name, value in request.settings if name != "corpus" and value != []}
            params |= {"extract.model": result["model"], "extract.threshold": result["threshold"]["confidence"]}
            record.delivery(params, counts, request.out)
            if request.gold:
                record.gold(result["gold"], result.pop("missed"))
            summary = extraction_summary(record.result | result)
            record.facts([*summary, *result["notes"]], result["review_url"])
            get_run_logger().info("%s", "\n".join(summary))
        return record.result | result


def extract(steps: Steps, request: Request, model: Path, trust_code: bool) -> tuple[dict[str, Any], dict[str, float]]:
    """Write the facts. Return what was done, and its counts."""
    started, settings = time.perf_counter(), request.settings
    threshold = choose_threshold(calibration := calibration_of(model, trust_code), settings)
    notes = list(filter(None, [calibration_note(model, trust_code)]))
    # `Model.save` alone writes no settings.
    trained = load_reading(model) if (model / READING).exists() else replace(request.config.reading, ner=())
    config, reading, differences = following(request, trained)
    request, notes = replace(request, config=config), notes + differences
    encodings = config.data.encodings("rejected", "gold")
    rejections = [row for path in request.rejected for row in read_rejected(path, encodings["rejected"])]
    decided = decisions_of(steps.project, config.data).read()
    gold_rows = read_gold(request.gold, encodings["gold"]) if request.gold else []

    kb = steps.kb(config)
    assert kb, "a corpus needs one"
    gazetteer = steps.gazetteer(config, kb)
    known = KnownFacts.of(kb.folder, gazetteer.folder, model, config)
    tagger = model / TAGGER if LEARN in reading.ner else None
    if reads_passages := read_json(model / "model.json").get("kind") == DocumentSettings.kind:
        log.info("%s", time_note((config.data.corpus or {}).values(), model, reading, config.run.workers or cores()))
    shards = steps.shards(config, gazetteer, reading, tagger, prefilter=not (gold_rows or reads_passages))
    lowest = min(threshold["confidence"], LOWEST_KEPT)
    if reads_passages:
        gathered, work = _passage_candidates(steps, request, shards, model, known, lowest, reading.ner)
    else:
        gathered = _candidates(steps, request, shards, model, lowest)
        work = {"pairs_scored": 0} if gathered.cached else {}
    counts = read_json(gathered.folder / "report.json")["counts"] | work
    if not counts["pairs"]:
        notes.append("No two entities were found together. If the KB's heads and tails are ids, give `entities` too.")

    candidates = pl.scan_parquet(gathered.folder / "candidates.parquet", glob=False)
    values = partial(ValueReader, reading.language, reading.date_format)  # most extractions need none
    rejected, accepted, unmatched = _judged(rejections, decided, candidates, kb, known, shards, values)
    for note in (notes := notes + unmatched):
        log.warning("%s", note)
    confident = known.fitting(candidates.filter(pl.col("confidence") >= threshold["confidence"]).collect())
    wanted = with_accepted(confident, candidates, accepted, only=settings.accepted)
    _keep_for_review(steps, config, known, candidates, pl.concat([rejected, wanted.select(FACTS.names)]))
    facts, left_out, copy = _report(steps, request, known, partial(choose_facts, wanted, known.facts, rejected))
    log.info("extract: wrote %s facts to %s", f"{len(facts):,}", request.out)
    counts |= {"facts": len(facts), "new_facts": len(facts) - int(facts["in_kb"].sum())}
    counts |= {f"left_out_{reason}": count for reason, count in left_out.items()}
    first = facts.head(_FIRST_SHOWN).drop("evidence").to_dicts()
    result: dict[str, Any] = {
        "model": shown(request.model, model),
        "threshold": threshold,
        "confidence_basis": confidence_basis(calibration),
        "review_url": review_url(steps.workspace, extraction_id(steps.journal)),
        "first": first,
        "notes": notes,
    }
    if gold_rows:
        gold = Gold(gold_rows, known.relations, values() if reading.values else None)
        result["gold"], result["missed"] = score_extraction(
            gold, facts, confident, list(shards.folders.values()), known, reads_passages
        )
    return result | {"earlier_output": copy and str(copy)}, counts | {"seconds": time.perf_counter() - started}


def _judged(
    rejections: list[FactRow],
    decided: list[FactRow],
    candidates: pl.LazyFrame,
    kb: Output,
    known: KnownFacts,
    shards: Shards,
    values: Callable[[], ValueReader],
) -> tuple[pl.DataFrame, pl.DataFrame, list[str]]:
    """Return the facts that the user has rejected, the verdicts that accept one, and notes on the rows of no use."""
    if not (rejections or decided):
        return NO_VERDICTS.select(FACTS.names), NO_VERDICTS, []
    named = candidates.select(*FACTS.names, "head_name", "tail_name").collect()
    entities = pl.concat([known_entities(kb.folder, known.gazetteer, shards.folders.values()), entities_in(named)])
    rejected, notes = rejected_facts(rejections, named, entities, known.relations)
    verdicts, others = verdicts_of(decided, entities, known.relations, known.types.symmetric, values())
    rejected = pl.concat([known.types.both_ways(rejected), verdicts.filter(verdict=REJECT).select(FACTS.names)])
    return rejected, verdicts.filter(verdict=ACCEPT), notes + others


def _keep_for_review(
    steps: Steps, config: Config, known: KnownFacts, candidates: pl.LazyFrame, settled: pl.DataFrame
) -> None:
    """Save the best new candidates that are neither output nor rejected, and what else a review will need."""
    others = candidates.join(settled.lazy(), on=FACTS.names, how="anti").top_k(_MOST_DOUBTFUL, by="confidence")
    doubtful, _ = choose_facts(known.fitting(others.collect()), known.facts, settled, earlier=[])
    corpus = {name: place_of(path, steps.project.config) for name, path in (config.data.corpus or {}).items()}
    form = corpus_options(config)["form"]
    context = ReviewContext(known.relations, known.types.symmetric, corpus, form, config.data.language)
    context.save(doubtful, steps.journal)


def _report(
    steps: Steps,
    request: Request,
    known: KnownFacts,
    choose: Callable[[Iterable[pl.DataFrame] | None], tuple[pl.DataFrame, dict[str, int]]],
) -> tuple[pl.DataFrame, dict[str, int], Path | None]:
    """Choose the facts in view of the history, and add them to it and to the user's file.

    Return them, how many were left out, and any copy that was kept of the earlier file.
    """
    journal, project, new_only = steps.journal, steps.project, request.settings.new_only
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
        for entry in (each for each in replaced if each.counts):
            log.info(
                "This is a second try, which replaces extraction %s and its %d facts.", entry.id, entry.extraction.facts
            )
        earlier = [entry.facts_file for entry in history if entry.counts and entry not in replaced]
        facts, left_out = choose(map(known.reported_in, earlier) if new_only else None)
        for path, write in writers_of(request.out, facts).items():
            digest, copy = deliver(journal, path, write, history, replaced if path == request.out else ())
        with replacing(own := facts_folder(steps.workspace) / f"{journal.id}.parquet") as file:
            write_parquet(facts, file)
        Extraction(own.name, len(facts), new_only, out, text, digest).note(journal)
    return facts, left_out, copy


def _candidates(steps: Steps, request: Request, shards: Shards, model: Path, lowest: float) -> Output:
    """Return every fact of at least the lowest confidence. Only the bags that no earlier extraction had are scored."""
    score = partial(score_bags.job, model=model, min_confidence=lowest, evidence=request.settings.evidence)
    # The key of a job with a stand-in for its bags says all that a score depends on. MLflow's own files don't count.
    recipe = score(part=model / "model.json").keyed(steps.workspace).recipe
    files = {name: recipe["inputs"]["model"]["sha256"][name] for name in ("model.json", "weights.safetensors")}
    scorer = key_of([recipe["inputs"] | {"model": files}, recipe["modules"], recipe["libraries"]])
    names = {folder.name for folder in shards.folders.values()}
    earlier = None if steps.force else _most_alike(steps.workspace, scorer, names)
    group = group_bags.job(shards=shards.folders, split_files=shards.split_files, scorer=scorer, earlier=earlier)
    grouped = steps.run(group).folder
    parts = parts_in(grouped)
    jobs = [score(part=part).labelled(f"{number} of {len(parts)}") for number, part in enumerate(parts, 1)]
    return steps.run(merge_candidates.job(grouped=grouped, scored=folders_of(steps.run_all(jobs, has_gpu))))


def _passage_candidates(
    steps: Steps, request: Request, shards: Shards, model: Path, known: KnownFacts, lowest: float, ner: Sequence[str]
) -> tuple[Output, dict[str, int]]:
    """Return every fact of at least the lowest confidence, and a count of the work. No shard is scored twice."""
    score = partial(
        score_documents.job,
        model=model,
        names=known.gazetteer / NAMES,
        types=known.types,
        min_confidence=lowest,
        ner=ner,
    )
    jobs = [score(documents=folder / "documents.parquet").labelled(label) for label, folder in shards.folders.items()]
    scored, read = steps.run_all(jobs, has_gpu), shards.split_files | shards.folders
    pool = pool_statements.job(
        scored=folders_of(scored), read=read, description=model / "model.json", evidence=request.settings.evidence
    )
    return steps.run(pool), {"pairs_scored": pairs_in(each.folder for each in scored.values() if not each.cached)}


def _most_alike(workspace: Workspace, scorer: str, shards: set[str]) -> Path | None:
    """Return the earlier extraction by this scorer that shares the most text, and among equals the latest."""
    alike = []
    for manifest in workspace.root.glob(f"outputs/{merge_candidates.name}/*/{MANIFEST}"):
        with suppress(OSError, ValueError):  # damaged, or being replaced
            if (report := read_json(manifest.with_name("report.json")))["scorer"] == scorer:
                alike.append((len(shards.intersection(report["shards"])), manifest.stat().st_mtime, manifest.parent))
    return next(
        (folder for *_, folder in sorted(alike, reverse=True) if not folder.suffix and intact_manifest(folder)), None
    )
