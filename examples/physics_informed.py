"""A physics-informed network solves the heat equation, with Adam and then L-BFGS.

u_t = 0.1 u_xx for x and t from 0 to 1, with u(x, 0) = sin(πx) and u = 0 at both ends. The loss
holds second derivatives of the network, and its gradient compiles like any other.
"""

import numpy as np

import autograd_lite as ag
import nn

DIFFUSIVITY = 0.1


def main(points=512, adam_steps=1000, lbfgs_iterations=300):
    ag.random.seed(0)
    model = nn.MLP([2, 24, 24, 1], activation="tanh", dtype=np.float64)

    def u(x, t):  # meets the initial and boundary conditions, whatever the network says
        return np.sin(np.pi * x) + t * x * (1 - x) * model(np.stack([x, t], axis=1))[:, 0]

    def derivative(f, argument):  # rows are independent, so the sum's gradient has each row's
        return ag.grad(lambda x, t: f(x, t).sum(), argument)

    u_t, u_xx = derivative(u, 1), derivative(derivative(u, 0), 0)
    x, t = ag.random.uniform(size=points), ag.random.uniform(size=points)

    @ag.jit(strict=True)
    def closure():
        adam.zero_grad()
        loss = np.mean(np.square(u_t(x, t) - DIFFUSIVITY * u_xx(x, t)))
        loss.backward()
        return loss

    adam = nn.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(adam_steps):
        closure()
        adam.step()
    print(f"residual after Adam:   {closure().item():.2e}")
    nn.optim.LBFGS(model.parameters(), max_iter=lbfgs_iterations, tolerance_change=0).step(closure)
    print(f"residual after L-BFGS: {closure().item():.2e}")

    xs, ts = np.mgrid[0:1:21j, 0:1:21j].reshape(2, -1)
    exact = np.sin(np.pi * xs) * np.exp(-DIFFUSIVITY * np.pi**2 * ts)
    error = np.abs(u(xs, ts) - exact).max().item()
    print(f"largest error against the exact solution: {error:.1e}")
    return error


if __name__ == "__main__":
    main()
