import json
import re
import tomllib

from terminal import command

from dsre.flows.cli.check import check
from dsre.tasks.config.schema import Config, RelationSettings
from dsre.tasks.config.trainings import choose_trainings


def lin(head, tail, relation="r", sentence=None):
    return f"{head}\t{tail}\t{head}\t{tail}\t{relation}\t{sentence or f'{head} met {tail} .'} ###END###\n"


def test_check_tells_what_would_be_dropped_and_trains_nothing(tmp_path, write):
    write("train.txt", lin("a", "c") + lin("b", "a") + lin("c", "d", sentence="nobody"))
    write("test.txt", lin("a", "b"))
    write("vectors.txt", "met 1 0\nleft 0 1\n")
    write("dsre.toml", '[data]\ndataset = "."\nvectors = "vectors.txt"\n')
    finished = command(tmp_path, "dsre check")
    assert finished.returncode == 0, finished.stderr
    for expected in (
        r"also in test\n +train.txt, line 2",
        r"not in the sentence\n +train.txt, line 3",
        r"pairs of train that were also in test, in either direction +1",
        r"2 words of size 2, which cover 25.0%",
    ):
        assert re.search(expected, finished.stdout)
    assert {path.name for path in (tmp_path / "dsre-workspace").iterdir()} == {
        "locks",
        "outputs",
        "projects.json",
        "runs",
        "workspace.json",
    }
    findings = check(tmp_path / "dsre.toml", workspace=tmp_path / "dsre-workspace")
    assert findings.report == json.loads(command(tmp_path, "dsre check --json").stdout)

    write("test.txt", lin("a", "b", "NA"))
    finished = command(tmp_path, "dsre check")
    assert finished.returncode == 1
    assert "train.txt, line 3" in finished.stdout
    assert "The test split has no facts" in finished.stderr


def test_init_writes_a_config_that_works_and_never_overwrites(tmp_path, write):
    assert command(tmp_path, "dsre init").returncode == 0
    write("triples.tsv", "".join(f"Voss{n}\tr\tMarr{n}\n" for n in range(30)))
    write("articles/a.txt", "".join(f"Voss{n} left Marr{n}.\n\n" for n in range(30)))
    assert check(tmp_path / "dsre.toml", workspace=tmp_path / "workspace").obstacle is None

    uncommented = re.sub(r"(?m)^# (?=[\w.]+ = |\[)", "", (tmp_path / "dsre.toml").read_text())
    sections = tomllib.loads(uncommented)
    assert choose_trainings(sections.pop("train")) == choose_trainings({}, has_corpus=True)
    assert RelationSettings(**sections.pop("relation")["born_in"]).tail == ["location"]
    assert all(
        table.keys() <= Config.model_fields[name].annotation.model_fields.keys() for name, table in sections.items()
    )

    write("dsre.toml", "mine")
    assert command(tmp_path, "dsre init").returncode == 1
    assert (tmp_path / "dsre.toml").read_text() == "mine"
