// Tables that are split by row. Each mistake has a comment on the line of its finding, and the rest are right.
manual_seed(0);

void Run(Func<Tensor[], Tensor, Tensor> gather, Func<Tensor, int, Tensor>? cut = null)
{
    var table = randn(12, 3);
    Tensor[] shards = [.. Enumerable.Range(0, 3).Select(d => Parameter((cut?.Invoke(table, d) ?? table.narrow(0, 4 * d, 4)).to(Gpu(d))))];
    Expect.Shards(shards, dim: 0, rate: 0.1);
    var optimizer = optim.SGD(shards.Cast<Parameter>(), 0.1);
    Train(2, () =>
    {
        Array.ForEach(shards, each => each.grad = null);
        (gather(shards, randperm(12).view(6, 2)) - 1).square().mean().backward();
        optimizer.step();
    });
}
Tensor[] Each(Func<int, Tensor> part) => [.. Enumerable.Range(0, 3).Select(d => part(d).to(Gpu(0)))];
Tensor Take(Tensor shard, Tensor local) => shard[local.to(shard.device)].to(Gpu(0));
Tensor Owns(Tensor ids, int d) => ids.floor_divide(4).eq(d).unsqueeze(-1).to(Gpu(0));
Tensor Masked(Tensor[] shards, Tensor ids, int d) => Take(shards[d], (ids - 4 * d).clamp(0, 3)) * Owns(ids, d);

// Added up, stacked, chosen, pooled, scaled, padded, transposed, and shifted by one.
Run((shards, ids) => Each(d => Masked(shards, ids, d)).Aggregate((a, b) => a + b));
Run((shards, ids) => stack(Each(d => Masked(shards, ids, d))).sum([0L]).mean([1]));
Run((shards, ids) => Enumerable.Range(0, 3).Aggregate(zeros(6, 2, 3, device: Gpu(0)), (rows, d) => where(Owns(ids, d), Take(shards[d], ids % 4), rows)));
Run((shards, ids) => Each(d => Masked(shards, ids, d).sum([1L]) * 2).Aggregate((a, b) => a + b));
Run((shards, ids) => Each(d => (Masked(shards, ids, d) * ids.ne(0).unsqueeze(-1).to(Gpu(0))).transpose(0, 1)).Aggregate((a, b) => a + b));
Run((shards, ids) => { var shifted = (ids + 1) % 12; return Each(d => Masked(shards, shifted, d)).Aggregate((a, b) => a + b); });
// Each part is logged.
Run((shards, ids) => Each(d => Masked(shards, ids, d)).Select(part => { part.abs().sum(); part.detach().square(); return part; }).Aggregate((a, b) => a + b));
// Rows that are dealt out in turn, the table put together, and ids that are routed by torch and by C#.
Run((shards, ids) => Each(d => Take(shards[d], ids.floor_divide(3)) * (ids % 3).eq(d).unsqueeze(-1).to(Gpu(0))).Aggregate((a, b) => a + b), (table, d) => table[TensorIndex.Slice(d, null, 3)]);
Run((shards, ids) => Take(cat(Each(d => shards[d])), ids));
Run((shards, ids) =>
{
    var (flat, rows) = (ids.flatten(), zeros(12, 3, device: Gpu(0)));
    for (var d = 0; d < 3; d++)
    {
        var at = flat.floor_divide(4).eq(d).nonzero().flatten();
        rows.index_copy_(0, at.to(Gpu(0)), Take(shards[d], flat[at] - 4 * d));
    }
    return rows;
});
Run((shards, ids) => stack(ids.data<long>().ToArray().Select(id => shards[id / 4][id % 4].to(Gpu(0)))));

Run((shards, ids) =>
{
    var parts = Each(d => Take(shards[d], ids % 4));
    return stack(parts).sum([0L]); // SC1031 "values that are no row of the table"
});
Run((shards, ids) =>
{
    Tensor Local(int d) => ids - 3 * d;
    var parts = Each(d => Take(shards[d], Local(d).clamp(0, 3)) * Owns(ids, d));
    return parts[0] + parts[1] + parts[2]; // SC1031 ^2 "gives row"
});
Run((shards, ids) =>
{
    Tensor Mask(int d) => (ids.gt(4 * d) & ids.lt(4 * d + 4)).unsqueeze(-1).to(Gpu(0));
    var parts = Each(d => Take(shards[d], ids % 4) * Mask(d).to(float32));
    return parts[0] + parts[1] + parts[2]; // SC1031 ^2 "gives zeros"
});
Run((shards, ids) => Masked(shards, ids, 0) + Masked(shards, ids, 1)); // SC1031 "gives zeros"
Run((shards, ids) => stack(Each(d => Masked(shards, ids, d))).mean([0])); // SC1031 "the mean of the shards' results"
Run((shards, ids) => cat(Each(d => Take(shards[d], ids.masked_select(ids.floor_divide(4).eq(d)) - 4 * d)))); // SC1031 "gives row"
Run((shards, ids) => stack(Each(d => Masked(shards, ids, d))).sum([0L]), (table, d) => table.narrow(0, 3 * d, 4)); // SC1031 "both cut from its row 3"
{
    var shards = new[] { 0, 1 }.Select(d => Embedding(5, 2).to(Gpu(d))).ToList();
    Expect.Shards(shards, rate: 0.1);
    var ids = arange(4).chunk(2);
    cat(shards.Select((each, d) => each.call(ids[d].to(Gpu(d))).to(Gpu(0))).ToList(), 1).square().mean().backward(); // SC1031 "are not those of weight"
}
{
    var shards = new[] { 0, 1 }.Select(d => Embedding(5, 2).to(Gpu(d))).ToList();
    Expect.Shards(shards, rate: 0.1);
    var ids = randint(5, [8]).chunk(2);
    Array.ForEach([0, 1], d => cat(shards.Select(each => each.call(ids[d].to(Home(each))).to(Gpu(d))).ToList(), 1).square().mean().backward());
    shards.ForEach(each => each.weight!.grad!.div_(3));
    shards.ForEach(each => optim.SGD(each.parameters(), 0.1).step()); // SC1026 ^1 "0.667 times as far"
}
{ // With no replicas, the data of the devices that gather is checked too.
    var shards = new[] { 0, 1 }.Select(d => Embedding(5, 2).to(Gpu(d))).ToList();
    Expect.Shards(shards, rate: 0.2);
    var ids = randint(5, [8]).chunk(2);
    Array.ForEach([0, 1], d => cat(shards.Select(each => each.call(ids[0].to(Home(each))).to(Gpu(d))).ToList(), 1).square().mean().backward()); // SC1027 "the same samples"
    shards.ForEach(each => optim.SGD(each.parameters(), 0.1).step());
}
