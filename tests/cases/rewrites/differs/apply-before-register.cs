using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
manual_seed(0);
var block = new Block();
Console.WriteLine(block.parameters().First().abs().sum().item<float>());
class Block : nn.Module<Tensor, Tensor> {
    readonly Linear fc = nn.Linear(2, 2);
    public Block() : base("block") { apply(m => { if (m is Linear l) nn.init.zeros_(l.weight!); }); RegisterComponents(); }
    public override Tensor forward(Tensor x) => fc.call(x);
}
