"""Train a PyTorch network to aim a ball, through a simulator that is written in NumPy.

The network sees how far away the target is and how hard the wind blows, and chooses a velocity. It
is shown no right answers: its gradient comes from where the simulated ball lands.
"""

import argparse

import torch

import tape
import tape.numpy as np

GRAVITY, DRAG, STEP = 9.81, 0.02, 0.01


def landing(velocity, wind):
    """How far a ball flies, from a height of one metre."""
    x, height = 0.0, 1.0
    vx, vy = velocity
    while height + STEP * vy > 0:
        x, height = x + STEP * vx, height + STEP * vy
        slowing = STEP * DRAG * np.hypot(vx - wind, vy)
        vx, vy = vx - slowing * (vx - wind), vy - slowing * vy - STEP * GRAVITY
    return x - vx * height / vy  # the last step ends at the ground


@tape.to_torch
@tape.function
def throw(velocities, winds):
    reached = np.zeros(len(winds))
    for k in range(len(winds)):
        reached[k] = landing(velocities[k], winds[k])
    return reached


def misses(network, count):
    """In metres, at random targets from 5 to 25 m away, in winds of up to 5 m/s."""
    scene = 2 * torch.rand(count, 2, dtype=torch.float64) - 1
    targets, winds = 15 + 10 * scene[:, 0], 5 * scene[:, 1]
    return throw(10 + 5 * network(scene), winds) - targets


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    layers = torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2)
    network = torch.nn.Sequential(*layers).double()
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    print(f"before training, the mean miss is {misses(network, 64).abs().mean():.2f} m")
    for _ in range(steps):
        optimiser.zero_grad()
        misses(network, 64).square().mean().backward()
        optimiser.step()
    print(f"after training, the mean miss is {misses(network, 64).abs().mean():.2f} m")


if __name__ == "__main__":
    main()
