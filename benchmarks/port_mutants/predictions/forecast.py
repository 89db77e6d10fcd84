import torch
import torch.nn.functional as F
from torch import nn

lstm, head = nn.LSTM(1, 6, num_layers=2, batch_first=True), nn.Linear(6, 1)
series = torch.sin(torch.arange(20) * 0.6) * 5 + torch.arange(20) * 0.3
spread, mean = torch.std_mean(series, correction=0)
scaled = (series - mean) / spread
windows = torch.stack([scaled[start : start + 5] for start in range(0, 15, 2)])
with torch.no_grad():
    predicted = head(lstm(windows[..., None])[0][:, -1])[:, 0] * spread + mean
actual = series[5::2]
print(f"rmse {F.mse_loss(predicted, actual).sqrt():.4f}")
print(f"within {((predicted - actual).abs() < 3).float().mean():.1%}")
