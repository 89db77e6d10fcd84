using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
var net = new Whole();
var all = new SGD.ParamGroup { Parameters = net.parameters() };
var biases = new SGD.ParamGroup { Parameters = new[] { net.first.bias! } };
var opt = optim.SGD(new[] { all, biases }, 0.1);
Console.WriteLine($"groups {opt.ParamGroups.Count()}");
class Part : nn.Module {
    readonly Linear fc = nn.Linear(2, 2);
    public Part() : base("part") { }
}
class Whole : nn.Module {
    public readonly Linear first = nn.Linear(2, 2);
    readonly Part part;
    public Whole() : base("whole") { part = new Part(); RegisterComponents(); }
}
