import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_layer = nn.Linear(6, 12)
        self.norm = nn.BatchNorm1d(12)
        self.hidden = nn.Linear(12, 12)
        self.last_hidden = nn.Linear(12, 12)
        self.head = nn.Linear(12, 3)
        nn.init.normal_(self.hidden.weight, 0.0, 0.3)

    def forward(self, x):
        x = F.relu(self.norm(self.first_layer(x)))
        x = x + torch.tanh(self.hidden(x))
        x = F.dropout(self.last_hidden(x), 0.2, self.training)
        return self.head(x)


def main():
    torch.manual_seed(1)
    raw = torch.randn(40, 6) * 3
    x = raw / 4
    y = raw[:, :3].argmax(1)
    model = Net().cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    loader = DataLoader(TensorDataset(x[:32], y[:32]), 16, shuffle=True, num_workers=2)
    for _ in range(2):
        model.train()
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(inputs.cuda()), targets.cuda())
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        scheduler.step()
        model.eval()
        with torch.no_grad():
            print(model(x[32:].cuda()).argmax(1).tolist())


if __name__ == "__main__":
    main()
