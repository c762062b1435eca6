"""This process's place among those that train one model, and what they say to each other."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import PrefixStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from nextword.errors import SetupError, UserError
from nextword.progress import note
from nextword_training.distributed.heartbeat import heartbeat
from nextword_training.distributed.place import Place, launched_place

T = TypeVar("T")
RENDEZVOUS = "NEXTWORD_RENDEZVOUS"  # a file at which the ranks of one machine meet
_meetings = itertools.count()  # torchrun's store outlives a group, so each group needs new keys


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    is_group: bool = False

    def add_up(self, values: Tensor) -> Tensor:
        """Sum `values` over the ranks, in place."""
        if self.is_group:
            dist.all_reduce(values)
        return values

    def anywhere(self, marks: Tensor) -> Tensor:
        """Return which of the booleans `marks` are true on any rank."""
        marks = marks.to(torch.uint8)
        if self.is_group:
            dist.all_reduce(marks, dist.ReduceOp.MAX)
        return marks.bool()

    def gather(self, rows: Tensor) -> Tensor:
        """Every rank's `rows`, in the ranks' order."""
        everyone = rows.new_zeros(self.count, *rows.shape)
        everyone[self.rank] = rows
        return self.add_up(everyone).flatten(0, 1)

    def agreed(
        self,
        work: Callable[[], T],
        identity: Callable[[T], object] = lambda _: None,
        what: str = "",
    ) -> T:
        """Every rank does `work`. All stop if one fails, or if the results' identities differ."""
        if not self.is_group:
            return work()
        outcomes: list[Any] = [None] * self.count
        try:
            own = identity(result := work())
        except (UserError, OSError) as error:
            own = SetupError(f"Rank {self.rank}: {error}")
        dist.all_gather_object(outcomes, own)
        for failure in (outcome for outcome in outcomes if isinstance(outcome, Exception)):
            raise failure
        for rank in (rank for rank, outcome in enumerate(outcomes) if outcome != outcomes[0]):
            raise SetupError(f"Ranks 0 and {rank} differ in {what}; give all ranks the same.")
        return result

    def from_first(self, work: Callable[[], T]) -> T:
        """Rank 0 does `work`; every rank gets its result, or its error."""
        if not self.is_group:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except (UserError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome)
        if outcome[1]:
            raise outcome[1]
        return outcome[0]


@cache
def usable_gpus() -> int:
    """torch also counts the GPUs whose driver is too old for it."""
    gpus = torch.cuda.device_count()
    if gpus and not torch.cuda.is_available():
        note("Training on the CPU, as torch cannot use this machine's GPU; update its driver.")
        return 0
    return gpus


def choose_backend(store: Any, place: Place, card: str) -> str:
    """NCCL if every rank has a GPU to itself. Launchers differ, so the cards' ids decide."""
    store.set(f"card-{place.rank}", card or "none")
    cards = {store.get(f"card-{rank}") for rank in range(place.ranks)}
    return "nccl" if len(cards - {b"none"}) == place.ranks else "gloo"


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Meet the other ranks, unless this process has met them already."""
    gpus, env = usable_gpus(), os.environ
    if (place := launched_place()) is None:
        yield Ranks(torch.device("cuda", 0) if gpus else torch.device("cpu"))
        return
    rank, count, local = place
    if "RANK" not in env:  # srun
        from lightning_fabric.plugins.environments.slurm import SLURMEnvironment

        nodes = env.get("SLURM_STEP_NODELIST", "127.0.0.1")
        env.setdefault("MASTER_ADDR", SLURMEnvironment.resolve_root_node_address(nodes))
        env.setdefault("MASTER_PORT", str(15_000 + int(env.get("SLURM_JOB_ID", 0)) % 10_000))
    device = torch.device("cuda", local % gpus) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    if dist.is_initialized():
        yield Ranks(device, rank, count, is_group=True)
        return
    if RENDEZVOUS not in env and not {"MASTER_ADDR", "MASTER_PORT"} <= env.keys():
        raise UserError(
            "RANK and WORLD_SIZE are set, so this process is one rank of a job; also set "
            "MASTER_ADDR and MASTER_PORT, as torchrun does, or unset RANK to train alone."
        )
    # The optimisers import this, and its default arguments would hold on to a group that existed
    # then. The group's threads would outlive it, and now and then abort the process as it exits.
    import_module("torch.distributed.nn")
    url = f"file://{env[RENDEZVOUS]}" if RENDEZVOUS in env else "env://"
    store = next(rendezvous(url, rank, count))[0]
    if RENDEZVOUS not in env:
        restarts = env.get("TORCHELASTIC_RESTART_COUNT", 0)
        store = PrefixStore(f"nextword-{restarts}-{next(_meetings)}", store)
    backend = choose_backend(
        store, place, str(torch.cuda.get_device_properties(device).uuid) if gpus else ""
    )
    own_gpu = device if backend == "nccl" else None
    dist.init_process_group(backend, store=store, rank=rank, world_size=count, device_id=own_gpu)
    try:
        with nullcontext() if RENDEZVOUS in env else heartbeat(store, rank, count):
            yield Ranks(device, rank, count, is_group=True)
    except BaseException:
        if backend != "nccl":  # NCCL would wait for ranks that are themselves waiting for this one
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()
