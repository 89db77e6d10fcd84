"""What the sweep cannot generate: classes of the program's own, and results that are read with no call."""

PROGRAM = """
var packed = nn.utils.rnn.pack_padded_sequence(randn(3, 2, 4), tensor(new long[] { 2, 3 }), enforce_sorted: false);
var (output, hidden, _) = LSTM(4, 5).call(packed);
(output.data.sum() + hidden.sum()).backward();
nn.utils.rnn.pad_packed_sequence(output);

var generator = new Generator(3);
var normal = distributions.Normal(zeros(3), ones(3), generator).expand(new long[] { 2, 3 });
normal.sample(4);
randn([2], generator: generator);

var chain = new Chain();
chain.append("last", Tanh(inplace: true));
chain.call(randn(2, 4), randn(2, 4)).sum().backward();

class Chain() : Sequential<Tensor, Tensor, Tensor>(("mix", Bilinear(4, 4, 3)), ("head", Linear(3, 1)))
{
    public override Tensor forward(Tensor left, Tensor right)
    {
        var x = ((Bilinear)this[0]).call(left, right);
        for (var at = 1; at < Count; at++) x = ((Module<Tensor, Tensor>)this[at]).call(x);
        return x;
    }
    protected override Sequential<Tensor, Tensor, Tensor> Slice(int start, int end) => this;
}
"""


def test_packed_sequences_generators_and_generic_sequentials_are_compared(compare):
    report = compare(PROGRAM, devices=0)
    assert (report.verdict, report.findings, report.unchecked) == ("agrees", (), ()), str(report)
