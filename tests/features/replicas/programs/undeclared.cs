// With no declaration, only the gradients show that the devices get one batch.
var replicas = Replicate(2, Small);
var optimizers = Sgd(replicas);
Train(2, () =>
{
    var x = randn(3, 4);
    Array.ForEach(replicas, each => { each.zero_grad(); each.call(x.to(Home(each))).square().mean().backward(); });
    Reduce(replicas, grads => grads.mean([0])); // SC2024 "are equal in every step"
    optimizers.ForEach(each => each.step());
});
