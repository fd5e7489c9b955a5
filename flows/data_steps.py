"""The steps that read a config's files: from a KB and a corpus, or from labelled files, to mentions and bags."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from dsre.flows.execution.runner import Observer, Runner, unobserved
from dsre.flows.project_files import decisions_of
from dsre.storage.journal import journalled
from dsre.storage.privacy import kept_private
from dsre.storage.projects import Project
from dsre.storage.readers.corpus import CorpusFormat
from dsre.storage.workspace import Place, Workspace, read_json
from dsre.tasks.config.loading import DEFAULT_CONFIG
from dsre.tasks.config.schema import LEARN, Config, Reading
from dsre.tasks.data.align import align
from dsre.tasks.data.boundaries import group_files
from dsre.tasks.data.choose_documents import choose_documents
from dsre.tasks.data.demo import generate_demo
from dsre.tasks.data.find_mentions import find_mentions
from dsre.tasks.data.gazetteer import build_gazetteer, value_types
from dsre.tasks.data.ingest import ingest
from dsre.tasks.data.kb import read_kb
from dsre.tasks.data.merge_entities import has_new_names, merge_entities, merged_shard
from dsre.tasks.data.relation_types import RELATION_TYPES
from dsre.tasks.data.sample_names import PASSAGES, sample_names
from dsre.tasks.data.split_corpus import pieces_in, split_corpus
from dsre.tasks.review.verdicts import read_verdicts
from dsre.tasks.stage import Output
from dsre.tasks.text.names import NAMES
from dsre.tasks.text.saved_reading import pipeline_folder
from dsre.tasks.training.preprocess import preprocess
from dsre.tasks.training.pretrained import fetch_transformer
from dsre.tasks.training.tagger import learn_tagger
from dsre_model.errors import DsreError
from dsre_model.evaluation.calibration import too_few_facts
from dsre_model.progress import log
from dsre_model.schema import NA, VALUE_TYPES


@dataclass(frozen=True, kw_only=True)
class Mentions(Output):
    """This is the output of align or ingest, with how its text was read, which a model remembers."""

    reading: Reading
    tagger: Path | None = None
    gazetteer: Output | None = None
    shards: Mapping[str, Path] | None = None


@dataclass(frozen=True)
class Shards:
    """Holds the folders of a corpus that has been read, by label."""

    split_files: dict[str, Path]  # of split_corpus, for each large file
    folders: dict[str, Path]  # with each shard's mentions and documents
    outputs: list[Output]  # of the stages that read the corpus's files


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
        if config.data.decisions and not config.data.decisions.exists():
            log.warning("%s does not exist yet, so it gives no verdicts.", config.data.decisions)
        inputs = [*config.data.files, *decisions_of(self.project, config.data).existing, *other_inputs]
        self.resources.enter_context(kept_private(self.workspace, inputs))

    def mentions(self, config: Config) -> Mentions:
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

    def gazetteer(self, config: Config, kb: Output, held_out_share: float = 0) -> Output:
        tails = ((name, kind.lower()) for name, relation in config.relation.items() for kind in relation.tail)
        return self.run(
            build_gazetteer.job(
                kb=kb.folder,
                never_match=config.align.never_match,
                best_known=config.align.shared_names == "best-known",
                language=config.data.language,
                date_format=config.data.date_format,
                value_relations={name: kind for name, kind in tails if kind in VALUE_TYPES},
                held_out_share=held_out_share,
            )
        )

    def tagger(self, config: Config, gazetteer: Output, reading: Reading) -> Output:
        encoder = self.transformer(config.ner_encoder)
        sample = sample_names.job(
            corpus=config.data.corpus or {}, **corpus_options(config), names=gazetteer.folder / NAMES, reading=reading
        )
        return self.run(learn_tagger.job(passages=self.run(sample).folder / PASSAGES, encoder=encoder))

    def transformer(self, source: str) -> Path:
        """Return the folder of a pretrained encoder, given its name or its absolute folder."""
        return self.run(fetch_transformer.job(source=Path(source) if Path(source).is_absolute() else source)).folder

    def shards(
        self, config: Config, gazetteer: Output, reading: Reading, tagger: Path | None, prefilter: bool = True
    ) -> Shards:
        """Read the corpus a shard at a time, and then merge the new names of all the shards."""
        options, (groups, large) = corpus_options(config), group_files(config.data.corpus or {})
        split_files = self.run_all(
            [split_corpus.job(corpus={name: path}, **options).labelled(name) for name, path in large.items()]
        )
        find = partial(
            find_mentions.job,
            **options,
            names=gazetteer.folder / NAMES,
            reading=reading,
            pipeline=pipeline_folder(reading),
            tagger=tagger,
            prefilter=prefilter or reading.links_entities,  # which reads every sentence anyway
        )
        jobs = [find(corpus=group, piece=None) for group in groups]
        jobs += [find(corpus={}, piece=piece) for file in split_files.values() for piece in pieces_in(file.folder)]
        found = self.run_all([job.labelled(f"{n} of {len(jobs)}") for n, job in enumerate(jobs, 1)])
        folders, outputs = folders_of(found), [*split_files.values(), *found.values()]
        if any(map(has_new_names, folders.values())):
            merged = self.run(merge_entities.job(shards=folders))
            folders = {label: merged_shard(merged.folder, folder) for label, folder in folders.items()}
        return Shards(folders_of(split_files), folders, outputs)

    def verdicts(self, config: Config, mentions: Mentions) -> Output | None:
        """Read the project's verdicts, if it has any and its data is a corpus."""
        files = decisions_of(self.project, config.data).existing
        if not (files and mentions.part and mentions.gazetteer and mentions.shards):
            return None
        return self.run(
            read_verdicts.job(
                files={str(number): path for number, path in enumerate(files)},
                encodings={str(number): name for number, name in enumerate(files.values())},
                kb=mentions.part.folder,
                gazetteer=mentions.gazetteer.folder,
                shards=mentions.shards,
                relation_types=mentions.folder / RELATION_TYPES,
                language=config.data.language,
                date_format=config.data.date_format,
            )
        )

    def documents(
        self, config: Config, mentions: Mentions, evaluated: Path | None = None, verdicts: Path | None = None
    ) -> Output:
        """Choose the documents for a model that reads passages. For that, every sentence of the corpus is read.

        With the documents that were chosen for the `evaluated` model, choose those of its refit, with test's facts
        and the `verdicts`.
        """
        assert mentions.part and mentions.gazetteer, "only aligned data has documents"
        shards = self.shards(config, mentions.gazetteer, mentions.reading, mentions.tagger, prefilter=False)
        return self.run(
            choose_documents.job(
                shards=shards.folders,
                kb=mentions.part.folder,
                gazetteer=mentions.gazetteer.folder,
                relations=(evaluated or mentions.folder) / "relations.json",
                adds_relations=not evaluated,
                verdicts=verdicts,
                relation_types=mentions.folder / RELATION_TYPES,
                left_out_share=0 if evaluated else config.align.test_share,
                before=config.align.split_date.isoformat() if config.align.split_date else None,
            )
        )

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

    def _align(self, config: Config, kb: Output) -> Mentions:
        gazetteer = self.gazetteer(config, kb, config.align.test_share + config.align.val_share)
        reading = replace(config.reading, values=value_types(gazetteer.folder))
        tagger = self.tagger(config, gazetteer, reading).folder if LEARN in reading.ner else None
        shards = self.shards(config, gazetteer, reading, tagger)
        output = self.run(
            align.job(
                kb=kb.folder,
                split_files=shards.split_files,
                shards=shards.folders,
                gazetteer=gazetteer.folder,
                settings=config.align,
                stated=config.relation,
            )
        )
        # That stage reads no corpus file, so their digests come from the stages that did.
        corpus = dict(sorted(file for part in shards.outputs for file in part.manifest["inputs"]["corpus"].items()))
        manifest = output.manifest | {"inputs": output.manifest["inputs"] | {"corpus": corpus}}
        cached = all(part.cached for part in (gazetteer, *shards.outputs, output))
        return Mentions(
            **vars(replace(output, manifest=manifest, cached=cached)),
            reading=reading,
            tagger=tagger,
            gazetteer=gazetteer,
            shards=shards.folders,
        )

    def _ingest(self, config: Config, kb: Output | None) -> Mentions:
        data = config.data
        assert data.train and data.test, "a config without a corpus has them"
        output = self.run(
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
        return Mentions(**vars(output), reading=config.reading)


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


def corpus_options(config: Config) -> dict[str, Any]:
    """Return the `form` of the corpus's files and the `period` to read, as the stages take them."""
    data, settings = config.data, config.align
    encoding = data.encodings("corpus")["corpus"]
    days = (settings.start_date or date.min, settings.end_date or date.max)
    return {
        "form": CorpusFormat(encoding, data.columns.get("corpus", {}), data.date_format, settings.paragraph_per_line),
        "period": tuple(map(str, days)) if settings.needs_dates else None,
    }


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
