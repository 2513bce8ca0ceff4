"""From a head's outputs to answers, in numpy and without torch."""
