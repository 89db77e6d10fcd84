using Mono.Cecil;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tests;

public class OldVersionTests
{
    /// <summary>Add a line to the list only if every TorchSharp from 0.100.0 on has it. Look any other up in <c>NewerMembers</c>.</summary>
    [Fact]
    public void The_host_names_only_what_every_version_of_TorchSharp_has()
    {
        using var host = ModuleDefinition.ReadModule(typeof(Weaver).Assembly.Location);
        var named = host.GetTypeReferences().Concat<MemberReference>(host.GetMemberReferences())
            .Where(each => (each as TypeReference ?? each.DeclaringType).Scope.Name is "TorchSharp" or "TorchVision")
            .Select(each => each.FullName);

        Assert.Empty(named.Except(File.ReadLines(Path.Combine(AppContext.BaseDirectory, "InEveryTorchSharp.txt"))));
    }

    /// <summary>Bind any other in <c>AnyVersion</c>.</summary>
    [Fact]
    public void The_training_helpers_call_only_what_every_version_of_TorchSharp_has()
    {
        using var package = ModuleDefinition.ReadModule(typeof(Expect).Assembly.Location);
        var called = Weaver.Methods(package).Where(method => method.DeclaringType.FullName.StartsWith(TrainingHelpers.Name, StringComparison.Ordinal))
            .SelectMany(method => method.Body.Instructions).Select(instruction => instruction.Operand).OfType<MethodReference>()
            .Where(each => each.DeclaringType.Scope.Name == "TorchSharp").Select(each => each.FullName).ToList();

        Assert.NotEmpty(called);
        Assert.Empty(called.Except(File.ReadLines(Path.Combine(AppContext.BaseDirectory, "InEveryTorchSharp.txt"))));
    }
}
