static class Samples
{
    public static Tensor R(params long[] shape) => randn(shape);
    public static Tensor Unit(params long[] shape) => rand(shape) * 0.8 + 0.1;
    public static Tensor Pos(params long[] shape) => rand(shape) * 2 + 2.5;
    public static Tensor Whole(long high, params long[] shape) => randint(high, shape);
    public static Tensor Longs(params long[] values) => tensor(values);
    public static Tensor Bits(params long[] shape) => rand(shape).round();
    public static Tensor Signs(params long[] shape) => Bits(shape) * 2 - 1;
    public static Tensor Mask(params long[] shape) => rand(shape) > 0.5;
    public static Tensor Cx(params long[] shape) => randn(shape, ScalarType.ComplexFloat32);
    public static Tensor Probs(params long[] shape) => randn(shape).softmax(-1);
    public static Tensor Leaf(params long[] shape) => randn(shape, requires_grad: true);
    public static Tensor Named() => randn(4, 4).refine_names("a", "b");
    public static Tensor Causal(long size) => full(size, size, float.NegativeInfinity).triu(1);
    public static Tensor LastOf(long rows, long size) => arange(size).eq(size - 1).repeat(rows, 1);
    public static Tensor Image(int rank) => randn([2, 4, .. new long[] { 7, 8, 9 }[..rank]]);
    public static Tensor Kernel(int rank, long inputs = 4) => randn([4, inputs, .. new long[] { 3, 2, 3 }[..rank]]);
    public static Tensor Photos() => rand(2, 3, 9, 11);
    public static Tensor Bytes(params long[] shape) => randint(256, shape, uint8);
    public static Tensor[] Pictures() => [Photos(), rand(3, 10, 7), rand(1, 1, 8, 8), Bytes(2, 3, 19, 24), Bytes(3, 9, 11)];
    public static Tensor Boxes() => cat([Unit(6, 2) * 3, Pos(6, 2) + 1], 1);
    public static Parameter P(params long[] shape) => new(randn(shape));
    public static Linear Layer() => nn.Linear(4, 4);
    public static Sequential Net() => nn.Sequential(("a", nn.Linear(4, 4)), ("b", nn.BatchNorm1d(4)));
    public static Generator Stream() => new(7);
    public static Tensor Spd()
    {
        var root = randn(4, 4);
        return root.mm(root.T) + eye(4);
    }
}

class Chain1(params Module[] layers) : Sequential<Tensor, Tensor>(layers)
{
    public override Tensor forward(Tensor a) => ((Linear)this[0]).call(a);
    protected override Sequential<Tensor, Tensor> Slice(int start, int end) => new Chain1([.. children().Take(start..end)]);
}

class Chain2(params Module[] layers) : Sequential<Tensor, Tensor, Tensor>(layers)
{
    public override Tensor forward(Tensor a, Tensor b) => ((Linear)this[0]).call(a + b);
    protected override Sequential<Tensor, Tensor, Tensor> Slice(int start, int end) => new Chain2([.. children().Take(start..end)]);
}

class Chain3(params Module[] layers) : Sequential<Tensor, Tensor, Tensor, Tensor>(layers)
{
    public override Tensor forward(Tensor a, Tensor b, Tensor c) => ((Linear)this[0]).call(a + b + c);
    protected override Sequential<Tensor, Tensor, Tensor, Tensor> Slice(int start, int end) => new Chain3([.. children().Take(start..end)]);
}

class Chain4(params Module[] layers) : Sequential<Tensor, Tensor, Tensor, Tensor, Tensor>(layers)
{
    public override Tensor forward(Tensor a, Tensor b, Tensor c, Tensor d) => ((Linear)this[0]).call(a + b + c + d);
    protected override Sequential<Tensor, Tensor, Tensor, Tensor, Tensor> Slice(int start, int end) => new Chain4([.. children().Take(start..end)]);
}

class Chain5(params Module[] layers) : Sequential<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>(layers)
{
    public override Tensor forward(Tensor a, Tensor b, Tensor c, Tensor d, Tensor e) => ((Linear)this[0]).call(a + b + c + d + e);
    protected override Sequential<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> Slice(int start, int end) => new Chain5([.. children().Take(start..end)]);
}

class Chain6(params Module[] layers) : Sequential<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>(layers)
{
    public override Tensor forward(Tensor a, Tensor b, Tensor c, Tensor d, Tensor e, Tensor f) => ((Linear)this[0]).call(a + b + c + d + e + f);
    protected override Sequential<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> Slice(int start, int end) => new Chain6([.. children().Take(start..end)]);
}
