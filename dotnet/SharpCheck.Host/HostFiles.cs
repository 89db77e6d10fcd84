namespace SharpCheck.Host;

/// <summary>What is installed beside the host.</summary>
internal static class HostFiles
{
    public static string Folder { get; } = Path.GetDirectoryName(typeof(HostFiles).Assembly.Location)!;

    public static string SharpCheck { get; } = Path.Combine(Folder, "SharpCheck.dll");
}
