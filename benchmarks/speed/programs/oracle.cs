// Benchmark: what a test does. Prints the seconds of each call of Oracle.Compare. The arguments are programs.
using System.Diagnostics;
using SharpCheck;

foreach (var program in args)
{
    var start = Stopwatch.GetTimestamp();
    Oracle.Compare(program);
    Console.WriteLine($"timed\tcall\t{Stopwatch.GetElapsedTime(start).TotalSeconds}");
}
