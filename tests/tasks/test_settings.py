import pickle
import subprocess
import sys

import pytest

from dsre.flows.options import RunOptions
from dsre.flows.plan import make_plan
from dsre.tasks.config.loading import load_config
from dsre.tasks.config.trainings import choose_trainings
from dsre_model.errors import DsreError

LABELLED = '[data]\ntrain = "a.txt"\ntest = "a.txt"\n'


@pytest.fixture
def load(write):
    def load(text, **overrides):
        write("wiki/a.txt", "")
        path = write("wiki/dsre.toml", text)
        config = load_config(path)
        return config, choose_trainings(config.train, path.parent, **overrides)

    return load


def test_paths_start_from_the_config_and_case_is_ignored(load, tmp_path):
    config, models = load(
        '\ufeff[Data]\r\nKB = "a.txt"\r\ncorpus = ["a.txt"]\r\n[train]\r\nModels = "Rank-Cost, pcnn_att"'
    )
    assert (config.data.name, config.data.kb) == ("wiki", tmp_path / "wiki" / "a.txt")
    assert config.data.corpus == {"a.txt": tmp_path / "wiki" / "a.txt"}
    assert list(models) == ["rank-cost", "pcnn-att"]


def test_an_encoding_is_for_one_input_or_all(load):
    assert load(LABELLED + 'encoding.kb = "CP1252"')[0].data.encodings("kb", "test") == {
        "kb": "cp1252",
        "test": "utf-8",
    }
    assert load(LABELLED + 'encoding = "utf-16"')[0].data.encodings("test") == {"test": "utf-16"}


@pytest.mark.parametrize("corpus", [".", "**/*.txt"])
def test_a_corpus_leaves_out_the_config_the_kb_and_the_workspace(load, write, corpus):
    for name in ("b.txt", "workspace/workspace.json", "workspace/outputs/report.txt"):
        write(f"wiki/{name}", "")
    assert list(load(f'[data]\nkb = "a.txt"\ncorpus = "{corpus}"')[0].data.corpus) == ["b.txt"]


def test_options_beat_a_models_table_which_beats_the_common_settings(load):
    text = LABELLED + "[train]\nepochs = 2\nseed = 2\nfilters = 2\n[train.rank-cost]\nepochs = 3\nseed = 3\n"
    _, models = load(text, seed=0, epochs=None)
    chosen = [models[name].settings for name in ("rank-cost", "rank-att")]
    assert [(m.epochs, m.seed, m.filters) for m in chosen] == [(3, 0, 2), (2, 0, 2)]
    assert len(models) == 5


def test_a_rate_for_sgd_never_reaches_our_own_model(load):
    _, models = load(LABELLED + "[train]\nlearning_rate = 0.2\nmembers = 2\n")
    assert models["rank-cost"].settings.learning_rate == 0.2
    assert (models["dsre"].settings.adamw_rate, models["dsre"].settings.members) == (0.003, 2)
    with pytest.raises(DsreError, match="no setting called 'learning_rate'"):
        load(LABELLED + "[train.dsre]\nlearning_rate = 0.2\n")


def test_variants_lists_seeds_and_folds_multiply(load):
    text = (
        LABELLED + '[train]\nseeds = [4, 5]\ncross_validation = 3\n[train.Wide]\npreset = "cnn_max"\nwindow = [1, 5]\n'
    )
    _, models = load(text + 'word_size = [20]\nselector = "AVE"')
    assert len(models) == 12
    last = models["wide window=5 seed=5 fold=3"]
    assert (last.variant, last.word_size, last.fold) == ("wide window=5", 20, (3, 3))
    assert (last.settings.encoder, last.settings.selector, last.settings.window, last.settings.seed) == (
        "cnn",
        "ave",
        5,
        5,
    )
    assert list(load(text, seeds="7", models="mintz")[1]) == ["mintz fold=1", "mintz fold=2", "mintz fold=3"]


def test_a_label_shows_the_settings_as_they_were_typed():
    models = choose_trainings({"models": "rank-att", "na_weight": [0, 0.5], "window": [3, 5]})
    assert next(iter(models)) == "rank-att na_weight=0 window=3"


def test_a_variant_may_have_the_name_of_a_setting(load):
    config, models = load(LABELLED + '[train.transformer]\npreset = "dsre"\nencoder = "transformer"')
    assert list(models) == ["transformer"]
    assert choose_trainings(pickle.loads(pickle.dumps(config)).train) == models


def test_the_schema_that_stages_import_leaves_out_the_train_section():
    code = "import sys, dsre.tasks.config.schema; sys.exit('dsre.tasks.config.train_section' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_of_the_common_settings_a_baseline_takes_only_epochs_and_seed(load):
    text = LABELLED + '[train]\nmodels = "miml,rank-cost"\nepochs = 2\nlearning_rate = 9\n[train.miml]\nfolds = 4'
    _, models = load(text)
    assert (models["miml"].settings.epochs, models["miml"].settings.learning_rate, models["miml"].settings.folds) == (
        2,
        0.1,
        4,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LABELLED + 'vector = "a.txt"', "no setting called 'vector'. Did you mean vectors"),
        (LABELLED + "[train]\nepoch = 3", "no setting called 'epoch'. Did you mean epochs"),
        (LABELLED + '[train]\nmodels = ["rank-cots"]', "no model called 'rank-cots'. Did you mean rank-cost"),
        (LABELLED + "[train]\nmodels = []", "`models` is empty"),
        (LABELLED + "[train]\nepochs = 0", "epochs must be above 0"),
        (LABELLED + '[train.pcnn-att]\nselector = "min"', "selector must be att, ave, max"),
        (LABELLED + '[train.pcnn-att]\nloss = "gone.py:Mine"', "gone.py does not exist"),
        (LABELLED + "[train.wide]\nwindow = 5", "make .train.wide. a variant with preset"),
        (LABELLED + '[train."=1+1"]\npreset = "mintz"', "cannot name a variant"),
        (LABELLED + "[train.mintz]\nwindow = 5", "no setting called 'window'"),
        (LABELLED + '[train]\nwindow = [3, "wide"]', "train.window: .* integer.*not 'wide'"),
        (LABELLED + '[train.dsre]\nmembers = "many"', "train.dsre.members: .* integer"),
        (LABELLED + "[train]\nseed = 1\nseeds = [1, 2]", "`seed` or `seeds`, not both"),
        (LABELLED + "[train]\ncross_validation = 101", "cross_validation: .* 100"),
        (LABELLED + "[train]\ntables = 1", "no setting called 'tables'"),
        (LABELLED + "[train]\nseeds = []", "list of values is empty"),
        (LABELLED + f"[train]\nseeds = {[*range(99)]}\nfilters = {[*range(1, 99)]}", "over 10,000 trainings"),
        (LABELLED + 'vectors = "gone.bin"', "data.vectors: .*gone.bin does not exist"),
        (LABELLED + 'encoding = "utf-9"', "not an encoding"),
        (LABELLED + 'corpus = "a.txt"', "not both"),
        (LABELLED + "[align]\nval_share = 0.5", r"\[align\] has no effect"),
        (LABELLED + 'encoding.kbb = "cp1252"', "Did you mean kb"),
        (LABELLED + '[align]\nsplit_date = "01/02/2007"', "more than one day"),
        (LABELLED + "[align]\ntest_share = 0.95", "together must stay below 1"),
        ('[data]\ncorpus = "a.txt"', "needs a `kb`"),
        ('[data]\ndataset = "nyt1"', "Did you mean nyt10"),
        (LABELLED + 'dataset = "nyt10"', "not both"),
        (LABELLED + 'columns.text = "Body"', "name the input and the column"),
        (LABELLED + 'columns.kb.haed = "From"', "Did you mean head"),
        (LABELLED + '[kb]\nrelations = ["r"]', r"\[kb\] has no effect"),
        (LABELLED + '[kb]\nentity_column = "Product"', "list the other columns"),
        (LABELLED + "[align]\nsplit_date = 2007-01-01\nend_date = 2006-01-01", "in that order"),
        ("[data]\ntrain = a.txt", "not valid TOML.*line 2"),
        ("", "data: this section is missing"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(DsreError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("train", "models", "message"),
    [
        ('models = "dsre"\nlearning_rate = [0.1, 0.01]', None, "(?s)`learning_rate` has no effect on dsre.*adamw_rate"),
        ("learning_rate = [0.1, 0.01]", "dsre", "`learning_rate` has no effect on dsre"),
        ('models = "mintz"\nlearning_rate = 9', None, "`learning_rate` has no effect on mintz"),
        ('transformer = "some/bert"', None, 'set encoder = "transformer"'),
        ('transformer = "some/bert"', "dsre", 'set encoder = "transformer"'),
        ('[train.bert]\npreset = "dsre"\ntransformer = "some/bert"', None, "`transformer` has no effect on bert"),
        ('[train.dsre]\nencoder = "transformer"\nwindow = [3, 5]', None, "`window` has no effect on dsre"),
        ('models = "mintz"\n[train.mintz]\nfolds = 2', None, "`folds` has no effect on mintz"),
        ("[train.pcnn-att]\nna_weight = 0.5", None, 'set loss = "ranking"'),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(load, train, models, message):
    with pytest.raises(DsreError, match=message):
        load(f"{LABELLED}[train]\n{train}", models=models)


def test_a_setting_for_the_configs_other_models_is_only_noted(load, tmp_path):
    load(LABELLED + '[train]\nLearning-Rate = 0.1\nbfloat16 = true\n[train.rank-att]\nencoder = "transformer"')
    assert make_plan("full", tmp_path / "wiki" / "dsre.toml", RunOptions()).notes == []
    (note,) = make_plan("full", tmp_path / "wiki" / "dsre.toml", RunOptions(models="dsre")).notes
    assert note.endswith("learning_rate, bfloat16.")


@pytest.mark.parametrize("corpus", ["news", "news/**/*.txt", "news/*/b.txt"])
def test_a_part_of_the_corpus_that_cannot_be_read_is_not_passed_over(load, write, monkeypatch, corpus):
    text, locked = f'[data]\nkb = "a.txt"\ncorpus = "{corpus}"', write("wiki/news/locked/b.txt", "").parent
    with monkeypatch.context() as patches, pytest.raises(DsreError, match="news/locked cannot be read"):
        patches.setattr("os.access", lambda path, _: path != locked)  # since root may read anything
        load(text)
    assert list(load(text)[0].data.corpus) == ["news/locked/b.txt"]
    (locked.parent / "more").mkdir()
    (locked.parent / "more" / "b.txt").symlink_to("gone")
    with pytest.raises(DsreError, match="is a link to nothing"):
        load(text)
