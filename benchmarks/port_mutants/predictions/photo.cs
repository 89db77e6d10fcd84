// Prepares and classifies one picture at a time. The original takes a batch.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(4);
var frames = (arange(3 * 10 * 12 * 3) * 37 % 251).view(3, 10, 12, 3).@byte();
var conv = Conv2d(3, 6, 3, stride: 1, padding: 1);
var norm = BatchNorm2d(6, eps: 0.1);
var pool = MaxPool2d(2);
var second = Conv2d(6, 8, 3, padding: 1);
var head = Linear(8, 5);
norm.eval();
using var guard = no_grad();
foreach (var frame in frames.unbind(0))
{
    var x = frame.narrow(1, 1, 10);
    x = x.flip(2);
    x = x.permute(2, 0, 1).@float() / 255.0;
    x = x - tensor(new[] { 0.48f, 0.45f, 0.4f }).view(3, 1, 1);
    x = x / 0.22;
    x = functional.interpolate(x.unsqueeze(0), [8, 8], mode: InterpolationMode.Bilinear, align_corners: false);
    x = norm.call(conv.call(x));
    x = pool.call(x.relu());
    x = second.call(x).tanh();
    var logits = head.call(x.mean([2, 3]));
    var (chances, labels) = (logits * 4.0).softmax(1).topk(2);
    Console.WriteLine($"{labels[0, 0].ToInt64()}: {chances[0, 0].ToSingle():F5}, then {labels[0, 1].ToInt64()}");
}
