// Forecasts with time first, and works out its errors. The original has the batch first.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(10);
var lstm = LSTM(1, 6, numLayers: 2);
var dropout = Dropout(0.3);
var head = Linear(6, 1);
dropout.eval();
using var guard = no_grad();
var series = (arange(20) * 0.6).sin() * 5.0 + arange(20) * 0.3;
var mean = series.mean();
var spread = series.std(unbiased: false);
var scaled = (series - mean) / spread;
var windows = scaled[..^1].unfold(0, 5, 2);
var (states, _, _) = lstm.call(windows.t().unsqueeze(2));
var predicted = head.call(dropout.call(states[-1])).squeeze(1);
predicted = predicted * spread + mean;
var actual = series.slice(0, 5, 20, 2);
var errors = predicted - actual;
Console.WriteLine($"rmse {errors.square().mean().sqrt().item<float>():F4}");
Console.WriteLine($"within {(errors.abs() < 3.0).sum().item<long>() / (double)errors.size(0):P1}");
