"""`ngram --name`: leave the name's pinned text out, build the model, and register it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from nextword.executor import Executor
from nextword.ngram.binary import is_model_file
from nextword.ngram.counting.inputs import Locations
from nextword.ngram.settings import NgramSettings
from nextword.storage.folder import PathLike
from nextword.storage.manifest import Stored, open_stored
from nextword_pipelines.ngram import exported, store_ngram
from nextword_pipelines.prepare import PrepareSettings


@contextmanager
def built_ngram(
    sources: Locations,
    out: PathLike,
    settings: tuple[NgramSettings, PrepareSettings],
    executor: Executor,
    name: str | None,
    promote: bool,
    quantize: bool,
) -> Iterator[Stored]:
    """Yield the stored model. The exact one behind a single file is deleted when the block ends."""
    lines: list[str] = []
    if name is not None or promote:
        from nextword_cli import tracked  # only now, since it is slow to import

        tracked.check_registry_options(name, promote)
        lines = tracked.pinned_to([str(name)]).lines
    with ExitStack() as stack:
        if quantize or is_model_file(out):
            exact = stack.enter_context(
                exported(sources, out, *settings, executor, lines, quantize)
            )
            stored = exact.stored if is_model_file(out) else open_stored(out)
        else:
            stored = store_ngram(sources, out, *settings, executor, lines)
        if name is not None:
            tracked.publish(stored, name, promote=promote)
        yield stored
