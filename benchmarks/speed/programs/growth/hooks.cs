using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var layers = Enumerable.Range(0, n).Select(_ => (Module<Tensor, Tensor>)Linear(8, 8)).ToArray();
var model = Sequential(layers);
var total = 0.0;
Tensor Watch(Module<Tensor, Tensor> _, Tensor input, Tensor output)
{
    total += output.mean().item<float>();
    return output;
}
var hooks = layers.SelectMany(layer => new[] { layer.register_forward_hook(Watch), model.register_forward_hook(Watch) }).ToList();
for (var step = 0; step < 3; step++)
{
    using var scope = NewDisposeScope();
    model.call(randn(16, 8)).square().mean().backward();
}
hooks.ForEach(hook => hook.remove());
