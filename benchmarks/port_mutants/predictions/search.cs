// Embeds a padded batch with a fused kernel, pools it and ranks it. The original embeds each sentence by itself.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(5);
var words = Embedding(20, 12);
var places = Embedding(6, 12);
var qkv = Linear(12, 36);
var dense = Linear(12, 12);
var norm = LayerNorm(12);
using var guard = no_grad();
var ids = tensor(new long[,] { { 4, 9, 13, 2, 7 }, { 5, 11, 3, 0, 0 }, { 4, 9, 16, 8, 0 } });
var mask = ids.ne(0);
var x = words.call(ids) + places.call(arange(5));
var parts = qkv.call(x).view(3, 5, 3, 2, 6).permute(2, 0, 3, 1, 4);
var mixed = functional.scaled_dot_product_attention(parts[0], parts[1], parts[2], mask.view(3, 1, 1, 5));
x = x + dense.call(mixed.transpose(1, 2).flatten(2));
x = norm.call(x);
var weights = mask.unsqueeze(2).@float();
var pooled = (x * weights).sum(1) / weights.sum(1);
pooled = pooled + 0.5 * x.select(1, 0);
pooled = functional.normalize(pooled, p: 2.0, dim: 1);
var similarity = pooled.narrow(0, 1, 2).matmul(pooled[0]);
Console.WriteLine(string.Join(" ", similarity.data<float>()));
Console.WriteLine(similarity.argmax().item<long>());
