"""What a registered version says of its origins, and where its run is put."""

import json
import os
from pathlib import Path

import pytest
import xxhash

import nextword
from nextword.registry.names import download
from nextword.registry.store import configure_environment, connect
from registry_support import TINY_LSTM, aliases, copy_empty_store, dataset_of, ngram_of, sentences
from text_support import write

TRAIN, HELD = sentences(200, seed=0), sentences(20, seed=1)


@pytest.fixture(autouse=True)
def mlflow(tmp_path_factory, monkeypatch):
    copy_empty_store(tmp_path_factory)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{os.path.abspath('mlflow.db')}")
    configure_environment()
    import mlflow

    return mlflow


def version_of(name, number=1):
    with connect() as client:
        version = client.get_model_version(name, number)
        return version, client.get_run(version.run_id)


def test_a_version_leads_to_its_files_settings_parent_and_members(cli):
    old, new = dataset_of("old", TRAIN, HELD), dataset_of("new", TRAIN[:150], HELD)
    cli("train", "old/dataset", "--out=base", "--name=base", *TINY_LSTM)
    cli("train", "new/dataset", "--out=tuned", "--name=tuned", "--init=models:/base/1", *TINY_LSTM)
    cli("ngram", write("more.txt", TRAIN[50:]), "--out=lm.arpa", "--name=words", "--order=2")
    cli("mix", "models:/words/1", "tuned", "--out=both", "--weights=0.5,0.5")
    cli("register", "both", "--name=both")

    version, run = version_of("both")
    assert version.tags["nextword.member_versions"] == "models:/words/1, models:/tuned/1"
    assert version.tags["nextword.datasets"] == new.fingerprint
    assert version_of("tuned")[0].tags["nextword.parent_versions"] == "models:/base/1"
    with connect():
        record = json.loads(download(version.tags["nextword.lineage"], "fetched").read_text())
    names = ["more.txt", "new/text.txt", "new/held.txt", "old/text.txt", "old/held.txt"]
    digests = {name: xxhash.xxh3_128_hexdigest(Path(name).read_bytes()) for name in names}
    assert {(file["uri"], file["checksum"]) for file in record["sources"]} == {
        (os.path.abspath(name), f"xxh128:{digest}") for name, digest in digests.items()
    }
    steps = {step["fingerprint"]: step for step in record["steps"]}
    assert steps[old.fingerprint]["settings"]["hold_out"] == "auto"
    inputs = {each.dataset.digest for each in run.inputs.dataset_inputs}
    assert inputs == {new.fingerprint, digests["more.txt"]}
    assert cli("info", "models:/both/1", "--json").json[0]["sources"] == record["sources"]


def test_a_training_nests_under_the_users_run_and_is_found_from_outside_it(cli, mlflow):
    dataset_of("data", TRAIN, HELD)
    with mlflow.start_run(experiment_id=mlflow.create_experiment("sweep")) as outer:
        cli("train", "data/dataset", "--out=lstm", *TINY_LSTM)
        nextword.build_ngram("data/dataset", "ngram", order=2, name="ngram")
        assert mlflow.active_run().info.run_id == outer.info.run_id
    cli("register", "lstm", "--name=lstm")

    for name in ("ngram", "lstm"):
        run = version_of(name)[1]
        assert run.data.tags["mlflow.parentRunId"] == outer.info.run_id
        assert run.info.experiment_id == outer.info.experiment_id
    assert "train_loss" in run.data.metrics


def test_a_named_ngram_model_leaves_the_pinned_text_out_and_registers_once(cli):
    dataset_of("first", TRAIN[:30], HELD)
    dataset_of("later", [*TRAIN, *HELD], sentences(5, seed=2))
    for _ in range(2):
        cli("ngram", "first/dataset", "--out=a", "--name=m", "--order=2")
    cli("ngram", "later/dataset", "--out=b", "--name=m", "--order=2", "--promote")
    assert aliases("m") == {"champion": 2}
    assert not Path("b-dataset").exists()
    clean = nextword.build_ngram(sentences=TRAIN, out="clean", order=2)
    assert nextword.load("b").score(HELD) == pytest.approx(clean.score(HELD))

    named = nextword.build_ngram("later/text.txt", "c", order=3, name="m")
    clean = nextword.build_ngram(sentences=TRAIN, out="d", order=3)
    assert named.score(HELD) == pytest.approx(clean.score(HELD))
    assert "needs a name" in cli("ngram", "later/text.txt", "--out=e", "--promote", status=2).err


def test_a_named_run_leaves_the_pinned_text_out_of_both_models(cli, monkeypatch):
    monkeypatch.setattr("nextword_training.corpus._SEARCHED_TOKENS", {True: 0})
    secrets = ["w1 secret w2", "secret w3"]
    for name, held in [("m-ngram", HELD), ("m-lstm", secrets)]:
        cli("register", ngram_of(dataset_of(name, TRAIN[:30], held), f"{name}/a"), "--name", name)
    corpus = write("text.txt", [*secrets, *HELD, *TRAIN])
    held = write("held.txt", sentences(9, seed=3))
    command = ["run", corpus, "--out=run", "--name=m", "--valid", held, "--test", held, *TINY_LSTM]

    assert "was trained on" not in cli(*command).err
    ngram, lstm = nextword.load("run/ngram"), nextword.load("run/lstm")
    assert list(ngram.vocabulary) == list(lstm.vocabulary) and "secret" not in [*lstm.vocabulary]
    assert ngram.stored.manifest.info["tokens"] == sum(len(line.split()) + 1 for line in TRAIN)
    assert not Path("run/lstm-dataset").exists()

    cli(*command)  # although text is now pinned to m-mixture too
    assert nextword.load("run/ngram").stored.manifest == ngram.stored.manifest


@pytest.fixture
def unity_catalog(monkeypatch):
    """MLflow's own SQL registry, held to the rules of Databricks' Unity Catalog."""
    from mlflow.entities.model_registry.model_version_search import ModelVersionSearch
    from mlflow.store.entities import PagedList
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
    from mlflow.tracking._model_registry import utils

    def check(tags):
        assert not any(set(".,-=/:") & set(tag.key) or len(tag.value) > 1000 for tag in tags)

    class Catalog(SqlAlchemyStore):
        def search_model_versions(self, filter_string, max_results, order_by, page_token):
            page = super().search_model_versions(filter_string, 1, order_by, page_token)
            return PagedList([ModelVersionSearch(v.name, v.version, 0) for v in page], page.token)

        def create_registered_model(self, name, tags, *more):
            check(tags)
            return super().create_registered_model(name, tags, *more)

        def create_model_version(self, name, source, run_id, tags, *more, **others):
            check(tags)
            return super().create_model_version(name, source, run_id, tags, *more, **others)

        def set_registered_model_tag(self, name, tag):
            check([tag])
            super().set_registered_model_tag(name, tag)
            assert len(self.get_registered_model(name).tags) <= 4

    catalog = Catalog(os.environ["MLFLOW_TRACKING_URI"])
    monkeypatch.setattr(utils._get_store_registry(), "get_store", lambda *_, **__: catalog)
    monkeypatch.setattr("nextword_serving.promotion.MOST_TAGS", 4)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")


def test_unity_catalog_takes_further_versions_and_any_number_of_decisions(cli, unity_catalog):
    dataset, name = dataset_of("data", TRAIN, HELD), "main.text.news"
    cli("register", ngram_of(dataset, "poor", order=1), "--name", name)
    for _ in range(2):
        cli("ngram", "data/dataset", "--out=good", "--order=2", "--name", name, "--promote")
    for _ in range(2):
        cli("rollback", name)
        cli("promote", name, 2)

    [facts] = cli("info", f"models:/{name}", "--json").json
    assert [version["kind"] for version in facts["versions"]] == ["ngram", "ngram"]
    outcomes = [decision["outcome"] for decision in facts["decisions"]]
    assert outcomes == ["promoted", "rolled back", "promoted"]
    assert facts["aliases"] == {"champion": 2}
    assert facts["pinned_text"]


def test_the_open_source_catalog_is_refused_before_any_work(cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "uc:unreachable")
    assert "no aliases" in cli("ngram", "absent.txt", "--out=m", "--name=a.b.c", status=2).err
