"""Unmix three signals by ICA, and rebuild the recording without its hum."""

import matplotlib.pyplot as plt
import numpy as np

from jaxlin import ica, information, plot

rng = np.random.default_rng(0)
time = np.linspace(0, 4, 4000)
hum, sawtooth, noise = np.sin(2 * np.pi * 12.3 * time), (1.7 * time) % 1, 0.2 * rng.laplace(size=4000)
mixing = np.array([[1.0, 2.0, 0.5], [0.6, -3.0, 1.0], [-0.8, 1.5, 1.2]])
X = np.c_[hum, sawtooth, noise] @ mixing.T

params, _ = ica.fit(X)
S = ica.transform(params, X)
humming = np.abs(hum @ S).argmax()
clean = ica.remove_sources(params, X, [humming])

print(f"Amari distance from the true mixing: {ica.amari_distance(params['unmixing'], mixing):.3f}")
for name, signals in [("channels", X), ("sources", S)]:
    print(f"Mutual information of two {name}: {information.binned_mutual_information(*signals.T[:2]):.3f} nats")

figure, axes = plt.subplots(1, 3, figsize=(12, 3.5), layout="constrained")
for ax, title, signals in zip(axes, ["recorded", "separated", "without the hum"], [X, S, clean]):
    plot.sources(signals, time=time, ax=ax).set_title(title)
figure.savefig("separate_signals.png")
