"""Fit the four rates of the Lotka-Volterra equations to noisy counts of prey and predators.

The loss integrates the equations with `ag.scan`. Under `jit`, that loop and the one for its
gradient are both native.
"""

import numpy as np

import autograd_lite as ag
import nn

TRUE_RATES = np.array([1.1, 0.4, 0.1, 0.4])
START = np.array([10.0, 2.0])
STEP_SIZE = 0.01


def simulate(rates, steps):
    def slope(state):
        prey, predators = state
        growth = [rates[0] - rates[1] * predators, rates[2] * prey - rates[3]]
        return state * np.stack(growth)

    def runge_kutta(state, _):
        a = slope(state)
        b = slope(state + STEP_SIZE / 2 * a)
        c = slope(state + STEP_SIZE / 2 * b)
        d = slope(state + STEP_SIZE * c)
        state = state + STEP_SIZE / 6 * (a + 2 * b + 2 * c + d)
        return state, state

    return ag.scan(runge_kutta, START, length=steps)[1]


def main(steps=1000, updates=1500):
    noise = np.random.default_rng(0).normal(scale=0.05, size=(steps, 2))
    observed = np.log(simulate(TRUE_RATES, steps)) + noise
    log_rates = ag.tensor(np.log([0.8, 0.3, 0.15, 0.5]), requires_grad=True)
    optimizer = nn.optim.Adam([log_rates], lr=0.02)

    @ag.jit(strict=True)
    def update():
        optimizer.zero_grad()
        loss = np.mean(np.square(np.log(simulate(np.exp(log_rates), steps)) - observed))
        loss.backward()
        optimizer.step()
        return loss

    for number in range(updates):
        loss = update()
        if number % (updates // 5) == 0:
            print(f"update {number:4}: loss {loss.item():.4f}")
    rates = np.exp(log_rates).numpy()
    print(f"fitted rates {rates.round(3)}, true rates {TRUE_RATES}")
    return rates


if __name__ == "__main__":
    main()
