using System.Runtime.InteropServices;
using System.Text;

namespace SharpCheck.Host.Tapping;

/// <summary>Keeps the program's place in memory that outlives a crash. <c>worker/exchange.py</c> lays it out.</summary>
internal sealed class Breadcrumb(nint lineAndColumn, nint fileName, int fileNameBytes)
{
    private string? lastFile;

    public void Leave(string file, int line, int column)
    {
        Marshal.WriteInt64(lineAndColumn, line);
        Marshal.WriteInt64(lineAndColumn + sizeof(long), column);
        if (file != lastFile)
        {
            lastFile = file;
            var bytes = Encoding.UTF8.GetBytes(file);
            Array.Resize(ref bytes, fileNameBytes);
            Marshal.Copy(bytes, 0, fileName, fileNameBytes);
        }
    }
}
