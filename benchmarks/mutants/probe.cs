// What the mutated TorchSharp.dll calls at each place that can be mutated. It is built as a program, and never started.
using System.Diagnostics;
using System.Reflection;

return;

public static class Probe
{
    private const BindingFlags Any = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Static | BindingFlags.Instance;
    private static readonly int Active = int.Parse(Environment.GetEnvironmentVariable("MUTANT") ?? "-1");
    private static readonly StreamWriter Log = new(Environment.GetEnvironmentVariable("MUTANT_LOG")!) { AutoFlush = true };
    private static readonly PropertyInfo CurrentFrame = AppDomain.CurrentDomain.GetAssemblies()
        .Single(each => each.GetName().Name == "SharpCheck.Host").GetType("SharpCheck.Host.Tapping.Tap")!.GetProperty("Current", Any)!;
    private static readonly bool[] Ran = new bool[1 << 20];
    private static readonly HashSet<object> Logged = new(ReferenceEqualityComparer.Instance);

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
        for (var frame = CurrentFrame.GetValue(null); frame is not null; frame = Read(frame, "Outer"))
        {
            if (frame.GetType().Name != "CallFrame")
            {
                continue;
            }
            // sharpcheck runs TorchSharp's code too, to read a call's arguments. That is not the call's doing.
            if ((bool)Read(frame, "IsBeingRead")! && !IsPullingResultOf(frame))
            {
                return;
            }
            lock (Log)
            {
                if (Logged.Add(frame) && Read(frame, "Site") is { } site)
                {
                    Log.WriteLine($"{Read(frame, "Id")} {Read(site, "Line")} {Read(site, "Column")}");
                }
            }
        }
    }

    /// <summary>The body of an iterator, such as <c>parameters()</c>, runs only when its result is read.</summary>
    private static bool IsPullingResultOf(object call) =>
        ((string)Read(Read(call, "Site")!, "Returns")!).StartsWith("IEnumerable")
        && new StackTrace().GetFrames().Any(frame => frame.GetMethod() is { Name: "Items", DeclaringType.Name: "EventSender" });

    private static object? Read(object owner, string name) => owner.GetType().GetProperty(name, Any)!.GetValue(owner);
}
