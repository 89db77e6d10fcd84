// What the mutated TorchSharp.dll calls at each place that can be mutated. It is built as a program, and never started.
using System.Diagnostics;
using System.Reflection;

return;

public static class Probe
{
    private const BindingFlags Any = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Static | BindingFlags.Instance;
    private static readonly int Active = int.Parse(Environment.GetEnvironmentVariable("MUTANT") ?? "-1");
    private static readonly StreamWriter Log = new(Environment.GetEnvironmentVariable("MUTANT_LOG")!) { AutoFlush = true };
    private static readonly Assembly Host = AppDomain.CurrentDomain.GetAssemblies().Single(each => each.GetName().Name == "SharpCheck.Host");
    private static readonly PropertyInfo[] Innermost =
        [.. from chain in new[] { "Tap", "Plumbing" } select Host.GetType($"SharpCheck.Host.Tapping.{chain}")!.GetProperty("Current", Any)!];
    private static readonly bool[] Ran = new bool[1 << 20];
    private static readonly HashSet<string> Logged = [];

    /// <summary>With no mutant active, it logs each place that is run. With one, it logs the calls that run that one.</summary>
    public static bool IsActive(int mutant)
    {
        if (Active < 0 && !Ran[mutant])
        {
            lock (Log)
            {
                Ran[mutant] = true;
                Log.WriteLine(mutant);
            }
        }
        else if (mutant == Active)
        {
            LogOpenCalls();
        }
        return mutant == Active;
    }

    private static void LogOpenCalls()
    {
        var calls = Innermost.SelectMany(chain => Outwards(chain.GetValue(null))).Where(frame => frame.GetType().Name == "CallFrame").ToList();
        // sharpcheck runs TorchSharp's code too, to read a call's arguments. That is not the call's doing.
        if (calls.Any(call => (bool)Read(call, "IsBeingRead")! && !IsPullingResultOf(call)))
        {
            return;
        }
        foreach (var call in calls)
        {
            var place = Read(call, "Place") ?? Read(call, "Site")!;
            var row = $"{Read(call, "Id")} {Read(place, "Line")} {Read(place, "Column")}";
            lock (Log)
            {
                if (Logged.Add(row))
                {
                    Log.WriteLine(row);
                }
            }
        }
    }

    private static IEnumerable<object> Outwards(object? frame) => frame is null ? [] : [frame, .. Outwards(Read(frame, "Outer"))];

    /// <summary>The body of an iterator, such as <c>parameters()</c>, runs only when its result is read.</summary>
    private static bool IsPullingResultOf(object call) =>
        ((string)Read(Read(call, "Site")!, "Returns")!).StartsWith("IEnumerable")
        && new StackTrace().GetFrames().Any(frame => frame.GetMethod() is { Name: "Listed", DeclaringType.Name: "EventSender" });

    private static object? Read(object owner, string name) => owner.GetType().GetProperty(name, Any)!.GetValue(owner);
}
