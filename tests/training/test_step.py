import copy

import pytest
import torch
from torch.testing import assert_close

from neural_support import FAMILIES, MOGRIFIER, WORDS, on_each_device, random_ids, random_network
from nextword_training.distributed.group import Ranks
from nextword_training.step import Step
from nextword_training.step.graphs import ClusterRoom
from nextword_training.step.objective import Objective
from nextword_training.step.optimizers import Muon


def batch(seed, steps=6, lanes=4):
    ids = random_ids(steps + 1, lanes, seed=seed)
    keep = torch.ones(steps, lanes).long()
    return torch.stack([ids[:-1], ids[1:], keep, keep * steps * lanes]).int()


def stepped(steps=5, device="cpu", rate=None, forcing=1.0, dtype=None, **values):
    network = random_network(**values).to(device)
    network.compute_dtype = dtype
    recipe = network.config
    step = Step(network, recipe, Ranks(torch.device(device)), 4, torch.ones(WORDS))
    for seed in range(steps):
        window = batch(seed, steps=6 - seed % 2 * (recipe.batching == "sentence"))
        step(window.to(device), recipe.peak_rate / (1 + seed) if rate is None else rate, forcing)
    return step


def flat(network):
    return torch.nn.utils.parameters_to_vector(network.parameters()).detach().cpu()


@on_each_device
@pytest.mark.parametrize(
    "values",
    [
        *({"family": family} for family in FAMILIES),
        *({"optimizer": name, "learning_rate": 0.01} for name in ("adagrad", "rmsprop", "adamw")),
        {"batching": "sentence"},
        MOGRIFIER,
        {"dropout_samples": 3, "accumulate": 2, "activation_penalty": 2.0},  # all samples are alike
        {"batching": "sentence", "optimizer": "rmsprop", "learning_rate": 0.01},
        {"accumulate": 2},
        {"accumulate": 3},
        {"clip_norm": None},
        {"weight_decay": 0.1},
        {"weight_decay": 0.1, "optimizer": "adam", "learning_rate": 0.01},
        {"weight_decay": 0.1, "optimizer": "adamw", "learning_rate": 0.01},
        {"sampled_words": 50},
        {"activation_penalty": 2.0},
        {"temporal_penalty": 5.0},
        {"softmax": "adaptive", "cutoffs": (5, 12), "tied": False},
    ],
    ids=str,
)
def test_steps_follow_a_plain_training_loop(values, device):
    values = {"learning_rate": 1.0, "clip_norm": 0.1} | values
    network = random_network(**values).double()
    recipe, state, norms = network.config, network.blank_state(4), []
    groups = [
        {"params": [weight], "weight_decay": 0 if "bias" in name else recipe.weight_decay}
        for name, weight in network.named_parameters()
    ]
    optimizer = {
        "sgd": torch.optim.SGD,
        "adagrad": torch.optim.Adagrad,
        "rmsprop": torch.optim.RMSprop,
        "adam": lambda groups: torch.optim.Adam(groups, betas=(0.9, 0.99)),
        "adamw": lambda groups: torch.optim.AdamW(groups, betas=(0.9, 0.99)),
    }[recipe.optimizer](groups)
    for seed in range(6):
        inputs, targets, _, _ = batch(seed, 6 - seed % 2 * (recipe.batching == "sentence")).long()
        state = network.blank_state(4) if recipe.batching == "sentence" else state
        hidden, state = network(inputs, tuple(part.detach() for part in state), plain=True)
        logprobs = network.output.logprobs(hidden.flatten(0, 1))
        loss = torch.nn.functional.nll_loss(logprobs, targets.flatten())
        loss += recipe.activation_penalty * hidden.square().mean()
        loss += recipe.temporal_penalty * hidden.diff(dim=0).square().sum() / hidden.numel()
        optimizer.zero_grad()
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(network.parameters(), recipe.clip_norm or 1e9))
        for group in optimizer.param_groups:
            group["lr"] = recipe.peak_rate / (1 + seed)
        optimizer.step()

    step = stepped(6, device, **values)

    assert_close(flat(step.network), flat(network).float(), atol=2e-4, rtol=1e-4)
    clipped = sum(norm > (recipe.clip_norm or 1e9) for norm in norms)
    assert step.totals[2:].tolist() == pytest.approx([float(sum(norms)), int(clipped)], rel=1e-3)


@pytest.mark.parametrize(
    "values",
    [
        {"learning_rate": 1.0, "weight_decay": 0.01},
        {"optimizer": "adam", "weight_decay": 0.01, "tied": False},
        {"optimizer": "adamw", "weight_decay": 0.1, "hidden_dim": 130, "init_range": 0.1},
    ],
    ids=str,
)
def test_bf16_steps_on_several_threads_follow_float32_ones(values, threads):
    start, expected = flat(random_network(**values)), flat(stepped(**values).network)
    threads(3)
    step = stepped(dtype=torch.bfloat16, **values)
    assert (flat(step.network) - expected).norm() < 0.05 * (expected - start).norm()
    assert len(step._working.copies) == 5
    for weight, narrow in step._working.copies.items():
        assert torch.equal(narrow, weight.bfloat16())


@on_each_device
@pytest.mark.parametrize(
    "values",
    [{}, {"sampled_words": 50}, {"softmax": "adaptive", "cutoffs": (5, 12), "tied": False}],
    ids=str,
)
def test_several_dropout_samples_minimise_the_log_of_their_mean_probability(
    values, device, monkeypatch
):
    blocks = lambda rows, _: (slice(at, at + 10) for at in range(0, len(rows), 10))  # noqa: E731
    monkeypatch.setattr("nextword.neural.softmax.losses.row_blocks", blocks)
    network = random_network(dropout=0.5, dropout_samples=3, init_range=1.5, **values).to(device)
    window, weights = batch(0).to(device), list(network.parameters())
    window[3, 4:, 0] = 0  # padding
    torch.manual_seed(0)
    objective = Objective(network, network.config, torch.ones(WORDS, device=device))
    loss, sums, state = objective(window, network.blank_state(4))

    torch.manual_seed(0)
    inputs, targets, _, divisors = window.long().repeat_interleave(3, 2)
    features, after = network(inputs, network.blank_state(12), plain=True)
    chances = network.output.logprobs(features.flatten(0, 1)).exp()[range(72), targets.flatten()]
    nats = -chances.view(24, 3).mean(1).log()[divisors.flatten()[::3] > 0].sum()

    assert_close([loss, *sums], [nats / 24, nats, nats.new_tensor(22)], atol=0, rtol=1e-4)
    assert_close(state, [part[::3] for part in after], atol=1e-4, rtol=1e-4)
    gradients = [gradient.to_dense() for gradient in torch.autograd.grad(loss, weights)]
    assert_close(gradients, torch.autograd.grad(nats / 24, weights), atol=1e-4, rtol=1e-4)


def test_a_frequent_words_gradient_survives_bf16_in_a_large_batch():
    def moved(dtype):
        network = random_network(batch_size=400, bptt_steps=40, clip_norm=None)
        network.compute_dtype, before = dtype, network.embedding.detach().clone()
        window = batch(0, 40, 400)
        window[:2] = window[:2] % 2 + 3
        Step(network, network.config, Ranks(torch.device("cpu")), 400, torch.ones(WORDS))(
            window, 1, 1
        )
        return network.embedding.detach()[3:5] - before[3:5]

    assert (moved(torch.bfloat16) - moved(None)).norm() < 0.02 * moved(None).norm()


@on_each_device
def test_muon_steps_alike_on_every_device_and_unlike_adamw(device):
    muon = flat(stepped(device=device, optimizer="muon").network)
    assert_close(muon, flat(stepped(optimizer="muon").network), atol=2e-4, rtol=1e-4)
    assert (muon - flat(stepped(optimizer="adamw", learning_rate=0.012).network)).abs().max() > 1e-3


def test_muon_agrees_with_pytorchs():
    ours = torch.nn.Parameter(torch.randn(4, 8, 12, generator=torch.Generator().manual_seed(0)))
    theirs, start = torch.nn.Parameter(ours.detach().flatten(0, 1).clone()), copy.deepcopy(ours)
    optimizers = [
        Muon([ours], 0.1, torch.float32),
        torch.optim.Muon([theirs], lr=0.05, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
    ]
    optimizers[0].param_groups[0]["lr"] = torch.tensor(0.05)
    for seed in range(3):
        theirs.grad = torch.randn(32, 12, generator=torch.Generator().manual_seed(seed + 1))
        ours.grad = theirs.grad.view_as(ours).clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs.view_as(ours)).norm() < 0.05 * (ours - start).norm()


@on_each_device
def test_each_step_draws_a_new_weight_mask(device):
    step, masks = stepped(0, device, weight_dropout=0.5, precision="bf16"), set()
    for _ in range(5):
        before = step.network.layers[0].hidden_weight.detach().clone()
        step(batch(0).to(device), 1.0, 1.0)
        is_unmoved = step.network.layers[0].hidden_weight == before
        assert 0.35 < is_unmoved.float().mean() < 0.65
        masks.add(is_unmoved.cpu().numpy().tobytes())
    assert len(masks) == 5


@on_each_device
@pytest.mark.parametrize("forcing", [0.0, 0.5, 1.0])
def test_the_model_reads_its_own_samples_where_the_teacher_lets_go(forcing, device):
    step = stepped(3, device, rate=0.0, forcing=forcing, teacher_forcing=0.5)
    with torch.no_grad():
        step.network.output.bias[0] = 50  # it now always says word 0, which the text lacks
    inputs = random_ids(40, 50).clamp(min=3).to(device)
    keep, state = torch.ones_like(inputs).float(), step.network.blank_state(50)
    sampled = step.objective.sampled(inputs, keep, state)
    assert ((sampled == inputs) | (sampled == 0)).all()
    assert (sampled == inputs)[1:].float().mean().item() == pytest.approx(forcing, abs=0.05)


@on_each_device
def test_sampled_inputs_follow_the_models_distribution(device):
    step = stepped(1, device, rate=0.0, forcing=0.0, teacher_forcing=0.0, unigram_bias=True)
    network, inputs = step.network, torch.full((2, 20_000), 5, device=device)
    state = network.blank_state(20_000)
    torch.manual_seed(0)
    drawn = step.objective.sampled(inputs, torch.ones_like(inputs).float(), state)[1]
    expected = network.output.logprobs(network(inputs[:1], state)[0][0, :1]).exp()[0]
    assert_close(drawn.bincount(minlength=WORDS) / 20_000, expected, atol=0.01, rtol=0)


@on_each_device
@pytest.mark.parametrize(("accumulate", "samples"), [(1, 1), (3, 1), (1, 2)])
def test_fixed_room_for_rare_words_changes_no_step_also_when_it_grows(accumulate, samples, device):
    values = {"softmax": "adaptive", "cutoffs": (5, 12), "tied": False, "accumulate": accumulate}
    batches = torch.stack([batch(seed, steps=20, lanes=32) for seed in range(6)])
    batches[:3, 1].clamp_(max=5)  # these have no rare word
    steps, rooms = [], set()
    for place in (device, "cpu"):
        network = random_network(dropout_samples=samples, **values).to(place)
        step = Step(network, network.config, Ranks(torch.device(place)), 32, torch.ones(WORDS))
        if not steps:
            step.room = ClusterRoom(step.objective.network.output, accumulate, samples)
        for window in step.feed(iter(batches.numpy().reshape(2, 3, 4, 20, 32))):
            step(window, 1.0, 1.0)
            rooms.add(step.objective.network.output.cluster_rows)
        steps.append(step)
    assert len(rooms - {None}) == 2
    assert_close(flat(steps[0].network), flat(steps[1].network), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("values", [{}, MOGRIFIER | {"dropout_samples": 2}], ids=str)
def test_with_fixed_room_an_adaptive_softmax_never_asks_the_device_for_a_value(values):
    """A CUDA graph allows no such question, and a tensor of the meta device has no answer."""
    network = random_network(softmax="adaptive", cutoffs=(5, 12), tied=False, **values).to("meta")
    objective = Objective(network, network.config, torch.ones(WORDS))
    with pytest.raises(RuntimeError, match="meta"):
        objective(batch(0).to("meta"), network.blank_state(4))
    network.output.cluster_rows = (64, 64)
    objective(batch(0).to("meta"), network.blank_state(4)).value.backward()
    assert all(weight.grad is not None for weight in network.parameters())
