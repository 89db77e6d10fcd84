// Shows every kind of event and of value that a trace can hold.
using System.Numerics;
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(1);
var gpu = device("cuda:1");
var grid = arange(24, float32).reshape(2, 3, 4);
grid.permute(2, 0, 1)[TensorIndex.Ellipsis, TensorIndex.Slice(0, null, 2)].mul_(2);
(grid[0, 0].expand(3, 4) + grid.unfold(2, 2, 1).sum()).to(bfloat16);
tensor(new[] { 1.5, double.NaN }).clamp(double.NegativeInfinity, 1).nan_to_num();
tensor(new Complex(1, -2)).conj().mul(new Complex(0, 1).ToScalar());
ones([2, 2], names: ["rows", "columns"]).sum();
eye(3).to_sparse().to_dense();
quantize_per_tensor(rand(4), 0.1, 3, ScalarType.QInt8).dequantize();
quantize_per_channel(rand(2, 2), tensor(new[] { 0.1, 0.2 }), tensor(new long[] { 0, 1 }), 0, ScalarType.QUInt8).dequantize();
empty(0, 3).max(1);
empty(2, device: META).add(1);
randn([2], generator: new Generator(3));
using (inference_mode()) ones(2).add_(1);
var shared = zeros(3);
shared.data<float>()[1] = 5;
Task.Run(() => shared.sum()).Wait();

var model = Sequential(Linear(4, 4), Dropout(0.5), new Scale()).to(gpu);
var optimizer = optim.Adam(model.parameters());
var schedule = optim.lr_scheduler.LambdaLR(optimizer, epoch => 1.0 / (1 + epoch));
for (var step = 0; step < 2; step++)
{
    using var scope = NewDisposeScope();
    optimizer.zero_grad();
    model.call(randn(3, 4, device: gpu)).sum().backward();
    optimizer.step();
    schedule.step();
}
using (no_grad()) model.state_dict();

var weight = Parameter(ones(2));
var newton = optim.LBFGS([weight], 1.0, max_iter: 1);
newton.step(() => { var loss = weight.square().sum(); loss.backward(); return loss; });

var stream = new MemoryStream();
model.save(new BinaryWriter(stream));
stream.Position = 0;
model.load(new BinaryReader(stream));
var file = $"everything-{Environment.ProcessId}.pt";
save(grid, file);
load(file).sum();
File.Delete(file);

init.xavier_normal_(empty(16, 16));
Console.WriteLine(grid.std(0L, type: float64).shape.Length);
grid.Dispose();
grid.sum();

class Scale : Module<Tensor, Tensor>
{
    readonly Parameter factor = Parameter(ones(4));

    public Scale() : base(nameof(Scale)) => RegisterComponents();

    public override Tensor forward(Tensor x) => x * factor;
}
