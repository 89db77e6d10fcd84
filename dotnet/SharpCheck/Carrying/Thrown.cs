using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.ExceptionServices;
using System.Text.Json.Nodes;

namespace SharpCheck.Carrying;

/// <summary>The exception that ended a body, on its way back to the test.</summary>
internal sealed record Thrown(string Type, string Message, string StackTrace, bool IsAssertion)
{
    public static Thrown Of(Exception error) =>
        new(error.GetType().AssemblyQualifiedName!, error.Message, error.StackTrace ?? "", IsFailedAssertion(error.GetType()));

    public static Thrown From(JsonNode json) =>
        new((string)json["type"]!, (string)json["message"]!, (string)json["stack"]!, (bool)json["assertion"]!);

    public JsonObject ToJson() => new() { ["type"] = Type, ["message"] = Message, ["stack"] = StackTrace, ["assertion"] = IsAssertion };

    /// <summary>One of the same type and message, which test frameworks tell apart. Null if the type will not have it.</summary>
    public Exception? Rebuild()
    {
        try
        {
            // Assertions rarely have a public constructor that takes their message as it is.
            var copy = (Exception)RuntimeHelpers.GetUninitializedObject(System.Type.GetType(Type, throwOnError: true)!);
            typeof(Exception).GetField("_message", BindingFlags.Instance | BindingFlags.NonPublic)?.SetValue(copy, Message);
            return copy.Message == Message && copy.ToString() is not null ? ExceptionDispatchInfo.SetRemoteStackTrace(copy, StackTrace) : null;
        }
        catch (Exception)
        {
            // Whatever the type does without its fields, the report still has the message.
            return null;
        }
    }

    /// <summary>Not those that pass or skip a test, such as NUnit's SuccessException: the body has not been checked.</summary>
    private static bool IsFailedAssertion(Type type) =>
        type.Name is not ("SkipException" or "AssertInconclusiveException")
        && PlainTypes.Lineage(type).Any(each => each.Name == "XunitException" || each.Name.Contains("Assert", StringComparison.Ordinal));
}
