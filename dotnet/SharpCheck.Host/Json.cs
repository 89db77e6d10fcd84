using System.Text.Json;
using System.Text.Json.Serialization;

namespace SharpCheck.Host;

/// <summary>JSON as the Python side spells it. The serializer takes 0.1 s to start, so what every worker needs does without it.</summary>
internal static class Json
{
    public static JsonSerializerOptions Style { get; } = new()
    {
        PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower,
        Converters = { new JsonStringEnumConverter(JsonNamingPolicy.SnakeCaseLower) },
    };

    public static string Write<T>(T value) => JsonSerializer.Serialize(value, Style);

    public static T Read<T>(string text) => JsonSerializer.Deserialize<T>(text, Style)!;
}
