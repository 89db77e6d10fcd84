// Decodes a detector's boxes with its channels last. The original has them first, and two heads for one.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(9);
var trunk = Conv2d(1, 6, 4, stride: 4);
var head = Conv2d(6, 5, 1);
using var guard = no_grad();
var image = rand(1, 1, 12, 16) * 4.0 - 2.0;
image = functional.pad(image, [0, 0, 2, 2], value: 0.4);
var features = functional.leaky_relu(trunk.call(image), 0.1);
var raw = head.call(features)[0].flatten(1).t();
var cells = arange(16);
var grid = stack([cells % 4, cells.div(4, RoundingMode.floor)], 1);
var centres = (raw[.., ..2].sigmoid() + grid) * 4.0;
var sizes = raw[.., 2..4].exp() * 3.0;
var boxes = cat([centres - sizes / 2.0, centres + sizes / 2.0], 1);
boxes = boxes.clamp(0.0, 16.0);
var scores = raw[.., 4].sigmoid();
var order = scores.argsort(descending: true)[..3];
foreach (var at in order.data<long>())
{
    Console.WriteLine($"{scores[at].item<float>():F4} {string.Join(" ", boxes[at].data<float>())}");
}
