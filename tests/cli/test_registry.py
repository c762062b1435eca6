"""register, promote and rollback against the embedded store."""

import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import nextword
from nextword.evaluation import evaluate
from nextword.mixture import mix
from nextword.registry.store import connect
from nextword.storage.decontaminate import occur_in_train
from nextword_serving.pinned_text import pinned_lines
from nextword_serving.registration import register
from nextword_training.logs.run_log import RunLog
from registry_support import (
    TINY_LSTM,
    aliases,
    copy_empty_store,
    dataset_of,
    ngram_of,
    runs,
    sentences,
)
from text_support import write

pytestmark = pytest.mark.usefixtures("without_charts")

TRAIN, HELD = sentences(200, seed=0), sentences(20, seed=1)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    dataset = dataset_of(folder, TRAIN, [*HELD, TRAIN[0]])
    return SimpleNamespace(
        poor=ngram_of(dataset, folder / "poor", order=1),
        good=ngram_of(dataset, folder / "good", order=2),
        few_words=ngram_of(dataset, folder / "few", order=2, vocab_size=4),
        scores=ngram_of(dataset, folder / "scores", order=2, smoothing="stupid-backoff"),
    )


@pytest.fixture
def store(tmp_path_factory):
    copy_empty_store(tmp_path_factory)


def test_the_gate_compares_rule_versions_but_not_what_an_alphabet_has_dropped(cli, store):
    variants = [
        {"tokenizer": "word@1"},
        {},
        {"uppercase": True},
        {"alphabet": write("abc", "w0123")},
    ]
    for number, settings in enumerate(variants):
        dataset = dataset_of(f"text{number}", TRAIN, HELD, **settings)
        cli("register", ngram_of(dataset, f"model{number}", order=2), "--name", "m")

    same = cli("promote", "m", 2, "--json", status=None)
    assert same.json[0]["bits_per_byte"] == same.json[0]["champion_bits_per_byte"]
    assert "Only one version predicts the text's case" in cli("promote", "m", 3, status=None).err
    assert "rewrite the text differently" in cli("promote", "m", 4, status=2).err
    assert "by force" in cli("promote", "m", 4, "--force").out


def test_a_better_challenger_is_promoted_and_rollback_undoes_each_promotion(cli, store, models):
    assert "models:/m/1 (champion)" in cli("register", models.poor, "--name", "m").out
    assert "models:/m/2 (challenger)" in cli("register", models.good, "--name", "m").out
    assert pinned_lines("m") == HELD  # without the held-out sentence that is also in train

    [decision] = cli("promote", "m", "--json").json
    assert (decision["outcome"], aliases("m")) == ("promoted", {"champion": 2})
    good = nextword.load(models.good)
    assert decision["bits_per_byte"] == pytest.approx(evaluate(good, HELD).bits_per_byte)
    assert nextword.load("models:/m@champion").score(HELD).tolist() == good.score(HELD).tolist()

    assert "no better" in cli("promote", "m", 1).out
    assert aliases("m") == {"champion": 2}
    cli("promote", "m", 1, "--force")
    for champion in (2, 1):
        cli("rollback", "m")
        assert aliases("m") == {"champion": champion}
    assert "no promotion to undo" in cli("rollback", "m", status=2).err

    [facts] = cli("info", "models:/m", "--json", "--verify").json
    outcomes = ["promoted", "rejected", "forced", "rolled back", "rolled back"]
    assert [past["outcome"] for past in facts["decisions"]] == outcomes
    assert facts["decisions"][0] == decision


def test_a_small_vocabulary_does_not_win_by_its_cheap_unknown_word(cli, store, models):
    perplexities = [evaluate(nextword.load(m), HELD).perplexity for m in vars(models).values()]
    assert perplexities[2] < perplexities[1]
    cli("register", models.good, "--name", "m")
    assert "no better" in cli("register", models.few_words, "--name", "m", "--promote").out
    assert aliases("m") == {"champion": 1, "challenger": 2}


def test_a_given_text_decides_in_place_of_the_pinned_one(cli, store, models):
    backwards = write("backwards.txt", [" ".join(line.split()[::-1]) for line in HELD])
    cli("register", models.good, "--name", "m")
    cli("register", models.poor, "--name", "m", "--promote", "--text", backwards)
    assert aliases("m") == {"champion": 2}
    assert pinned_lines("m") == HELD


def test_an_arpa_file_registers_and_outlives_its_source(cli, store, models):
    cli("convert", models.good, "good.arpa")
    cli("register", "good.arpa", "--name", "m")
    cli("register", "models:/m/1", "--name", "m")
    cli("register", "good.arpa", "--name", "pinned", "--text", write("held.txt", HELD))
    assert "ngram" in cli("info", "good.arpa", "--json").out
    Path("good.arpa").unlink()

    expected = nextword.load(models.good).score(HELD)
    assert nextword.load("models:/m/2").score(HELD) == pytest.approx(expected, abs=1e-3)
    assert pinned_lines("pinned") == HELD
    assert "give --text" in cli("promote", "m", status=2).err
    assert "by force" in cli("promote", "m", "--force").out


def test_a_model_without_probabilities_needs_force(cli, store, models):
    cli("register", models.poor, "--name", "m")
    assert "--force" in cli("register", models.scores, "--name", "m", "--promote", status=2).err
    assert aliases("m") == {"champion": 1, "challenger": 2}


def test_pinned_sentences_that_a_version_trained_on_do_not_count(cli, store, models):
    def trained_on(count):
        dataset = dataset_of(f"saw{count}", TRAIN + HELD[:count], ["w1"])
        return ngram_of(dataset, f"model{count}", order=5)

    cli("register", models.poor, "--name", "m")
    assert "15 of the 20" in cli("register", trained_on(15), "--name", "m").err
    assert "Most of the text" in cli("promote", "m", status=2).err

    *_, decision = cli("register", trained_on(5), "--name", "m", "--promote", "--json").json
    fair = evaluate(nextword.load("model5"), HELD[5:]).bits_per_byte
    assert decision["bits_per_byte"] == pytest.approx(fair)


def test_later_training_leaves_the_pinned_text_out_and_is_weighed_once(cli, store, models):
    cli("register", models.poor, "--name", "m")
    dataset = dataset_of("later", TRAIN + HELD, ["w1"])
    command = ["train", "later/dataset", "--out", "lstm", "--name", "m", "--promote", *TINY_LSTM]
    notes = cli(*command).err
    assert "Left out 20 of the training sentences" in notes and "trained on" not in notes

    [facts] = cli("info", "lstm", "--json").json
    assert facts["info"]["dataset"]["fingerprint"] == dataset.fingerprint
    assert occur_in_train(dataset, HELD).all()
    assert not Path("lstm-dataset").exists()

    before = cli("info", "models:/m", "--json").json
    assert "already trained" in cli(*command).err
    assert cli("info", "models:/m", "--json").json == before
    assert (len(before[0]["versions"]), len(before[0]["decisions"])) == (2, 1)
    assert before[0]["versions"][1]["run_id"] == runs()[-1].info.run_id
    assert "train_loss" in runs()[-1].data.metrics


def test_a_rerun_mends_a_registration_that_lost_its_alias(store, models):
    register(models.poor, "m")
    register(models.good, "m")
    with connect() as client:
        client.delete_registered_model_alias("m", "challenger")
    assert not register(models.good, "m", reuse=True).is_new
    assert aliases("m") == {"champion": 1, "challenger": 2}


def test_a_champion_that_was_moved_by_hand_is_not_rolled_back(cli, store, models):
    cli("register", models.poor, "--name", "m")
    cli("register", models.good, "--name", "m", "--promote")
    with connect() as client:
        client.set_registered_model_alias("m", "champion", "1")
    assert "outside nextword" in cli("rollback", "m", status=2).err


def test_mistakes_name_their_cause(cli, store, models):
    cli("register", models.poor, "--name", "news")
    damaged = shutil.copytree(models.good, Path("damaged"))
    victim = max(damaged.glob("data-*/*"), key=lambda path: path.stat().st_size)
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 1
    victim.write_bytes(content)
    for words, cause in [
        (["generate", "models:/new@champion"], "did you mean 'news'"),
        (["generate", "models:/news@best"], "no alias 'best'"),
        (["generate", "models:/news/7"], "no version 7"),
        (["generate", "models:/news"], "models:/NAME@champion"),
        (["register", models.good, "--name", "a/b"], "cannot name"),
        (["register", "absent", "--name", "news"], "does not exist"),
        (["register", damaged, "--name", "news"], victim.name),
        (["register", models.good, "--name", "b", "--text", write("t.txt", TRAIN)], "not trained"),
        (["promote", "news"], "no challenger"),
        (["promote", "news", 1], "already the champion"),
        (["train", Path(models.good).with_name("dataset"), "--out=x", "--promote"], "--name"),
    ]:
        assert cause in cli(*words, status=2).err
    assert aliases("news") == {"champion": 1}


@pytest.mark.parametrize(
    "words", [["generate", "models:/m@champion"], ["promote", "m"], ["info", "models:/m"]]
)
def test_looking_a_name_up_creates_no_store(cli, words, tmp_path):
    assert "no registry" in cli(*words, status=2).err
    assert list(tmp_path.iterdir()) == []


def test_a_store_that_is_not_a_database_is_named(cli, models):
    Path("mlflow.db").write_text("someone's notes\n" * 100)
    assert "mlflow.db" in cli("register", models.good, "--name", "m", status=2).err
    assert Path("mlflow.db").read_text() == "someone's notes\n" * 100


def test_the_working_folder_may_have_any_name(cli, models, monkeypatch):
    folder = Path("my 100%25 é?x#1")
    folder.mkdir()
    monkeypatch.chdir(folder)
    cli("register", models.poor, "--name", "新闻")
    cli("register", models.good, "--name", "新闻", "--promote")
    assert aliases("新闻") == {"champion": 2}
    assert [path.name for path in Path("..").iterdir()] == [folder.name]


def test_a_training_keeps_its_dataset_and_a_new_one_leaves_the_pinned_text_out(cli, store, models):
    dataset_of("later", TRAIN + HELD[:3], ["w1"])
    command = ["train", "later/dataset", "--out=lstm", *TINY_LSTM]
    cli(*command)
    cli("register", models.poor, "--name=m")

    same = cli(*command, "--name=m").err
    assert "already trained" in same
    assert "trained on 3 of the 20" in same
    other = cli(*command, "--name=m", "--seed=1").err
    assert "Left out 3" in other
    assert "trained on" not in other


def test_a_mixture_pins_the_held_out_text_of_its_members(cli, store, models):
    mix([nextword.load(models.poor), nextword.load(models.good)], "mixed", weights=[0.5, 0.5])
    cli("register", "mixed", "--name=m")
    assert pinned_lines("m") == HELD


def test_a_stopped_training_goes_on_in_its_run_and_a_diverged_one_has_failed(
    cli, store, models, monkeypatch
):
    command = ["train", Path(models.good).with_name("dataset"), "--name=m", *TINY_LSTM]
    command += ["--set=validate_every=10"]
    add_metrics = RunLog.add_metrics
    with monkeypatch.context() as patch:
        patch.setattr(
            RunLog,
            "add_metrics",
            lambda *row: (add_metrics(*row), signal.raise_signal(signal.SIGTERM)),
        )
        cli(*command, "--out=lstm", status=143)
    [stopped] = runs()
    cli(*command, "--out=lstm")
    [finished] = runs()
    cli(*command, "--out=other", "--set=optimizer=sgd", "--set=learning_rate=1e38", status=2)

    assert (stopped.info.status, finished.info.run_id) == ("KILLED", stopped.info.run_id)
    assert [run.info.status for run in runs()] == ["FINISHED", "FAILED"]
    assert aliases("m") == {"champion": 1}


def test_training_needs_no_mlflow(cli, models, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    command = ["train", Path(models.good).with_name("dataset"), "--out=lstm", *TINY_LSTM]
    assert cli(*command).err.count("MLflow") == 1
    assert "saved but not registered" in cli(*command, "--name=m", status=2).err


def test_the_gate_asks_for_a_text_where_it_cannot_tell_what_a_version_has_seen(cli):
    write("all.txt", [*sentences(200, 1), *(held := sentences(40, 2))])
    ngram_of(dataset_of("data", sentences(200, 1), held), "fair", order=3)
    assert "Copying 40 held-out sentences to MLflow" in cli("register", "fair", "--name=n").err
    cli("ngram", "all.txt", "--order=5", "--out=leaked")
    cli("mix", "fair", "leaked", "--weights=0.5,0.5", "--exact", "--out=mixed")
    cli("convert", "leaked", "leaked.arpa")

    for model in ("leaked", "mixed", "leaked.arpa"):
        assert "give --text FILE" in cli("register", model, "--name=n", "--promote", status=2).err
    assert aliases("n")["champion"] == 1
    cli("ngram", write("honest.txt", sentences(200, 1)), "--order=5", "--out=honest")
    assert "on the pinned text" in cli("register", "honest", "--name=n", "--promote").out
    assert (
        "on fresh.txt" in cli("promote", "n", 2, "--text", write("fresh.txt", sentences(40, 3))).out
    )


def test_a_model_that_goes_on_from_another_is_weighed_only_if_that_ones_text_is_known(cli):
    dataset_of("data", sentences(200, 1), held := sentences(40, 2)), dataset_of("leak", held, held)
    cli("train", "data/dataset", "--out=first", "--name=n", *TINY_LSTM)
    cli("train", "leak/dataset", "--out=leaked", *TINY_LSTM)
    going_on = ["train", "data/dataset", "--name=n", "--promote", *TINY_LSTM]

    assert "on the pinned text" in cli(*going_on, "--init=first", "--out=second").err
    assert "give --text FILE" in cli(*going_on, "--init=leaked", "--out=third", status=2).err
    cli("convert", "third", "small", "--quantize")
    nextword.block("third", "screened", ["darn"])
    for copy in ("small", "screened"):
        assert "give --text FILE" in cli("register", copy, "--name=n", "--promote", status=2).err


def test_mixtures_that_differ_only_in_their_weights_are_different_versions(cli, store, models):
    for number, weights in enumerate([[0.5, 0.5], [0.9, 0.1]], 1):
        mixed = nextword.mix([models.poor, models.good], f"m{number}", weights=weights, exact=True)
        nextword.register(mixed, "n")
        assert nextword.load(f"models:/n/{number}").weights.tolist() == weights
