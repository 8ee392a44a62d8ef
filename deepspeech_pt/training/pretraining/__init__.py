"""Self-supervised pretraining of wav2vec 2.0, on the loop that trains recognisers."""
