// A target network, and a replay memory that is sampled with System.Random.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(8);
var random = new Random(1);
var states = linspace(-1.0, 1.0, 36).sin().view(12, 3);
var rewards = states.sum(1) * 0.5;
var actions = arange(12) % 2;
var policy = Build();
var target = Build();
target.load_state_dict(policy.state_dict());
var optimizer = optim.Adam(policy.parameters(), lr: 0.05);
for (var step = 0; step < 5; step++)
{
    var rows = tensor(Enumerable.Range(0, 6).Select(_ => (long)random.Next(11)).ToArray());
    var value = policy.call(states[rows]).gather(1, actions[rows].unsqueeze(1)).squeeze(1);
    var best = target.call(states[rows + 1]).max(1).values.detach();
    var loss = functional.smooth_l1_loss(value, rewards[rows] + 0.9 * best, beta: 0.5);
    optimizer.zero_grad();
    loss.backward();
    nn.utils.clip_grad_value_(policy.parameters(), 0.1);
    optimizer.step();
    if (step % 2 == 1)
    {
        target.load_state_dict(policy.state_dict());
    }
    Console.WriteLine($"loss {loss.item<float>():G6}"); // report
}

static Sequential Build() => Sequential(Linear(3, 6), ReLU(), Linear(6, 2));
