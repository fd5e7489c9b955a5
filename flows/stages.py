"""From a config to the arguments of the stages that read the user's files."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from dsre.flows.runners import Runner
from dsre.storage.journal import journalled
from dsre.storage.privacy import kept_private
from dsre.storage.readers.corpus import CorpusFormat
from dsre.storage.workspace import Workspace, read_json
from dsre.tasks.boundaries import group_files
from dsre.tasks.config import DEFAULT_CONFIG
from dsre.tasks.cut import pieces_in
from dsre.tasks.settings import Config
from dsre.tasks.stage import Output
from dsre_model.calibration import too_few_facts
from dsre_model.errors import DsreError
from dsre_model.progress import log
from dsre_model.schema import NA


class Stages(Runner):
    def config_or_demo(self, config: Path | None) -> Path:
        if config:
            return config
        log.info("There is no %s here, so this is the synthetic demo.", DEFAULT_CONFIG)
        return self.run("demo").folder / DEFAULT_CONFIG

    def use(self, config: Config) -> None:
        """Run the stages as the config's [run] says, and keep all that follows as private as its inputs are."""
        self.settings = config.run
        self._open.enter_context(kept_private(self.workspace, config.data.files))

    def mentions(self, config: Config) -> Output:
        """Align or ingest. To the user, reading the KB is a part of either."""
        started, data, kb = time.perf_counter(), config.data, self.kb(config)
        if data.corpus and kb:
            output = self._align(config, kb)
        else:
            files = {"train": data.train, "val": data.val, "test": data.test, "relations": data.relations}
            options = {"language": data.language, "encodings": data.encodings(*files), "settings": config.ingest}
            output = self.run("ingest", kb=kb and kb.folder, **files, **options)
        cached = output.cached and (not kb or kb.cached)
        return replace(output, seconds=time.perf_counter() - started, cached=cached, part=kb)

    def _align(self, config: Config, kb: Output) -> Output:
        lexicon = self.lexicon(config, kb)
        cuts, shards = self.shards(config, lexicon)
        output = self.run(
            "align",
            kb=kb.folder,
            cuts=folders_of(cuts),
            shards=folders_of(shards),
            names=lexicon.folder / "names.parquet",
            settings=config.align,
        )

        # The merge reads no corpus file, so their digests come from the stages that did.
        parts = [*cuts.values(), *shards.values()]
        corpus = dict(sorted(file for part in parts for file in part.manifest["inputs"]["corpus"].items()))
        manifest = output.manifest | {"inputs": output.manifest["inputs"] | {"corpus": corpus}}
        return replace(output, manifest=manifest, cached=all(part.cached for part in (lexicon, *parts, output)))

    def lexicon(self, config: Config, kb: Output) -> Output:
        best_known = config.align.shared_names == "best-known"
        return self.run("lexicon", kb=kb.folder, never_match=config.align.never_match, best_known=best_known)

    def shards(self, config: Config, lexicon: Output) -> tuple[dict[str, Output], dict[str, Output]]:
        """The large files, each cut into pieces, and the unlabelled mentions of every shard."""
        data, settings = config.data, config.align
        headers, encoding = data.columns.get("corpus", {}), data.encodings("corpus")["corpus"]
        period = str(settings.start_date or date.min), str(settings.end_date or date.max)
        reading = {
            "form": CorpusFormat(encoding, headers, data.date_format, settings.paragraph_per_line),
            "period": period if settings.needs_dates else None,
        }
        groups, large = group_files(data.corpus or {})
        cuts = self.run_all("cut", {name: {"corpus": {name: path}} | reading for name, path in large.items()})
        texts: list[dict[str, Any]] = [{"corpus": group, "piece": None} for group in groups]
        texts += [{"corpus": {}, "piece": piece} for cut in cuts.values() for piece in pieces_in(cut.folder)]
        finding: dict[str, Any] = {"names": lexicon.folder / "names.parquet", "reading": config.reading}
        finding |= {"ner": settings.ner and Path(settings.ner), "ner_types": settings.ner_types if settings.ner else {}}
        jobs = {f"{number} of {len(texts)}": text | reading | finding for number, text in enumerate(texts, 1)}
        return cuts, self.run_all("shard", jobs)

    def kb(self, config: Config) -> Output | None:
        data = config.data
        if not (data.kb or data.entities):
            return None
        files = {"kb": data.kb, "entities": data.entities}
        columns = {name: data.columns.get(name, {}) for name in files}
        options = {"language": data.language, "encodings": data.encodings(*files), "columns": columns}
        return self.run("kb", settings=config.kb, **files, **options)

    def bags(self, config: Config, mentions: Output, pretrained: Path | None = None) -> Output:
        return self.run(
            "preprocess",
            mentions=mentions.folder / "mentions.parquet",
            vectors=None if pretrained else config.data.vectors,
            pretrained=pretrained,
            encoding=config.data.encodings("vectors")["vectors"],
            settings=config.preprocess,
        )


@contextmanager
def opened_stages(
    workspace: str, command: str, config: Path | None, force: bool = False, in_prefect: bool = True
) -> Iterator[Stages]:
    opened = Workspace.open(workspace)
    with (
        kept_private(opened),
        journalled(opened, command, config) as (journal, project),
        Stages(opened, command, force, in_prefect, journal=journal, project=project) as stages,
    ):
        yield stages


def folders_of(outputs: Mapping[str, Output]) -> dict[str, Path]:
    return {label: output.folder for label, output in outputs.items()}


def check_splits(mentions: Output, last: str) -> list[str]:
    """Refuse now what would otherwise fail after the training. Return what the user should know of the splits."""
    report = read_json(mentions.folder / "report.json")
    splits = report["splits"]
    for split in ("train",) if last in ("preprocess", "train") else ("train", "test"):
        if not splits[split]["facts"]:
            remedies = {
                "align": "Bring more text, or change test_share, val_share or split_date under [align].",
                "ingest": "Give it rows with a relation other than NA, and pairs of its own.",
            }
            raise DsreError(
                f"The {split} split has no facts, in {splits[split]['mentions']:,} mentions.\n"
                f"{remedies[mentions.stage]}\nWhat was dropped, and why: {mentions.folder / 'report.txt'}"
            )
    notes = []
    if not splits["val"]["facts"]:
        notes.append("The validation split has no facts, so each model keeps its last epoch, and cannot extract.")
    elif shortage := too_few_facts({name: row["val_facts"] for name, row in report["relations"].items() if name != NA}):
        notes.append(shortage)
    if not splits["train"]["na_pairs"]:
        notes.append("Train has no NA pairs, so the models will not learn when to find no relation.")
    return notes
