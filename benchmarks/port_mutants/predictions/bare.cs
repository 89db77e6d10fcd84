// A spectrogram and a small network, with no module at all.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(6);
var first = randn(9, 7) * 0.4;
var second = randn(7, 3) * 0.6;
var time = arange(96) / 96.0;
var wave = (time * 40.0).sin() + 0.3 * (time * 170.0).cos();
wave = wave[1..] - 0.9 * wave[..^1];
var frames = wave.unfold(0, 16, 8);
frames = frames * hann_window(16, periodic: true);
var power = fft.rfft(frames).abs().square();
var features = (power + 0.01).log();
features = features - features.mean([0], keepdim: true);
var hidden = features.matmul(first).tanh();
hidden = hidden.clamp(-0.8, 0.8);
var scores = hidden.matmul(second).amax([0]);
scores.log_softmax(0).print();
