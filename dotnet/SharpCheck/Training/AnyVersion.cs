using TorchSharp;
using static TorchSharp.torch;

namespace SharpCheck.Training;

/// <summary>The members whose signatures differ between versions of TorchSharp. They are bound at run time.</summary>
internal static class AnyVersion
{
    private static readonly bool HasGradProperty = typeof(Tensor).GetProperty("grad") is not null;

    public static Tensor To(Tensor tensor, Device device) => ((dynamic)tensor).to(device);

    public static void Move(nn.Module module, Device device) => ModuleExtensionMethods.to(module, (dynamic)device);

    public static void Backward(Tensor loss) => ((dynamic)loss).backward();

    public static void ZeroGrad(nn.Module module) => ((dynamic)module).zero_grad();

    public static Tensor? GradOf(Tensor parameter) => HasGradProperty ? ((dynamic)parameter).grad : ((dynamic)parameter).grad();

    public static Tensor NewGrad(Tensor parameter)
    {
        if (HasGradProperty)
        {
            ((dynamic)parameter).grad = parameter.detach().clone();
        }
        else
        {
            // Only a backward can make one.
            using var tracked = enable_grad();
            Backward(parameter.mul(0).sum());
        }
        return GradOf(parameter)!;
    }

    public static Tensor[] ParametersOf(nn.Module module) => [.. module.parameters()];

    public static Tensor[] StateOf(nn.Module module) => [.. module.parameters(), .. (IEnumerable<Tensor>)((dynamic)module).buffers()];
}
