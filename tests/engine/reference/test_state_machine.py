"""The reference's rules against real PyTorch, over any order of moves, conversions, backwards, steps and zero_grads."""

import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from torch import nn

from sharpcheck import reference

DEVICES = st.sampled_from(["cpu", "cuda:0", "cuda:1"])
DTYPES = st.sampled_from([torch.float32, torch.float64])


class Net(nn.Module):
    """Has one of each thing that the rules tell apart."""

    def __init__(self):
        super().__init__()
        self.first, self.tied, self.idle, self.frozen = (nn.Linear(2, 2) for _ in range(4))
        self.tied.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.norm = nn.BatchNorm1d(2)
        self.norm_again = self.norm
        self.count = nn.Parameter(torch.tensor(3), requires_grad=False)
        self.register_buffer("kept", torch.ones(2))
        self.register_buffer("kept_again", self.kept)
        self.register_buffer("transient", torch.ones(2), persistent=False)

    def forward(self, x, use_idle):
        x = self.norm(self.frozen(self.tied(self.first(x)))) * self.kept + self.transient
        return self.idle(x) if use_idle else x


class Training(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.net = Net()
        self.optimizers = [
            torch.optim.Adam([*self.net.first.parameters(), *self.net.idle.parameters()], foreach=False),
            torch.optim.SGD(self.net.norm.parameters(), 0.1, momentum=0.9, foreach=False),
        ]
        self.expected = self.layout()

    def layout(self):
        return reference.layout_of(self.net, *self.optimizers)

    @rule(device=st.none() | DEVICES, dtype=st.none() | DTYPES)
    def move_or_convert(self, device, dtype):
        self.expected = reference.after_move(self.layout(), device, dtype)
        self.net.to(device=device, dtype=dtype)

    @rule(set_to_none=st.booleans(), optimizer=st.sampled_from([None, 0, 1]))
    def zero_grad(self, set_to_none, optimizer):
        self.expected = reference.after_zero_grad(self.layout(), set_to_none, optimizer)
        (self.net if optimizer is None else self.optimizers[optimizer]).zero_grad(set_to_none)

    @rule(use_idle=st.booleans())
    def backward(self, use_idle):
        weight = self.net.first.weight
        self.net(torch.randn(4, 2).to(weight), use_idle).pow(3).sum().backward()
        self.expected = self.layout()

    def state_is_with_its_parameters(self):
        layout = self.layout()
        places = {slot.identity: slot.placement for slot in layout.slots}
        return all(
            placement == places[held.identity]
            for optimizer in layout.optimizers
            for held in optimizer
            for name, placement in held.state.items()
            if name != "step"
        )

    @precondition(state_is_with_its_parameters)
    @rule()
    def step(self):
        """What a move or a zero_grad has left decides which parameters a step changes."""
        before = self.layout()
        weights = {name: each.detach().clone() for name, each in self.net.named_parameters()}
        adam_steps = self.adam_steps()
        for optimizer in self.optimizers:
            optimizer.step()
        for name, parameter in self.net.named_parameters():
            is_held, grad = before.is_held(name, 0) or before.is_held(name, 1), before[name].grad
            if not is_held or grad is None:
                assert torch.equal(parameter, weights[name]), name
            assert self.adam_steps()[name] - adam_steps[name] == (before.is_held(name, 0) and grad is not None), name
        self.expected = self.layout()

    def adam_steps(self):
        state = self.optimizers[0].state
        return {name: int(state.get(each, {}).get("step", 0)) for name, each in self.net.named_parameters()}

    @precondition(lambda self: not self.state_is_with_its_parameters())
    @rule()
    def reload_state(self):
        """This is how a PyTorch user brings the state after its parameters."""
        for optimizer in self.optimizers:
            optimizer.load_state_dict(optimizer.state_dict())
        assert self.state_is_with_its_parameters()
        self.expected = self.layout()

    @invariant()
    def pytorch_does_what_the_rules_say(self):
        assert [str(each) for each in reference.violations(self.expected, self.layout())] == []


TestTraining = Training.TestCase
TestTraining.settings = settings(
    max_examples=60, stateful_step_count=20, derandomize=True, database=None, deadline=None
)
