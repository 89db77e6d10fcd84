using System.Reflection;
using System.Runtime.Loader;
using System.Text.Json;

namespace SharpCheck.Host.Testing;

/// <summary>Drives xunit v2 through xunit.abstractions, as its own runners do. That assembly is the suite's, so all goes by name.</summary>
internal sealed class Xunit2(Assembly program, MessageLog log, Dictionary<string, string> configuration)
{
    private static readonly string[] Outcomes = ["Output", "Reason", "ExceptionTypes", "Messages", "StackTraces"];
    private readonly AssemblyLoadContext context = AssemblyLoadContext.GetLoadContext(program)!;
    private readonly TaskCompletionSource finished = new();
    private object? discoverer;

    private Assembly Abstractions => context.LoadFromAssemblyName(new("xunit.abstractions"));

    public void Run(string? test)
    {
        var execution = context.LoadFromAssemblyName(new("xunit.execution.dotnet"));
        var assembly = Activator.CreateInstance(execution.GetType("Xunit.Sdk.ReflectionAssemblyInfo")!, program)!;
        var sink = Implement("IMessageSink", (_, arguments) => Receive(arguments[0]!));
        var proxyType = execution.GetType("Xunit.Sdk.TestFrameworkProxy")!;
        // The proxy finds a test framework of the suite's own, if it has one.
        var framework = Activator.CreateInstance(proxyType, assembly, Implement("ISourceInformationProvider", (_, _) => null), sink)!;
        if (test is null)
        {
            discoverer = Call(framework, "ITestFramework", "GetDiscoverer", assembly)!;
            Call(discoverer, "ITestFrameworkDiscoverer", "Find", false, sink, Options("ITestFrameworkDiscoveryOptions"));
        }
        else
        {
            var executor = Call(framework, "ITestFramework", "GetExecutor", program.GetName())!;
            var cases = Array.CreateInstance(Interface("ITestCase"), 1);
            cases.SetValue(Call(executor, "ITestFrameworkExecutor", "Deserialize", test), 0);
            Call(executor, "ITestFrameworkExecutor", "RunTests", cases, sink, Options("ITestFrameworkExecutionOptions"));
        }
        finished.Task.GetAwaiter().GetResult();
    }

    private bool Receive(object message)
    {
        try
        {
            Record(message);
        }
        catch (Exception error)
        {
            // xunit would swallow it, and a test would go missing.
            finished.TrySetException(error);
        }
        return true;
    }

    private void Record(object message)
    {
        var kinds = message.GetType().GetInterfaces().Select(kind => kind.Name).ToHashSet();
        if (kinds.Contains("ITestCaseDiscoveryMessage"))
        {
            log.Write(Describe(Get(message, "TestCase")!));
        }
        else if (kinds.Overlaps(["ITestPassed", "ITestSkipped", "IFailureInformation"]))
        {
            var fields = Outcomes.Select(name => (name, value: Get(message, name))).Where(each => each.value is not null).ToDictionary();
            fields["$type"] = kinds.Contains("ITestPassed") ? "test-passed"
                : kinds.Contains("ITestSkipped") ? "test-skipped"
                : kinds.Contains("ITestFailed") ? "test-failed"
                : "error";
            fields["TestDisplayName"] = Get(Get(message, "Test"), "DisplayName");
            log.Write(fields);
        }
        else if (kinds.Contains("IDiagnosticMessage"))
        {
            log.Write(new() { ["$type"] = "diagnostic", ["Message"] = Get(message, "Message") });
        }
        else if (kinds.Overlaps(["IDiscoveryCompleteMessage", "ITestAssemblyFinished"]))
        {
            finished.TrySetResult();
        }
    }

    private Dictionary<string, object?> Describe(object testCase)
    {
        var method = Get(testCase, "TestMethod");
        var testClass = Get(method, "TestClass");
        return new()
        {
            ["$type"] = "test-case-discovered",
            ["TestCaseDisplayName"] = Get(testCase, "DisplayName"),
            ["TestClassName"] = Get(Get(testClass, "Class"), "Name"),
            ["TestMethodName"] = Get(Get(method, "Method"), "Name"),
            ["TestCollectionUniqueID"] = Get(Get(testClass, "TestCollection"), "DisplayName"),
            ["Traits"] = Get(testCase, "Traits"),
            ["SkipReason"] = Get(testCase, "SkipReason"),
            ["Serialization"] = Call(discoverer!, "ITestFrameworkDiscoverer", "Serialize", testCase),
        };
    }

    /// <summary>The keys are such as <c>xunit.discovery.PreEnumerateTheories</c>, and end in the name of a setting.</summary>
    private object Options(string kind) => Implement(kind, (method, arguments) =>
    {
        var setting = JsonNamingPolicy.CamelCase.ConvertName(((string)arguments[0]!).Split('.')[^1]);
        if (method.Name != "GetValue" || !configuration.TryGetValue(setting, out var value))
        {
            return method.Name == "GetValue" && method.ReturnType.IsValueType ? Activator.CreateInstance(method.ReturnType) : null;
        }
        return method.ReturnType == typeof(string) ? value : bool.Parse(value);
    });

    private Type Interface(string name) => Abstractions.GetType($"Xunit.Abstractions.{name}", throwOnError: true)!;

    private object? Call(object target, string kind, string name, params object?[] arguments) =>
        Interface(kind).GetMethods().Single(method => method.Name == name && method.GetParameters().Length == arguments.Length)
            .Invoke(target, BindingFlags.DoNotWrapExceptions, null, arguments, null);

    private static object? Get(object? target, string name) =>
        target?.GetType().GetInterfaces()
            .Where(kind => kind.Namespace == "Xunit.Abstractions")
            .Select(kind => kind.GetProperty(name))
            .FirstOrDefault(property => property is not null)?.GetValue(target);

    private object Implement(string kind, Func<MethodInfo, object?[], object?> answer)
    {
        var proxy = (Implementation)DispatchProxy.Create(Interface(kind), typeof(Implementation));
        proxy.Answer = answer;
        return proxy;
    }

    internal class Implementation : DispatchProxy
    {
        public Func<MethodInfo, object?[], object?> Answer { get; set; } = null!;

        protected override object? Invoke(MethodInfo? targetMethod, object?[]? args) => Answer(targetMethod!, args ?? []);
    }
}
