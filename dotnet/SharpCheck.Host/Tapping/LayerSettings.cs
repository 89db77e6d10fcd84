using Module = TorchSharp.torch.nn.Module;

namespace SharpCheck.Host.Tapping;

/// <summary>Writes the plain fields of a layer that TorchSharp has just made, such as its stride.</summary>
internal static class LayerSettings
{
    public static void Write(ValueWriter values, object? made)
    {
        if (made is not Module || made.GetType().Assembly != typeof(Module).Assembly)
        {
            values.Write(null);
            return;
        }
        values.Words.Put(Word.Names);
        foreach (var field in Fields.Of(made.GetType()).Where(field => field.DeclaringType != typeof(Module)))
        {
            // A property's field is named <stride>k__BackingField.
            var name = field.Name.TrimStart('<', '_').Split('>')[0];
            switch (field.GetValue(made))
            {
                case long[] sizes: values.WriteEntry(name, sizes.ToList()); break;
                case double[] ratios: values.WriteEntry(name, ratios.ToList()); break;
                case (bool or int or long or float or double or Enum) and var setting: values.WriteEntry(name, setting); break;
            }
        }
        values.Words.End();
    }
}
