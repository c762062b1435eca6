"""The public transforms, in a pipeline of the user's own."""

import json
import re
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.metrics import MetricsFilter
from apache_beam.ml.inference.base import RunInference
from apache_beam.options.pipeline_options import PipelineOptions

import nextword
from batch_jobs import content, leftovers
from nextword_pipelines.transforms import (
    BuildNgram,
    CountNgrams,
    NextwordModelHandler,
    Score,
    Tokenize,
    WriteDataset,
)
from small_models import sentences

LINES = [*sentences(300), "", "Two lines\nin one text.", "Él dijo: “¡hola!”"]


def run(build):
    """Run the pipeline that `build` makes of the lines. Return its last elements and counters."""
    pipeline = beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner"]))
    last = build(pipeline | beam.Create(LINES))
    last | "Keep" >> beam.Map(_keep, Path("kept.jsonl").absolute())
    metrics = pipeline.run().metrics().query(MetricsFilter().with_namespace("nextword"))
    counters = {counter.key.metric.name: counter.committed for counter in metrics["counters"]}
    return list(map(json.loads, Path("kept.jsonl").read_text().splitlines())), counters


def _keep(element, path):
    with open(path, "a") as file:
        print(json.dumps(element, default=repr), file=file)


@pytest.fixture
def of_command():
    Path("lines.txt").write_text("\n".join(LINES))
    return nextword.build_ngram("lines.txt", "expected", order=3, lowercase=True)


def test_one_pipeline_builds_the_commands_model_and_scores_with_it(of_command):
    def build(lines):
        model = lines | BuildNgram("model", order=3, lowercase=True)
        return lines | Score(model) | beam.MapTuple(lambda text, score: (text, score.logprob))

    scored, counters = run(build)

    assert content("model") == content("expected")
    assert leftovers("model") == [] and not Path(".model.texts").exists()
    texts, logprobs = zip(*scored, strict=True)
    assert sorted(texts) == sorted(LINES)
    assert logprobs == pytest.approx(of_command.score(texts))
    assert counters["texts"] == counters["scored texts"] == len(LINES)
    assert counters["ngrams"] == sum(of_command.stored.manifest.info["ngrams"])
    assert counters["tasks: estimate"] == 1


def test_the_stages_chain_to_the_same_model(of_command):
    run(
        lambda lines: (
            lines
            | WriteDataset("dataset", lowercase=True, hold_out="none")
            | CountNgrams("counts", order=3)
            | BuildNgram("model")
        )
    )
    assert content("model") == content("expected")


def test_tokens_can_be_changed_between_tokenising_and_counting(of_command):
    def build(lines):
        tokens = lines | Tokenize(lowercase=True)
        tokens | beam.Map(lambda row: [word for word in row if word != "the"]) | CountNgrams("c")
        return tokens

    rows, _ = run(build)

    lines = [line for line in "\n".join(LINES).splitlines() if line]
    assert sorted(rows) == sorted(re.findall(r"[\w'-]+|\S", line.lower()) for line in lines)
    words = set(nextword.build_ngram("c", "model").vocabulary)
    assert words == set(of_command.vocabulary) - {"the"}


def test_run_inference_scores_as_the_model_does(of_command):
    def build(lines):
        results = lines | RunInference(NextwordModelHandler("expected"))
        return results | beam.Map(lambda result: (result.example, result.inference.logprob))

    texts, logprobs = zip(*run(build)[0], strict=True)
    assert len(texts) == len(LINES)
    assert logprobs == pytest.approx(of_command.score(texts))


@pytest.mark.parametrize(
    ("change", "message"),
    [(beam.Filter(lambda _: False), "is empty"), (beam.Map(len), "is not a text")],
)
def test_a_mistake_is_named_and_leaves_nothing_behind(change, message):
    with pytest.raises(Exception, match=message):
        run(lambda lines: lines | change | BuildNgram("model"))
    assert list(Path().iterdir()) == []
