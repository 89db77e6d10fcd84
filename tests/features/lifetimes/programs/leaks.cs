// A line that leaks is marked with the KiB that it leaves. The loop that needs a scope is marked too.
using TorchSharp;
using static TorchSharp.torch;

var model = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1));
using var input = ones(128, 256);

for (var round = 0; round < 40; round++) // loop
{
    var large = Fresh();
    var small = ones(64, 16) * 2;
}

using (NewDisposeScope())
{
    for (var round = 0; round < 40; round++) // loop
        ones(128, 256, device: CUDA); // leaks 5120
}

// The result is small, and its graph holds the activations.
for (var round = 0; round < 40; round++) // loop
{
    var output = model.call(input); // leaks 5260
}

// A view holds the whole of its base.
for (var round = 0; round < 40; round++) // loop
{
    using var whole = ones(128, 256);
    var row = whole.narrow(0, 0, 1); // leaks 5120
}

var total = zeros(128, 256);
for (var round = 0; round < 40; round++)
{
    using var scope = NewDisposeScope();
    total = (total + 1).MoveToOuterDisposeScope(); // leaks 5120
}

var window = new Queue<Tensor>();
for (var round = 0; round < 100; round++)
{
    window.Enqueue(ones(128, 256)); // leaks 12800
    if (window.Count > 10) window.Dequeue();
}

var forgotten = new List<Tensor>();
for (var round = 0; round < 40; round++)
    forgotten.Add(ones(128, 256)); // leaks 5120

// Scopes have freed this line's tensors before.
for (var round = 0; round < 3; round++)
    using (NewDisposeScope()) Shared();
for (var round = 0; round < 40; round++) // loop
    Shared();

Parallel.For(0, 40, round => // loop
{
    zeros(128, 256); // leaks 5120
});

for (var round = 0; round < 40; round++) // loop
{
    await Task.Yield();
    full(128, 256, 3f); // leaks 5120
}

static Tensor Shared() => ones(128, 256); // leaks 5120
static Tensor Fresh() => ones(128, 256); // leaks 5120
