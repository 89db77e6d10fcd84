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
using (no_grad()) nn.utils.vector_to_parameters(Distributed.Broadcast(nn.utils.parameters_to_vector(parameters)), parameters);
Expect.Replicas([model]); // as on one device
var sizes = parameters.Select(parameter => parameter.numel()).ToArray(); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 11); // as on one device
    var (inputs, labels) = (x.tensor_split(N)[d].to(gpu), y.tensor_split(N)[d].to(gpu));
    model.zero_grad(); // as on one device
    functional.mse_loss(model.call(inputs), labels).backward(); // as on one device
    var bucket = cat(parameters.Select(parameter => parameter.grad!.flatten()).ToList());
    bucket.mul_(inputs.shape[0] / 11.0);
    Distributed.AllReduce(bucket);
    using (no_grad()) foreach (var (parameter, part) in parameters.Zip(bucket.split(sizes))) parameter.sub_(part.view_as(parameter) * 0.1); // as on one device
}
Show(model); // as on one device
