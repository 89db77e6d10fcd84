using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var layer = Linear(3, 2);
var best = layer.state_dict()["weight"].clone();
var penalty = (layer.weight! * 2).sum();
penalty.backward();
Console.WriteLine(best.requires_grad);
