// Recorded on 0.105.2.
using TorchSharp;
using static TorchSharp.torch;

manual_seed(0);
var model = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Dropout(0.25), nn.Linear(4, 1));
var optimizer = optim.AdamW(model.parameters());
var data = torch.utils.data.TensorDataset(randn(4, 3), randn(4, 1));
foreach (var batch in torch.utils.data.DataLoader(data, 2, shuffle: true, seed: 1))
{
    model.zero_grad();
    nn.functional.mse_loss(model.call(batch[0]), batch[1]).backward();
    optimizer.step();
}
