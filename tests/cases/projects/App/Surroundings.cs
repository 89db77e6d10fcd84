using System.Reflection;

static class Surroundings
{
    public static void Throw() => throw new InvalidOperationException("from another file");

    public static void Print()
    {
        var words = new System.Resources.ResourceManager("App.Words", typeof(Surroundings).Assembly);
        var libtorches = File.ReadLines("/proc/self/maps").Where(line => line.EndsWith("libtorch_cpu.so")).Select(line => line[line.IndexOf('/')..]);
        Console.WriteLine(System.Text.Json.JsonSerializer.Serialize(new
        {
            arguments = Environment.GetCommandLineArgs()[1..],
            framework = Assembly.GetEntryAssembly().GetCustomAttribute<System.Runtime.Versioning.TargetFrameworkAttribute>().FrameworkName,
            folder = AppContext.BaseDirectory,
            library = typeof(Net).Assembly.Location,
            copied = Read("copied.txt"),
            left = Read("../../../left.txt"),
            setting = AppContext.GetData("App.Setting"),
            german = words.GetString("Hello", new("de")),
            cecil = typeof(Mono.Cecil.TypeReference).Assembly.GetName().Version.ToString(3),
            asn1 = typeof(System.Formats.Asn1.AsnReader).Assembly.GetName().Version.Major,
            width = new SkiaSharp.SKBitmap(7, 2).Width,
            libtorches = libtorches.Distinct(),
        }));
    }

    private static string Read(string path) => Path.Combine(AppContext.BaseDirectory, path) is var full && File.Exists(full) ? File.ReadAllText(full) : null;
}
