"""The networks of `networks.py` in nn."""

from functools import partial

import autograd_lite as ag
import nn

from .. import networks
from ..trial import timed
from ..workloads import CHECKED_CALLS


class Convolutional(nn.Module):
    def __init__(self):
        self.first, self.second = nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)
        self.pool, self.head = nn.MaxPool2d(2), nn.Linear(32 * 7 * 7, 10)

    def forward(self, x):
        for convolution in (self.first, self.second):
            x = self.pool(ag.relu(convolution(x)))
        return self.head(x.reshape(len(x), -1))


class Recurrent(nn.Module):
    def __init__(self):
        self.gru, self.head = nn.GRU(16, 64), nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.gru(x)[1][0])


class Transformer(nn.Module):
    def __init__(self):
        self.attention = nn.MultiheadAttention(64, networks.HEADS)
        self.first, self.second = nn.LayerNorm(64), nn.LayerNorm(64)
        self.widen, self.narrow = nn.Linear(64, 256), nn.Linear(256, 64)
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        y = self.first(x)
        x = x + self.attention(y, y, y, need_weights=False)[0]
        x = x + self.narrow(ag.relu(self.widen(self.second(x))))
        return self.head(x.mean(1))


def training_call(name):
    model = {"cnn": Convolutional, "gru": Recurrent, "transformer": Transformer}[name]()
    model.load_state_dict(networks.state(name))
    optimizer = nn.optim.Adam(model.parameters(), networks.RATE)

    @ag.jit(strict=True)
    def one_step(x, y):
        optimizer.zero_grad()
        loss = nn.losses.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return partial(one_step, *networks.batch(name))


def step(name):
    call = training_call(name)
    return timed(call, [[call().item() for _ in range(CHECKED_CALLS)]])
