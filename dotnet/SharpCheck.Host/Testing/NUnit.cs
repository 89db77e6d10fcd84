using System.Globalization;
using System.Reflection;
using System.Runtime.Loader;
using System.Xml.Linq;

namespace SharpCheck.Host.Testing;

/// <summary>
/// Drives NUnit through its FrameworkController, as its engine does. Its adapter for the test platform would load the
/// suite and TorchSharp a second time, in a context of its own.
/// </summary>
internal sealed class NUnit(Assembly program, MessageLog log, SuiteRequest request)
{
    private object controller = null!;

    /// <summary>Finds a test in another process, where it has another id, and perhaps other random arguments in its name.</summary>
    private sealed record Address(string Class, string Method, int Row);

    public void Run()
    {
        if (request.Test is null)
        {
            var tree = Load();
            Tests(tree).ToList().ForEach(each => log.Write(Describe(each.Value, each.Key)));
            ReportUnlisted(tree);
            return;
        }
        var wanted = Json.Read<Address>(request.Test);
        // Its method alone is loaded, or the data of all other tests would be compared with it. NUnit 5 names a generic
        // class without its arity there, and no version can take a name with a dot in it.
        var test = Tests(Load($"{wanted.Class}.{wanted.Method}", $"{wanted.Class.Split('`')[0]}.{wanted.Method}")).GetValueOrDefault(wanted) ?? Tests(Load())[wanted];
        Report(Call("RunTests", $"<filter><id>{Text(test, "id")}</id></filter>"));
    }

    private XElement Load(params List<string> only)
    {
        var framework = AssemblyLoadContext.GetLoadContext(program)!.LoadFromAssemblyName(new("nunit.framework"));
        controller = Activator.CreateInstance(framework.GetType("NUnit.Framework.Api.FrameworkController", throwOnError: true)!, program, "", Settings(only))!;
        Call("LoadTests");
        return Call("ExploreTests", "<filter/>");
    }

    private static Dictionary<Address, XElement> Tests(XElement tree) =>
        tree.Descendants("test-case").GroupBy(test => (Class: ClassOf(test), Method: Text(test, "methodname")))
            .SelectMany(method => method.Select((test, row) => (new Address(method.Key.Class, method.Key.Method, row), test))).ToDictionary();

    private Dictionary<string, object> Settings(List<string> only)
    {
        Dictionary<string, object> settings = new()
        {
            ["NumberOfTestWorkers"] = 0,
            ["LOAD"] = only,
            ["RandomSeed"] = 0,
            ["WorkDirectory"] = Environment.CurrentDirectory,
            ["TestParametersDictionary"] = request.Parameters,
        };
        foreach (var (name, value) in request.Configuration)
        {
            settings[name] = bool.TryParse(value, out var flag) ? flag : int.TryParse(value, CultureInfo.InvariantCulture, out var number) ? number : value;
        }
        return settings;
    }

    private static Dictionary<string, object?> Describe(XElement test, Address address) => new()
    {
        ["$type"] = "test-case-discovered",
        ["TestCaseDisplayName"] = Text(test, "fullname"),
        ["TestClassName"] = address.Class,
        ["TestMethodName"] = address.Method,
        ["TestCollectionUniqueID"] = address.Class,
        ["Traits"] = test.AncestorsAndSelf().SelectMany(Properties).Where(each => !each.Name.StartsWith('_'))
            .Concat(test.AncestorsAndSelf().SelectMany(Properties).Where(each => each.Name == "Category").Select(each => each with { Name = "TestCategory" }))
            .Concat([("FullyQualifiedName", Text(test, "fullname")), ("Name", Text(test, "name"))])
            .GroupBy(each => each.Item1, each => each.Item2).ToDictionary(values => values.Key, values => values.ToList()),
        ["SkipReason"] = Reason(test, "Ignored", "It is ignored.") ?? Reason(test, "Skipped", "It is skipped."),
        ["ExplicitReason"] = Reason(test, "Explicit", "It is explicit."),
        ["Serialization"] = Json.Write(address),
    };

    /// <summary>The test's own attribute names the class that it is inherited from.</summary>
    private static string ClassOf(XElement test) => Text(test.Ancestors().First(each => Text(each, "type") == "TestFixture"), "classname");

    private static string? Reason(XElement test, string state, string byDefault) =>
        test.AncestorsAndSelf().FirstOrDefault(each => Text(each, "runstate") == state) is { } marked ? SkipReason(marked) ?? byDefault : null;

    private static string? SkipReason(XElement test) => Properties(test).FirstOrDefault(each => each.Name == "_SKIPREASON" && each.Value != "").Value;

    private static IEnumerable<(string Name, string Value)> Properties(XElement test) =>
        test.Elements("properties").Elements().Select(property => (Text(property, "name"), Text(property, "value")));

    /// <summary>A fixture whose source of data throws has no tests that could fail.</summary>
    private void ReportUnlisted(XElement tree)
    {
        foreach (var suite in tree.Descendants("test-suite").Where(each => Text(each, "runstate") == "NotRunnable" && !each.Descendants("test-case").Any()))
        {
            log.Write(new() { ["$type"] = "error", ["ExceptionTypes"] = new[] { Text(suite, "fullname") }, ["Messages"] = new[] { SkipReason(suite) } });
        }
    }

    private void Report(XElement results)
    {
        foreach (var test in results.Descendants("test-case"))
        {
            var (result, output) = (Text(test, "result"), string.Concat(test.AncestorsAndSelf().Reverse().Elements("output").Select(each => each.Value)));
            switch (result == "Warning" ? request.Configuration.GetValueOrDefault("MapWarningTo", "Skipped") : result)
            {
                case "Passed":
                    log.Write(new() { ["$type"] = "test-passed" });
                    break;
                case "Failed":
                    Fail("test-failed", test.Ancestors().FirstOrDefault(each => Text(each, "site") == "SetUp") ?? test, output);
                    break;
                default:
                    log.Write(new() { ["$type"] = "test-skipped", ["Reason"] = Message(test) ?? $"NUnit's result is {result}." });
                    break;
            }
        }
        foreach (var suite in results.Descendants("test-suite").Where(each => (Text(each, "result"), Text(each, "site")) == ("Failed", "TearDown")))
        {
            Fail("error", suite, null);
        }
    }

    private void Fail(string kind, XElement test, string? output) =>
        log.WriteFailure(kind, null, Message(test) ?? "", test.Descendants("stack-trace").FirstOrDefault()?.Value, output);

    private static string? Message(XElement test) =>
        test.Elements().Elements("message").Select(message => message.Value.Trim()).FirstOrDefault(message => message != "");

    private XElement Call(string name, params string[] arguments) => XElement.Parse(
        (string)controller.GetType().GetMethod(name, [.. arguments.Select(_ => typeof(string))])!
            .Invoke(controller, BindingFlags.DoNotWrapExceptions, null, [.. arguments], null)!);

    private static string Text(XElement element, string attribute) => element.Attribute(attribute)?.Value ?? "";
}
