import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

DRAWS = {
    "randn": lambda device: torch.randn(64, device=device),
    "randint": lambda device: torch.randint(1000, (64,), device=device),
    "randperm": lambda device: torch.randperm(64, device=device),
    "rand_like": lambda device: torch.rand_like(torch.ones(64, device=device)),
    "bernoulli": lambda device: torch.full((64,), 0.5, device=device).bernoulli(),
    "multinomial": lambda device: torch.ones(64, device=device).multinomial(32),
    "poisson": lambda device: torch.poisson(torch.full((64,), 9.0, device=device)),
    "gamma": lambda device: torch._standard_gamma(torch.ones(64, device=device)),
    "dropout": lambda device: F.dropout(torch.ones(64, device=device)),
    "alpha_dropout": lambda device: F.alpha_dropout(torch.ones(64, device=device), training=True),
    "rrelu": lambda device: F.rrelu(-torch.ones(64, device=device), training=True),
    "attention": lambda device: F.scaled_dot_product_attention(*torch.ones(3, 1, 1, 32, 2, device=device), None, 0.5),
    "initial weights": lambda device: nn.Linear(8, 8, device=device).weight,
}
each_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


def states():
    return [state.tolist() for state in (torch.get_rng_state(), *torch.cuda.get_rng_state_all())]


@each_draw
def test_a_draw_advances_only_its_own_generator(draw):
    before = states()
    draw("cuda:2")
    assert [index - 1 for index, state in enumerate(states()) if state != before[index]] == [2]


@each_draw
def test_one_seed_gives_one_stream_on_gpus_and_another_on_the_cpu(draw):
    torch.manual_seed(7)
    assert draw("cuda:0").tolist() == draw("cuda:1").tolist()
    torch.manual_seed(7)
    assert draw("cuda:0").tolist() != draw("cpu").tolist()


@each_draw
def test_a_generator_can_be_rewound(draw):
    generator = torch.cuda.default_generators[3]
    state = generator.get_state()
    first, second = draw("cuda:3").tolist(), draw("cuda:3").tolist()
    generator.set_state(state)
    assert draw("cuda:3").tolist() == first != second


def test_seeds_that_differ_in_their_high_bits_give_different_streams():
    low, high = (torch.Generator("cuda").manual_seed(seed) for seed in (1, 1 + 2**32))
    assert torch.rand(4, device=0, generator=low).tolist() != torch.rand(4, device=0, generator=high).tolist()


def test_successive_draws_are_uniform_and_uncorrelated():
    values = torch.cat([torch.rand(1, device="cuda") for _ in range(4000)])
    assert values.mean().item() == pytest.approx(0.5, abs=0.02)
    assert values.var().item() == pytest.approx(1 / 12, abs=0.005)
    assert abs(torch.stack([values[1:], values[:-1]]).corrcoef()[0, 1]) < 0.06


def test_dropout_scales_what_it_keeps_and_its_grad_follows():
    ones = torch.ones(4000, device="cuda", requires_grad=True)
    result = F.dropout(ones, 0.75)
    result.sum().backward()
    assert result.unique().tolist() == [0, 4]
    assert result.mean().item() == pytest.approx(1, abs=0.12)
    assert torch.equal(ones.grad, result)


def test_an_op_that_draws_nothing_leaves_the_generator():
    before = states()
    torch.rand(0, device="cuda")
    F.rrelu(torch.ones(4, device="cuda"), training=False)
    with pytest.raises(RuntimeError, match="std >= 0"):
        torch.ones(4, device="cuda").normal_(0, -1)
    assert states() == before


def test_cuda_manual_seed_seeds_the_current_gpu():
    torch.cuda.manual_seed_all(3)
    with torch.cuda.device(1):
        torch.cuda.manual_seed(4)
    assert [generator.initial_seed() for generator in torch.cuda.default_generators[:3]] == [3, 4, 3]
    assert torch.initial_seed() == 0


def test_a_generator_of_ones_own():
    before = states()
    generator = torch.Generator("cuda:1").manual_seed(0)
    twin = copy.deepcopy(generator)
    drawn = torch.rand(4, device="cuda:1", generator=generator)
    assert states() == before
    assert torch.equal(drawn, torch.rand(4, device="cuda:1", generator=twin))
    assert torch.equal(drawn, torch.rand(4, device="cuda:1"))


@pytest.mark.parametrize(("device", "wrong"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_generator_of_the_wrong_type_is_refused(device, wrong):
    with pytest.raises(RuntimeError, match=f"Expected a '{device}' device type for generator but found '{wrong}'"):
        torch.ones(2, device=device).normal_(generator=torch.Generator(wrong))


def test_the_cpus_state_does_not_fit_a_gpu():
    with pytest.raises(RuntimeError, match="RNG state is wrong size"):
        torch.cuda.set_rng_state(torch.get_rng_state())
