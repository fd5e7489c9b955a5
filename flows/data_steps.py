"""The steps that read a config's files: from a KB and a corpus, or from labelled files, to mentions and bags."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

from dsre.flows.execution.runner import Observer, Runner, unobserved
from dsre.storage.journal import journalled
from dsre.storage.privacy import kept_private
from dsre.storage.projects import Project
from dsre.storage.readers.corpus import CorpusFormat
from dsre.storage.workspace import Place, Workspace, read_json
from dsre.tasks.config.loading import DEFAULT_CONFIG
from dsre.tasks.config.schema import Config
from dsre.tasks.data.align import align
from dsre.tasks.data.boundaries import group_files
from dsre.tasks.data.demo import generate_demo
from dsre.tasks.data.find_mentions import find_mentions
from dsre.tasks.data.gazetteer import build_gazetteer
from dsre.tasks.data.ingest import ingest
from dsre.tasks.data.kb import read_kb
from dsre.tasks.data.split_corpus import pieces_in, split_corpus
from dsre.tasks.stage import Output
from dsre.tasks.text.names import NAMES
from dsre.tasks.training.preprocess import preprocess
from dsre_model.errors import DsreError
from dsre_model.evaluation.calibration import too_few_facts
from dsre_model.progress import log
from dsre_model.schema import NA


@dataclass(kw_only=True)
class Steps(Runner):
    """Runs one command's jobs, and has the steps that several flows share."""

    project: Project

    def config_or_demo(self, config: Path | None) -> Path:
        if config:
            return config
        log.info("There is no %s here, so this is the synthetic demo.", DEFAULT_CONFIG)
        return self.run(generate_demo.job()).folder / DEFAULT_CONFIG

    def use(self, config: Config, other_inputs: Iterable[Path] = ()) -> None:
        """Run the stages as the config's [run] says, and keep all that follows as private as its inputs are."""
        self.settings = config.run
        self.resources.enter_context(kept_private(self.workspace, [*config.data.files, *other_inputs]))

    def mentions(self, config: Config) -> Output:
        """Align or ingest. To the user, reading the KB is a part of either."""
        started, kb = time.perf_counter(), self.kb(config)
        output = self._align(config, kb) if config.data.corpus and kb else self._ingest(config, kb)
        cached = output.cached and (not kb or kb.cached)
        return replace(output, seconds=time.perf_counter() - started, cached=cached, part=kb)

    def kb(self, config: Config) -> Output | None:
        data = config.data
        if not (data.kb or data.entities):
            return None
        return self.run(
            read_kb.job(
                kb=data.kb,
                entities=data.entities,
                language=data.language,
                encodings=data.encodings("kb", "entities"),
                columns={name: data.columns.get(name, {}) for name in ("kb", "entities")},
                settings=config.kb,
            )
        )

    def gazetteer(self, config: Config, kb: Output) -> Output:
        best_known = config.align.shared_names == "best-known"
        return self.run(build_gazetteer.job(kb=kb.folder, never_match=config.align.never_match, best_known=best_known))

    def shards(self, config: Config, gazetteer: Output) -> tuple[dict[str, Output], dict[str, Output]]:
        """Return the large files, each split into pieces, and the unlabelled mentions of every shard."""
        data, settings = config.data, config.align
        encoding = data.encodings("corpus")["corpus"]
        form = CorpusFormat(encoding, data.columns.get("corpus", {}), data.date_format, settings.paragraph_per_line)
        days = str(settings.start_date or date.min), str(settings.end_date or date.max)
        period = days if settings.needs_dates else None
        groups, large = group_files(data.corpus or {})
        split_files = self.run_all(
            [
                split_corpus.job(corpus={name: path}, form=form, period=period).labelled(name)
                for name, path in large.items()
            ]
        )
        find = partial(
            find_mentions.job,
            form=form,
            period=period,
            names=gazetteer.folder / NAMES,
            reading=config.reading,
            ner=Path(settings.ner) if settings.ner else None,
            ner_types=settings.ner_types if settings.ner else {},
        )
        jobs = [find(corpus=group, piece=None) for group in groups]
        jobs += [find(corpus={}, piece=piece) for file in split_files.values() for piece in pieces_in(file.folder)]
        return split_files, self.run_all([job.labelled(f"{n} of {len(jobs)}") for n, job in enumerate(jobs, 1)])

    def bags(self, config: Config, mentions: Output, pretrained: Path | None = None) -> Output:
        return self.run(
            preprocess.job(
                mentions=mentions.folder / "mentions.parquet",
                vectors=None if pretrained else config.data.vectors,
                pretrained=pretrained,
                encoding=config.data.encodings("vectors")["vectors"],
                settings=config.preprocess,
            )
        )

    def _align(self, config: Config, kb: Output) -> Output:
        gazetteer = self.gazetteer(config, kb)
        split_files, shards = self.shards(config, gazetteer)
        output = self.run(
            align.job(
                kb=kb.folder,
                split_files=folders_of(split_files),
                shards=folders_of(shards),
                names=gazetteer.folder / NAMES,
                settings=config.align,
            )
        )
        # That stage reads no corpus file, so their digests come from the stages that did.
        parts = [*split_files.values(), *shards.values()]
        corpus = dict(sorted(file for part in parts for file in part.manifest["inputs"]["corpus"].items()))
        manifest = output.manifest | {"inputs": output.manifest["inputs"] | {"corpus": corpus}}
        return replace(output, manifest=manifest, cached=all(part.cached for part in (gazetteer, *parts, output)))

    def _ingest(self, config: Config, kb: Output | None) -> Output:
        data = config.data
        assert data.train and data.test, "a config without a corpus has them"
        return self.run(
            ingest.job(
                train=data.train,
                val=data.val,
                test=data.test,
                relations=data.relations,
                kb=kb.folder if kb else None,
                language=data.language,
                encodings=data.encodings("train", "val", "test", "relations"),
                settings=config.ingest,
            )
        )


@contextmanager
def opened_steps(
    workspace: Place, command: str, config: Path | None, force: bool = False, observe: Observer = unobserved
) -> Iterator[Steps]:
    """Open the workspace and a journal in it, for one run of a command. No config stands for the demo."""
    opened = Workspace.open(workspace)
    with (
        kept_private(opened),
        journalled(opened, command, config) as (journal, project),
        Steps(
            workspace=opened, command=command, force=force, observe=observe, journal=journal, project=project
        ) as steps,
    ):
        yield steps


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
