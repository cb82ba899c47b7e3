"""The CPU device. One thread is one lane of a vector, and a pool of workers shares out the grid."""
