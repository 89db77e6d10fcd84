using System.Reflection;
using System.Text.Json;
using System.Xml.Linq;
using Microsoft.VisualStudio.TestPlatform.ObjectModel;
using Microsoft.VisualStudio.TestPlatform.ObjectModel.Adapter;
using Microsoft.VisualStudio.TestPlatform.ObjectModel.Logging;
using SharpCheck.Host.Running;

namespace SharpCheck.Host.Testing;

/// <summary>Plays the test platform to the suite's adapter for MSTest, which has the same interfaces in every version.</summary>
internal sealed class MSTest(Assembly program, MessageLog log, string runSettings) : IRunContext, IRunSettings, IFrameworkHandle, ITestCaseDiscoverySink
{
    private static readonly string[] Adapters = ["MSTest.TestAdapter", "Microsoft.VisualStudio.TestPlatform.MSTest.TestAdapter"];
    private bool isListing;

    /// <summary>The adapter keeps all that it needs to run a test in the test's properties.</summary>
    private sealed record Property(string Id, string Type, JsonElement Value);

    public void Run(string? test)
    {
        isListing = test is null;
        if (test is null)
        {
            Make<ITestDiscoverer>().DiscoverTests([ProgramSurroundings.Location(program)], this, this, this);
            return;
        }
        TestCase restored = new();
        foreach (var (id, typeName, value) in Json.Read<Property[]>(test))
        {
            var type = Type.GetType(typeName, throwOnError: true)!;
            restored.SetPropertyValue(TestProperty.Find(id) ?? TestProperty.Register(id, id, type, typeof(TestCase)), value.Deserialize(type));
        }
        Make<ITestExecutor>().RunTests([restored], this, this);
        // The test would seem to compute nothing.
        if (AppDomain.CurrentDomain.GetAssemblies().Any(each => each != program && each.FullName == program.FullName))
        {
            throw new NotSupportedException("This version of MSTest loads a copy of the suite, whose calls cannot be followed.");
        }
    }

    private static T Make<T>() => (T)Activator.CreateInstance(
        Adapters.Select(name => ProgramLoader.Current!.Own(new(name))).OfType<Assembly>().First().GetTypes().First(typeof(T).IsAssignableFrom), nonPublic: true)!;

    public void SendTestCase(TestCase test)
    {
        var values = test.Properties.Select(property => (Property: property, Value: test.GetPropertyValue(property))).Where(each => each.Value is not null).ToList();
        var (owner, method) = Split(test);
        var named = values.Where(each => each.Property.Label is "TestCategory" or "Priority")
            .SelectMany(each => (each.Value as string[] ?? [$"{each.Value}"]).Select(value => new Trait(each.Property.Label, value)));
        log.Write(new()
        {
            ["$type"] = "test-case-discovered",
            ["TestCaseDisplayName"] = NameOf(test, test.DisplayName),
            ["TestClassName"] = owner,
            ["TestMethodName"] = method,
            ["TestCollectionUniqueID"] = owner,
            ["Traits"] = test.Traits.Concat([.. named, new("ClassName", owner), new("Name", test.DisplayName)])
                .GroupBy(trait => trait.Name, trait => trait.Value).ToDictionary(each => each.Key, each => each.ToList()),
            ["Serialization"] = Json.Write(values.Select(each =>
                new Property(each.Property.Id, each.Value!.GetType().AssemblyQualifiedName!, JsonSerializer.SerializeToElement(each.Value)))),
        });
    }

    /// <summary>MSTest shows a test without its class, or under any name that it has been given.</summary>
    private static string NameOf(TestCase test, string shown)
    {
        var (owner, method) = Split(test);
        return shown == method || shown.StartsWith($"{method} (", StringComparison.Ordinal) ? $"{owner}.{shown}" : $"{test.FullyQualifiedName} ({shown})";
    }

    /// <summary>In F# a method's name may have dots in it.</summary>
    private static (string Owner, string Method) Split(TestCase test)
    {
        var name = test.FullyQualifiedName;
        var owner = test.Properties.Where(property => property.Label == "ClassName").Select(property => test.GetPropertyValue(property)).OfType<string>()
            .FirstOrDefault(name.StartsWith, name[..name.LastIndexOf('.')]);
        return (owner, name[(owner.Length + 1)..]);
    }

    public void RecordResult(TestResult result)
    {
        var said = result.ErrorMessage?.Trim();
        if (result.Outcome is TestOutcome.Passed)
        {
            log.Write(new() { ["$type"] = "test-passed" });
        }
        else if (result.Outcome is TestOutcome.Skipped or TestOutcome.None)
        {
            log.Write(new() { ["$type"] = "test-skipped", ["Reason"] = string.IsNullOrEmpty(said) ? "It is ignored." : said });
        }
        else
        {
            var name = NameOf(result.TestCase, result.DisplayName ?? result.TestCase.DisplayName);
            log.WriteFailure("test-failed", name, said ?? "", result.ErrorStackTrace, string.Concat(result.Messages.Select(message => message.Text)));
        }
    }

    /// <summary>This is how it tells of a method that cannot be a test, and before version 4 of a cleanup that has failed.</summary>
    public void SendMessage(TestMessageLevel level, string message)
    {
        var isFailure = message.Contains(isListing ? "UTA0" : "Cleanup method", StringComparison.Ordinal);
        if (level is TestMessageLevel.Error || (level is TestMessageLevel.Warning && isFailure))
        {
            log.WriteFailure("error", null, message, message, null);
        }
    }

    public string SettingsXml => runSettings;

    public IRunSettings RunSettings => this;

    public bool KeepAlive => false;

    public bool InIsolation => true;

    public bool IsDataCollectionEnabled => false;

    public bool IsBeingDebugged => false;

    public string? TestRunDirectory => XElement.Parse(runSettings).Element("RunConfiguration")?.Element("ResultsDirectory")?.Value;

    public string? SolutionDirectory => null;

    public bool EnableShutdownAfterTestRun { get; set; }

    public ISettingsProvider? GetSettings(string? settingsName) => null;

    public ITestCaseFilterExpression? GetTestCaseFilter(IEnumerable<string>? supportedProperties, Func<string, TestProperty?> propertyProvider) => null;

    public int LaunchProcessWithDebuggerAttached(string filePath, string? workingDirectory, string? arguments, IDictionary<string, string?>? environmentVariables) =>
        throw new NotSupportedException();

    public void RecordStart(TestCase testCase) { }

    public void RecordEnd(TestCase testCase, TestOutcome outcome) { }

    public void RecordAttachments(IList<AttachmentSet> attachmentSets) { }
}
