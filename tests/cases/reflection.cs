using System.Linq.Expressions;
using System.Reflection;
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var (net, x) = ((Net)Activator.CreateInstance(typeof(Net), 3)!, ones(2, 3));
var optimizer = Optimizer("SGD", 0.1f);
var tanh = typeof(Tensor).GetMethod("tanh")!.CreateDelegate<Func<Tensor, Tensor>>();
Expression<Func<Tensor, Tensor>> tree = y => (y * 2 + 1).square()[0].mean();
var backward = typeof(Tensor).GetMethods().First(each => each.Name == "backward" && each.GetParameters().Length == 4);
ITrainable trainable = net;
for (var step = 0; step < 3; step++)
{
    trainable.zero_grad(true);
    trainable.train(step != 1);
    var loss = tree.Compile()(tanh((Tensor)typeof(Net).GetMethod("call")!.Invoke(net, [x])!));
    backward.Invoke(loss, [null, false, false, null]);
    optimizer.GetType().InvokeMember("step", BindingFlags.InvokeMethod, null, optimizer, [null]);
    typeof(ILearningRateController).GetProperty("LearningRate")!.SetValue(optimizer.ParamGroups.First(), 0.05);
    Console.WriteLine($"{loss.item<float>()} {typeof(Tensor).GetProperty("dtype")!.GetValue(loss)}");
}
net.eval();
net.register_forward_hook(((IWatcher)new Doubler()).Hook);
new[] { x }.AsQueryable().Select(each => each.neg_()).ToList();
New<Net>().call(net.call(x)[0, 0].expand(3));
IList<Module<Tensor, Tensor>> layers = new ModuleList<Module<Tensor, Tensor>>();
layers.Add(Tanh());
layers[0].call(x);
unsafe
{
    delegate*<Tensor, Tensor> function = &exp;
    function(x).sum();
}
try { typeof(Tensor).GetMethod("mm")!.Invoke(x, [x]); } catch (TargetInvocationException error) { Console.WriteLine(error.InnerException!.GetType()); }
try { typeof(Tensor).GetProperty("bytes")!.GetValue(x); } catch (NotSupportedException) { }

// This one differs.
Delegate.CreateDelegate(typeof(Func<Func<Tensor>?, Tensor>), Optimizer("RAdam", Type.Missing), "step").DynamicInvoke([null]);

optim.Optimizer Optimizer(string name, object rate)
{
    var factory = typeof(optim).GetMethods().First(each => each.Name == name && each.GetParameters()[0].ParameterType == typeof(IEnumerable<Parameter>));
    object[] arguments = [net.parameters(), rate, .. factory.GetParameters()[2..].Select(_ => Type.Missing)];
    var made = (optim.Optimizer)factory.Invoke(null, arguments)!;
    Console.WriteLine(string.Join(" ", arguments));
    return made;
}

static T New<T>() where T : new() => new();

interface IWatcher
{
    Tensor Hook(Module<Tensor, Tensor> module, Tensor input, Tensor output);
}

class Doubler : IWatcher
{
    public Tensor Hook(Module<Tensor, Tensor> module, Tensor input, Tensor output) => output * 2;
}

// Net inherits all of these. Only the first two are virtual.
interface ITrainable
{
    void train(bool on);
    void zero_grad(bool toNone);
    bool has_parameter(string name);
}

class Net : Module<Tensor, Tensor>, ITrainable
{
    private readonly Linear dense;
    private readonly Dropout dropout = Dropout(0.5);

    public Net() : this(3) { }

    public Net(int width) : base("net")
    {
        dense = Linear(width, 2);
        RegisterComponents();
    }

    public override Tensor forward(Tensor input) => dropout.call(dense.call(input));
}
