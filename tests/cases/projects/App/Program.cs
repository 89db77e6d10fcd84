using TorchSharp;

var net = new Net();
net.register_forward_hook(Net.Squash);
net.Train(int.Parse(args[0]));
TorchSharp.torchvision.transforms.functional.hflip(rand(3, 4, 4));
#if FROM_PROPS
optim.AdamW(net.parameters(), weight_decay: 0);
optim.AdamW(net.parameters());
#endif
if (args is [_, "throw"])
{
    Surroundings.Throw();
}
if (args is [_, "look", ..])
{
    Surroundings.Print();
}
