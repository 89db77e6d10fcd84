using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var (d, N) = (Distributed.Rank, Distributed.WorldSize); // as on one device
var gpu = Gpus(N)[d]; // as on one device
manual_seed(d); // as on one device
var model = Build().to(gpu); // as on one device
var parameters = model.parameters().ToArray(); // as on one device
var wrapper = Distributed.DataParallel(model); // as on one device
var optimizer = optim.Adam(parameters, 0.02); // as on one device
var scheduler = optim.lr_scheduler.LambdaLR(optimizer, done => 1.0 / (done + 1)); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 12); // as on one device
    var (xs, ys) = (x.chunk(N)[d].to(gpu).chunk(2), y.chunk(N)[d].to(gpu).chunk(2)); // as on one device
    model.zero_grad(); // as on one device
    using (wrapper.no_sync()) (functional.mse_loss(wrapper.call(xs[0]), ys[0]) / 2).backward(); // as on one device
    (functional.mse_loss(wrapper.call(xs[1]), ys[1]) / 2).backward(); // as on one device
    nn.utils.clip_grad_norm_(parameters, 0.5); // as on one device
    optimizer.step(); // as on one device
    scheduler.step(); // as on one device
}
Show(model); // as on one device
