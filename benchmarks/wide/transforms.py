"""Calls that put the public Beam transforms into a pipeline of one's own, which reads a text."""

from importlib import import_module


def in_pipeline(text, make):
    """`make` gets the module of the transforms and the inputs, and returns the transform to run."""

    def run(x):
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions

        transform = make(import_module("nextword_pipelines.transforms"), x)
        with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner"])) as pipeline:
            pipeline | beam.io.ReadFromText(str(x[text])) | transform

    return run


def inference(transforms, model):
    from apache_beam.ml.inference.base import RunInference

    return RunInference(transforms.NextwordModelHandler(model))
