using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;
using F = TorchSharp.torch.nn.functional;
using SharpCheck;
manual_seed(0);
var gpus = Enumerable.Range(0, 2).Select(i => device($"cuda:{i}")).ToArray();
Sequential Make() => Sequential(Linear(4,8), Tanh(), Linear(8,1));
var master = Make();
var reps = gpus.Select(g => { var r = Make(); r.load_state_dict(master.state_dict()); return r.to(g).to(bfloat16); }).ToArray();
Expect.Replicas(reps);
var opts = reps.Select(r => optim.Adam(r.parameters(), 1e-3)).ToArray();
for (int s = 0; s < 30; s++) {
  using var scope = NewDisposeScope();
  var X = randn(2*4,4).to(bfloat16); var Y = randn(2*4,1).to(bfloat16);
  for (int i = 0; i < 2; i++) { reps[i].zero_grad(); F.mse_loss(reps[i].call(X.narrow(0,i*4,4).to(gpus[i])), Y.narrow(0,i*4,4).to(gpus[i])).backward(); }
  var ps = reps.Select(r => r.parameters().ToArray()).ToArray();
  using (no_grad()) for (int k = 0; k < ps[0].Length; k++) {
    var mean = stack(ps.Select(p => p[k].grad.cpu()).ToArray()).mean(new long[]{0});
    for (int i = 0; i < 2; i++) ps[i][k].grad.copy_(mean);
  }
  opts[1].step();
}
foreach (var r in reps) Console.WriteLine(r.parameters().First().to(float32).sum().ToSingle());
