"""The flow that extracts facts: shards, as in alignment, then pool, judge and gather."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import flow

from dsre.flows.logs import logs_to_prefect
from dsre.flows.models import model_folder, shown
from dsre.flows.plan import Names, config_path
from dsre.flows.record import recording
from dsre.flows.request import Request, make_request
from dsre.flows.stages import Stages, folders_of, opened_stages
from dsre.flows.workers import has_gpu
from dsre.storage.readers.rejected import read_rejected
from dsre.storage.workspace import DEFAULT_WORKSPACE, MANIFEST, Workspace, folder_digests, intact_manifest, read_json
from dsre.storage.writers import keep_copy, write_facts
from dsre.tasks.extract import calibration_of, choose_facts, choose_threshold
from dsre.tasks.fingerprint import describe_code, key_of
from dsre.tasks.pool import parts_in
from dsre.tasks.settings import ExtractSettings
from dsre.tasks.stage import Output
from dsre_model.progress import log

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
) -> dict[str, Any]:
    """Find facts in a corpus, with their evidence. What is not given here comes from the config's [extract].

    Args:
        config: The path of a dsre.toml. Without it, ./dsre.toml or else the synthetic demo.
        workspace: The folder for outputs and MLflow runs.
        corpus: A file, folder or glob, or a list of them.
        model: A folder, a trained model's name, or models:/NAME@ALIAS. By default the best on validation.
        out: A .parquet, .csv or .jsonl file. {date} stands for the day of the run.
        min_precision: Take the threshold that gave this precision on validation.
        min_confidence: Or give the threshold itself. By default 0.5.
        new_only: Leave out the KB's facts, and those that earlier extractions reported.
        rejected: A table of facts to leave out, or a list of them.
        ner: A spaCy pipeline, to find names that the KB lacks.
        evidence: The most sentences to give for a fact.
        trust_code: Let a model run the Python code in its folder.
        force: Score every pair again.
    """
    options = {"corpus": corpus, "model": model, "out": out, "new_only": new_only, "rejected": rejected, "ner": ner}
    asked = options | {"min_precision": min_precision, "min_confidence": min_confidence, "evidence": evidence}
    path = config_path(config)
    with logs_to_prefect(), opened_stages(workspace, "extract", path, force) as stages:
        # The demo's config lies in the workspace, where no output belongs.
        request = make_request(
            stages.config_or_demo(path), asked if path else asked | {"out": out or ExtractSettings().out}, trust_code
        )
        stages.settings = request.config.run
        with (
            recording(stages, request.config, is_demo=path is None) as record,
            model_folder(request.model, stages, request.config.data.name) as folder,
        ):
            result, counts = extract(stages, request, folder, trust_code)
            params = {f"extract.{name}": value for name, value in request.settings if name != "corpus"}
            params |= {"extract.model": result["model"], "extract.threshold": result["threshold"]["confidence"]}
            record.delivery(params, counts, request.out)
        return record.result | result


def extract(stages: Stages, request: Request, model: Path, trust_code: bool) -> tuple[dict[str, Any], dict[str, float]]:
    """Write the facts. Returns what was done, and its counts."""
    started, config, settings = time.perf_counter(), request.config, request.settings
    threshold = choose_threshold(calibration_of(model, trust_code), settings)
    encoding = config.data.encodings("rejected")["rejected"]
    rejected = [fact for path in request.rejected for fact in read_rejected(path, encoding)]
    kb = stages.kb(config)
    assert kb, "a corpus needs one"
    candidates = _candidates(stages, request, kb, model, min(threshold["confidence"], _LOWEST_KEPT))
    report = read_json(candidates.folder / "report.json")
    if not report["counts"]["pairs"]:
        log.warning("No sentence has two of the KB's names. If its heads and tails are ids, give `entities` too.")

    # The same text to the same file is a second try, which takes the place of the first.
    identity = [str(request.out.resolve()), report["shards"], settings.new_only]
    own = stages.workspace.root / "extractions" / f"{key_of(identity)}.parquet"
    with stages.workspace.lock("extractions"):
        earlier = sorted(set(own.parent.glob("*.parquet")) - {own}) if settings.new_only else None
        facts, left_out = choose_facts(
            candidates.folder / "candidates.parquet",
            threshold["confidence"],
            kb.folder / "facts.parquet",
            rejected,
            earlier,
        )
        if settings.new_only and request.out.exists() and not own.exists():  # its facts would never be shown again
            log.warning("The earlier %s is kept as %s", request.out.name, keep_copy(request.out).name)
        write_facts(facts, request.out)
        write_facts(facts, own)
    log.info("extract: wrote %s facts to %s", f"{len(facts):,}", request.out)
    counts = report["counts"] | {"facts": len(facts), "new_facts": len(facts) - int(facts["in_kb"].sum())}
    counts |= {f"left_out_{reason}": count for reason, count in left_out.items()}
    counts |= {"seconds": time.perf_counter() - started} | ({"pairs_scored": 0} if candidates.cached else {})
    first = facts.head(_FIRST_SHOWN).drop("evidence").to_dicts()
    return {"model": shown(request.model, model), "threshold": threshold, "first": first}, counts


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
