# Three optimizers on true and random labels, with two seeds: 12 runs of a few seconds each.
#
#     marginscope submit examples/mnist_sweep.yaml --wait

name: optimizers and label noise on MNIST

base:
  data: {dataset: mnist, train_size: 2000, test_size: 2000}
  model: {kind: mlp, width: 128, depth: 2}
  # Each run stops at the same training loss, so that the runs compare at equal fit.
  training: {batch_size: 64, epochs: 200, target_loss: 2e-2}
  measuring: {snapshots: 15}

grid:
  training:
    - {optimizer: sgd, learning_rate: 1e-2, momentum: 0.9}
    - {optimizer: adam}
    - {optimizer: kfac}
  data.label_noise: [0, 1]

seeds: [0, 1]
