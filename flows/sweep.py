"""Train every variant, seed and fold side by side, and evaluate each model as soon as it is trained."""

from collections import defaultdict, deque
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

from dsre.flows.data_steps import Mentions, Steps
from dsre.flows.execution.workers import has_gpu
from dsre.flows.plan import Plan
from dsre.flows.tracking.model_runs import ModelRuns
from dsre.flows.tracking.record import Record
from dsre.storage.workspace import file_digest, read_json
from dsre.tasks.cache_key import key_of
from dsre.tasks.config.trainings import Training
from dsre.tasks.data.labelled_documents import TEST_DOCUMENTS, TRAIN_DOCUMENTS
from dsre.tasks.data.relation_types import RELATION_TYPES
from dsre.tasks.data.unknown_pairs import UNKNOWN
from dsre.tasks.evaluation.evaluate import evaluate
from dsre.tasks.evaluation.score import score_predictions
from dsre.tasks.stage import Job, KeyedJob, Output
from dsre.tasks.text.names import NAMES
from dsre.tasks.training.refit import refit
from dsre.tasks.training.train import Documents, train
from dsre_model.errors import DownloadError
from dsre_model.parts import own_files
from dsre_model.settings import DocumentSettings

Folders = dict[str, dict[str, Path]]  # by variant, then by the label of each of its runs


@dataclass(frozen=True)
class Sweep:
    plan: Plan
    steps: Steps
    record: Record
    mentions: Mentions
    bags: Output
    verdicts: Path | None  # a file of read_verdicts
    trained: Folders = field(default_factory=lambda: defaultdict(dict))
    evaluated: Folders = field(default_factory=lambda: defaultdict(dict))
    failures: dict[str, Exception] = field(default_factory=dict)  # by label

    def run(self) -> None:
        """Fill in `trained`, `evaluated` and `failures`. One model's failure stops no other."""
        trainings = self.plan.trainings
        distinct = {training.vocabulary: training for training in trainings.values()}
        inputs, unfetched = {}, {}
        for vocabulary, training in distinct.items():
            try:
                inputs[vocabulary] = self._inputs(training)
            except DownloadError as error:
                unfetched[vocabulary] = error
        if unfetched and self.plan.has_default_models and len(unfetched) < len(distinct):  # nobody asked for it
            for label in [label for label, each in trainings.items() if each.vocabulary in unfetched]:
                self.record.notes([f"{label} is left out. {unfetched[trainings.pop(label).vocabulary]}"])
        jobs = deque(
            self._training(each, *inputs[each.vocabulary]).labelled(label)
            for label, each in trainings.items()
            if each.vocabulary in inputs
        )
        done: dict[tuple[str, str], Path] = {}
        to_evaluate: dict[str, Output] = {}
        with ModelRuns(self.record, trainings) as runs:
            for label, training in trainings.items():
                if training.vocabulary in unfetched:
                    self.failures[label] = unfetched[training.vocabulary]
                    runs.failed(label, self.failures[label])

            def on_start(job: KeyedJob) -> None:
                if job.job.stage is train:
                    runs.follow(job.job.label, job.folder)

            with closing(self.steps.as_finished(jobs, lambda: self._share_a_gpu, on_start)) as outcomes:
                for job, outcome in outcomes:
                    label, training = job.label, trainings[job.label]
                    if isinstance(outcome, Exception):
                        self.failures[label] = outcome
                        runs.failed(label, outcome)
                        continue
                    done.setdefault((job.stage.name, label), outcome.folder)
                    if job.stage is evaluate:
                        runs.evaluated(label, outcome)
                        continue
                    held_out = to_evaluate.setdefault(label, outcome)
                    if job.stage is train and (further := self._refit(training, outcome)):
                        jobs.append(further.labelled(label))
                        continue
                    self._note(training, outcome, held_out)
                    runs.trained(label, outcome, held_out, is_last=not self.plan.evaluates)
                    if self.plan.evaluates:
                        jobs.append(
                            self._evaluation(training, held_out, inputs[training.vocabulary][0]).labelled(label)
                        )
            for label, training in trainings.items():  # in the plan's order, whichever finished first
                for stage, folders in ((train, self.trained), (evaluate, self.evaluated)):
                    if (stage.name, label) in done:
                        folders[training.variant][label] = done[stage.name, label]
            for name, path in self.plan.predictions.items():
                runs.other_system(name, output := self.steps.run(self._scoring(path).labelled(name)))
                self.evaluated[name][name] = output.folder

    def _inputs(self, training: Training) -> tuple[Output, Path | None]:
        """Return its bags, and the folder of its transformer."""
        config, (word_size, transformer) = self.plan.config, training.vocabulary
        if transformer:
            folder = self.steps.transformer(transformer)
            return self.steps.bags(config, self.mentions, folder), folder
        if not word_size:
            return self.bags, None
        resized = config.preprocess.model_copy(update={"word_size": word_size})
        return self.steps.bags(config.model_copy(update={"preprocess": resized}), self.mentions), None

    def _training(self, training: Training, bags: Output, pretrained: Path | None) -> Job:
        documents = self._documents if self._reads_documents(training) else None
        unknown = self.mentions.folder / UNKNOWN
        # Those of dsre-doc go to its refit.
        verdicts = None if documents or training.fold else self.verdicts
        return train.job(
            train_bags=bags.folder / "bags" / "train.parquet",
            val_bags=bags.folder / "bags" / "val.parquet",
            vocabulary=bags.folder / "vocabulary.json",
            embeddings=bags.folder / "embeddings.npy",
            relations=(documents["chosen"] if documents else self.mentions.folder) / "relations.json",
            names=self.mentions.folder / NAMES,
            reading=self.mentions.reading,
            tagger=self.mentions.tagger,
            relation_types=self.mentions.folder / RELATION_TYPES if self.plan.config.data.corpus else None,
            kb=self.mentions.folder / "kb.parquet" if training.settings.reads_kb else None,
            pretrained=pretrained,
            settings=training.settings,
            own_files=own_files(training.settings),
            fold=training.fold,
            documents=documents or self._labelled_documents(training, TRAIN_DOCUMENTS),
            unknown=unknown if unknown.exists() and not (documents or training.fold) else None,
            verdicts=verdicts,
            val_draws=self._val_draws if verdicts else (0, 0),
        )

    def _reads_documents(self, training: Training) -> bool:
        return (
            isinstance(training.settings, DocumentSettings) and bool(self.plan.config.data.corpus) and not training.fold
        )

    def _labelled_documents(self, training: Training, name: str) -> Path | None:
        """Return this file of ingest's, if it wrote one and the model can read it."""
        path = self.mentions.folder / name
        return path if isinstance(training.settings, DocumentSettings) and path.exists() else None

    @cached_property
    def _documents(self) -> Documents:
        chosen = self.steps.documents(self.plan.config, self.mentions).folder
        return Documents(chosen=chosen, val=self._val_draws, left_out=self._val_draws[0])

    @property
    def _val_draws(self) -> tuple[float, float]:
        settings = self.plan.config.align
        return settings.test_share, settings.test_share + settings.val_share

    def _refit(self, training: Training, trained: Output) -> Job | None:
        """Return the job that makes the model for extraction, if that is not the evaluated one."""
        if not (self._reads_documents(training) and cast(DocumentSettings, training.settings).refit):
            return None
        assert self.mentions.part and self.mentions.gazetteer, "a corpus has them"
        return refit.job(
            trained=trained.folder,
            documents=self._all_documents,
            kb=self.mentions.part.folder,
            gazetteer=self.mentions.gazetteer.folder,
            verdicts=self.verdicts,
            device=training.settings.wanted_device,
        )

    @cached_property
    def _all_documents(self) -> Documents:
        chosen = self.steps.documents(self.plan.config, self.mentions, self._documents["chosen"], self.verdicts).folder
        return Documents(chosen=chosen, val=self._val_draws, left_out=0)

    def _evaluation(self, training: Training, trained: Output, bags: Output) -> Job:
        return evaluate.job(
            model=trained.folder / "model",
            mentions=self.mentions.folder / "mentions.parquet",
            test_bags=bags.folder / "bags" / "test.parquet",
            test_facts=self.mentions.folder / "test_facts.parquet",
            train_mentions=self._train_mentions,
            device=training.settings.wanted_device,
            documents=self._labelled_documents(training, TEST_DOCUMENTS),
        )

    def _scoring(self, predictions: Path) -> Job:
        return score_predictions.job(
            predictions=predictions,
            encoding=self.plan.config.data.encodings("predictions")["predictions"],
            test_bags=self.bags.folder / "bags" / "test.parquet",
            test_facts=self.mentions.folder / "test_facts.parquet",
            relations=self.mentions.folder / "relations.json",
            train_mentions=self._train_mentions,
        )

    def _note(self, training: Training, output: Output, evaluated: Output) -> None:
        """Note the model in the journal, where `dsre extract` looks for the best one."""
        if training.fold:
            return
        align, ingest, manifest = self.plan.config.align, self.plan.config.ingest, self.mentions.manifest
        # All that decides whether a given pair is in validation.
        hold_out = [align.test_share, align.val_share, str(align.split_date), ingest.val_share, ingest.protocol]
        model = {
            "key": output.folder.name,
            "evaluated": evaluated.folder.name,
            "verdicts": self.verdicts and file_digest(self.verdicts),
            "variant": training.variant,
            "mentions": manifest["files"]["mentions.parquet"],
        }
        self.steps.journal.note(model=model | {"hold_out": key_of([*hold_out, manifest["inputs"].get("val")])})

    @cached_property
    def _train_mentions(self) -> dict[str, int]:
        relations = read_json(self.mentions.folder / "report.json")["relations"]
        return {name: row["train_mentions"] for name, row in relations.items()}

    @cached_property
    def _share_a_gpu(self) -> bool:
        return any(each.settings.wanted_device != "cpu" for each in self.plan.trainings.values()) and has_gpu()
