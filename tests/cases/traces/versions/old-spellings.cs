// Recorded on 0.100.7 and 0.101.4. It does not compile on the newest TorchSharp.
using TorchSharp;
using static TorchSharp.torch;

manual_seed(0);
var conv = nn.Conv1d(inputChannel: 2, outputChannel: 2, kernelSize: 3, padding: 1, paddingMode: PaddingModes.Constant);
var norm = nn.BatchNorm1d(features: 2);
var model = nn.Sequential(conv, norm, nn.Flatten(startDim: 1), nn.Linear(8, 1));
var optimizer = optim.SGD(model.parameters(), 0.1, momentum: 0.9);
var data = torch.utils.data.TensorDataset(randn(5, 2, 4), randn(5, 1));
foreach (var batch in torch.utils.data.DataLoader(data, 3))
{
    nn.functional.pairwise_distance(model.call(batch[0]), batch[1], keep_dim: true).sum().backward();
    conv.weight.grad().mul_(0.5);
    optimizer.step();
}
nn.functional.avg_pool2d(norm.running_mean.view(1, 1, 1, 2), [2, 2], [1, 1], paddings: [1, 1]);
