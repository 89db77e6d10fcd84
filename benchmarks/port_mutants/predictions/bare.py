import torch

first, second = torch.randn(9, 7) * 0.4, torch.randn(7, 3) * 0.6
time = torch.arange(96) / 96
wave = torch.sin(40 * time) + 0.3 * torch.cos(170 * time)
wave = wave[1:] - 0.9 * wave[:-1]
power = torch.stft(wave, 16, 8, window=torch.hann_window(16), center=False, return_complex=True).abs() ** 2
features = torch.log(power + 0.01)
features = features - features.mean(1, keepdim=True)
hidden = torch.tanh(first.T @ features).clamp(-0.8, 0.8)
print((second.T @ hidden).max(1).values.log_softmax(0))
